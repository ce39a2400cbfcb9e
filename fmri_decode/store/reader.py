"""This module reads a store. Only the index is held in memory; scans and pictures are read when asked for."""

import io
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
from fmri_decode.store import layout
from fmri_decode.store.annotations import METHODS, read_annotations
from fmri_decode.store.pictures import decode_motion
from fmri_decode.store.records import (
    BLANK,
    SPLITS,
    Kind,
    Presentation,
    Recording,
    Split,
    Stimulus,
    StoredShot,
    Subject,
    VoxelLayout,
)
from fmri_decode.store.rows import RowReader
from fmri_decode.store.run_log import RunLog

OWN_CAPTIONS = "own"


class Store:
    """A store gives checked, read-only access to imported data, and is safe to hand to forked or spawned workers.

    ``captions`` names a set that `decode-cli annotate` wrote, to be read in place of the pictures' own captions.
    By default, keyframe captions go to the pictures that have none. With `OWN_CAPTIONS`, no set is read.
    With ``subjects``, the others' recordings are never selected.
    """

    def __init__(self, path: str | Path, captions: str | None = None, subjects: Sequence[str] | None = None) -> None:
        self.path = Path(path)
        self._handles: dict[str, h5py.Dataset] = {}
        self._readers: dict[str, RowReader] = {}
        self._pid = -1
        if not self.path.is_file():
            raise UserError(f"{self.path}: no such store. Make one with `decode-cli prepare`.")
        with self._reading(), h5py.File(self.path, "r", locking=False) as file:
            self._check_format(file)
            self.fingerprint: str = file.attrs["fingerprint"]
            self.simulated = bool(file.attrs["simulated"])
            self.settings: dict[str, Any] = json.loads(file.attrs["settings"])
            self.classes: list[str] = json.loads(file.attrs["classes"])
            self.notes: list[str] = json.loads(file.attrs["notes"])
            groups = [file[f"subjects/{index}"] for index in range(len(file["subjects"]))]
            self.subjects = {group.attrs["name"]: _subject(group) for group in groups}
            self.stimuli = [_stimulus(text) for text in file["stimuli"].asstr()[:]]
            self.picture_keys: np.ndarray = file["pictures/keys"][:]
            self.motion_keys: np.ndarray = file["motions/keys"][:]
            self._subject_names = list(self.subjects)
            self._table = file["recordings/table"][:]
            self._shots = file["recordings/shots"][:]
            self._keys = file["recordings/keys"][:]
            self._names = file["recordings/names"].asstr()[:]
            self._sessions = file["recordings/sessions"].asstr()[:]
            self._source_runs, self._source_offsets = self._names, np.zeros(len(self._names), np.int64)
            if "recordings/source_runs" in file:
                self._source_runs = file["recordings/source_runs"].asstr()[:]
                self._source_offsets = file["recordings/source_offsets"][:]
            self._video_onsets = np.zeros(len(self._names))
            if "recordings/video_onsets" in file:
                self._video_onsets = file["recordings/video_onsets"][:]
            self._presentations = np.full(len(self._names), "null")
            if "recordings/presentations" in file:
                self._presentations = file["recordings/presentations"].asstr()[:]
            self._check_index(np.array([len(group["scans"]) for group in groups]), len(file["pictures/png"]))
        if unknown := set(subjects or ()) - self.subjects.keys():
            raise UserError(f"{self.path} has no subject {min(unknown)!r}. It has {list(self.subjects)}.")
        self._chosen = np.isin(
            self._table["subject"], [self._subject_names.index(s) for s in subjects or self.subjects]
        )
        self.captions = captions
        self.captioned_by: str | None = None
        if captions != OWN_CAPTIONS:
            self._use_captions("keyframe", only_uncaptioned=captions != "keyframe")
        if captions not in (None, OWN_CAPTIONS, "keyframe"):
            self._use_captions(str(captions), only_uncaptioned=False)

    @property
    def is_from_user_runs(self) -> bool:
        """Say whether the store was imported from a user's own runs, by `prepare runs` or `prepare bids`.

        That is so whether they were stored as continuous runs or as estimated trials.
        """
        return self.settings.get("importer") in ("runs", "bids")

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
        subject, split, start, n_scans, tr, shot, n_shots, key, n_keys = self._table[index].item()
        presentation = None if (text := self._presentations[index]) == "null" else Presentation(*json.loads(text))
        return Recording(
            subject=self._subject_names[subject],
            name=self._names[index],
            split=SPLITS[split],
            start=start,
            n_scans=n_scans,
            tr=tr or None,
            shots=tuple(StoredShot(*row) for row in self._shots[shot : shot + n_shots].tolist()),
            keys=tuple(self._keys[key : key + n_keys].tolist()),
            session=self._sessions[index],
            source_run=self._source_runs[index],
            source_offset=int(self._source_offsets[index]),
            presentation=presentation,
            video_onset=float(self._video_onsets[index]),
        )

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
                dataset = self._dataset(f"subjects/{self._subject_names.index(subject)}/scans")
                self._readers[subject] = RowReader(dataset)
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
            return _layout(self._dataset(f"subjects/{self._subject_names.index(subject)}"))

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
        annotations, wanted = read_annotations(self.path, method), set(key_of_stimulus.values())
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

    def _dataset(self, name: str) -> h5py.Dataset:
        # An HDF5 handle inherited through fork misreads, so each process opens its own.
        if self._pid != os.getpid():
            self._readers = {}
            file = h5py.File(self.path, "r", locking=False)
            if file.attrs["fingerprint"] != self.fingerprint:
                raise UserError(f"{self.path} was replaced while in use. Run the command again.")
            self._handles, self._pid = {"/": file}, os.getpid()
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
        if file.attrs["version"] != layout.VERSION:
            raise UserError(
                f"{self.path} has store format {file.attrs['version']}, and this release reads format "
                f"{layout.VERSION}. Upgrade fmri-decode."
            )

    def _check_index(self, n_rows: np.ndarray, n_pictures: int) -> None:
        table, shots = self._table, self._shots
        if table.dtype != layout.RECORDING or shots.dtype != layout.SHOT:
            raise ValueError("its index has the wrong columns")
        scans_before = np.concatenate([[0], np.cumsum(shots["n_scans"])])
        n_scans_in_shots = scans_before[table["first_shot"] + table["n_shots"]] - scans_before[table["first_shot"]]
        checks = {
            "names": len(self._names) == len(self._sessions) == len(self._presentations) == len(table),
            "stretches": len(self._source_runs) == len(self._source_offsets) == len(table),
            "video onsets": self._video_onsets.shape == table.shape and np.isfinite(self._video_onsets).all(),
            "order": np.array_equal(table["first_shot"], np.cumsum(table["n_shots"]) - table["n_shots"]),
            "splits": np.isin(table["split"], range(len(SPLITS))).all(),
            "scans": (table["start"] + table["n_scans"] <= n_rows[table["subject"]]).all(),
            "shots": ((n_scans_in_shots == table["n_scans"]) | (table["n_shots"] == 0)).all(),
            "stimuli": ((shots["stimulus"] >= BLANK) & (shots["stimulus"] < len(self.stimuli))).all(),
            "motions": all(s.motion is None or s.motion < len(self.motion_keys) for s in self.stimuli),
            "pictures": len(self.picture_keys) == n_pictures
            and all(s.picture is None or s.picture < n_pictures for s in self.stimuli),
        }
        if broken := [name for name, holds in checks.items() if not holds]:
            raise ValueError(f"its index does not match its {' and '.join(broken)}")


def _layout(group: h5py.Group) -> VoxelLayout:
    grid = tuple(group.attrs["grid"].tolist())
    return VoxelLayout(grid, group["voxels"][:], group.attrs.get("affine"), group.attrs.get("vertices"))


def _subject(group: h5py.Group) -> Subject:
    voxels = _layout(group)
    if group["scans"].shape[1:] != voxels.indices.shape:
        raise ValueError("its scans do not match its voxels")
    return Subject(
        group.attrs["name"], len(voxels.indices), voxels.key, None if voxels.affine is None else voxels.affine.tolist()
    )


def _stimulus(text: str) -> Stimulus:
    fields = json.loads(text)
    captions, labels = tuple(fields["captions"]), tuple(fields["labels"])
    return Stimulus(fields["name"], captions, fields["picture"], labels, fields["motion"], fields.get("key"))
