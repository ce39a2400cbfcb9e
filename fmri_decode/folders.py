"""Output folders, which are never overwritten unasked."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from fmri_decode.errors import UserError
from fmri_decode.predictions import FILE_NAME, read_predictions

EVALUATION_FILES = ("metrics.json", "report.html", "side-by-side-*.mp4", "side-by-side-*.png")


@contextmanager
def claim_run_folder(checkpoints: Path, resumed: Path | None, overwrite: bool) -> Iterator[None]:
    """Hold a run's checkpoint folder for one fit. It may have checkpoints only if the fit resumes one of them."""
    checkpoints.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(checkpoints / ".lock").acquire(blocking=False)
    except Timeout as error:
        raise UserError(
            f"another fit is writing to {checkpoints}. Choose another --trainer.default_root_dir."
        ) from error
    with lock:
        is_own = resumed is not None and resumed.resolve().parent == checkpoints.resolve()
        if any(checkpoints.glob("*.ckpt")) and not (is_own or overwrite):
            raise UserError(
                f"{checkpoints.parent} already holds a run. Choose another --trainer.default_root_dir, resume "
                f"with --ckpt_path {checkpoints / 'last.ckpt'}, or pass --overwrite to replace it."
            )
        yield


@contextmanager
def prediction_folder(out: Path, overwrite: bool) -> Iterator[Path]:
    """Yield a scratch folder, whose files move to ``out`` only if the block succeeds.

    Overwriting removes the earlier predictions, their media and their evaluation, and nothing else.
    """
    if out.is_file():
        raise UserError(f"{out} is a file. Give --out a folder.")
    if out.is_dir() and any(out.iterdir()) and not overwrite:
        raise UserError(f"{out} is not empty. Choose another --out, or pass --overwrite to replace its predictions.")
    out = out.resolve()
    stale = [path for pattern in EVALUATION_FILES for path in out.glob(pattern)]
    if (out / FILE_NAME).is_file():
        named = [(out / (p.video or p.image or FILE_NAME)).resolve() for p in read_predictions(out)]
        stale += [out / FILE_NAME, *(path for path in named if path.is_relative_to(out))]
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".partial", f".{out.name}.", out if out.is_dir() else out.parent) as name:
        scratch = Path(name)
        yield scratch
        for path in stale:
            path.unlink(missing_ok=True)
        # The predictions file goes last: where it exists, all that it names does.
        for path in [*scratch.glob("*/*"), scratch / FILE_NAME]:
            target = out / path.relative_to(scratch)
            target.parent.mkdir(parents=True, exist_ok=True)
            path.replace(target)
