"""This module holds a library of haemodynamic response functions (HRFs), and makes trials' regressors from them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import gammainc

STEP_SECONDS = 0.05
LENGTH_SECONDS = 40.0
IMPULSE_SECONDS = 0.1
UNDERSHOOT_DELAY = 10.0
UNDERSHOOT_RATIO = 1 / 6


@dataclass(frozen=True)
class Hrf:
    """This HRF is SPM's difference of two gamma densities.

    With g(t; shape, scale) a gamma density, h(t) = g(t; delay / dispersion, dispersion) - g(t; delay + 10, 1) / 6. The
    first density has the mean ``delay`` and the scale ``dispersion``. Both are in seconds, and the canonical HRF has 6
    and 1.
    """

    delay: float = 6.0
    dispersion: float = 1.0

    @property
    def time_to_peak(self) -> float:
        """Return the mode of the first gamma density, in seconds."""
        return self.delay - self.dispersion

    def regressors(self, times: np.ndarray, onsets: np.ndarray, durations: np.ndarray) -> np.ndarray:
        """Give the (n_scans, n_trials) responses at the scans' ``times``, each scaled to peak at 1. All is seconds."""
        durations = np.maximum(durations, IMPULSE_SECONDS)
        peaks = self._boxcar_response(np.arange(0, LENGTH_SECONDS / 2, 0.25)[:, None], durations).max(axis=0)
        return self._boxcar_response(times[:, None] - onsets, durations) / peaks

    def _boxcar_response(self, since_onset: np.ndarray, durations: np.ndarray) -> np.ndarray:
        return np.interp(since_onset, *self._step_response) - np.interp(since_onset - durations, *self._step_response)

    @cached_property
    def _step_response(self) -> tuple[np.ndarray, np.ndarray]:
        times = np.arange(0, LENGTH_SECONDS, STEP_SECONDS)
        rise = gammainc(self.delay / self.dispersion, times / self.dispersion)
        return times, rise - UNDERSHOOT_RATIO * gammainc(self.delay + UNDERSHOOT_DELAY, times)


CANONICAL = Hrf()
LIBRARY = tuple(
    Hrf(time_to_peak + dispersion, dispersion)
    for time_to_peak in (2.75, 3.5, 4.25, 5.0, 5.75, 6.5, 7.25, 8.0)
    for dispersion in (0.6, 1.0)
)
