"""Guard the folder of a fit, which is never overwritten unasked."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fmri_decode.errors import UserError
from fmri_decode.io.files import exclusive, remove_partial


def run_folder_of(checkpoint: Path) -> Path | None:
    """Give the folder of the run that a checkpoint still lies in, or None."""
    return checkpoint.absolute().parents[1] if checkpoint.absolute().parent.name == "checkpoints" else None


@contextmanager
def claim_run_folder(checkpoints: Path, resumed: Path | None, overwrite: bool) -> Iterator[None]:
    """Hold a run's checkpoint folder for one fit. It may have checkpoints only if the fit resumes one of them."""
    taken = f"another fit is writing to {checkpoints}. Choose another --trainer.default_root_dir."
    with exclusive(checkpoints / ".lock", taken):
        resumes_here = resumed is not None and resumed.resolve().parent == checkpoints.resolve()
        if any(checkpoints.glob("*.ckpt")) and not (resumes_here or overwrite):
            # A fit that was killed between its two saves has only the best.
            latest = checkpoints / ("last.ckpt" if (checkpoints / "last.ckpt").exists() else "best.ckpt")
            raise UserError(
                f"{checkpoints.parent} already holds a run. Choose another --trainer.default_root_dir, resume "
                f"with --ckpt_path {latest}, or pass --overwrite to replace it."
            )
        for name in ("best.ckpt", "last.ckpt"):
            remove_partial(checkpoints / name)
        yield
