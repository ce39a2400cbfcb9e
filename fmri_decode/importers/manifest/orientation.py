"""This module decides which axis of a 2-D array is the voxels, or asks for the column that says so."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from fmri_decode.errors import UserError, located
from fmri_decode.importers.events.timeline import Event
from fmri_decode.io.media import video_seconds
from fmri_decode.io.scans.matrices import SUFFIXES, array_in
from fmri_decode.io.scans.scan_files import ARRAY_SUFFIXES, open_scans
from fmri_decode.io.table import Row
from fmri_decode.preprocessing.timing import Sidecar

ArrayFile = tuple[Path, str]
"""This pairs a file with the name of the array in it, where the manifest gives one."""

Extent = Callable[[Row], tuple[float, float]]
"""This gives the scans or trials that a row needs of its file, and how many it seems to fill."""


def transposed_runs(rows: Sequence[Row], events: Sequence[Sequence[Event]]) -> set[ArrayFile]:
    """Find the arrays in a manifest of runs that are voxels x time. ``events`` are each row's."""
    events_of = dict(zip(map(str, rows), events, strict=True))

    def extent(row: Row) -> tuple[float, float]:
        tr = (row.number("tr") if row["tr"] else Sidecar.of(array_in(row, "bold")[0]).tr) or math.inf
        start, stop, onset = (row.number(name) if row[name] else 0.0 for name in ("start", "stop", "video_onset"))
        needed = max([start, stop - tr, *(event.onset for event in events_of[str(row)])])
        end = max((event.end for event in events_of[str(row)]), default=0.0)
        if row["video"] and not row["events"]:
            end = onset + video_seconds(row.path("video"))
        return needed / tr, 0.0 if stop else end / tr

    return _transposed(rows, "bold", extent)


def transposed_trials(rows: Sequence[Row]) -> set[ArrayFile]:
    """Find the arrays in a manifest of trials that are voxels x trials."""
    return _transposed(rows, "betas", lambda row: (row.number("row"), row.number("row") + 1))


def array_file(row: Row, column: str) -> ArrayFile:
    """Identify the array that a cell names, by its file's resolved path and its name in that file."""
    path, name = array_in(row, column)
    return path.resolve(), name


def transposition_notes(files: set[ArrayFile], rows_are: str) -> list[str]:
    """Return the note that names the arrays which were transposed, if any were."""
    names = sorted(path.name for path, _ in files)
    listed = ", ".join(names[:3]) + (", ..." if len(names) > 3 else "")
    return [f"arrays read as voxels x {rows_are}, and transposed: {len(names)} ({listed})"] if names else []


def _transposed(rows: Sequence[Row], column: str, extent: Extent) -> set[ArrayFile]:
    by_cell, arrays, of_subject = defaultdict(list), [], defaultdict(list)
    for row in rows:
        by_cell[row[column]].append(row)
    for own in by_cell.values():
        with located(own[0]):
            path, name = array_in(own[0], column)
            if path.suffix.lower() in ARRAY_SUFFIXES and len((scans := open_scans(path, name)).shape) == 2:
                is_fixed = getattr(scans.data, "voxel_columns", None) is not None
                possible, has_default = ({scans.shape[1]}, True) if is_fixed else _n_voxels(own, scans.shape, extent)
                arrays.append((own[0], scans.shape, possible, has_default and path.suffix.lower() not in SUFFIXES))
                of_subject[own[0]["subject"]].append(possible)
    transposed = set()
    for row, shape, possible, has_default in arrays:
        possible = set.intersection(*of_subject[row["subject"]]) or possible
        if len(possible) > 1 and not has_default:
            raise UserError(
                f"{row}: {row[column]} is {shape[0]} x {shape[1]}, and nothing settles which of the two is its number "
                "of voxels. Give that number in a column named voxels."
            )
        if shape[1] not in possible:
            transposed.add(array_file(row, column))
    return transposed


def _n_voxels(rows: Sequence[Row], shape: tuple[int, ...], extent: Extent) -> tuple[set[int], bool]:
    """Give the numbers of voxels that an array's rows allow, and whether they let a .npy be read as documented."""
    if row := next((row for row in rows if row["voxels"]), None):
        if row.number("voxels") not in shape:
            raise UserError(
                f"voxels is {row['voxels']}, but the array is {shape[0]} x {shape[1]}. Give its number of voxels "
                "before any mask."
            )
        return {int(row.number("voxels"))}, True
    if row := next((row for row in rows if row["mask"]), None):
        # A mask that fits neither axis is refused when the array is read.
        n_voxels = math.prod(open_scans(row.path("mask")).shape)
        return {n_voxels if n_voxels in shape else shape[1]}, True
    extents = []
    for row in rows:
        with located(row):
            extents.append(extent(row))
    needed, filled = map(max, zip(*extents, strict=True))
    if needed >= min(shape):
        # Only the longer axis has room. A little too much is more likely a slip, such as counting from 1.
        return ({min(shape)} if needed >= max(1.25 * min(shape), max(shape) / 2) else set(shape)), True
    shares = [filled / length for length in shape]
    for time, voxels in ((0, 1), (1, 0)):
        if shares[time] >= 0.9 and shares[voxels] < 0.5:
            return {shape[voxels]}, True
    return set(shape), not any(shares[0] < enough <= shares[1] for enough in (0.5, 0.9))
