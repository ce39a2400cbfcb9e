"""This module cuts runs into stretches, names them, and leaves the gaps that keep splits apart."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fmri_decode.store import BLANK, SPLITS, Recording, Split, Stimulus, StoredShot

GAP_SECONDS = 15.0
"""The haemodynamic response to one split's stimuli is given this long to fade before another split's scans."""
MIN_STRETCH_SCANS = 10
"""A stretch is detrended and z-scored alone, which leaves little of a shorter one."""

Identities = Sequence[int | None]
"""This lists, for each stimulus, what its showings share if it may be in one split only, and otherwise None."""


@dataclass(frozen=True)
class Stretch:
    """A stretch is the scans from ``first`` to ``stop`` (exclusive) of the recording ``source``, in one split.

    ``index`` is the number of ``source`` among the rows or recordings.

    Stretches with one ``acquisition`` were scanned in one go, so a response can carry over between them. Those with
    one ``film`` show the same thing at the same film time, which is their run's clock plus ``film_shift`` seconds.
    """

    index: int
    source: Recording
    first: int
    stop: int
    split: Split
    acquisition: Hashable = None
    film: str = ""
    film_shift: float = 0.0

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

    def identities(self, identities: Identities) -> set[int]:
        """Return the identities of the stimuli that the stretch shows, where they have one."""
        shown = (identities[shot.stimulus] for shot in self.source_shots if shot.stimulus != BLANK)
        return {identity for identity in shown if identity is not None}

    def as_recording(self, name: str, start: int, keys: Sequence[int]) -> Recording:
        """Make the store's record of the stretch, whose scans begin at row ``start``."""
        return replace(
            self.source,
            name=name,
            split=self.split,
            start=start,
            n_scans=self.n_scans,
            shots=self.source.shots if self.is_whole else self._cut_shots(),
            keys=tuple(keys),
            source_offset=self.source.source_offset + self.first,
        )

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


def leave_gaps(stretches: Sequence[Stretch], lag: float, min_scans: int = MIN_STRETCH_SCANS) -> list[Stretch]:
    """Shorten training stretches, then validation ones, until they are clear of their acquisition's later splits.

    A stretch that falls below ``min_scans`` is dropped. Overlaps are left for the leak checks to refuse.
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
        if shortened.n_scans >= min(min_scans, stretch.n_scans):
            kept.append(shortened)
    return kept


def _clear_of(stretch: Stretch, held_out: Stretch, lag: float) -> tuple[int, int]:
    """Return the first and stop scan of the part of ``stretch`` that shares no response or shot with ``held_out``."""
    tr, origin = stretch.tr, stretch.run_time(0)
    gap = math.ceil(round(max(GAP_SECONDS, lag) / tr, 6))
    held_first = math.floor(round((held_out.run_time(held_out.first) - origin) / tr, 4))
    held_stop = math.ceil(round((held_out.run_time(held_out.stop) - origin) / tr, 4))
    shown = [shot for shot in stretch.source_shots if shot.stimulus != BLANK]
    if stretch.stop <= held_first:
        straddling = [shot.first_scan for shot in shown if _stop_scan(shot) > held_first]
        return stretch.first, min([held_first - gap, *straddling])
    if stretch.first >= held_stop:
        straddling = [_stop_scan(shot) for shot in shown if shot.first_scan < held_stop]
        return max([held_stop + gap, *straddling]), stretch.stop
    return stretch.first, stretch.stop


def identities_of(stimuli: Sequence[Stimulus]) -> Identities:
    """List what keeps each stimulus in one split, by `Stimulus.identity`. It holds within one store only.

    A clip or a shot of a film is known by its middle frame. Two clips that share that frame therefore count as one,
    which may cut more from training than is needed, but never less.
    """
    return [stimulus.identity for stimulus in stimuli]


def without_stimuli_of(split: Split, stretches: Sequence[Stretch], identities: Identities) -> list[Stretch]:
    """Cut out of the earlier splits every shot whose stimulus is also shown in ``split``."""
    held_out = {identity for s in stretches if s.split == split for identity in s.identities(identities)}
    kept = []
    for stretch in stretches:
        if SPLITS.index(stretch.split) >= SPLITS.index(split) or held_out.isdisjoint(stretch.identities(identities)):
            kept.append(stretch)
            continue
        is_repeated = np.zeros(stretch.source.n_scans, bool)
        for shot in stretch.source_shots:
            if shot.stimulus != BLANK and identities[shot.stimulus] in held_out:
                is_repeated[min(shot.first_scan, len(is_repeated) - 1) : _stop_scan(shot)] = True
        kept += without_scans(stretch, is_repeated)
    return kept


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
