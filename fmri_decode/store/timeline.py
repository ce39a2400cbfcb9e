"""Shots, cuts and scans: the conversions that importing, training and scoring must agree on."""

import numpy as np


def scans_per_shot(edges: np.ndarray, blank: np.ndarray, n_scans: int, tr: float) -> np.ndarray:
    """How many scans each shot owns, given the (n_shots + 1,) rising ``edges`` in seconds.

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
    """For shots of these lengths in scans, the first scan of each shot but the first."""
    return np.cumsum(lengths, dtype=np.int64)[:-1]


def lengths_of(cuts: np.ndarray, n_scans: int) -> list[int]:
    """The inverse of `cuts_of`."""
    return np.diff(np.concatenate([[0], cuts, [n_scans]])).astype(int).tolist()


def matches(predicted: np.ndarray, true: np.ndarray, tolerance: int) -> tuple[np.ndarray, np.ndarray]:
    """Indices into both of the most pairs that sorted cuts can form within ``tolerance`` scans, each used once."""
    pairs, i, j = [], 0, 0
    while i < len(predicted) and j < len(true):
        if abs(predicted[i] - true[j]) <= tolerance:
            pairs.append((i, j))
            i, j = i + 1, j + 1
        elif predicted[i] < true[j]:
            i += 1
        else:
            j += 1
    found = np.array(pairs, int).reshape(-1, 2)
    return found[:, 0], found[:, 1]


def matched_cuts(predicted: np.ndarray, true: np.ndarray, tolerance: int) -> int:
    return len(matches(predicted, true, tolerance)[0])
