"""This module opens the matrix in a MATLAB or HDF5 file, and reads its values only when they are asked for."""

import re
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy

from fmri_decode.errors import UserError, some_of
from fmri_decode.io.table import Row

SUFFIXES = (".mat", ".h5", ".hdf5")
GLMSINGLE_NAMES = ("betasmd", "modelmd")
"""These are GLMsingle's names for its betas, in Python and in MATLAB."""
BDPY_METADATA = {"dataset": "metadata", "dataSet": "metaData"}
"""These are bdpy's names for its matrix, now and formerly, each with that of the table which describes its columns."""
BDPY_VOXELS = ("VoxelData", "voxel_data", "VertexData")
NUMERIC_CLASSES = re.compile(r"double|single|logical|u?int\d+")


def split_array_name(text: str) -> tuple[str, str]:
    """Part ``file.mat:rdata`` into the file and the array's name, which is empty where none is given."""
    named = re.fullmatch(r"(.+\.(?:mat|h5|hdf5)):(.+)", text, re.IGNORECASE)
    return (named[1], named[2].strip()) if named else (text, "")


def array_in(row: Row, column: str) -> tuple[Path, str]:
    """Return the existing file that a cell names, and the array in it if the cell names one."""
    file, name = split_array_name(row[column])
    return replace(row, cells={column: file}).path(column), name


class Matrix:
    """This reads an array of a .mat or HDF5 file, the way round that the program which wrote it shows it.

    Without a ``name`` it is GLMsingle's betas, or else the file's one matrix or, if there is none, its one array.
    Of a file from bdpy, only the ``voxel_columns`` are read: all voxels, or the region that ``name`` gives.
    """

    def __init__(self, path: Path, name: str = "") -> None:
        self._path, self._is_hdf5 = path, h5py.is_hdf5(path)
        with path.open("rb") as file:
            # MATLAB writes columns first, so HDF5 lists the axes of a version 7.3 file in reverse.
            self._is_reversed = self._is_hdf5 and file.read(6) == b"MATLAB"
        shapes = self._hdf5_shapes() if self._is_hdf5 else self._matlab_shapes()
        bdpy_name = next((own for own in BDPY_METADATA if own in shapes), "")
        self.voxel_columns = self._bdpy_columns(bdpy_name, name.lstrip("/")) if bdpy_name else None
        self.name = _choose(path, shapes, name.lstrip("/")) if self.voxel_columns is None else bdpy_name
        self.shape = shapes[self.name]
        if self.voxel_columns is not None:
            self.shape = self.shape[0], len(self.voxel_columns)

    def __getitem__(self, index: Any) -> np.ndarray:
        """Read a slice, or a tuple with a slice for every axis."""
        if self.voxel_columns is None:
            return self._read(index)
        rows, columns = index if isinstance(index, tuple) else (index, slice(None))
        return self._read(rows)[:, self.voxel_columns[columns]]

    def _bdpy_columns(self, array: str, key: str) -> np.ndarray | None:
        """Give the columns that bdpy's metadata marks with ``key``, or None if the file has no such metadata."""
        if self._is_hdf5:
            with h5py.File(self._path, "r", locking=False) as file:
                if not {"key", "value"} <= set(found := file.get(BDPY_METADATA[array], ())):
                    return None
                keys, marks = found["key"][()].ravel(), found["value"][()]
                if self._is_reversed:  # MATLAB keeps each name apart, as 16-bit characters
                    keys, marks = [file[name][()].tobytes().decode("utf-16-le") for name in keys], marks.T
        else:
            variables = scipy.io.loadmat(self._path, variable_names=[BDPY_METADATA[array]], simplify_cells=True)
            if not isinstance(found := variables.get(BDPY_METADATA[array]), dict) or not {"key", "value"} <= set(found):
                return None
            keys, marks = np.atleast_1d(found["key"]), np.atleast_2d(found["value"])
        names = [(name.decode() if isinstance(name, bytes) else name).strip() for name in keys]
        marked = {
            name: np.flatnonzero(row == 1) for name, row in zip(names, marks, strict=True) if (row == 1).sum() > 1
        }
        wanted = [name for name in (BDPY_VOXELS if key in ("", array) else [key]) if name in marked]
        if not wanted:
            raise UserError(
                f"{self._path} is from bdpy, and marks no columns as {key or BDPY_VOXELS[0]}. It has "
                f"{some_of(list(marked))}. Name the voxels meant, as in {self._path.name}:ROI_V1."
            )
        return marked[wanted[0]]

    def _read(self, index: Any) -> np.ndarray:
        if not self._is_hdf5:
            return self._matlab_values[index]
        slices = index if isinstance(index, tuple) else (index, *[slice(None)] * (len(self.shape) - 1))
        with h5py.File(self._path, "r", locking=False) as file:
            return file[self.name][slices[::-1]].T if self._is_reversed else file[self.name][slices]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    @cached_property
    def _matlab_values(self) -> np.ndarray:
        values = scipy.io.loadmat(self._path, appendmat=False, variable_names=[self.name])[self.name]
        if values.dtype.kind not in "biuf":
            raise UserError(f"{self._path} cannot be read as scans: it holds {values.dtype} values. Save real numbers.")
        return values

    def _matlab_shapes(self) -> dict[str, tuple[int, ...]]:
        try:
            variables = scipy.io.whosmat(self._path, appendmat=False)
        except (scipy.io.matlab.MatReadError, IndexError, TypeError, NotImplementedError) as error:
            raise ValueError(error) from error
        return {name: shape for name, shape, kind in variables if NUMERIC_CLASSES.fullmatch(kind)}

    def _hdf5_shapes(self) -> dict[str, tuple[int, ...]]:
        shapes = {}

        def note_array(name: str, item: Any) -> None:
            is_numeric = isinstance(item, h5py.Dataset) and item.dtype.kind in "biuf" and item.shape
            # MATLAB keeps text as numbers, and the contents of cells under "#refs#".
            if is_numeric and item.attrs.get("MATLAB_class") not in (b"char", "char") and not name.startswith("#"):
                shapes[name] = item.shape[::-1] if self._is_reversed else item.shape

        with h5py.File(self._path, "r", locking=False) as file:
            file.visititems(note_array)
        return shapes


def _choose(path: Path, shapes: dict[str, tuple[int, ...]], name: str) -> str:
    if not shapes:
        raise UserError(f"{path} holds no numeric array outside a struct or cell. Save the matrix as a variable.")
    name = name or next((betas for betas in GLMSINGLE_NAMES if betas in shapes), "")
    matrices = [key for key, shape in shapes.items() if len(shape) == 2 and min(shape) > 1] or list(shapes)
    if name in shapes or (not name and len(matrices) == 1):
        return name or matrices[0]
    listed = ", ".join(f"{key} ({' x '.join(map(str, shapes[key]))})" for key in matrices[:20])
    problem = f"has no numeric array {name!r}. It has" if name else "holds several arrays:"
    raise UserError(f"{path} {problem} {listed}. Name the one meant, as in {path.name}:{matrices[0]}.")
