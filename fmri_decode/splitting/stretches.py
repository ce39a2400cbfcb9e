"""This module cuts runs into stretches, names them, and leaves the gaps that keep splits apart."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fmri_decode.io.hashing import part_key
from fmri_decode.store import BLANK, SPLITS, Recording, Split, StoredShot

GAP_SECONDS = 15.0
"""The haemodynamic response to one split's stimuli is given this long to fade before another split's scans."""
MIN_STRETCH_SCANS = 10
"""A stretch is detrended and z-scored alone, which leaves little of a shorter one."""


@dataclass(frozen=True)
class Stretch:
    """A stretch is the scans from ``first`` to ``stop`` (exclusive) of the recording ``source``, in one split.

    ``index`` is the number of ``source`` among the rows or recordings.

    Stretches with one ``acquisition`` were scanned in one go, so a response can carry over between them. Those with
    one ``film`` show the same thing at the same film time, which is their run's clock plus ``film_shift`` seconds.
    One that ``repeats_film`` is declared a test though training shows its video, and those shots are scored apart.
    """

    index: int
    source: Recording
    first: int
    stop: int
    split: Split
    acquisition: Hashable = None
    film: str = ""
    film_shift: float = 0.0
    repeats_film: bool = False

    @property
    def subject(self) -> str:
        """Return the subject who was scanned."""
        return self.source.subject

    @property
    def tr(self) -> float:
        """Return the seconds between scans, or 0 for a trial."""
        return self.source.tr or 0.0

    @property
    def n_scans(self) -> int:
        """Count the stretch's scans."""
        return self.stop - self.first

    @property
    def is_whole(self) -> bool:
        """Say whether the stretch covers all of its source."""
        return self.n_scans == self.source.n_scans

    def run_time(self, scan: int) -> float:
        """Return the second on the run's stimulus clock at which a scan of ``source`` begins."""
        return round((self.source.source_offset + scan) * self.tr, 6)

    def film_time(self, scan: int) -> float:
        """Return the second on the film's clock at which a scan of ``source`` begins."""
        return round(self.run_time(scan) + self.film_shift, 6)

    @cached_property
    def source_shots(self) -> list[StoredShot]:
        """List the shots that reach into the stretch, uncut and counted from the start of ``source``."""
        if self.is_whole:
            return list(self.source.shots)
        return [s for s in self.source.shots if s.first_scan < self.stop and _stop_scan(s) > self.first]

    @property
    def n_shown(self) -> int:
        """Count the shots that own a scan and are not blank."""
        return sum(shot.stimulus != BLANK and shot.n_scans > 0 for shot in self.source_shots)

    @property
    def signal(self) -> int | None:
        """Give the hash of the stretch's raw scans, or one that is derived from its source's."""
        whole = self.source.signal
        return whole if self.is_whole or whole is None else part_key(whole, self.first, self.stop)

    def as_recording(self, name: str, **changes: Any) -> Recording:
        """Make the record of the stretch, whose scans lie among its source's rows."""
        own: dict[str, Any] = {
            "name": name,
            "split": self.split,
            "start": self.source.start + self.first,
            "n_scans": self.n_scans,
            "shots": self.source.shots if self.is_whole else self._cut_shots(),
            "source_offset": self.source.source_offset + self.first,
            "signal": self.signal,
            "is_cut": self.source.is_cut or not self.is_whole,
        }
        return replace(self.source, **own | changes)

    def _cut_shots(self) -> tuple[StoredShot, ...]:
        seconds = self.n_scans * self.tr
        later_onsets = [shot.onset - self.first * self.tr for shot in self.source_shots[1:]]
        edges = np.clip([0, *later_onsets, seconds], 0, seconds).tolist()
        shots = []
        for shot, onset, end in zip(self.source_shots, edges, edges[1:], strict=False):
            first, stop = max(shot.first_scan, self.first), min(shot.first_scan + shot.n_scans, self.stop)
            shots.append(StoredShot(onset, end - onset, first - self.first, stop - first, shot.stimulus))
        return tuple(shots)


def timed_name(run: str, seconds: float) -> str:
    """Name a stretch by its run and its start, as in `run1@120s`."""
    return f"{run}@{round(seconds, 3):.10g}s"


def stretch_names(stretches: Sequence[Stretch]) -> list[str]:
    """Name each stretch after its run, adding its start wherever any subject has that run in several stretches."""
    starts = defaultdict(set)
    for stretch in stretches:
        starts[stretch.subject, stretch.source.source_run].add(stretch.run_time(stretch.first))
    divided = {run for (_, run), times in starts.items() if len(times) > 1}
    names = []
    for stretch in stretches:
        run = stretch.source.source_run
        names.append(timed_name(run, stretch.run_time(stretch.first)) if run in divided else stretch.source.name)
    return names


def leave_gaps(stretches: Sequence[Stretch], lag: float) -> list[Stretch]:
    """Shorten training stretches, then validation ones, until they are clear of their acquisition's later splits.

    A stretch that falls below `MIN_STRETCH_SCANS` is dropped. Overlaps are left for the leak checks to refuse.
    """
    by_acquisition = defaultdict(list)
    for stretch in stretches:
        by_acquisition[stretch.acquisition].append(stretch)
    kept = []
    for stretch in stretches:
        shortened = stretch
        for other in by_acquisition[stretch.acquisition]:
            if SPLITS.index(other.split) > SPLITS.index(stretch.split):
                first, stop = _clear_of(stretch, other, lag)
                shortened = replace(shortened, first=max(first, shortened.first), stop=min(stop, shortened.stop))
        if shortened.n_scans >= min(MIN_STRETCH_SCANS, stretch.n_scans):
            kept.append(shortened)
    return kept


def _clear_of(stretch: Stretch, held_out: Stretch, lag: float) -> tuple[int, int]:
    """Return the first and stop scan of the part of ``stretch`` that shares no response or shot with ``held_out``."""
    tr, origin = stretch.tr, stretch.run_time(0)
    gap = math.ceil(round(max(GAP_SECONDS, lag) / tr, 6))
    held_first = math.floor(round((held_out.run_time(held_out.first) - origin) / tr, 4))
    held_stop = math.ceil(round((held_out.run_time(held_out.stop) - origin) / tr, 4))
    shown = [shot for shot in stretch.source_shots if shot.stimulus != BLANK]
    # Where two rows of a manifest divide a shot, each has its own part of it at its edge.
    own, theirs = stretch.source.shots, held_out.source.shots
    are_two_rows = stretch.index != held_out.index and own and theirs
    if stretch.stop <= held_first:
        divided = own[-1] if are_two_rows and own[-1].stimulus == theirs[0].stimulus else None
        straddling = [shot.first_scan for shot in shown if _stop_scan(shot) > held_first or shot == divided]
        return stretch.first, min([held_first - gap, *straddling])
    if stretch.first >= held_stop:
        divided = own[0] if are_two_rows and own[0].stimulus == theirs[-1].stimulus else None
        straddling = [_stop_scan(shot) for shot in shown if shot.first_scan < held_stop or shot == divided]
        return max([held_stop + gap, *straddling]), stretch.stop
    return stretch.first, stretch.stop


def without_scans(stretch: Stretch, is_cut: np.ndarray) -> list[Stretch]:
    """Cut out the marked scans of the stretch's source. Pieces that are short, or show nothing, go too."""
    if not is_cut[stretch.first : stretch.stop].any():
        return [stretch]
    changes = np.diff(is_cut[stretch.first : stretch.stop], prepend=True, append=True)
    edges = stretch.first + np.flatnonzero(changes)
    pieces = [replace(stretch, first=first, stop=stop) for first, stop in edges.reshape(-1, 2).tolist()]
    return [p for p in pieces if p.n_scans >= MIN_STRETCH_SCANS and (p.n_shown or not p.source.shots)]


def _stop_scan(shot: StoredShot) -> int:
    """Return the scan after a shot's last. A shot too short to own a scan goes with the scan that follows it."""
    return shot.first_scan + max(shot.n_scans, 1)
