"""This module reads what the rows of a manifest of runs say: which stretch of which file, and in which split."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from fmri_decode.errors import UserError, located
from fmri_decode.importers.bold import MIN_SCANS
from fmri_decode.importers.manifest import SPLIT_NAMES, declared_split
from fmri_decode.importers.orientation import ArrayFile, array_file
from fmri_decode.importers.run_files import RunFile
from fmri_decode.importers.stretches import Stretch
from fmri_decode.io.table import Row
from fmri_decode.store import Split

FILE_COLUMNS = ("events", "mask", "video")


def is_labelled(row: Row) -> bool:
    """Say whether a row names events or a video, which tell what was shown."""
    return bool(row["events"] or row["video"])


def is_timed(row: Row) -> bool:
    """Say whether a row has a start or a stop, and so names only a stretch of its file."""
    return bool(row["start"] or row["stop"])


def check_rows(rows: Sequence[Row]) -> None:
    """Find what is wrong in the manifest itself before any scan is read."""
    named: dict[tuple[str, str], tuple[Row, ArrayFile]] = {}
    rows_of_file: dict[tuple[str, ArrayFile], list[Row]] = defaultdict(list)
    for row in rows:
        with located(row):
            file = array_file(row, "bold")
            for column in FILE_COLUMNS:
                if row[column]:
                    row.path(column)
            seconds_of(row)
            if row["video_onset"] and not row["video"]:
                raise UserError("it has a video_onset, but no video. Name the video, or empty the cell.")
            first, first_file = named.setdefault((row["subject"], row["run"].casefold()), (row, file))
            is_same_run = (first["run"], first_file) == (row["run"], file) and (is_timed(first) or is_timed(row))
            if first is not row and not is_same_run:
                raise UserError(
                    f"subject {row['subject']!r} already has a run {row['run']!r}, on line {first.line}. "
                    "Give each run its own name. Only stretches of one file, with a start or a stop, may share one."
                )
            for earlier in rows_of_file[row["subject"], file]:
                _check_apart(row, earlier)
            rows_of_file[row["subject"], file].append(row)


def declared_splits(rows: Sequence[Row], whole: bool) -> list[Split | None]:
    """Return each row's split, or None where it is left to be drawn. With ``whole``, all labelled rows train."""
    if whole:
        return ["train" if is_labelled(row) else "test" for row in rows]
    in_train = [row for row in rows if SPLIT_NAMES.get(row["split"].lower()) == "train"]
    trained = {row["subject"] for row in in_train if is_labelled(row)}
    new_viewer_rows = {str(row) for row in in_train if row["subject"] not in trained}
    splits: list[Split | None] = []
    for row in rows:
        with located(row):
            splits.append("train" if str(row) in new_viewer_rows else declared_split(row, is_labelled(row)))
    return splits


def stretch_of(index: int, run: RunFile, split: Split) -> Stretch:
    """Take the scans of the row's file that lie mostly between its start and its stop."""
    start, stop = seconds_of(run.row)
    tr, n_scans = run.recording.tr or 0, run.recording.n_scans
    file_seconds = run.seconds
    if start >= file_seconds or file_seconds + tr < stop < math.inf:
        column = "start" if start >= file_seconds else "stop"
        raise UserError(
            f"{column} is {run.row[column]} s, but {run.row['bold']} ends at {file_seconds:g} s. Check the TR and "
            "that times are in seconds; an empty stop means the end of the file."
        )
    first, last = (min(math.floor(round(min(time, file_seconds) / tr, 6) + 0.5), n_scans) for time in (start, stop))
    usable = first + np.flatnonzero(~run.is_cut[first:last])
    if len(usable) < MIN_SCANS:
        raise UserError(f"the stretch has fewer than {MIN_SCANS} scans after the lag. Widen it, or delete the row.")
    first, last = int(usable[0]), int(usable[-1]) + 1
    film_shift = -run.recording.video_onset
    stretch = Stretch(index, run.recording, first, last, split, acquisition=run.file, film_shift=film_shift)
    if is_labelled(run.row) and not stretch.n_shown:
        raise UserError(
            f"nothing in {run.row['events'] or run.row['video']} is shown from {first * tr:g} s to {last * tr:g} s. "
            "Count times from the file's first scan, not from the start of the stretch."
        )
    return stretch


def seconds_of(row: Row) -> tuple[float, float]:
    """Give the start and the stop of a row's stretch, in seconds from the file's first scan."""
    start = row.number("start") if row["start"] else 0.0
    stop = row.number("stop") if row["stop"] else math.inf
    if start < 0:
        raise UserError(f"start is {start:g}. Give seconds from the file's first scan, which cannot be negative.")
    if stop <= start:
        raise UserError(f"stop is {stop:g} s, which is not after the start at {start:g} s. Give a time, not a length.")
    return start, stop


def _check_apart(row: Row, earlier: Row) -> None:
    (start, stop), (earlier_start, earlier_stop) = seconds_of(row), seconds_of(earlier)
    if (is_timed(row) or is_timed(earlier)) and start < earlier_stop and earlier_start < stop:
        raise UserError(
            f"this stretch of {row['bold']} overlaps the one on line {earlier.line}, from "
            f"{max(start, earlier_start):g} s. Let one stop where the other starts, or sooner."
        )
