"""This module writes a store. Scans and pictures stream to disk, and the index follows at the end."""

import hashlib
import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from PIL import Image

from fmri_decode.errors import UserError
from fmri_decode.io.files import move_into_place
from fmri_decode.io.scans.layout import VoxelLayout
from fmri_decode.store import layout
from fmri_decode.store.index import check_apart, write_index
from fmri_decode.store.pictures import encode_pictures
from fmri_decode.store.records import Recording, Stimulus
from fmri_decode.store.run_log import RunLog
from fmri_decode.store.work import Arrays, WorkFolder, working_on

CHUNK_BYTES = 1 << 16


class _GuardedFile(io.FileIO):
    """This file hides a failed write from HDF5, which crashes the process on a full disk. `check` raises it."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        """Write all the data, or remember the first error. Either way, report that all was written."""
        unwritten = whole = memoryview(data).cast("B")
        try:
            while unwritten and not self.error:
                unwritten = unwritten[super().write(unwritten) :]
        except OSError as error:
            self.error = error
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        """Resize the file, and remember an error instead of raising it."""
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = error
            return size or 0

    def check(self) -> None:
        """Raise the error of an earlier write, if one failed."""
        if self.error:
            raise OSError(self.error.errno, self.error.strerror, str(self.name))


class _EncodedFiles:
    """This keeps encoded pictures or videos in an HDF5 dataset, and stores those with one key once."""

    def __init__(self, file: h5py.File, name: str) -> None:
        self.keys: list[int] = []
        self._indices: dict[int, int] = {}
        self._dataset = file.create_dataset(name, (0,), layout.BYTES, maxshape=(None,))

    def add(self, encoded: Arrays) -> list[int]:
        """Store the files that are new, and return the index of every one."""
        keys = encoded["keys"].tolist()
        for key, content in zip(keys, np.split(encoded["files"], encoded["ends"]), strict=False):
            if key not in self._indices:
                self._indices[key] = len(self.keys)
                self.keys.append(key)
                self._dataset.resize(len(self.keys), axis=0)
                self._dataset[-1] = content
        return [self._indices[key] for key in keys]

    def __getitem__(self, index: int) -> bytes:
        return self._dataset[index].tobytes()


class StoreWriter:
    """A writer collects an import's data for the store that `create_store` opened.

    The importer fills ``stimuli``, ``recordings``, ``notes`` and, for runs, ``run_logs``. It sets ``classes`` where the
    data set has a fixed list of labels. Where the planner has split the ``recordings``, the writer keeps what it was
    given as ``whole_recordings``, and the pictures' ``looks``.
    """

    def __init__(self, file: h5py.File, disk: _GuardedFile, settings: dict[str, Any], work: WorkFolder) -> None:
        self.settings, self.work, self._disk = settings, work, disk
        self.stimuli: list[Stimulus] = []
        self.recordings: list[Recording] = []
        self.whole_recordings: list[Recording] = []
        self.looks: np.ndarray | None = None
        self.notes: list[str] = []
        self.classes: list[str] = []
        self.run_logs: list[RunLog] = []
        self._file = file
        self._subjects: dict[str, tuple[VoxelLayout, h5py.Dataset]] = {}
        self._pictures, self._motions = _EncodedFiles(file, "pictures/png"), _EncodedFiles(file, "motions/mp4")
        self.picture_keys = self._pictures.keys
        self._fingerprint = hashlib.sha256()

    def add_subject(self, name: str, voxels: VoxelLayout) -> None:
        """Declare a subject or, if known already, check that these are the same voxels."""
        n_voxels = len(voxels.indices)
        if name in self._subjects:
            known = self._subjects[name][0]
            if n_voxels != len(known.indices):
                raise UserError(
                    f"{n_voxels} voxels, but subject {name!r} has {len(known.indices)} in earlier rows. "
                    "Use one mask for all of a subject's files; arrays need one column per voxel."
                )
            if voxels.is_on_other_vertices(known):
                raise UserError(
                    f"these vertices ({voxels.vertices}) are not those that subject {name!r} has in earlier rows "
                    f"({known.vertices}). Resample all of a subject's files to one surface."
                )
            if not known.vertices and voxels.vertices:
                self._subjects[name] = (replace(known, vertices=voxels.vertices), self._subjects[name][1])
            is_on_other_grid = _affines_differ(voxels.affine, known.affine)
            if voxels.key != known.key or is_on_other_grid:
                raise UserError(
                    f"these are not the voxels that subject {name!r} has in earlier rows (another mask or "
                    "grid). Resample all of a subject's files to one grid and use one mask."
                )
            return
        group = self._file.create_group(f"subjects/{len(self._subjects)}")
        group.attrs.update(name=name, grid=voxels.grid)
        if voxels.affine is not None:
            group.attrs["affine"] = voxels.affine
        if voxels.vertices:
            group.attrs["vertices"] = voxels.vertices
        group["voxels"] = voxels.indices
        chunks = (max(1, CHUNK_BYTES // (4 * n_voxels)), n_voxels)
        scans = group.create_dataset(
            "scans", (0, n_voxels), "<f4", maxshape=(None, n_voxels), chunks=chunks, fletcher32=True
        )
        self._subjects[name] = (voxels, scans)

    def add_background(self, subject: str, volume: np.ndarray) -> None:
        """Keep one whole volume on the subject's grid, in 256 greys, for the mask to be drawn on."""
        volume = np.nan_to_num(volume, posinf=0, neginf=0)
        greys = np.interp(volume, (volume.min(), np.quantile(volume, 0.995)), (0, 255)).astype(np.uint8)
        self._subjects[subject][1].parent.create_dataset("background", data=greys, compression="gzip")

    def add_scans(self, subject: str, scans: np.ndarray) -> int:
        """Append (n_scans, n_voxels) values, and return the row of the first."""
        scans = np.ascontiguousarray(scans, "<f4")
        dataset = self._subjects[subject][1]
        start = len(dataset)
        dataset.resize(start + len(scans), axis=0)
        dataset[start:] = scans
        self._disk.check()
        self._fingerprint.update(scans.data)
        return start

    def gather(self, subject: str, rows: np.ndarray) -> np.ndarray:
        """Read back some rising ``rows`` of a subject's scans."""
        return self._subjects[subject][1][rows]

    def add_picture(self, picture: Image.Image) -> int:
        """Store an RGB picture and return its index. The same pixels are stored once."""
        return self.add_pictures(encode_pictures([picture]))[0]

    def picture(self, index: int) -> Image.Image:
        """Read back a picture that was added, in RGB."""
        return Image.open(io.BytesIO(self._pictures[index])).convert("RGB")

    def add_pictures(self, encoded: Arrays) -> list[int]:
        """Store the pictures that `encode_pictures` gave, and return their indices."""
        self._disk.check()
        return self._pictures.add(encoded)

    def add_motions(self, encoded: Arrays) -> list[int]:
        """Store the videos that `encode_motions` gave, and return their indices."""
        self._disk.check()
        return self._motions.add(encoded)

    def _finish(self, simulated: bool) -> None:
        """Refuse any key that is in two splits, and then write the index and the store's attributes."""
        check_apart(self.recordings)
        subjects = list(self._subjects)
        write_index(self._file.create_group("recordings"), self.recordings, subjects, self._fingerprint)
        if self.whole_recordings:
            write_index(self._file.create_group("whole"), self.whole_recordings, subjects, self._fingerprint)
        for name, keys in (("motions/keys", self._motions.keys), ("pictures/keys", self.picture_keys)):
            self._file.create_dataset(name, data=np.array(keys, "<i8"), fletcher32=len(keys) > 0)
        if self.looks is not None:
            self._file["pictures/looks"] = self.looks
        stimuli = [json.dumps(asdict(stimulus)) for stimulus in self.stimuli]
        self._file.create_dataset("stimuli", data=np.array(stimuli, object), dtype=layout.TEXT)
        content = [subjects, self.classes, stimuli, self._motions.keys, self.picture_keys]
        self._fingerprint.update(json.dumps(content, default=int).encode())
        self._file["sources"] = json.dumps(self.work.list_sources())
        if self.run_logs:
            logs = np.array([json.dumps(vars(log)) for log in self.run_logs], object)
            self._file.create_dataset("run_logs", data=logs, dtype=layout.TEXT)
        self._file.attrs.update(
            format=layout.FORMAT,
            version=layout.VERSION,
            simulated=simulated,
            settings=json.dumps(self.settings),
            classes=json.dumps(self.classes),
            notes=json.dumps(self.notes),
            fingerprint=self._fingerprint.hexdigest(),
        )


def _affines_differ(first: np.ndarray | None, second: np.ndarray | None) -> bool:
    return first is not None and second is not None and not np.allclose(first, second, atol=0.01)


@contextmanager
def create_store(
    path: Path, settings: dict[str, Any], *, overwrite: bool = False, simulated: bool = False, keep_work: bool = False
) -> Iterator[StoreWriter]:
    """Yield a writer. ``path`` appears, whole, only if the block succeeds. ``settings`` records the import.

    The slow steps that are done outlive an interruption and, with ``keep_work``, a fault in the user's files.
    """
    if path.is_dir():
        raise UserError(f"{path} is a folder. A store is one file: name it, as in {path / 'store.h5'}.")
    if path.exists() and not overwrite:
        raise UserError(f"{path} already exists. Choose another --out, or pass --overwrite to replace it.")
    if path.exists() and not _is_replaceable(path):
        raise UserError(f"{path} is not a store, so --overwrite will not replace it. Choose another --out.")
    with working_on(path, keep_work) as work:
        with _GuardedFile(work.store_file, "w+") as disk, h5py.File(disk, "w") as file:
            writer = StoreWriter(file, disk, settings, work)
            yield writer
            writer._finish(simulated)
        disk.check()
        move_into_place(work.store_file, path)


def _is_replaceable(path: Path) -> bool:
    """Say whether a file is a store, a damaged HDF5 file or empty, and so not the user's data named by mistake."""
    try:
        with h5py.File(path, "r", locking=False) as file:
            return file.attrs.get("format") == layout.FORMAT
    except OSError:
        return h5py.is_hdf5(path) or not path.stat().st_size
