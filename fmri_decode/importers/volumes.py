"""NIfTI, CIFTI, NumPy, MATLAB and HDF5 files as (time or trials) x voxels, read a block at a time."""

import gzip
import math
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from nibabel.arrayproxy import ArrayProxy
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError

from fmri_decode.errors import UserError, first_line, located
from fmri_decode.importers.flat_map import FlatMap, cifti_map
from fmri_decode.importers.matrices import SUFFIXES, Matrix, split_array_name
from fmri_decode.store import VoxelLayout

ARRAY_SUFFIXES = (".npy", ".npz", *SUFFIXES)
MAX_VOXELS = 2_000_000
BLOCK_VALUES = 1 << 24
AFFINE_TOLERANCE_MM = 0.01
SECONDS_PER_UNIT = {"sec": 1.0, "msec": 1e-3, "usec": 1e-6, "unknown": 1.0}


class Series:
    """A 4-D NIfTI, a CIFTI or a 2-D array, seen through an optional mask or as a ``flat_map``.

    The mask keeps the voxels that have one of ``labels`` or, by default, any value above 0. ``array`` names one of
    several in a .mat or HDF5 file, and a ``transposed`` array has a row for each voxel.
    """

    def __init__(
        self,
        path: Path,
        mask: Path | None,
        *,
        labels: Sequence[int] | None = None,
        flat_map: bool = False,
        array: str = "",
        transposed: bool = False,
    ) -> None:
        self.path, self._transposed = path, transposed
        self._data, self._image = _open(path, array)
        shape = self._data.shape[::-1] if transposed else self._data.shape
        affine = _affine(self._image)
        self._is_volume = affine is not None
        if len(shape) != (4 if self._is_volume else 2):
            raise UserError(
                f"{path} is {len(shape)}-D, with shape {shape}. Give a 4-D NIfTI with one volume per scan "
                "or trial, a CIFTI, or a 2-D array."
            )
        self.n_rows: int = shape[3] if self._is_volume else shape[0]
        grid = tuple(map(int, shape[:3] if self._is_volume else shape[1:]))
        n_voxels = math.prod(grid)
        selected = _read_mask(mask, path, grid, affine, labels) if mask else None
        n_voxels = n_voxels if selected is None else len(selected)
        if not 0 < n_voxels <= MAX_VOXELS:
            raise UserError(f"{path} has {n_voxels:,} voxels. Give a mask that keeps 1 to {MAX_VOXELS:,}.")
        self.voxels = VoxelLayout(grid, np.arange(n_voxels) if selected is None else selected, affine)
        self._columns = self.voxels
        self.flat_map: FlatMap | None = None
        if flat_map:
            with located(path):
                if mask:
                    raise UserError("--flat_map chooses visual cortex itself. Leave out the mask.")
                self.flat_map = cifti_map(self._brain_models())
            self.voxels = self.flat_map.layout

    def cortex(self) -> np.ndarray:
        """The columns of a CIFTI that lie on the cortical surface."""
        with located(self.path):
            return np.flatnonzero(self._brain_models().surface_mask)

    def _brain_models(self) -> Any:
        axis = self._image.header.get_axis(1) if isinstance(self._image, nib.Cifti2Image) else None
        if not isinstance(axis, nib.cifti2.BrainModelAxis):
            raise UserError("it is not a dense CIFTI, which is needed here. Give a .dtseries.nii or .dscalar.nii.")
        return axis

    @property
    def header_tr(self) -> float | None:
        """Seconds between scans, or None where the file does not say."""
        return header_tr(self._image)

    def blocks(self) -> Iterator[tuple[int, np.ndarray]]:
        """Yield (first row, float32 (rows, n_voxels)) over the whole file, in order."""
        step = max(1, BLOCK_VALUES // math.prod(self._columns.grid))
        where = np.unravel_index(self._columns.indices, self._columns.grid)
        for start in range(0, self.n_rows, step):
            with _reading(self.path):
                if self._is_volume:
                    block = self._data[..., start : start + step][where].T
                elif self._transposed:
                    block = self._data[:, start : start + step][self._columns.indices].T
                else:
                    block = self._data[start : start + step][:, self._columns.indices]
            yield start, self.flat_map(block) if self.flat_map else np.ascontiguousarray(block, np.float32)
        with _reading(self.path):
            _verify(self._data)

    def read(self) -> np.ndarray:
        values = np.empty((self.n_rows, len(self.voxels.indices)), np.float32)
        for start, block in self.blocks():
            values[start : start + len(block)] = block
        return values


def header_tr(image: Any) -> float | None:
    """As `Series.header_tr`, of a nibabel image or None."""
    if isinstance(image, nib.Cifti2Image):
        axis = image.header.get_axis(0)
        timed = isinstance(axis, nib.cifti2.SeriesAxis) and axis.unit == "SECOND"
        return float(axis.step) if timed else None
    if not isinstance(image, nib.Nifti1Pair):
        return None
    unit = image.header.get_xyzt_units()[1]
    # Through text, so that a float32 0.8 is read as 0.8 and long runs do not drift.
    step = float(str(image.header["pixdim"][4]))
    # A step of 1 with no unit is what writers leave when nobody set it.
    if unit not in SECONDS_PER_UNIT or not step > 0 or (unit == "unknown" and step == 1):
        return None
    return step * SECONDS_PER_UNIT[unit]


def values_of(scans: Any) -> tuple[np.ndarray, Any]:
    """Return all values of a file, a nibabel image or an array; and the image, if it is one.

    A matrix comes the way round that it was saved. ``file.mat:name`` chooses one of several.
    """
    if isinstance(scans, str | Path):
        file, array = split_array_name(str(scans))
        if not (path := Path(file).expanduser()).is_file():
            raise UserError(f"{path}: no such file. Check the path.")
        data, image = _open(path, array)
        with _reading(path):
            values = np.asarray(data)
            _verify(data)
        return values, image
    return (np.asarray(scans.dataobj), scans) if hasattr(scans, "dataobj") else (np.asarray(scans), None)


def array_shape(path: Path, array: str = "") -> tuple[int, ...]:
    return tuple(map(int, _open(path, array)[0].shape))


def mask_size(path: Path) -> int:
    """Count the places in a mask, kept or not."""
    return math.prod(array_shape(path))


def mask_layout(path: Path, labels: Sequence[int] | None) -> VoxelLayout:
    """The voxels that a `Series` keeps under this mask."""
    data, image = _open(path)
    return VoxelLayout(tuple(map(int, data.shape)), _select(path, data, labels), _affine(image))


def read_atlas(path: Path, layout: VoxelLayout) -> tuple[np.ndarray, dict[int, str], Any]:
    """Whole-number labels on the layout's grid, with 0 for none; and of a CIFTI, their names and its brain models."""
    if not path.is_file():
        raise UserError(f"{path}: no such atlas. Check the path.")
    data, image = _open(path)
    affine = _affine(image)
    is_elsewhere = not (
        affine is None or layout.affine is None or np.allclose(affine, layout.affine, 0, AFFINE_TOLERANCE_MM)
    )
    if data.shape not in (layout.grid, (*layout.grid, 1), (1, *layout.grid)) or is_elsewhere:
        raise UserError(f"the atlas {path} is not on the scans' grid of {layout.grid}. Resample it to that grid.")
    with _reading(path):
        labels = np.nan_to_num(np.asarray(data)).reshape(layout.grid)
    if np.abs(labels - labels.round()).max() > 1e-3:
        raise UserError(f"the atlas {path} holds fractions. Give one of whole labels, resampled by nearest neighbour.")
    labels = labels.round().astype(int).clip(min=0)
    if not isinstance(image, nib.Cifti2Image):
        return labels, {}, None
    table = getattr(image.header.get_axis(0), "label", [{}])[0]
    return labels, {int(key): name for key, (name, _) in table.items()}, image.header.get_axis(1)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, ValueError, zlib.error, zipfile.BadZipFile, ImageFileError, HeaderDataError) as error:
        raise UserError(
            f"{path} cannot be read: it is truncated, damaged, or not NIfTI, CIFTI or a numeric .npy, .mat or "
            f"HDF5 array ({first_line(error)}). Copy or export it again."
        ) from error


def _open(path: Path, array: str = "") -> tuple[Any, Any]:
    """A sliceable array that is not yet in memory, and the nibabel image if it is one."""
    image: Any = None
    with _reading(path):
        if path.suffix.lower() in SUFFIXES:
            return Matrix(path, array), None
        if path.suffix.lower() in (".npy", ".npz"):
            data = np.load(path, mmap_mode="r", allow_pickle=False)
            if not isinstance(data, np.ndarray):
                if len(data.files) != 1:
                    raise UserError(f"{path} holds {len(data.files)} arrays. Save the one meant as a .npy.")
                data = data[data.files[0]]
        else:
            image = nib.load(path)
            if not hasattr(image, "dataobj"):
                raise ValueError(f"it is a {type(image).__name__}")
            data = image.dataobj
            if isinstance(data, ArrayProxy) and str(data.file_like).lower().endswith((".gz", ".mgz")):
                # One stream, so that blocks are unpacked once and `_verify` can go on to the checksum.
                spec = (data.shape, data.dtype, data.offset, data.slope, data.inter)
                data = ArrayProxy(gzip.GzipFile(data.file_like), spec, mmap=False, order=data.order)
        if data.dtype.kind not in "biuf":
            raise ValueError(f"it holds {data.dtype} values")
    return data, image


def _verify(data: Any) -> None:
    """Read a compressed file to its end, where gzip checks it. Damage elsewhere can unpack to plausible numbers."""
    if isinstance(stream := getattr(data, "file_like", None), gzip.GzipFile):
        while stream.read(1 << 20):
            pass


def _affine(image: Any) -> np.ndarray | None:
    return getattr(image, "affine", None)


def _read_mask(
    path: Path, series: Path, grid: tuple[int, ...], affine: np.ndarray | None, labels: Sequence[int] | None
) -> np.ndarray:
    data, image = _open(path)
    shape = tuple(data.shape)
    if shape not in (grid, (*grid, 1), (1, *grid)):
        raise UserError(
            f"the mask {path} has shape {shape}, but {series} is on a grid of {grid}. Resample the mask to "
            "that grid, or leave it out if the data is masked already."
        )
    mask_affine = _affine(image)
    if affine is not None and mask_affine is not None:
        offset = np.abs(mask_affine - affine).max()
        if offset > AFFINE_TOLERANCE_MM:
            raise UserError(
                f"the mask {path} is on another grid than {series}: their affines differ by up to "
                f"{offset:.3g} mm. Resample the mask to the data."
            )
    return _select(path, data, labels)


def _select(path: Path, data: Any, labels: Sequence[int] | None) -> np.ndarray:
    with _reading(path):
        selected = np.flatnonzero(np.isin(np.asarray(data), labels) if labels else np.asarray(data) > 0)
        _verify(data)
    if not len(selected):
        raise UserError(f"the mask {path} is empty. It must be {labels or 'above 0'} at the voxels to keep.")
    return selected
