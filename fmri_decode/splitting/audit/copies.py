"""This module recognises a copied recording by its noise.

Rescaling and smoothing keep the noise, and a true repeat of the stimulus does not.

A run is reduced to a sketch: the second difference in time of the mean z-score in each of some groups of voxels. That
leaves little of the slow response. A copy's sketch is a filtered version of the original's, at some offset in time.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import scipy
from numpy.lib.stride_tricks import sliding_window_view

N_GROUPS = 48
N_COARSE_GROUPS = 4
# Short windows find a brief overlap, and long ones a copy that smoothing has made faint.
SHORT_WINDOW = 8
LONG_WINDOW = 32
MAX_SHORT_WINDOWS = 12
MAX_LONG_WINDOWS = 3
# A match must stand this many standard deviations above the agreement at all other offsets.
MIN_STANDING = 7.0
MIN_NULL_OFFSETS = 20

MAX_FILTER_REACH = 8
MIN_SCANS_FOR_FILTER = 16
MIN_VALUES_FOR_FILTER = 100
# Two runs that were both smoothed in time keep less noise, so true repeats agree more.
MIN_EXPLAINED = 0.75
MIN_EXPLAINED_IF_SMOOTH = 0.95

SAME_SCANS_COSINE = 0.92
SAME_SCANS_COSINE_IF_SMOOTH = 0.98
# This keeps an import's time in proportion to its runs. It is more than any one subject of the large studies has.
MAX_SEARCHED_SCANS = 40_000
SAME_PATTERN_DISTANCE = 2e-5
N_PROJECTIONS = 6
MIN_PATTERN_VOXELS = 8


@dataclass(frozen=True)
class Copy:
    """A copy says that the ``scans`` of a run are those of run ``original`` that lie ``offset`` scans further on."""

    original: int
    offset: int
    scans: range


def sketch_of(scans: np.ndarray) -> np.ndarray:
    """Reduce (n_scans, n_voxels) values to (n_scans - 2, N_GROUPS), with a typical size of 1."""
    return sketch_of_means(group_means(scans))


def group_means(scans: np.ndarray) -> np.ndarray:
    """Give the (n_scans, N_GROUPS) mean z-scores of groups of voxels. With fewer voxels, the last groups are 0."""
    means = np.zeros((len(scans), N_GROUPS))
    for group, voxels in enumerate(np.array_split(scans, N_GROUPS, axis=1)):
        values = np.nan_to_num(voxels, posinf=0, neginf=0)
        spread = values.std(axis=0)
        means[:, group] = (values - values.mean(axis=0)) @ np.divide(1, spread, out=0 * spread, where=spread > 0)
    return means


def sketch_of_means(means: np.ndarray, step: float = 1) -> np.ndarray:
    """Make the sketch of a run's `group_means`, as it would be with a scan at every ``step`` of its own."""
    if step != 1:
        times = np.arange(0, len(means) - 1 + 1e-6, step)
        means = scipy.interpolate.make_interp_spline(np.arange(len(means)), means, k=1)(times)
    changes = np.diff(means, 2, axis=0)
    in_use = changes[:, changes.any(axis=0)]
    typical_size = np.median(np.abs(in_use)) if in_use.size else 0
    return (changes / max(typical_size, 1e-3)).clip(-30, 30).astype(np.float32)


def runs_to_compare(subjects: Sequence[str], sketches: Sequence[np.ndarray], subject: str) -> list[int]:
    """List the earlier runs that a ``subject``'s new run is compared with: their own first, and the latest first."""
    order = sorted(range(len(subjects)), key=lambda index: (subjects[index] != subject, -index))
    n_before = np.cumsum([0, *(len(sketches[index]) for index in order)])
    return [index for index, n_scans in zip(order, n_before, strict=False) if n_scans < MAX_SEARCHED_SCANS]


def copies_in(sketch: np.ndarray, originals: Sequence[np.ndarray]) -> Iterator[Copy]:
    """Yield the parts of a run that are copies of parts of the ``originals``. All are given by their sketches."""
    starts, reported = np.cumsum([0, *map(len, originals)]), set()
    if not starts[-1]:
        return
    known_directions, directions = _directions(np.concatenate(originals)), _directions(sketch)
    same_scans_cosine = SAME_SCANS_COSINE_IF_SMOOTH if _is_smooth(sketch) else SAME_SCANS_COSINE
    for first, length in _windows(len(sketch), len(known_directions)):
        if not (match := _outstanding_match(directions[first : first + length], known_directions)):
            continue
        position, cosine = match
        index = int(np.searchsorted(starts, position + length // 2, "right")) - 1
        original, offset = originals[index], position - int(starts[index]) - first
        start, stop = max(0, -offset), min(len(sketch), len(original) - offset)
        # The window alone is tried too, since a scan that was dropped changes the offset from there on.
        parts = ((start, stop), (max(start, first), min(stop, first + length)))
        if (index, offset) not in reported and (
            cosine >= same_scans_cosine
            or any(_is_filtered(sketch[a:b], original[a + offset : b + offset]) for a, b in parts)
        ):
            reported.add((index, offset))
            yield Copy(index, offset, range(start, stop + 2))


def copied_scans(
    means: np.ndarray, tr: float, earlier: Sequence[tuple[np.ndarray, float]]
) -> Iterator[tuple[int, int, int]]:
    """Yield each scan of a run that copies one of the ``earlier`` runs', with that run's number and its scan.

    Runs are given by their `group_means` and TR. Either may be the one that was resampled, so both TRs are tried.
    """
    for other_tr in {other for _, other in earlier}:
        numbers = [number for number, (_, other) in enumerate(earlier) if other == other_tr]
        for common in {tr, other_tr}:
            originals = [sketch_of_means(earlier[number][0], common / other_tr) for number in numbers]
            for copy in copies_in(sketch_of_means(means, common / tr), originals):
                number, times = numbers[copy.original], np.arange(len(means)) * (tr / common)
                scans = np.flatnonzero((times > copy.scans.start - 0.5) & (times < copy.scans.stop - 0.5))
                theirs = np.round((times[scans] + copy.offset) * (common / other_tr)).clip(
                    0, len(earlier[number][0]) - 1
                )
                yield from ((scan, number, int(their)) for scan, their in zip(scans.tolist(), theirs, strict=True))


def pattern_sketches(patterns: np.ndarray) -> np.ndarray:
    """Reduce (n_trials, n_voxels) to (n_trials, N_PROJECTIONS), which no common gain or offset changes."""
    values = np.nan_to_num(patterns).astype(np.float64)
    values -= values.mean(axis=1, keepdims=True)
    values /= np.maximum(np.linalg.norm(values, axis=1, keepdims=True), np.finfo(float).tiny)
    sketches = values @ np.random.default_rng(0).normal(size=(values.shape[1], N_PROJECTIONS))
    return sketches if values.shape[1] >= MIN_PATTERN_VOXELS else np.full_like(sketches, np.nan)


def first_copies(sketches: np.ndarray) -> list[int]:
    """Give for each of the `pattern_sketches` the first that is the same pattern, which may be itself."""
    originals, comparable = list(range(len(sketches))), np.flatnonzero(np.nan_to_num(sketches).any(axis=1))
    if len(comparable):
        for earlier, later in sorted(scipy.spatial.KDTree(sketches[comparable]).query_pairs(SAME_PATTERN_DISTANCE)):
            originals[comparable[later]] = originals[comparable[earlier]]
    return originals


def _windows(n_scans: int, n_known: int) -> Iterator[tuple[int, int]]:
    """Yield the first scan and the length of some windows, spread from one end of a sketch to the other."""
    for length, max_windows in ((SHORT_WINDOW, MAX_SHORT_WINDOWS), (LONG_WINDOW, MAX_LONG_WINDOWS)):
        if n_scans >= length and n_known >= length + MIN_NULL_OFFSETS:
            firsts = np.linspace(0, n_scans - length, min(max_windows, 1 + n_scans // length)).astype(int)
            yield from ((first, length) for first in np.unique(firsts).tolist())


def _directions(sketch: np.ndarray) -> np.ndarray:
    """Give each scan's contrasts the length 1, so that the edges of blocks weigh no more than other scans."""
    contrasts = _contrasts(sketch)
    return contrasts / np.maximum(np.linalg.norm(contrasts, axis=1, keepdims=True), 1e-2)


def _outstanding_match(window: np.ndarray, known: np.ndarray) -> tuple[int, float] | None:
    """Give the place in ``known`` that agrees best with a ``window``, and their mean cosine, unless that is chance."""
    products, n_places = window @ known.T, len(known) - len(window) + 1
    cosines = np.abs(sum(row[scan : scan + n_places] for scan, row in enumerate(products))) / len(window)
    # The median of a normal variable's size is 0.6745 standard deviations.
    position, spread = int(cosines.argmax()), np.median(cosines[:: 1 + n_places // 2000]) / 0.6745
    is_outstanding = np.arctanh(min(cosines[position], 1 - 1e-6)) > MIN_STANDING * spread
    return (position, float(cosines[position])) if is_outstanding else None


def _contrasts(sketch: np.ndarray) -> np.ndarray:
    return sketch - sketch.mean(axis=1, keepdims=True)


def _is_smooth(sketch: np.ndarray) -> bool:
    """Say whether a sketch is smooth in time. The second differences of white noise alternate in sign instead."""
    return bool(np.sum(sketch[1:] * sketch[:-1]) > 0)


def _is_filtered(first: np.ndarray, second: np.ndarray) -> bool:
    """Say whether either sketch is a filtered version of the other, as a whole, coarsely or in its contrasts.

    Smoothing in space keeps the whole's mean best, and removing confounds the contrasts between groups.
    """
    if len(first) < MIN_SCANS_FOR_FILTER:
        return False
    is_smooth = _is_smooth(first) and _is_smooth(second)
    views = [[s.reshape(len(s), n, -1).mean(axis=2) for s in (first, second)] for n in (1, N_COARSE_GROUPS)]
    views.append([_contrasts(first), _contrasts(second)])
    shares = (max(_explained(a, b), _explained(b, a)) for a, b in views if a.size >= MIN_VALUES_FOR_FILTER)
    return any(share >= (MIN_EXPLAINED_IF_SMOOTH if is_smooth else MIN_EXPLAINED) for share in shares)


def _explained(target: np.ndarray, source: np.ndarray) -> float:
    """Give the share of the ``target`` that a filter in time explains from the ``source``, at a typical scan.

    By medians, since two viewings also agree at the few scans where the stimulus changes.
    """
    padded = np.pad(source, ((MAX_FILTER_REACH, MAX_FILTER_REACH), (0, 0)))
    taps = sliding_window_view(padded, 2 * MAX_FILTER_REACH + 1, axis=0)
    weights = np.linalg.lstsq(taps.reshape(target.size, -1), target.ravel())[0]
    residual, total = (np.median(np.square(values).sum(axis=1)) for values in (target - taps @ weights, target))
    return float(1 - residual / total) if total > 1e-2 else 0.0
