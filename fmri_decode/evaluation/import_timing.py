"""Check a store's lag against its scans, for the page of `inspect --report`.

Visual cortex as a whole responds whenever something is shown. So where a study has blanks, the mean of the stored
voxels should rise and fall with the events, and at no other shift should it follow them much better.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fmri_decode.store import BLANK, Recording

EARLIEST, LATEST = -10.0, 30.0
"""The response is drawn between these seconds after an onset."""
TRIED_LAGS = np.arange(-10, 12.5, 0.5)
"""A lag below 0 is that of onsets which are late, as when the first scans were removed after they were timed."""
# Slow noise alone correlates up to about this much, and a sluggish response follows the events over several seconds.
MIN_CORRELATION = 0.25
MIN_GAIN = 0.15
MIN_SHIFT = 2.5


@dataclass(frozen=True)
class LagCheck:
    """This has the mean stored signal, ``response``, at ``seconds`` after the onsets that follow a blank.

    The signal correlates with the events at ``stored_r`` as it is stored, and at ``best_r`` with the ``best_lag``.
    """

    seconds: np.ndarray
    response: np.ndarray
    lag: float
    stored_r: float
    best_lag: float
    best_r: float

    @property
    def disagrees(self) -> bool:
        """Say whether the scans ask for another lag than the store's."""
        is_better = self.best_r > max(MIN_CORRELATION, self.stored_r + MIN_GAIN)
        return is_better and abs(self.best_lag - self.lag) >= MIN_SHIFT


def compare_with_events(runs: Sequence[Recording], signals: Sequence[np.ndarray], lag: float) -> LagCheck | None:
    """Compare the runs' (n_scans,) mean ``signals`` with their events. Without blanks there is nothing to compare."""
    seconds, responses, pairs = np.arange(EARLIEST, max(LATEST, lag + 5) + 1), [], []
    for run, signal in zip(runs, signals, strict=True):
        is_shown = np.repeat([shot.stimulus != BLANK for shot in run.shots], [shot.n_scans for shot in run.shots])
        if len(set(is_shown)) == 2:
            times = np.arange(run.n_scans) * (run.tr or 0)
            pairs.append((times, signal, is_shown))
            for onset in times[1:][is_shown[1:] & ~is_shown[:-1]]:
                responses.append(np.interp(onset + seconds - lag, times, signal, np.nan, np.nan))

    def correlation(tried_lag: float) -> float:
        shifted = np.concatenate([np.interp(t + tried_lag - lag, t, signal, 0, 0) for t, signal, _ in pairs])
        return np.corrcoef(shifted, np.concatenate([shown for *_, shown in pairs]))[0, 1] if shifted.any() else 0.0

    if not responses:
        return None
    is_measured = np.isfinite(responses).any(axis=0)
    response, best_lag = np.nanmean(np.array(responses)[:, is_measured], axis=0), max(TRIED_LAGS, key=correlation)
    return LagCheck(seconds[is_measured], response, lag, correlation(lag), best_lag, correlation(best_lag))
