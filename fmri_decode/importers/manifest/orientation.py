"""This module decides which axis of a 2-D array is the voxels, from all that a manifest says of the file."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from fmri_decode.errors import UserError, located
from fmri_decode.importers.events.timeline import Event
from fmri_decode.io.media import video_seconds
from fmri_decode.io.scans.matrices import SUFFIXES, array_in
from fmri_decode.io.scans.scan_files import ARRAY_SUFFIXES, open_scans
from fmri_decode.io.table import Row
from fmri_decode.preprocessing.timing import Sidecar

CLOSE_MATCH = 0.9
NEAR_MISS = 1.25
# Events that fit only by filling less than this of the other axis are more likely in the wrong unit.
MIN_FILLED = 0.1

ArrayFile = tuple[Path, str]
"""This pairs a file with the name of the array in it, where the manifest gives one."""


@dataclass
class _Evidence:
    """This holds what the rows that name one array say of it. ``possible`` and ``likely`` are numbers of voxels."""

    rows: list[Row]
    shape: tuple[int, ...]
    has_default: bool
    possible: set[int]
    likely: int | None = None

    def other_axis(self, length: int) -> int:
        """Return the length of the axis other than the one of this ``length``."""
        return sum(self.shape) - length

    def keep(self, n_voxels: int) -> None:
        """Settle on a number of voxels, if it is still possible."""
        if n_voxels in self.possible:
            self.possible = {n_voxels}


def transposed_runs(rows: Sequence[Row], events: Sequence[Sequence[Event]]) -> set[ArrayFile]:
    """Find the arrays in a manifest of runs that are voxels x time. ``events`` are each row's."""
    return _transposed(rows, "bold", partial(_weigh_times, dict(zip(map(str, rows), events, strict=True))))


def transposed_trials(rows: Sequence[Row]) -> set[ArrayFile]:
    """Find the arrays in a manifest of trials that are voxels x trials."""
    return _transposed(rows, "betas", _weigh_trial_numbers)


def array_file(row: Row, column: str) -> ArrayFile:
    """Identify the array that a cell names, by its file's resolved path and its name in that file."""
    path, name = array_in(row, column)
    return path.resolve(), name


def transposition_notes(files: set[ArrayFile], rows_are: str) -> list[str]:
    """Return the note that names the arrays which were transposed, if any were."""
    names = sorted(path.name for path, _ in files)
    listed = ", ".join(names[:3]) + (", ..." if len(names) > 3 else "")
    return [f"arrays read as voxels x {rows_are}, and transposed: {len(names)} ({listed})"] if names else []


def _transposed(rows: Sequence[Row], column: str, weigh: Callable[[_Evidence], None]) -> set[ArrayFile]:
    arrays = _gather(rows, column, weigh)
    by_subject = defaultdict(list)
    for evidence in arrays.values():
        for subject in dict.fromkeys(row["subject"] for row in evidence.rows):
            by_subject[subject].append(evidence)
    for subject_arrays in by_subject.values():
        _agree_on_voxels(subject_arrays)
    _match_other_viewers(list(arrays.values()))
    for (path, _), evidence in arrays.items():
        if len(evidence.possible) > 1 and not evidence.has_default:
            raise UserError(
                f"{evidence.rows[0]}: {path.name} is {evidence.shape[0]} x {evidence.shape[1]}, and nothing settles "
                "which of the two is its number of voxels. Give that number in a column named voxels."
            )
    return {file for file, evidence in arrays.items() if evidence.shape[1] not in evidence.possible}


def _gather(rows: Sequence[Row], column: str, weigh: Callable[[_Evidence], None]) -> dict[ArrayFile, _Evidence]:
    files: dict[str, ArrayFile] = {}
    rows_of = defaultdict(list)
    for row in rows:
        if row[column] not in files:
            with located(row):
                files[row[column]] = array_file(row, column)
        rows_of[files[row[column]]].append(row)
    arrays = {}
    for file, file_rows in rows_of.items():
        with located(file_rows[0]):
            # The name as written, since a data set kept under version control may link it to one without a suffix.
            path, name = array_in(file_rows[0], column)
            if path.suffix.lower() not in ARRAY_SUFFIXES or len((scans := open_scans(path, name)).shape) != 2:
                continue
        has_default = path.suffix.lower() not in SUFFIXES
        arrays[file] = evidence = _Evidence(file_rows, scans.shape, has_default, set(scans.shape))
        _weigh_voxel_counts(evidence)
        if len(evidence.possible) > 1:
            weigh(evidence)
    return arrays


def _weigh_voxel_counts(evidence: _Evidence) -> None:
    for row in {(row["voxels"], row["mask"]): row for row in evidence.rows}.values():
        with located(row):
            if row["voxels"]:
                if row.number("voxels") not in evidence.shape:
                    raise UserError(
                        f"voxels is {row['voxels']}, but the array is {evidence.shape[0]} x {evidence.shape[1]}. "
                        "Give its number of voxels before any mask."
                    )
                evidence.keep(int(row.number("voxels")))
            if row["mask"]:
                # A mask that fits neither axis is refused when the array is read.
                n_voxels = math.prod(open_scans(row.path("mask")).shape)
                evidence.keep(n_voxels if n_voxels in evidence.shape else evidence.shape[1])


def _weigh_times(events: Mapping[str, Sequence[Event]], evidence: _Evidence) -> None:
    """Compare each axis with the scans that the rows need, and with the scan at which the run seems to end."""
    needed, shown_until, last_stop = 0.0, 0.0, 0.0
    for row in evidence.rows:
        with located(row):
            tr = row.number("tr") if row["tr"] else Sidecar.of(array_in(row, "bold")[0]).tr
            if not tr or tr < 0:
                # The missing TR is the fault to report, which happens when the array is read.
                evidence.keep(evidence.shape[1])
                return
            start, stop = (row.number(column) if row[column] else 0.0 for column in ("start", "stop"))
            last_onset = max((event.onset for event in events[str(row)]), default=0.0)
            end = max((event.end for event in events[str(row)]), default=0.0)
            if row["video"] and not row["events"]:
                end = video_seconds(row.path("video")) + (row.number("video_onset") if row["video_onset"] else 0)
        needed = max(needed, last_onset / tr, start / tr, stop / tr - 1)
        last_stop = max(last_stop, stop / tr)
        # Events that end with their stretch say nothing of where the file ends.
        if end > NEAR_MISS * stop:
            shown_until = max(shown_until, end / tr)
    shorter, longer = sorted(evidence.shape)
    # Times a little past the end of an array that is laid out as documented are a slip, to be reported as one.
    is_slip = evidence.has_default and evidence.shape[0] == shorter and needed < NEAR_MISS * shorter
    if needed > shorter:
        if needed >= (CLOSE_MATCH if is_slip else MIN_FILLED) * longer:
            evidence.keep(shorter if needed <= longer else evidence.shape[1])
    elif abs(last_stop - shorter) < 0.5 or (
        CLOSE_MATCH * shorter <= shown_until <= NEAR_MISS * shorter and shown_until < longer / 2
    ):
        evidence.likely = longer
    elif CLOSE_MATCH * longer <= shown_until <= NEAR_MISS * longer:
        evidence.likely = shorter


def _weigh_trial_numbers(evidence: _Evidence) -> None:
    n_trials = 0.0
    for row in evidence.rows:
        with located(row):
            n_trials = max(n_trials, row.number("row") + 1)
    shorter, longer = sorted(evidence.shape)
    if evidence.has_default and n_trials <= evidence.shape[0]:
        # The default would read every column as a voxel, and leave most rows unused.
        if evidence.shape[1] / 2 < n_trials <= evidence.shape[1] <= evidence.shape[0] / 2:
            evidence.has_default = False
        else:
            return
    # One trial too many is a count from 1, to be reported as such.
    if n_trials in (shorter, shorter + 1) and n_trials != longer:
        evidence.likely = longer
    elif max(shorter, longer / 2) < n_trials <= longer + 1:
        evidence.keep(shorter)


def _agree_on_voxels(arrays: Sequence[_Evidence]) -> None:
    """Settle on one number of voxels for all a subject's files. Where they disagree, each goes by its own evidence."""
    common = set.intersection(*(evidence.possible for evidence in arrays))
    likely = {evidence.likely for evidence in arrays if evidence.likely}
    is_certain = any(len(evidence.possible) == 1 for evidence in arrays)
    agreed = common & likely if likely and not is_certain else common
    for evidence in arrays:
        if len(agreed) == 1:
            evidence.keep(min(agreed))
        elif not agreed and evidence.likely:
            evidence.keep(evidence.likely)


def _match_other_viewers(arrays: Sequence[_Evidence]) -> None:
    """Settle an array's axes by the length that the same run has for other subjects."""
    lengths = defaultdict(set)
    for evidence in arrays:
        if len(evidence.possible) == 1 and (run := evidence.rows[0]["run"]):
            lengths[run].add(evidence.other_axis(min(evidence.possible)))
    for evidence in arrays:
        if len(matching := lengths[evidence.rows[0]["run"]] & set(evidence.shape)) == 1:
            evidence.keep(evidence.other_axis(min(matching)))
