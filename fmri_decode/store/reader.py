"""This module reads a store. Only the index is held in memory; scans and pictures are read when asked for."""

import copy
import io
import itertools
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from PIL import Image

from fmri_decode.errors import UserError, first_line
from fmri_decode.io.scans.layout import VoxelLayout
from fmri_decode.store import layout
from fmri_decode.store.annotations import METHODS, read_annotations
from fmri_decode.store.cuts import CutStretches
from fmri_decode.store.index import Index
from fmri_decode.store.migration import details_of_format_1
from fmri_decode.store.pictures import decode_motion
from fmri_decode.store.records import BLANK, SPLITS, Kind, Recording, Split, Stimulus, Subject
from fmri_decode.store.run_log import RunLog

OWN_CAPTIONS = "own"


class Store:
    """A store gives checked, read-only access to imported data, and is safe to hand to forked or spawned workers.

    ``captions`` names a set that `decode-cli annotate` wrote, to be read in place of the pictures' own captions.
    By default, keyframe captions go to the pictures that have none. With `OWN_CAPTIONS`, no set is read.
    With ``subjects``, the others' recordings are never selected.

    The file at ``path`` may be a view. Its ``origin`` then has the scans and the stimuli, and ``columns`` has the
    voxels that it keeps of any subject who does not keep all. Any other store is its own origin.
    """

    def __init__(self, path: str | Path, captions: str | None = None, subjects: Sequence[str] | None = None) -> None:
        self.path = self.origin = Path(path)
        self._handles: dict[str, h5py.Dataset] = {}
        self._readers: dict[str, CutStretches] = {}
        self._pid = -1
        if not self.path.is_file():
            raise UserError(f"{self.path}: no such store. Make one with `decode-cli prepare`.")
        with self._reading(), h5py.File(self.path, "r", locking=False) as file:
            self._check_format(file)
            self.version = int(file.attrs["version"])
            self.fingerprint: str = file.attrs["fingerprint"]
            self.origin_fingerprint: str = file.attrs.get("origin_fingerprint", self.fingerprint)
            self.notes: list[str] = json.loads(file.attrs["notes"])
            if "origin" in file.attrs:
                self.origin = Path(os.path.normpath(self.path.resolve().parent / file.attrs["origin"]))
                if not self.origin.is_file():
                    raise UserError(f"{self.path} is a fold or a region of {self.origin}, which is gone. Put it back.")
            with self._open_origin() as origin:
                self._read_index(file, origin)
        self._is_present = np.ones(len(self._table), bool)
        self._chosen = self._rows_of(subjects)
        self.tests_validation = False
        self.captions = captions
        self.captioned_by: str | None = None
        if captions != OWN_CAPTIONS:
            self._use_captions("keyframe", only_uncaptioned=captions != "keyframe")
        if captions not in (None, OWN_CAPTIONS, "keyframe"):
            self._use_captions(str(captions), only_uncaptioned=False)

    def with_subjects(self, subjects: Sequence[str] | None) -> "Store":
        """Give this store with other ``subjects`` chosen, or with None all."""
        other = copy.copy(self)
        other._chosen = self._rows_of(subjects)
        return other

    def with_validation_as_test(self) -> "Store":
        """Give this store with its validation split in the place of the test, which is then never selected."""
        other, splits = copy.copy(self), self._table["split"]
        other._index = copy.copy(self._index)
        other._table = other._index.table = self._table.copy()
        other._table["split"][splits == SPLITS.index("val")] = SPLITS.index("test")
        other._is_present, other.tests_validation = splits != SPLITS.index("test"), True
        other._chosen = self._chosen & other._is_present
        return other

    def _rows_of(self, subjects: Sequence[str] | None) -> np.ndarray:
        if unknown := set(subjects or ()) - self.subjects.keys():
            raise UserError(f"{self.path} has no subject {min(unknown)!r}. It has {list(self.subjects)}.")
        numbers = [self._subject_names.index(subject) for subject in subjects or self.subjects]
        return np.isin(self._table["subject"], numbers) & self._is_present

    def select(self, split: Split | None = None, kind: Kind | None = None, subject: str | None = None) -> list[int]:
        """Return the indices of the recordings that match the split, kind and subject, where these are given."""
        keep = self._chosen.copy()
        if split:
            keep &= self._table["split"] == SPLITS.index(split)
        if kind:
            keep &= (self._table["tr"] > 0) == (kind == "runs")
        if subject is not None:
            keep &= self._table["subject"] == self._subject_names.index(subject)
        return np.flatnonzero(keep).tolist()

    def kind_to_train(self, prefer: Kind) -> Kind | None:
        """Say whether a fit reads the runs or the trials: those that it would ``prefer``, if training has both."""
        kinds: list[Kind] = [prefer, "runs", "trials"]
        return next((kind for kind in kinds if self.select("train", kind)), None)

    def recording(self, index: int) -> Recording:
        """Return the record of one run or trial, without reading its scans."""
        return self._index[index]

    def whole_recordings(self) -> list[Recording]:
        """List the recordings as they were imported, before a split cut any or left any out."""
        if self.origin != self.path or "whole" not in self._dataset("/"):
            return list(self.recordings())
        with self._reading():
            index = Index(self._dataset("whole"), self._subject_names)
            return [index[number] for number in range(len(index))]

    def recordings(
        self, split: Split | None = None, kind: Kind | None = None, subject: str | None = None
    ) -> Iterator[Recording]:
        """Iterate over the recordings that `select` chooses."""
        return map(self.recording, self.select(split, kind, subject))

    def repeats(self, kind: Kind, subject: str) -> list[list[int]]:
        """Group the indices of a subject's recordings by name, so that each group holds repeats of one showing."""
        groups: dict[str, list[int]] = {}
        for index in self.select(kind=kind, subject=subject):
            groups.setdefault(self._names[index], []).append(index)
        return list(groups.values())

    def n_unlabelled(self, split: Split, subject: str) -> int:
        """Count a subject's recordings in a split for which nothing says what was shown."""
        return int((self._table["n_shots"][self.select(split, subject=subject)] == 0).sum())

    def shown(self, split: Split, kind: Kind | None = None) -> list[int]:
        """Return the sorted indices of the stimuli that own a scan in a split, with `BLANK` if a blank does."""
        recording_of_shot = np.repeat(np.arange(len(self._table)), self._table["n_shots"])
        shots = self._shots[np.isin(recording_of_shot, self.select(split, kind))]
        return np.unique(shots["stimulus"][shots["n_scans"] > 0]).tolist()

    def pictures_in(self, split: Split, kind: Kind | None = None) -> list[int]:
        """Return the sorted indices of the pictures of the stimuli that are `shown` in a split."""
        pictures = (self.stimuli[stimulus].picture for stimulus in self.shown(split, kind) if stimulus != BLANK)
        return sorted({picture for picture in pictures if picture is not None})

    def caption(self, stimulus: int) -> str | None:
        """Return a stimulus's first caption, which is empty for `BLANK` and None if the stimulus has none."""
        return "" if stimulus == BLANK else self.stimuli[stimulus].caption

    def to_annotate(self, method: str) -> dict[tuple[int, str], Stimulus]:
        """Return the stimuli that a method has to caption, one for each pair of picture key and given caption."""
        return {self._annotation_key(s, method): s for s in self.stimuli if s.picture is not None}

    def sources(self) -> dict[str, int]:
        """Return the size in bytes of each file that was imported."""
        with self._reading():
            return json.loads(self._dataset("sources")[()])

    def run_logs(self) -> list[RunLog]:
        """Return the log of each imported run. A store that was not imported from runs has none."""
        with self._reading():
            texts = self._dataset("run_logs").asstr()[:] if "run_logs" in self._dataset("/") else []
            return [RunLog(**json.loads(text)) for text in texts]

    def background(self, subject: str) -> np.ndarray | None:
        """Give one whole volume of the subject in 256 greys, if the store has one."""
        with self._reading():
            group = self._dataset(f"subjects/{self._subject_names.index(subject)}")
            return group["background"][:] if "background" in group else None

    def scans(self, subject: str, start: int, n_scans: int) -> np.ndarray:
        """Read consecutive rows of a subject's scans as (n_scans, n_voxels) float32 values.

        Runs are z-scored; trials are as they were imported.
        """
        return self.gather(subject, np.arange(start, start + n_scans))

    def gather(self, subject: str, rows: np.ndarray) -> np.ndarray:
        """Read any ``rows`` of a subject's scans as (n_rows, n_voxels) float32 values."""
        with self._reading():
            if subject not in self._readers or self._pid != os.getpid():
                self._open_scans(subject)
            return self._readers[subject].read(rows)

    def picture(self, index: int) -> Image.Image:
        """Read one of the store's pictures in RGB."""
        with self._reading():
            return Image.open(io.BytesIO(self.encoded_picture(index))).convert("RGB")

    def motion(self, index: int) -> list[Image.Image]:
        """Read the frames of one shot of a film, sampled at `MOTION_FPS`."""
        with self._reading():
            return decode_motion(self.encoded_motion(index))

    def encoded_picture(self, index: int) -> bytes:
        """Read a picture's PNG file without decoding it."""
        with self._reading():
            return self._dataset("pictures/png")[index].tobytes()

    def encoded_motion(self, index: int) -> bytes:
        """Read a shot's MP4 file without decoding it."""
        with self._reading():
            return self._dataset("motions/mp4")[index].tobytes()

    def voxels(self, subject: str) -> VoxelLayout:
        """Read where a subject's voxels lie."""
        with self._reading():
            return _layout(self._dataset(f"subjects/{self._subject_names.index(subject)}"), self.columns.get(subject))

    @property
    def is_planned(self) -> bool:
        """Say whether the planner split the store. It then kept all copies together, and left the `looks`."""
        with self._reading():
            return "looks" in self._dataset("pictures")

    def looks(self) -> np.ndarray | None:
        """Read the sketch by which copies of each picture are recognised, if the import made them."""
        with self._reading():
            return self._dataset("pictures/looks")[:] if self.is_planned else None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_handles": {}, "_readers": {}, "_pid": -1}

    def _annotation_key(self, stimulus: Stimulus, method: str) -> tuple[int, str]:
        return int(self.picture_keys[stimulus.picture]), "" if method == "keyframe" else stimulus.caption or ""

    def _use_captions(self, name: str, only_uncaptioned: bool) -> None:
        method = name.partition("-")[0]
        key_of_stimulus = {
            index: self._annotation_key(s, method)
            for index, s in enumerate(self.stimuli)
            if s.picture is not None and not (only_uncaptioned and s.captions)
        }
        annotations, wanted = read_annotations(self.origin, method), set(key_of_stimulus.values())
        available = {key: a for key, a in annotations.items() if key in wanted and name in a.captions}
        if only_uncaptioned and not available:
            return
        if not available or len(available) < len(wanted):
            begun = ", ".join(sorted({other for a in annotations.values() for other in a.captions})) or "none"
            raise UserError(
                f"{self.path}: {len(available)} of {len(wanted)} pictures have the captions {name!r} (begun: {begun}). "
                f"Run `decode-cli annotate {self.path} --method {method if method in METHODS else 'METHOD'}`, or "
                f"choose the captions {OWN_CAPTIONS!r}, as with --data.captions."
            )
        for index, key in key_of_stimulus.items():
            self.stimuli[index] = replace(self.stimuli[index], captions=(available[key].captions[name],))
            self.captioned_by = available[key].model

    def _read_index(self, file: h5py.File, origin: h5py.File) -> None:
        self.simulated = bool(origin.attrs["simulated"])
        self.settings: dict[str, Any] = json.loads(origin.attrs["settings"])
        self.classes: list[str] = json.loads(origin.attrs["classes"])
        groups = [origin[f"subjects/{index}"] for index in range(len(origin["subjects"]))]
        self._subject_names = names = [group.attrs["name"] for group in groups]
        self.columns = {names[int(number)]: kept[:] for number, kept in file.get("columns", {}).items()}
        self.subjects = {name: _subject(g, self.columns.get(name)) for name, g in zip(names, groups, strict=True)}
        self.stimuli = [_stimulus(text) for text in origin["stimuli"].asstr()[:]]
        self.picture_keys: np.ndarray = origin["pictures/keys"][:]
        self.motion_keys: np.ndarray = origin["motions/keys"][:]
        details = details_of_format_1(file, self.settings, self.stimuli) if self.version == 1 else None
        self._index = Index(file["recordings"], names, details)
        self._table, self._shots, self._names = self._index.table, self._index.shots, self._index.names
        faults = self._index.faults(np.array([len(group["scans"]) for group in groups]), len(self.stimuli))
        if any(s.motion is not None and s.motion >= len(self.motion_keys) for s in self.stimuli):
            faults.append("motions")
        n_pictures = max((s.picture + 1 for s in self.stimuli if s.picture is not None), default=0)
        if not n_pictures <= len(self.picture_keys) == len(origin["pictures/png"]):
            faults.append("pictures")
        if faults:
            raise ValueError(f"its index does not match its {' and '.join(faults)}")

    def _open_origin(self) -> h5py.File:
        file = h5py.File(self.origin, "r", locking=False)
        if file.attrs["fingerprint"] != self.origin_fingerprint:
            file.close()
            since = "while in use" if self.origin == self.path else f"after {self.path} was made from it"
            raise UserError(f"{self.origin} was replaced {since}. Run the command again.")
        return file

    def _open_scans(self, subject: str) -> None:
        number, columns = self._subject_names.index(subject), self.columns.get(subject)
        scans = self._dataset(f"subjects/{number}/scans")
        descriptor, n_bytes = scans.file.id.get_vfd_handle(), scans.file.id.get_filesize()

        def read(rows: np.ndarray) -> np.ndarray:
            values = _read_rows(scans, rows)
            # Past the end of a file that is being overwritten, HDF5 reads zeros, whose checksum is right.
            if os.fstat(descriptor).st_size < n_bytes:
                raise OSError("it was cut short while in use")
            return values if columns is None else values.take(columns, axis=1)

        runs = np.flatnonzero((self._table["subject"] == number) & (self._table["tr"] > 0))
        self._readers[subject] = CutStretches(read, map(self.recording, runs.tolist()))

    def _dataset(self, name: str) -> h5py.Dataset:
        # An HDF5 handle inherited through fork misreads, so each process opens its own.
        if self._pid != os.getpid():
            self._readers = {}
            self._handles, self._pid = {"/": self._open_origin()}, os.getpid()
        if name not in self._handles:
            self._handles[name] = self._handles["/"][name]
        return self._handles[name]

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, KeyError, ValueError, IndexError, TypeError, RuntimeError) as error:
            raise UserError(
                f"{self.path} is damaged or is not a store ({first_line(error)}). "
                "Copy it again, or make it with `decode-cli prepare`."
            ) from error

    def _check_format(self, file: h5py.File) -> None:
        if file.attrs.get("format") != layout.FORMAT:
            raise ValueError("an HDF5 file of another kind")
        if file.attrs["version"] > layout.VERSION:
            raise UserError(
                f"{self.path} has store format {file.attrs['version']}, and this release reads up to format "
                f"{layout.VERSION}. Upgrade fmri-decode."
            )


def _read_rows(scans: h5py.Dataset, rows: np.ndarray) -> np.ndarray:
    """Read ``rows`` in any order as float32, with one call for each consecutive stretch. HDF5 verifies checksums."""
    values = np.empty((len(rows), scans.shape[1]), np.float32)
    if not len(rows):
        return values
    if rows.min() < 0 or rows.max() >= len(scans):
        raise IndexError(f"rows {rows.min()} to {rows.max()} were asked for, of {len(scans)} scans")
    jumps = (np.flatnonzero(np.diff(rows) != 1) + 1).tolist()
    for start, stop in itertools.pairwise([0, *jumps, len(rows)]):
        scans.read_direct(values[start:stop], np.s_[rows[start] : rows[start] + stop - start])
    return values


def _layout(group: h5py.Group, columns: np.ndarray | None) -> VoxelLayout:
    grid, indices = tuple(group.attrs["grid"].tolist()), group["voxels"][:]
    kept = indices if columns is None else indices[columns]
    return VoxelLayout(grid, kept, group.attrs.get("affine"), group.attrs.get("vertices"))


def _subject(group: h5py.Group, columns: np.ndarray | None) -> Subject:
    if group["scans"].shape[1:] != group["voxels"].shape:
        raise ValueError("its scans do not match its voxels")
    voxels = _layout(group, columns)
    return Subject(
        group.attrs["name"], len(voxels.indices), voxels.key, None if voxels.affine is None else voxels.affine.tolist()
    )


def _stimulus(text: str) -> Stimulus:
    fields = json.loads(text)
    captions, labels = tuple(fields["captions"]), tuple(fields["labels"])
    return Stimulus(fields["name"], captions, fields["picture"], labels, fields["motion"], fields.get("key"))
