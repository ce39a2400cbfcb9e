"""The files of a manifest of runs: each is read once, and its stretches are then cleaned one by one."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fmri_decode.errors import UserError, located
from fmri_decode.files import file_digest
from fmri_decode.importers.bold import clean_stretch, n_scans_after_lag
from fmri_decode.importers.leak_keys import distinct_scan_keys, film_keys, part_key
from fmri_decode.importers.matrices import array_in
from fmri_decode.importers.orientation import ArrayFile, array_file
from fmri_decode.importers.run_shots import RunShots
from fmri_decode.importers.stretches import Stretch
from fmri_decode.importers.table import Row
from fmri_decode.importers.volumes import Series
from fmri_decode.store import Recording, Shot, StoreWriter, content_key
from fmri_decode.store.work import Arrays

TR_RANGE = (0.05, 30.0)
MAX_SCANS = 50_000
MAX_VALUES = 2_000_000_000


@dataclass(frozen=True)
class _Bold:
    """A file under one mask. ``step`` names its raw values in the work folder; the rest are their hashes."""

    path: Path
    step: list
    header_tr: float | None
    signal: int
    scan_hashes: list[int]
    scan_keys: list[int]


@dataclass(frozen=True)
class RunFile:
    """The whole file that a row names. ``recording`` has its shots, and no scans or keys in the store yet."""

    row: Row
    file: ArrayFile
    bold: _Bold
    recording: Recording
    video: int | None
    stimulus_keys: dict[int, str]


class RunFiles:
    def __init__(self, writer: StoreWriter, lag: float, flat_map: bool, transposed: set[ArrayFile]) -> None:
        self.writer, self.lag, self.flat_map, self.transposed = writer, lag, flat_map, transposed
        self.counts: Counter[str] = Counter()
        self.shots = RunShots(writer, self.counts)
        self._bolds: dict[Hashable, _Bold] = {}
        self._labels: dict[Hashable, tuple[tuple[Shot, ...], dict[int, str]]] = {}
        self._videos: dict[Path, int] = {}
        self._starts: set[tuple[int, str]] = set()
        self._in_memory: tuple[_Bold, np.ndarray] | None = None

    def read(self, row: Row) -> RunFile:
        """Read a row's file, events and video, unless an earlier row has named them."""
        file = array_file(row, "bold")
        if (masked := (row["subject"], file, row["mask"])) not in self._bolds:
            self._bolds[masked] = self._read_bold(row, file in self.transposed)
        bold = self._bolds[masked]
        self.counts["runs that repeat an earlier row's recording"] += (bold.signal, row["start"]) in self._starts
        self._starts.add((bold.signal, row["start"]))
        tr = self._tr(row, bold)
        with located(bold.path):
            n_scans = n_scans_after_lag(len(bold.scan_hashes), tr, self.lag)
        if (labelled := (masked, tr, row["events"], row["video"])) not in self._labels:
            self._labels[labelled] = self.shots.read(row, tr, len(bold.scan_hashes), n_scans)
        shots, stimulus_keys = self._labels[labelled]
        recording = Recording(row["subject"], row["run"], "test", 0, n_scans, tr, shots)
        return RunFile(row, file, bold, recording, self._video_key(row), stimulus_keys)

    def exclusive(self, run: RunFile, stretch: Stretch) -> dict[Hashable, str]:
        """List what may be in the stretch's split only, with the words that name each thing."""
        scans = range(len(run.bold.scan_keys)) if stretch.is_whole else range(stretch.first, stretch.stop)
        words = f"the recording {run.row['bold']}"
        # Under another mask the values differ, but the file is the same recording.
        exclusive: dict[Hashable, str] = dict.fromkeys(((run.file, scan) for scan in scans), words)
        if stretch.is_whole:
            exclusive.update(self._whole_run_keys(run).items())
        else:
            exclusive.update(self._stimulus_keys(stretch).items())
        exclusive |= dict.fromkeys((run.bold.scan_keys[scan] for scan in scans), f"{words}, or a part of it,")
        return exclusive | dict.fromkeys(self._film_keys(run, stretch), f"the video {run.row['video']}, or a part,")

    def add(self, run: RunFile, stretch: Stretch, name: str, among_stretches: bool) -> Recording:
        """Clean a stretch alone and write its scans. ``among_stretches`` says that its video is divided elsewhere."""
        bold = self._values(run.bold)
        with located(run.bold.path):
            scans, n_dead = clean_stretch(bold, stretch.tr, self.lag, stretch.first, stretch.stop)
        self.counts["voxels set to 0 because they were constant or NaN, summed over runs"] += n_dead
        is_plain = stretch.is_whole and not among_stretches
        keys = list(self._whole_run_keys(run)) if is_plain else self._stretch_keys(run, stretch, bold)
        return stretch.as_recording(name, self.writer.add_scans(stretch.subject, scans), keys)

    def _whole_run_keys(self, run: RunFile) -> dict[int, str]:
        # Scans that repeat say nothing of which recording they are from.
        scans = run.bold.scan_hashes if run.bold.scan_hashes == run.bold.scan_keys else []
        keys = dict.fromkeys([run.bold.signal, *scans], f"the recording {run.row['bold']}, or a part of it,")
        if run.video is not None:
            keys[run.video] = f"the video {run.row['video']}"
        return keys | run.stimulus_keys

    def _stretch_keys(self, run: RunFile, stretch: Stretch, bold: np.ndarray) -> list[int]:
        raw = slice(stretch.first, stretch.stop + len(bold) - run.recording.n_scans)
        keys = [content_key(bold[raw]), *run.bold.scan_keys[raw]]
        keys += [*self._film_keys(run, stretch), *self._stimulus_keys(stretch)]
        # This one tells cross-validation that stretches under different names adjoin, with no gap between them.
        keys.append(part_key(run.bold.signal, stretch.split))
        if stretch.split == "test":
            # A model that was trained on the whole run or the whole video has met this stretch too.
            keys += [key for key in (run.bold.signal, run.video) if key is not None]
        return keys

    def _film_keys(self, run: RunFile, stretch: Stretch) -> list[int]:
        if run.video is None:
            return []
        return film_keys(run.video, stretch.run_time(stretch.first), stretch.run_time(stretch.stop))

    def _stimulus_keys(self, stretch: Stretch) -> dict[int, str]:
        shown = (self.shots.file_keys.get(shot.stimulus, {}) for shot in stretch.source_shots)
        return {key: words for keys in shown for key, words in keys.items()}

    def _video_key(self, row: Row) -> int | None:
        if not row["video"]:
            return None
        if (path := row.path("video")) not in self._videos:
            self._videos[path] = content_key(file_digest(path))
        return self._videos[path]

    def _read_bold(self, row: Row, transposed: bool) -> _Bold:
        path, array = array_in(row, "bold")
        mask = row.path("mask") if row["mask"] else None
        series = Series(path, mask, flat_map=self.flat_map, array=array, transposed=transposed)
        if series.n_rows > MAX_SCANS or series.n_rows * len(series.voxels.indices) > MAX_VALUES:
            raise UserError(
                f"{series.path} has {series.n_rows:,} scans of {len(series.voxels.indices):,} voxels; a run "
                f"may have {MAX_SCANS:,} scans and {MAX_VALUES:,} values. Split it, or give a smaller mask."
            )
        with located(path):
            self.writer.add_subject(row["subject"], series.voxels)
        # Where the stretches end is known only when all rows are read, so the raw values wait in the work folder.
        step = ["raw", series.voxels.key, array, transposed]
        values = self.writer.work.once([path], step, lambda: {"bold": series.read()})["bold"]
        signal, scan_hashes = content_key(values), [content_key(scan) for scan in values]
        return _Bold(path, step, series.header_tr, signal, scan_hashes, distinct_scan_keys(signal, scan_hashes))

    def _values(self, bold: _Bold) -> np.ndarray:
        """Return the raw (n_scans, n_voxels) values that `_read_bold` left in the work folder."""

        def changed() -> Arrays:
            raise UserError(f"{bold.path} changed during the import. Run the command again.")

        if self._in_memory is None or self._in_memory[0] is not bold:
            self._in_memory = None
            self._in_memory = bold, self.writer.work.once([bold.path], bold.step, changed)["bold"]
        return self._in_memory[1]

    def _tr(self, row: Row, bold: _Bold) -> float:
        tr = row.number("tr") if row["tr"] else bold.header_tr
        if tr is None:
            raise UserError(f"{bold.path} does not record its TR. Add a tr column, in seconds.")
        if not TR_RANGE[0] <= tr <= TR_RANGE[1]:
            source = "the tr column" if row["tr"] else f"the header of {bold.path}"
            hint = ", which looks like milliseconds" if tr > TR_RANGE[1] else ""
            raise UserError(
                f"{source} gives a TR of {tr:g} s{hint}. Give the TR in a tr column, in seconds "
                f"({TR_RANGE[0]:g} to {TR_RANGE[1]:g})."
            )
        self.counts["runs whose tr column overrode a different TR in the header"] += (
            abs((bold.header_tr or tr) - tr) > 1e-3
        )
        return tr
