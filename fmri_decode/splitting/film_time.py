"""This module finds which runs show the same film, and where that film can be cut alike for all its viewers.

Film time is the seconds on a clock that all runs of one film share.
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from fmri_decode.errors import UserError
from fmri_decode.splitting.audit.viewings import ShotDescriber, Viewing, shared_films
from fmri_decode.splitting.groups import linked_groups
from fmri_decode.splitting.stretches import MIN_STRETCH_SCANS, Stretch
from fmri_decode.store import Split

FilmSpan = tuple[str, float, float]
"""A film span is a film's name, with a start and a stop in its seconds."""


def with_films(
    stretches: Sequence[Stretch], links: Sequence[Iterable[Hashable]], describer: ShotDescriber
) -> list[Stretch]:
    """Give each stretch its film, which has the name and the clock of the first of its runs.

    Runs show one film if they share a name, one of their ``links``, or a sequence of shots. On the film's clock their
    videos start together.
    """
    stretches = [replace(stretch, film_shift=-stretch.source.video_onset) for stretch in stretches]
    clocks = linked_groups([[("run", s.source.source_run), *keys] for s, keys in zip(stretches, links, strict=True)])
    clock_of = {index: clock for clock, members in enumerate(clocks) for index in members}
    runs = defaultdict(list)
    for index, stretch in enumerate(stretches):
        runs[clock_of[index], stretch.source.source_run, stretch.subject].append(stretch)
    viewings = [describer.viewing(_shots(run)) for run in runs.values()]
    films, shifts = _align([clock for clock, _, _ in runs], viewings, len(clocks))
    first_runs: dict[int, tuple[str, float]] = {}
    for (clock, name, _), run in sorted(
        runs.items(), key=lambda item: (_natural_order(item[0][1]), -item[1][0].film_shift)
    ):
        first_runs.setdefault(films[clock], (name, shifts[clock] + run[0].film_shift))
    placed = []
    for index, stretch in enumerate(stretches):
        film, origin = first_runs[films[clock_of[index]]]
        shift = stretch.film_shift + shifts[clock_of[index]] - origin
        # Where a store does not say which stretches were scanned in one go, all that might have been count as such.
        acquisition = stretch.acquisition or (stretch.subject, film, round(shift + stretch.source.video_onset, 6))
        placed.append(replace(stretch, film=film, film_shift=shift, acquisition=acquisition))
    return placed


def _align(clocks: Sequence[int], viewings: Sequence[Viewing], n_clocks: int) -> tuple[list[int], list[float]]:
    """Join the ``clocks`` whose ``viewings`` share film time. Give each clock's film and its shift in seconds."""
    films, shifts = DisjointSet(range(n_clocks)), [0.0] * n_clocks
    for shared in shared_films(viewings):
        clock, other_clock = clocks[shared.earlier], clocks[shared.later]
        if not films.connected(clock, other_clock):
            # One viewer's run may have begun earlier before the film than another's.
            correction = shared.lead + shifts[clock] - shifts[other_clock]
            for member in films.subset(other_clock):
                shifts[member] += correction
            films.merge(clock, other_clock)
    return [films[clock] for clock in range(n_clocks)], shifts


def _shots(run: Sequence[Stretch]) -> list[tuple[float, float, int]]:
    """List the onset, end and stimulus of each shot in one subject's run, in film time."""
    starts = ((stretch.film_time(0) + shot.onset, shot) for stretch in run for shot in stretch.source_shots)
    return [(start, start + shot.duration, shot.stimulus) for start, shot in starts]


def _natural_order(name: str) -> tuple[list[str], str]:
    """Make a sort key by which run 2 comes before run 10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)], name


class Timeline:
    """A timeline lays the film time that ``stretches`` cover end to end. A position is seconds along it."""

    def __init__(self, stretches: Sequence[Stretch]) -> None:
        self._stretches = stretches
        self._spans: list[FilmSpan] = []
        for stretch in sorted(stretches, key=lambda s: (_natural_order(s.film), s.film_time(s.first))):
            start, stop = stretch.film_time(stretch.first), stretch.film_time(stretch.stop)
            if self._spans and self._spans[-1][0] == stretch.film and start <= self._spans[-1][2]:
                _, start, earlier_stop = self._spans.pop()
                stop = max(stop, earlier_stop)
            self._spans.append((stretch.film, start, stop))
        self._positions = np.cumsum([0, *(stop - start for _, start, stop in self._spans)]).round(6).tolist()
        self.seconds: float = self._positions[-1]

    def boundaries(self, viewings: Sequence[Stretch]) -> np.ndarray:
        """Return the rising positions of the shot boundaries that leave none of ``viewings`` a sliver."""
        positions = set(self._positions[1:-1])
        for (film, start, stop), position in zip(self._spans, self._positions, strict=False):
            times = np.unique([s.film_time(scan) for s in self._stretches if s.film == film for scan in _cuts(s)])
            times = times[(times > start) & (times < stop)]
            for viewing in viewings:
                if viewing.film == film:
                    since_start = times - viewing.film_time(viewing.first)
                    until_stop = viewing.film_time(viewing.stop) - times
                    margin = np.minimum(since_start, until_stop)
                    times = times[(margin <= 0) | (margin > (MIN_STRETCH_SCANS - 0.5) * viewing.tr)]
            positions.update((position + times - start).round(6).tolist())
        return np.array(sorted(positions))

    def between(self, first: float, last: float) -> list[FilmSpan]:
        """Return the film time from one position to another."""
        spans = []
        for (film, start, stop), position in zip(self._spans, self._positions, strict=False):
            span_start, span_stop = max(start, start + first - position), min(stop, start + last - position)
            if span_stop - span_start > 1e-3:
                spans.append((film, span_start, span_stop))
        return spans


def film_parts(stretches: Sequence[Stretch], n_parts: int) -> list[list[FilmSpan]]:
    """Cut the film time into nearly equal parts. Subjects who share no film are cut apart, so that all keep some."""
    parts: list[list[FilmSpan]] = [[] for _ in range(n_parts)]
    for audience in linked_groups([(("subject", s.subject), ("film", s.film)) for s in stretches]):
        viewings = [stretches[index] for index in audience]
        timeline = Timeline(viewings)
        shortest = (MIN_STRETCH_SCANS - 0.5) * max(viewing.tr for viewing in viewings)
        boundaries, edges = timeline.boundaries(viewings), [0.0]
        for number in range(1, n_parts):
            boundaries = boundaries[boundaries > edges[-1] + shortest]
            if not len(boundaries):
                raise UserError(
                    f"--folds is {n_parts}, but the {timeline.seconds:g} s of runs cannot be cut at shot boundaries "
                    f"into so many parts of at least {MIN_STRETCH_SCANS} scans. Give fewer folds, or add runs."
                )
            distances = np.abs(boundaries - timeline.seconds * number / n_parts)
            edges.append(float(boundaries[distances.argmin()]))
        for part, first, last in zip(parts, edges, [*edges[1:], timeline.seconds], strict=True):
            part += timeline.between(first, last)
    return parts


def move_to(split: Split, spans: Sequence[FilmSpan], stretches: Sequence[Stretch]) -> list[Stretch]:
    """Cut the training stretches so that the film time of ``spans`` is in ``split`` for every viewer."""
    for film, start, stop in spans:
        pieces = []
        for stretch in stretches:
            if stretch.film != film or stretch.split != "train":
                pieces.append(stretch)
                continue
            first, last = _nearest_cut(stretch, start), _nearest_cut(stretch, stop)
            if first == last:
                pieces.append(stretch)
                continue
            before, after = replace(stretch, stop=first), replace(stretch, first=last)
            moved = replace(stretch, first=first, stop=last, split=split)
            pieces += [piece for piece in (before, moved, after) if piece.n_scans]
        stretches = pieces
    return list(stretches)


def _cuts(stretch: Stretch) -> list[int]:
    """Return the scans at which a stretch may be cut: its ends, and the shot boundaries not too near them."""
    lowest, highest = stretch.first + MIN_STRETCH_SCANS, stretch.stop - MIN_STRETCH_SCANS
    inner = [shot.first_scan for shot in stretch.source_shots if lowest <= shot.first_scan <= highest]
    return [stretch.first, *inner, stretch.stop]


def _nearest_cut(stretch: Stretch, film_time: float) -> int:
    """Return the scan nearest to a film time at which the stretch may be cut.

    Viewers may differ in TR or in the timing of their events, so each is cut at a boundary of their own.
    """
    scan = (film_time - stretch.film_time(0)) / stretch.tr
    return min(_cuts(stretch), key=lambda cut: abs(cut - scan))
