"""Standardise each stretch that was cut from a longer run on its own scans, as it is read.

The run's own trend and scale were fitted to scans of other splits too. The stretch's take their place exactly.
"""

from collections.abc import Callable, Iterable

import numpy as np

from fmri_decode.store.records import Recording

# The run was z-scored, so a spread below this is the rounding of a constant or of a pure trend.
MIN_SPREAD = 1e-5


class CutStretches:
    """This serves the rows that ``read`` gives of one subject, standardised within the ``recordings`` that are cut."""

    def __init__(self, read: Callable[[np.ndarray], np.ndarray], recordings: Iterable[Recording]) -> None:
        self._read = read
        spans = sorted((r.start, r.start + r.n_scans) for r in recordings if r.is_cut)
        self._edges = np.array(spans, int).ravel()
        self._trends: dict[int, np.ndarray] = {}

    def read(self, rows: np.ndarray) -> np.ndarray:
        """Give (len(rows), n_voxels) float32 values."""
        values = self._read(rows)
        if not len(self._edges):
            return values
        # A row within a stretch has an odd number of edges at or before it.
        n_edges = np.searchsorted(self._edges, rows, "right")
        for edge in np.unique(n_edges[n_edges % 2 == 1]).tolist():
            start, stop = self._edges[edge - 1 : edge + 1].tolist()
            mean, slope, gain = self._trend(start, stop)
            times = (rows[n_edges == edge] - (start + stop - 1) / 2).astype(np.float32)
            values[n_edges == edge] = (values[n_edges == edge] - mean - times[:, None] * slope) * gain
        return values

    def _trend(self, start: int, stop: int) -> np.ndarray:
        """Give (3, n_voxels): each voxel's mean, its slope for a scan, and 1 / the spread that those leave."""
        if start not in self._trends:
            scans = self._read(np.arange(start, stop))
            times = (np.arange(start, stop) - (start + stop - 1) / 2).astype(np.float32)
            scans -= (mean := scans.mean(axis=0))
            slope = times @ scans / (times @ times)
            spread = (scans - times[:, None] * slope).std(axis=0)
            gain = np.divide(1, spread, out=np.zeros_like(spread), where=spread > MIN_SPREAD)
            self._trends[start] = np.stack([mean, slope, gain])
        return self._trends[start]
