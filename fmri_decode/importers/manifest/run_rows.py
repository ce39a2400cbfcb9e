"""This module reads what the rows of a manifest of runs say: which stretch of which file, and in which split."""

import math
from collections import defaultdict
from collections.abc import Sequence

from fmri_decode.errors import UserError, located
from fmri_decode.importers.manifest.orientation import ArrayFile, array_file
from fmri_decode.importers.manifest.rows import SPLIT_NAMES, declared_split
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


def declared_splits(rows: Sequence[Row], for_folds: bool) -> list[Split | None]:
    """Return each row's split, or None where it is left to be drawn. With ``for_folds``, all labelled rows train."""
    if for_folds:
        return ["train" if is_labelled(row) else "test" for row in rows]
    in_train = [row for row in rows if SPLIT_NAMES.get(row["split"].lower()) == "train"]
    trained = {row["subject"] for row in in_train if is_labelled(row)}
    new_viewer_rows = {str(row) for row in in_train if row["subject"] not in trained}
    splits: list[Split | None] = []
    for row in rows:
        with located(row):
            splits.append("train" if str(row) in new_viewer_rows else declared_split(row, is_labelled(row)))
    return splits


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
