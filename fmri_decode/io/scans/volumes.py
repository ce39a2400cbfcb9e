"""This module reads a file of scans or betas as (n_scans or n_trials, n_voxels) values, a block at a time."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from fmri_decode.errors import UserError, located
from fmri_decode.io.datalad import require_content
from fmri_decode.io.scans.flat_map import FlatMap, cifti_map
from fmri_decode.io.scans.layout import VoxelLayout
from fmri_decode.io.scans.masks import Mask
from fmri_decode.io.scans.matrices import split_array_name
from fmri_decode.io.scans.scan_files import ScanFile, open_image, open_scans, reading

MAX_VOXELS = 2_000_000
BLOCK_VALUES = 1 << 24


class Series:
    """A series reads volumes, a surface file or a 2-D array, through an optional mask or as a ``flat_map``.

    ``array`` names one of several in a .mat or HDF5 file, and a ``transposed`` array has a row for each voxel. With
    ``allow_single``, a 3-D image is a series of one volume. If the ``file`` is open already, ``path`` only names it.
    """

    def __init__(
        self,
        path: Path,
        mask: Mask | None,
        *,
        flat_map: bool = False,
        array: str = "",
        transposed: bool = False,
        allow_single: bool = False,
        file: ScanFile | None = None,
    ) -> None:
        self.path, self._transposed = path, transposed
        self.file = file or open_scans(path, array)
        shape = self.file.shape[::-1] if transposed else self.file.shape
        has_affine = self.file.affine is not None
        self._is_volume = has_affine or len(shape) > 2
        if has_affine and allow_single and len(shape) == 3:
            shape = (*shape, 1)
        if len(shape) != (4 if self._is_volume else 2):
            raise UserError(
                f"{path} is {len(shape)}-D, with shape {shape}. Give one volume per scan or trial as (x, y, z, n), "
                "a surface file, or a 2-D array."
            )
        self.n_rows: int = shape[3] if self._is_volume else shape[0]
        grid = shape[:3] if self._is_volume else shape[1:]
        n_voxels = len(mask.voxels.indices) if mask else math.prod(grid)
        if not 0 < n_voxels <= MAX_VOXELS:
            raise UserError(f"{path} has {n_voxels:,} voxels. Give a mask that keeps 1 to {MAX_VOXELS:,}.")
        self.voxels = VoxelLayout(grid, np.arange(n_voxels), self.file.affine, self.file.vertices)
        self._columns = self.voxels = mask.on(path, self.voxels) if mask else self.voxels
        self.flat_map: FlatMap | None = None
        if flat_map:
            with located(path):
                if mask:
                    raise UserError("--flat_map chooses visual cortex itself. Leave out the mask.")
                self.flat_map = cifti_map(self._brain_models())
            self.voxels = self.flat_map.layout

    @property
    def is_plain_array(self) -> bool:
        """Say whether the file is a matrix that does not itself say what its columns are."""
        return not (self._is_volume or self.file.vertices)

    def cortex(self) -> np.ndarray:
        """Return the indices of the columns of a CIFTI that lie on the cortical surface."""
        with located(self.path):
            return np.flatnonzero(self._brain_models().surface_mask)

    def read(self, rows: Sequence[int] | None = None, verify: bool = True) -> np.ndarray:
        """Read all rows, or these rising ones, as float32 (n_rows, n_voxels). ``verify`` reads on to the checksum."""
        wanted = np.arange(self.n_rows) if rows is None else np.asarray(rows)
        values = np.empty((len(wanted), len(self.voxels.indices)), np.float32)
        with reading(self.path):
            for positions in self._blocks(wanted):
                first, last = int(wanted[positions][0]), int(wanted[positions][-1])
                values[positions] = self._block(slice(first, last + 1))[wanted[positions] - first]
            if verify:
                self.file.verify()
        return values

    def first_volume(self) -> np.ndarray | None:
        """Read one whole volume, to show the mask on. Other files have none."""
        if self.file.affine is None:
            return None
        with reading(self.path):
            return np.asarray(self.file.data[..., 0], np.float32)

    def _blocks(self, rows: np.ndarray) -> Iterator[slice]:
        """Divide rising ``rows`` into parts that each span at most `BLOCK_VALUES` of the file, before the mask."""
        step, start = max(1, BLOCK_VALUES // math.prod(self._columns.grid)), 0
        while start < len(rows):
            stop = int(np.searchsorted(rows, rows[start] + step))
            yield slice(start, stop)
            start = stop

    def _block(self, rows: slice) -> np.ndarray:
        data, columns = self.file.data, self._columns
        if self._is_volume:
            volumes = data[:, :, :, rows] if len(self.file.shape) == 4 else np.asarray(data)[..., None]
            return volumes[np.unravel_index(columns.indices, columns.grid)].T
        block = data[:, rows][columns.indices].T if self._transposed else data[rows][:, columns.indices]
        return self.flat_map(block) if self.flat_map else block

    def _brain_models(self) -> Any:
        image = self.file.image
        axis = image.header.get_axis(1) if isinstance(image, nib.Cifti2Image) else None
        if not isinstance(axis, nib.cifti2.BrainModelAxis):
            raise UserError("it is not a dense CIFTI, which is needed here. Give a .dtseries.nii or .dscalar.nii.")
        return axis


def open_given(scans: Any) -> tuple[Path | None, ScanFile]:
    """Open a file, a nibabel image, a list of volumes or an array, and give the path that it comes from, if any.

    ``file.mat:name`` chooses one of several arrays.
    """
    if isinstance(scans, str | Path):
        name, array = split_array_name(str(scans))
        require_content([path := Path(name).expanduser()])
        if not path.is_file():
            raise UserError(f"{path}: no such file. Check the path.")
        return path, open_scans(path, array)
    if isinstance(scans, nib.GiftiImage):
        raise UserError("a GIFTI image holds one hemisphere. Give its file's path, by which the other is found.")
    if isinstance(scans, list | tuple) and any(isinstance(one, str | Path) or hasattr(one, "dataobj") for one in scans):
        try:
            images = [nib.load(Path(one).expanduser()) if isinstance(one, str | Path) else one for one in scans]
            return None, open_image(nib.concat_images(images))
        except (OSError, ValueError, AttributeError, nib.filebasedimages.ImageFileError) as error:
            raise UserError(f"the list is not of 3-D images on one grid ({error}). Give one 4-D image.") from error
    if not hasattr(scans, "dataobj"):
        return None, ScanFile(np.asarray(scans))
    name = scans.get_filename()
    with reading(Path(name or "the image")):
        return Path(name).expanduser() if name else None, open_image(scans)
