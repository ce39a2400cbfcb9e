"""Recognising a recording by its noise, which rescaling and smoothing keep and a true repeat of the stimulus does not.

A run is reduced to a sketch: the second difference in time of the mean z-score in each of some groups of voxels. That
leaves little of the slow response. A copy's sketch is a filtered version of the original's, at some offset in time.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.signal import oaconvolve
from scipy.spatial import KDTree

N_GROUPS, N_COARSE_GROUPS = 16, 4
MAX_FILTER_REACH = 4
MIN_EXPLAINED = 0.8
# With fewer values than this, a filter of nine weights explains much by chance.
MIN_VALUES, MIN_SCANS = 60, 8
N_OFFSETS_TRIED = 3
# Other subjects' runs are searched too, as long as they have no more scans than this together.
MAX_SCANS_OF_OTHERS = 100_000
SAME_PATTERN_DISTANCE, N_PROJECTIONS, MIN_PATTERN_VOXELS = 2e-5, 6, 8


@dataclass(frozen=True)
class Copy:
    """The ``scans`` of a run are those of run ``original`` that lie ``offset`` further on."""

    original: int
    offset: int
    scans: range


def sketch_of(scans: np.ndarray) -> np.ndarray:
    """Reduce (n_scans, n_voxels) values to (n_scans - 2, N_GROUPS), with a typical size of 1."""
    means = np.zeros((len(scans), N_GROUPS))
    for group, voxels in enumerate(np.array_split(scans, N_GROUPS, axis=1)):
        values = np.nan_to_num(voxels, posinf=0, neginf=0)
        spread = values.std(axis=0)
        means[:, group] = (values - values.mean(axis=0)) @ np.divide(1, spread, out=0 * spread, where=spread > 0)
    changes = np.diff(means, 2, axis=0)
    return (changes / max(np.median(np.abs(changes)) if changes.size else 0, 1e-3)).clip(-30, 30).astype(np.float32)


def searched(subjects: Sequence[str], sketches: Sequence[np.ndarray], subject: str) -> list[int]:
    """Choose the runs among which to look for the original of one of a ``subject``'s."""
    is_small = sum(map(len, sketches)) <= MAX_SCANS_OF_OTHERS
    return [index for index, other in enumerate(subjects) if is_small or other == subject]


def copies_in(sketch: np.ndarray, originals: Sequence[np.ndarray]) -> Iterator[Copy]:
    """Yield the parts of a run that are copies of parts of the ``originals``. All are given by their sketches."""
    if len(sketch) < MIN_SCANS or not any(map(len, originals)):
        return
    starts = np.cumsum([0, *map(len, originals)])
    # Clipped, so that a few large changes, such as the edges of blocks, do not decide the offset.
    known, own = (_coarse(values).clip(-3, 3) for values in (np.concatenate(originals), sketch))
    agreement = np.abs(oaconvolve(known, own[::-1], axes=0).sum(axis=1))
    for _ in range(N_OFFSETS_TRIED):
        peak = int(agreement.argmax())
        agreement[max(0, peak - MAX_FILTER_REACH) : peak + MAX_FILTER_REACH + 1] = 0
        place = peak - len(sketch) + 1
        for index in np.flatnonzero((starts[:-1] < place + len(sketch)) & (starts[1:] > place)).tolist():
            offset = place - int(starts[index])
            first, stop = max(0, -offset), min(len(sketch), len(originals[index]) - offset)
            if _is_filtered(sketch[first:stop], originals[index][first + offset : stop + offset]):
                yield Copy(index, offset, range(first, stop + 2))


def pattern_sketches(patterns: np.ndarray) -> np.ndarray:
    """Reduce (n_trials, n_voxels) to (n_trials, N_PROJECTIONS), which no common gain or offset changes."""
    values = np.nan_to_num(patterns).astype(np.float64)
    values -= values.mean(axis=1, keepdims=True)
    values /= np.maximum(np.linalg.norm(values, axis=1, keepdims=True), np.finfo(float).tiny)
    sketches = values @ np.random.default_rng(0).normal(size=(values.shape[1], N_PROJECTIONS))
    return sketches if values.shape[1] >= MIN_PATTERN_VOXELS else np.full_like(sketches, np.nan)


def first_copies(sketches: np.ndarray) -> list[int]:
    """Give for each of the `pattern_sketches` the first that is the same pattern, which may be itself."""
    firsts, known = list(range(len(sketches))), np.flatnonzero(np.nan_to_num(sketches).any(axis=1))
    if len(known):
        for earlier, later in sorted(KDTree(sketches[known]).query_pairs(SAME_PATTERN_DISTANCE)):
            firsts[known[later]] = firsts[known[earlier]]
    return firsts


def _coarse(sketch: np.ndarray) -> np.ndarray:
    return sketch.reshape(len(sketch), N_COARSE_GROUPS, -1).mean(axis=2)


def _is_filtered(first: np.ndarray, second: np.ndarray) -> bool:
    """Say whether either sketch is a filtered version of the other, as a whole, coarsely or in its contrasts.

    Smoothing in space keeps the whole's mean best, and removing confounds the contrasts between groups.
    """
    if len(first) < MIN_SCANS:
        return False
    views = (lambda s: s.mean(axis=1, keepdims=True), _coarse, lambda s: s - s.mean(axis=1, keepdims=True))
    pairs = [(view(a), view(b)) for view in views for a, b in ((first, second), (second, first))]
    return any(_explained(a, b) >= MIN_EXPLAINED for a, b in pairs if a.size >= MIN_VALUES)


def _explained(target: np.ndarray, source: np.ndarray) -> float:
    """Give the share of the ``target`` that a filter in time explains from the ``source``, at a typical scan.

    By medians, since two viewings also agree at the few scans where the stimulus changes.
    """
    padded = np.pad(source, ((MAX_FILTER_REACH, MAX_FILTER_REACH), (0, 0)))
    taps = sliding_window_view(padded, 2 * MAX_FILTER_REACH + 1, axis=0)
    weights = np.linalg.lstsq(taps.reshape(target.size, -1), target.ravel())[0]
    left, total = (np.median(np.square(values).sum(axis=1)) for values in (target - taps @ weights, target))
    return float(1 - left / total) if total > 1e-2 else 0.0
