"""Join and read a folder whose predictions come from several folds, each with its own model and store."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pydantic

from fmri_decode.errors import UserError, first_line
from fmri_decode.io.files import append_lines, atomic, whole_lines, write_json
from fmri_decode.predictions import FILE_NAME, METRICS_FILE, POOLED, ModelSummary
from fmri_decode.store import Store

FOLDS_FILE = "folds.json"
REGIONS = "regions"


@dataclass(frozen=True)
class FoldFiles:
    """These paths locate one fold: ``predictions`` is what `predict` wrote for the test split of ``store``.

    Where each subject has a model of their own, a fold has these for each ``subject``.
    """

    predictions: Path
    store: Path
    subject: str | None = None


@dataclass(frozen=True)
class FoldListing:
    """This is what `FOLDS_FILE` holds: how the store with this ``fingerprint`` was divided, with relative paths.

    ``title`` says what was decoded from.
    """

    fingerprint: str
    scheme: str | None
    folds: list[FoldFiles]
    title: str


def join_folds(folder: Path, folds: Sequence[FoldFiles], source: Store, scheme: str | None, title: str) -> None:
    """Make ``folder`` one folder of all the folds' predictions, which must lie inside it."""
    lines = []
    for fold in folds:
        prefix = fold.predictions.relative_to(folder).as_posix()
        for line in map(json.loads, whole_lines(fold.predictions / FILE_NAME)):
            paths = {key: f"{prefix}/{line[key]}" for key in ("video", "image", "embeddings") if line.get(key)}
            lines.append(line | paths)
    with atomic(folder / FILE_NAME) as scratch:
        append_lines(scratch, lines)
    models = [ModelSummary.read(fold.predictions) for fold in folds]
    weights = {
        subject: np.mean([model.voxel_weights[subject] for model in models if subject in model.voxel_weights], axis=0)
        for subject in dict.fromkeys(subject for model in models for subject in model.voxel_weights)
    }
    mean_weights = {subject: mean.tolist() for subject, mean in weights.items()}
    layouts = {subject: layout for model in models for subject, layout in model.layouts.items()}
    models[0].model_copy(update={"voxel_weights": mean_weights, "layouts": layouts}).write(folder)

    def relative(path: Path) -> str:
        return Path(os.path.relpath(path, folder)).as_posix()

    listed = [{"predictions": relative(f.predictions), "store": relative(f.store), "subject": f.subject} for f in folds]
    write_json(
        folder / FOLDS_FILE, {"fingerprint": source.fingerprint, "scheme": scheme, "folds": listed, "title": title}
    )


def read_folds(folder: Path, source: Store) -> FoldListing | None:
    """Read how a folder was cross-validated, with its paths resolved; None if it is of one model."""
    if not (path := folder / FOLDS_FILE).exists():
        return None
    listing = _read(path)
    if listing.fingerprint != source.fingerprint:
        raise UserError(f"the folds in {folder} were not cut from {source.path}. Give --store the one that they were.")
    folds = [FoldFiles(folder / fold.predictions, folder / fold.store, fold.subject) for fold in listing.folds]
    return replace(listing, folds=folds)


def related_analyses(folder: Path) -> dict[str, Path]:
    """Find, by title, the evaluated folders of pooled viewers and of regions that `run` left inside ``folder``."""
    regions = sorted((folder / REGIONS).glob("*"))
    inside = [folder / POOLED, *(path for region in regions for path in (region, region / POOLED))]
    evaluated = [path for path in inside if (path / FOLDS_FILE).exists() and (path / METRICS_FILE).exists()]
    return {_read(path / FOLDS_FILE).title: path for path in evaluated}


def _read(path: Path) -> FoldListing:
    try:
        return pydantic.TypeAdapter(FoldListing).validate_json(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is not as `run` wrote it ({first_line(error)}). Run that again.") from error
