"""This module reads masks, which say what voxels to keep, and atlases, which say what region each belongs to."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from fmri_decode.errors import UserError
from fmri_decode.io.scans.layout import VoxelLayout
from fmri_decode.io.scans.scan_files import open_scans

AFFINE_TOLERANCE_MM = 0.01
ROUNDING = 1e-3
# Interpolating a mask of 0 and 1 leaves its highest value in this range, and fractions that fade to 0 about its edge.
INTERPOLATED_PEAK = (0.5, 1.7)
FAINT = 0.2


@dataclass(frozen=True)
class Mask:
    """A mask holds the ``voxels`` to keep. ``path`` names it in messages."""

    path: Path
    voxels: VoxelLayout

    @classmethod
    def read(cls, path: Path, labels: Sequence[int] | None = None) -> "Mask":
        """Keep the voxels that have one of the ``labels`` or, by default, all that are in the mask."""
        file = open_scans(path)
        values = file.values(path)
        indices = np.flatnonzero(np.isin(values, labels) if labels else _is_inside(path, values))
        if not len(indices):
            raise UserError(f"the mask {path} is empty. It must be {labels or 'above 0'} at the voxels to keep.")
        return cls(path, VoxelLayout(file.shape, indices, file.affine, file.vertices))

    def on(self, scans: Path, layout: VoxelLayout) -> VoxelLayout:
        """Give the mask's voxels in the ``layout`` of a file, which must be on the same grid."""
        voxels = self.voxels
        if _long_axes(voxels.grid) != _long_axes(layout.grid):
            raise UserError(
                f"the mask {self.path} has shape {voxels.grid}, but {scans} is on a grid of {layout.grid}. Resample "
                "the mask to that grid, or leave it out if the data is masked already."
            )
        if (offset := _offset(voxels.affine, layout.affine)) > AFFINE_TOLERANCE_MM:
            raise UserError(
                f"the mask {self.path} is on another grid than {scans}: their affines differ by up to "
                f"{offset:.3g} mm. Resample the mask to the data."
            )
        if voxels.is_on_other_vertices(layout):
            raise UserError(
                f"the mask {self.path} is on other vertices ({voxels.vertices}) than {scans} ({layout.vertices}). "
                "Resample the mask to the data."
            )
        # A volume that was saved as a bare array lies where its mask does.
        affine = voxels.affine if layout.affine is None and len(layout.grid) == 3 else layout.affine
        return replace(layout, indices=voxels.indices, affine=affine)


def intersection(paths: Sequence[Path]) -> Mask:
    """Keep the voxels that all the masks have."""
    first = Mask.read(paths[0])
    indices = first.voxels.indices
    for path in paths[1:]:
        mask = Mask.read(path)
        if (
            mask.voxels.grid != first.voxels.grid
            or _offset(mask.voxels.affine, first.voxels.affine) > AFFINE_TOLERANCE_MM
        ):
            raise UserError(
                f"{path} is on another grid than {first.path.name}. Choose a --space that all runs share, such as "
                "MNI152NLin2009cAsym, or resample the runs to one grid."
            )
        if not len(indices := np.intersect1d(indices, mask.voxels.indices, assume_unique=True)):
            raise UserError(f"{path} has no voxel in common with the masks before it. Check that run, or give --mask.")
    return Mask(first.path, replace(first.voxels, indices=indices))


def read_atlas(path: Path, layout: VoxelLayout) -> tuple[np.ndarray, dict[int, str], Any]:
    """Read an atlas as whole-number labels on the layout's grid, with 0 for no region.

    The labels' names and the brain-model axis follow. They are empty and None unless the atlas is a CIFTI.
    """
    if not path.is_file():
        raise UserError(f"{path}: no such atlas. Check the path.")
    file = open_scans(path)
    is_elsewhere = _offset(file.affine, layout.affine) > AFFINE_TOLERANCE_MM
    is_elsewhere |= layout.is_on_other_vertices(replace(layout, vertices=file.vertices))
    if _long_axes(file.shape) != _long_axes(layout.grid) or is_elsewhere:
        raise UserError(f"the atlas {path} is not on the scans' grid of {layout.grid}. Resample it to that grid.")
    labels = np.nan_to_num(file.values(path)).reshape(layout.grid)
    if np.abs(labels - labels.round()).max() > ROUNDING:
        raise UserError(f"the atlas {path} holds fractions. Give one of whole labels, resampled by nearest neighbour.")
    labels = labels.round().astype(int).clip(min=0)
    if not isinstance(file.image, nib.Cifti2Image):
        return labels, {}, None
    table = getattr(file.image.header.get_axis(0), "label", [{}])[0]
    return labels, {int(key): name for key, (name, _) in table.items()}, file.image.header.get_axis(1)


def _is_inside(path: Path, values: np.ndarray) -> np.ndarray:
    """Keep what is above 0, unless resampling has spread the mask over its surroundings."""
    if values.dtype.kind != "f" or not (values > 0).any():
        return values > 0
    values = np.nan_to_num(values)
    peak = values.max()
    if peak >= 0.5 and np.abs(values - values.round()).max() < ROUNDING:
        return values >= 0.5
    faintest = values[values > ROUNDING * min(peak, 1)].min()
    if INTERPOLATED_PEAK[0] <= peak <= INTERPOLATED_PEAK[1] and faintest < FAINT:
        return values >= 0.5
    if faintest < peak / 100:
        raise UserError(
            f"the mask {path} has fractions that fade from {peak:.3g} to 0, as after interpolation. Threshold it, or "
            "resample it by nearest neighbour."
        )
    return values >= faintest


def _long_axes(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size > 1]


def _offset(first: np.ndarray | None, second: np.ndarray | None) -> float:
    return 0.0 if first is None or second is None else float(np.abs(first - second).max())
