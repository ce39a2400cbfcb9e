"""This module opens a file of scans or betas, without loading its values where the format allows."""

import gzip
import html
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.parsers.expat import ExpatError

import h5py
import nibabel as nib
import numpy as np
from nibabel.arrayproxy import ArrayProxy
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError

from fmri_decode.errors import UserError, first_line
from fmri_decode.io.datalad import require_content
from fmri_decode.io.pickles import load_numpy
from fmri_decode.io.scans.matrices import GLMSINGLE_NAMES, SUFFIXES, Matrix
from fmri_decode.io.scans.surfaces import cifti_vertices, read_gifti

ARRAY_SUFFIXES = (".npy", ".npz", *SUFFIXES)
IMAGE_SUFFIXES = (".nii", ".hdr", ".img", ".mgh", ".mgz", ".mnc", ".head", ".brik", ".par", ".rec")
FORMATS = "NIfTI, CIFTI, GIFTI, MGH, AFNI's BRIK, or an array in a .npy, .mat or HDF5 file"
SECONDS_PER_UNIT = {"sec": 1.0, "msec": 1e-3, "usec": 1e-6, "unknown": 1.0}
AFNI_EXTENSION = 4


@dataclass(frozen=True)
class ScanFile:
    """This is an open file of scans or betas, whose ``data`` can be sliced like an array.

    ``image`` is nibabel's, and ``vertices`` identify a surface's columns.
    """

    data: Any
    image: Any = None
    vertices: str | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """Return the shape of the values as the file holds them."""
        return tuple(map(int, self.data.shape))

    @property
    def affine(self) -> np.ndarray | None:
        """Return the 4 x 4 map from voxel indices to space, or None if the file has none."""
        return getattr(self.image, "affine", None)

    @property
    def header_tr(self) -> float | None:
        """Give the seconds between scans, or None where the file does not say."""
        if isinstance(self.image, nib.Cifti2Image):
            axis = self.image.header.get_axis(0)
            timed = isinstance(axis, nib.cifti2.SeriesAxis) and axis.unit == "SECOND"
            return float(axis.step) if timed else None
        if not isinstance(self.image, nib.Nifti1Pair):
            return None
        unit = self.image.header.get_xyzt_units()[1]
        # Through text, so that a float32 0.8 is read as 0.8 and long runs do not drift.
        step = float(str(self.image.header["pixdim"][4]))
        # A step of 1 with no unit is what writers leave when nobody set it.
        if unit not in SECONDS_PER_UNIT or not step > 0 or (unit == "unknown" and step == 1):
            return None
        return step * SECONDS_PER_UNIT[unit]

    @property
    def afni_labels(self) -> list[str]:
        """List the names that AFNI gave the volumes, such as `face#0_Coef`. Other files have none."""
        if isinstance(self.image, nib.brikhead.AFNIImage):
            return self.image.header.get_volume_labels() or []
        extensions = self.image.header.extensions if isinstance(self.image, nib.Nifti1Pair) else []
        text = "".join(item.content.decode("latin-1") for item in extensions if item.get_code() == AFNI_EXTENSION)
        labels = re.search(r'atr_name="BRICK_LABS"[^>]*>([^<]*)<', text)
        return html.unescape("".join(re.findall(r'"([^"]*)"', labels[1]))).split("~") if labels else []

    def verify(self) -> None:
        """Read a compressed file to its end, where gzip checks it. Damage elsewhere can unpack to plausible numbers."""
        if isinstance(stream := getattr(self.data, "file_like", None), gzip.GzipFile):
            while stream.read(1 << 20):
                pass

    def values(self, path: Path) -> np.ndarray:
        """Read all the values. ``path`` is for messages."""
        with reading(path):
            values = np.asarray(self.data)
            self.verify()
        return values


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Report the errors of a file that is of a known format, and not whole."""
    damage = (
        OSError,
        EOFError,
        ValueError,
        zlib.error,
        zipfile.BadZipFile,
        ExpatError,
        ImageFileError,
        HeaderDataError,
    )
    try:
        yield
    except damage as error:
        raise UserError(
            f"{path} cannot be read: it is truncated, damaged, or not what its suffix says ({first_line(error)}). "
            "Copy or export it again."
        ) from error


def open_scans(path: Path, array: str = "") -> ScanFile:
    """Open a file by its suffix. ``array`` names one of several in a .mat or HDF5 file."""
    require_content([path])
    suffix = path.suffix.lower()
    with reading(path):
        # GLMsingle may give an HDF5 file the suffix .npy.
        if suffix in SUFFIXES or (suffix == ".npy" and h5py.is_hdf5(path)):
            return ScanFile(Matrix(path, array))
        if suffix == ".gii":
            values, vertices = read_gifti(path)
            return ScanFile(values, None, vertices)
        if suffix in ARRAY_SUFFIXES:
            file = ScanFile(_numpy_array(path))
        elif re.sub(r"\.(gz|bz2)$", "", path.name.lower()).endswith(IMAGE_SUFFIXES):
            file = open_image(nib.load(path))
        else:
            raise UserError(f"{path} cannot be read, as its format is not supported. Convert it to {FORMATS}.")
    if file.data.dtype.kind not in "biuf":
        raise UserError(f"{path} cannot be read as scans: it holds {file.data.dtype} values. Save real numbers.")
    return file


def _numpy_array(path: Path) -> np.ndarray:
    if path.suffix.lower() == ".npy":
        values = load_numpy(path)
        content = values.item() if values.dtype.hasobject and values.size == 1 else None
        betas = (np.asarray(content[name]) for name in GLMSINGLE_NAMES if isinstance(content, dict) and name in content)
        return next(betas, values)
    with np.load(path) as archive:
        names = [name for name in GLMSINGLE_NAMES if name in archive] or archive.files
        if len(names) != 1:
            raise UserError(f"{path} holds {len(names)} arrays. Save the one meant as a .npy.")
        return archive[names[0]]


def open_image(image: Any) -> ScanFile:
    """Open a nibabel image for reading in blocks. The image itself is not changed."""
    data = image.dataobj
    # AFNI's own proxy is left alone, as it scales each volume by itself.
    if type(data) is ArrayProxy:
        if len(data.shape) == 5 and data.shape[3] == 1:  # as AFNI writes a NIfTI that is no time series
            data = data.reshape((*data.shape[:3], data.shape[4]))
        if str(data.file_like).lower().endswith((".gz", ".mgz")):
            # One stream, so that blocks are unpacked once and `verify` can go on to the checksum.
            spec = (data.shape, data.dtype, data.offset, data.slope, data.inter)
            data = ArrayProxy(gzip.GzipFile(str(data.file_like)), spec, mmap=False, order=data.order)
    return ScanFile(data, image, cifti_vertices(image))
