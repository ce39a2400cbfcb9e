"""Film time: which runs show the same film, and where it can be cut alike for all its viewers."""

import itertools
import re
import statistics
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from fmri_decode.importers.splits import linked_groups
from fmri_decode.importers.stretches import MIN_STRETCH_SCANS, Stretch
from fmri_decode.store import BLANK, Split

MAX_CLASSES = 12
"""So few stimuli in a fixed order are a localiser's classes, not a film."""

Transitions = dict[tuple[int, int], float]
"""The second at which each stimulus gives way to the next."""
FilmSpan = tuple[str, float, float]
"""A film's name, and a start and a stop in its seconds."""


def with_films(stretches: Sequence[Stretch], links: Sequence[Iterable[Hashable]]) -> list[Stretch]:
    """Give each stretch its film, which has the name and the clock of the first of its runs.

    Runs show one film if they share a name, one of their ``links``, or a sequence of mostly non-repeating stimuli.
    """
    clocks = linked_groups([[("run", s.source.source_run), *keys] for s, keys in zip(stretches, links, strict=True)])
    clock_of = {index: clock for clock, members in enumerate(clocks) for index in members}
    runs = defaultdict(list)
    for index, stretch in enumerate(stretches):
        runs[clock_of[index], stretch.source.source_run, stretch.subject].append(stretch)
    sequences = [(clock, transitions) for (clock, _, _), run in runs.items() if (transitions := _transitions(run))]
    films, shifts = _align(sequences, len(clocks))
    first_runs: dict[int, tuple[str, float]] = {}
    for clock, name, _ in sorted(runs, key=lambda run: _natural_order(run[1])):
        first_runs.setdefault(films[clock], (name, shifts[clock]))
    placed = []
    for index, stretch in enumerate(stretches):
        film, origin = first_runs[films[clock_of[index]]]
        placed.append(replace(stretch, film=film, film_shift=stretch.film_shift + shifts[clock_of[index]] - origin))
    return placed


def _align(sequences: Sequence[tuple[int, Transitions]], n_clocks: int) -> tuple[list[int], list[float]]:
    """Join the clocks whose runs show one sequence. Return each clock's film, and the seconds that align it."""
    films, shifts = DisjointSet(range(n_clocks)), [0.0] * n_clocks
    for (clock, transitions), (other_clock, other_transitions) in itertools.combinations(sequences, 2):
        if films.connected(clock, other_clock):
            continue
        shared = transitions.keys() & other_transitions.keys()
        if 2 * len(shared) > min(len(transitions), len(other_transitions)):
            # One viewer's run may have begun earlier before the film than another's.
            lead = statistics.median(transitions[pair] - other_transitions[pair] for pair in shared)
            correction = lead + shifts[clock] - shifts[other_clock]
            for member in films.subset(other_clock):
                shifts[member] += correction
            films.merge(clock, other_clock)
    return [films[clock] for clock in range(n_clocks)], shifts


def _transitions(run: Sequence[Stretch]) -> Transitions:
    """Return the changes of stimulus in one subject's run, or none if it is no film."""
    shots = [(s.film_time(0) + shot.onset, shot.stimulus) for s in run for shot in s.source_shots]
    shown = sorted({(onset, stimulus) for onset, stimulus in shots if stimulus != BLANK})
    n_stimuli = len({stimulus for _, stimulus in shown})
    if n_stimuli <= max(MAX_CLASSES, len(shown) / 2):
        return {}
    return {(before, after): onset for (_, before), (onset, after) in itertools.pairwise(shown)}


def _natural_order(name: str) -> tuple[list[str], str]:
    """Run 2 comes before run 10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)], name


class Timeline:
    """The film time that ``stretches`` cover, laid end to end. A position is a number of seconds along it."""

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
                    margin = np.minimum(
                        times - viewing.film_time(viewing.first), viewing.film_time(viewing.stop) - times
                    )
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
    """Viewers may differ in TR or in the timing of their events, so each is cut at a boundary of their own."""
    scan = (film_time - stretch.film_time(0)) / stretch.tr
    return min(_cuts(stretch), key=lambda cut: abs(cut - scan))
