"""This module converts between shots, cuts and scans, so that importing, training and scoring agree."""

import numpy as np


def scans_per_shot(edges: np.ndarray, blank: np.ndarray, n_scans: int, tr: float) -> np.ndarray:
    """Count the scans that each shot owns, given the shots' (n_shots + 1,) rising ``edges`` in seconds.

    A scan belongs to the shot that covers most of it. A tie goes to an event before a ``blank``, and then to
    the earlier shot.
    """
    counts = np.zeros(len(blank), np.int64)
    for scan in range(n_scans):
        start, end = scan * tr, (scan + 1) * tr
        first = min(max(int(np.searchsorted(edges, start, "right")) - 1, 0), len(blank) - 1)
        last = max(int(np.searchsorted(edges, end, "left")), first + 1)
        cover = np.diff(np.clip(edges[first : last + 1], start, end)).round(6)
        counts[first + np.argmax(cover - 1e-7 * blank[first:last])] += 1
    return counts


def cuts_of(lengths: np.ndarray | list[int]) -> np.ndarray:
    """Convert shots' lengths in scans to cuts, which are the first scans of all shots but the first."""
    return np.cumsum(lengths, dtype=np.int64)[:-1]


def lengths_of(cuts: np.ndarray, n_scans: int) -> list[int]:
    """Convert cuts to the shots' lengths in scans, which undoes `cuts_of`."""
    return np.diff(np.concatenate([[0], cuts, [n_scans]])).astype(int).tolist()


def matches(predicted: np.ndarray, true: np.ndarray, tolerance: int) -> tuple[np.ndarray, np.ndarray]:
    """Pair as many predicted and true cuts as lie within ``tolerance`` scans of each other, using each once.

    Both must be sorted. The result is the pairs' indices into ``predicted`` and into ``true``.
    """
    pairs, i, j = [], 0, 0
    while i < len(predicted) and j < len(true):
        if abs(predicted[i] - true[j]) <= tolerance:
            pairs.append((i, j))
            i, j = i + 1, j + 1
        elif predicted[i] < true[j]:
            i += 1
        else:
            j += 1
    indices = np.array(pairs, int).reshape(-1, 2)
    return indices[:, 0], indices[:, 1]


def matched_cuts(predicted: np.ndarray, true: np.ndarray, tolerance: int) -> int:
    """Count the pairs that `matches` forms."""
    return len(matches(predicted, true, tolerance)[0])
