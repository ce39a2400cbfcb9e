"""This module saves a DataFrame as a manifest, with a file for each array, image, picture or table in its cells."""

import os
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd
from PIL import Image

from fmri_decode.errors import UserError
from fmri_decode.io.table import column_name

FILE_COLUMNS = ("bold", "betas", "events", "mask", "confounds", "video", "image", "stim_file")


def write_manifest(frame: pd.DataFrame, folder: Path) -> Path:
    """Write ``frame`` into ``folder``. Its paths are relative to the working folder. Row i is on line i + 2."""
    frame = frame.rename(columns=lambda name: column_name(str(name))).reset_index(drop=True)
    if "betas" in frame and all(np.ndim(cell) == 1 for cell in frame["betas"]):
        frame = _with_stacked_betas(frame)
    elif "betas" in frame and "row" not in frame:
        frame["row"] = 0
    return _write_table(frame, folder / "DataFrame.tsv", {})


def _with_stacked_betas(frame: pd.DataFrame) -> pd.DataFrame:
    """Give each subject one array, where each row holds its trial's own pattern."""
    if "subject" not in frame:
        raise UserError("the DataFrame has no column subject. Add one.")
    subjects, arrays = frame["subject"].astype(str), {}
    for subject, patterns in frame["betas"].groupby(subjects):
        if len({len(pattern) for pattern in patterns}) > 1:
            raise UserError(f"the betas of subject {subject!r} differ in length. Give each trial the same voxels.")
        arrays[subject] = np.stack(list(patterns))
    cells = pd.Series([arrays[subject] for subject in subjects], dtype=object)
    voxels = {} if "mask" in frame else {"voxels": [array.shape[1] for array in cells]}
    return frame.assign(betas=cells, row=frame.groupby(subjects).cumcount(), **voxels)


def _write_table(frame: pd.DataFrame, path: Path, saved: dict[int, tuple[Any, Path]]) -> Path:
    """``saved`` has each object's file by its `id`, so that one in many cells is one file."""
    columns = {}
    for name in frame.columns.intersection(list(FILE_COLUMNS)):
        columns[name] = [_file_of(cell, name, path.parent, saved) for cell in frame[name]]
    # A column of whole numbers with a gap is one of floats, whose 1.0 would be another name than 1.
    frame.assign(**columns).to_csv(path, sep="\t", index=False, float_format="%.15g")
    return path


def _file_of(cell: Any, column: str, folder: Path, saved: dict[int, tuple[Any, Path]]) -> Any:
    if isinstance(cell, str | os.PathLike):
        # An event's stimulus may be a mere name, for which the import has its own search.
        is_path = os.path.isfile(cell) if column == "stim_file" else bool(cell)
        return os.path.abspath(os.path.expanduser(cell)) if is_path else cell
    if pd.api.types.is_scalar(cell):
        return cell
    if id(cell) not in saved:
        suffixes = {pd.DataFrame: ".tsv", Image.Image: ".png", nib.Nifti1Pair: ".nii", nib.Cifti2Image: ".dtseries.nii"}
        content = Image.fromarray(cell) if column in ("image", "stim_file") and isinstance(cell, np.ndarray) else cell
        content = pd.DataFrame(cell) if column == "confounds" else content
        suffix = next((suffix for kind, suffix in suffixes.items() if isinstance(content, kind)), ".npy")
        saved[id(cell)] = cell, folder / f"{column}-{len(saved)}{suffix}"
        _save(content, saved[id(cell)][1], column, saved)
    return saved[id(cell)][1].name


def _save(content: Any, path: Path, column: str, saved: dict[int, tuple[Any, Path]]) -> None:
    if isinstance(content, pd.DataFrame):
        _write_table(content, path, saved)
    elif isinstance(content, Image.Image):
        content.save(path)
    elif path.suffix == ".nii":
        nib.save(content, path)
    elif (array := np.asarray(content)).dtype.kind in "biuf":
        np.save(path, array)
    else:
        raise UserError(f"the column {column} holds a {type(content).__name__}. Give a path, an array or an image.")
