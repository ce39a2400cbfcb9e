"""Manage the folder of predictions and of their evaluation, which is never overwritten unasked."""

import hashlib
import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from fmri_decode.errors import UserError
from fmri_decode.io.files import exclusive, safe_name
from fmri_decode.io.folders import SCRATCH
from fmri_decode.predictions import (
    CENTRES_FILE,
    CHART_CREATOR,
    CHART_FILE,
    FILE_NAME,
    METRICS_FILE,
    MODEL_FILE,
    UNITS_FILE,
    read_predictions,
)

EVALUATION_LOCK = ".evaluating"


@contextmanager
def prediction_folder(out: Path, overwrite: bool, job: list[object]) -> Iterator[Path]:
    """Yield a scratch folder inside ``out``, whose files move up only if the block succeeds.

    ``job`` lists all that decides the result. What an unfinished one left is still there for the same job.
    Overwriting removes the earlier predictions, their media and their evaluation, and nothing else.
    """
    if out.is_file():
        raise UserError(f"{out} is a file. Give --out a folder.")
    scratch = out.resolve() / SCRATCH / hashlib.sha256(repr(job).encode()).hexdigest()[:16]
    was_moving_up = (scratch / FILE_NAME).exists()
    if (
        out.is_dir()
        and any(path.name not in (SCRATCH, EVALUATION_LOCK) for path in out.iterdir())
        and not (overwrite or was_moving_up)
    ):
        raise UserError(f"{out} is not empty. Choose another --out, or pass --overwrite to replace its predictions.")
    out, is_new = out.resolve(), not out.exists()
    with exclusive(out / SCRATCH / "lock", f"another `predict` is writing to {out}. Choose another --out."):
        stale = _results_in(out)
        scratch.mkdir(exist_ok=True)
        try:
            yield scratch
            if not (scratch / FILE_NAME).exists():
                raise UserError("nothing was predicted. Remove the trainer's limit on batches.")
            for path in stale:
                path.unlink(missing_ok=True)
            # The predictions file goes last: where it exists, all that it names does.
            for path in [*scratch.glob("*/*"), *scratch.glob(MODEL_FILE), scratch / FILE_NAME]:
                target = out / path.relative_to(scratch)
                target.parent.mkdir(exist_ok=True)
                path.replace(target)
            shutil.rmtree(out / SCRATCH)
        except BaseException:
            if not any(out.glob(f"{SCRATCH}/*/*{FILE_NAME}")):  # nothing to resume
                shutil.rmtree(out / SCRATCH)
                if is_new and not any(out.iterdir()):
                    out.rmdir()
            raise


def earlier_evaluation(folder: Path, subjects: Sequence[str] = ()) -> list[Path]:
    """List the files that `evaluate` wrote into ``folder``, its scores last.

    Others' files of those names are refused.
    """
    try:
        results = json.loads((folder / METRICS_FILE).read_bytes())
        subjects, is_evaluated = [*subjects, *results["subjects"]], "fingerprint" in results["store"]
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        results, is_evaluated = {}, False
    maps = [
        f"importance-{safe_name(s)}.{suffix}" for s in subjects for suffix in ("npy", "nii.gz", "dscalar.nii", "json")
    ]
    names = [*dict.fromkeys(maps), "report.html", "grid.png", "scores.csv", UNITS_FILE, METRICS_FILE]
    files = [*folder.glob("side-by-side-[0-9]*.mp4"), *filter(Path.exists, map(folder.joinpath, names))]
    # An evaluation that recorded no version wrote no table, so one beside it is the user's.
    foreign = [file for file in files if not is_evaluated or (file.suffix == ".csv" and "version" not in results)]
    if foreign:
        raise UserError(
            f"{foreign[-1]} is not from `decode-cli evaluate`, which writes a file of that name. Move it away."
        )
    # A chart says who made it. Any other file of such a name is the user's, and stays.
    charts = [file for file in folder.glob(CHART_FILE.format("*")) if CHART_CREATOR.encode() in file.read_bytes()]
    return charts + files


def _results_in(out: Path) -> list[Path]:
    """List the files of earlier predictions in ``out`` and of their evaluation, which overwriting removes."""
    files = [*earlier_evaluation(out), *out.glob(MODEL_FILE)]
    if (out / FILE_NAME).is_file():
        predictions = read_predictions(out)
        media = [out / name for p in predictions if (name := p.video or p.image)]
        media += [file for p in predictions for file in p.retrieved_files(out)]
        embeddings = [out / p.embeddings for p in predictions if p.embeddings]
        named = {path.resolve() for path in (*media, *embeddings, *(e.with_name(CENTRES_FILE) for e in embeddings))}
        files += [out / FILE_NAME, *(path for path in named if path.is_relative_to(out))]
    return files
