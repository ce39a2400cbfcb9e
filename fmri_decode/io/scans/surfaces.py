"""This module reads GIFTI files, and identifies the vertices of any surface file."""

import re
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from fmri_decode.errors import UserError
from fmri_decode.io.datalad import require_content
from fmri_decode.io.hashing import content_key

# As BIDS, the older fMRIPrep and the HCP write it, or as FreeSurfer does.
HEMISPHERE = re.compile(r"(?:(?<=hemi-)|(?<=\.))[LR](?=[_.])|(?<![A-Za-z0-9])[lr](?=h[_.])")
GEOMETRY_INTENTS = {nib.nifti1.intent_codes.code[name] for name in ("pointset", "triangle")}


def hemisphere_files(path: Path) -> list[Path]:
    """Give a GIFTI file with that of the other hemisphere, the left first, if that lies beside it."""
    if path.suffix.lower() != ".gii" or not (side := HEMISPHERE.search(path.name)):
        return [path]
    letters = "LR" if side[0].isupper() else "lr"
    pair = [path.with_name(path.name[: side.start()] + letter + path.name[side.end() :]) for letter in letters]
    return [file for file in pair if file.is_symlink() or file.exists()]


def read_gifti(path: Path) -> tuple[np.ndarray, str]:
    """Read one hemisphere or a pair as (n_rows, n_vertices) values, with the words that identify those vertices."""
    files = hemisphere_files(path)
    require_content(files)
    parts, names = [], []
    for file in files:
        image = nib.GiftiImage.from_filename(file)
        if not image.darrays or any(array.intent in GEOMETRY_INTENTS for array in image.darrays):
            raise UserError(f"{file} is a GIFTI of a surface's shape, with no values. Give its .func.gii.")
        parts.append(np.column_stack([array.data for array in image.darrays]).T)
        names.append(f"{_structure(file, image)} {parts[-1].shape[1]}")
    if len(parts[0]) != len(parts[-1]):
        raise UserError(
            f"{files[0]} has {len(parts[0])} scans, and {files[1].name} {len(parts[1])}. Export both again."
        )
    return np.hstack(parts), ", ".join(names)


def cifti_vertices(image: Any) -> str | None:
    """Give the words that identify a CIFTI's grayordinates or parcels, in their order."""
    if not isinstance(image, nib.Cifti2Image):
        return None
    axis = image.header.get_axis(image.ndim - 1)
    if isinstance(axis, nib.cifti2.ParcelsAxis):
        return f"{len(axis)} parcels #{_short_hash('|'.join(axis.name).encode())}"
    if not isinstance(axis, nib.cifti2.BrainModelAxis):
        return None
    # A vertex's number means nothing without its mesh, nor a voxel's without its grid.
    meshes = sorted((name, int(size)) for name, size in axis.nvertices.items())
    grid = None if axis.affine is None else (axis.affine.round(2) + 0.0).tolist()
    places = np.column_stack([axis.vertex, axis.voxel]).astype("<i8").tobytes()
    return f"{len(axis)} grayordinates #{_short_hash(places + repr((axis.name.tolist(), meshes, grid)).encode())}"


def _structure(path: Path, image: nib.GiftiImage) -> str:
    side = HEMISPHERE.search(path.name)
    by_name = {"L": "CortexLeft", "R": "CortexRight"}[side[0].upper()] if side else "surface"
    key = "AnatomicalStructurePrimary"
    return image.meta.get(key) or image.darrays[0].meta.get(key) or by_name


def _short_hash(content: bytes) -> str:
    return f"{content_key(content) % 2**32:08x}"
