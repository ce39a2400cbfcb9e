"""This module finds what must be taken out of a run: scans that are no measurement, drift, and the confounds."""

import itertools
import math
from dataclasses import dataclass, field

import numpy as np
import scipy

from fmri_decode.errors import UserError
from fmri_decode.preprocessing.confounds import Confounds

HIGH_PASS_SECONDS = 128.0
MAX_UNSTEADY_SCANS = 12
MIN_UNSTEADY_EXCESS = 0.01
MIN_SCANS_PER_REGRESSOR = 1.5
N_SAMPLED_VOXELS = 2000


@dataclass(frozen=True)
class Nuisance:
    """This describes the scans to leave out of one run, and the signals to regress out of the others.

    Attributes:
        left_out: For each reason, the (n_scans,) marks of the scans that are not to be used.
        confounds: Those to remove, if any.
        high_pass: Whether drift slower than `HIGH_PASS_SECONDS` is removed, and not only a straight line.
    """

    n_scans: int
    tr: float
    left_out: dict[str, np.ndarray] = field(default_factory=dict)
    confounds: Confounds | None = None
    high_pass: bool = False

    @classmethod
    def of(cls, left_out: dict[str, np.ndarray], tr: float, confounds: Confounds | None, high_pass: bool) -> "Nuisance":
        """Join the `faulty_scans` of a run with those that its confounds mark."""
        n_scans = len(next(iter(left_out.values())))
        marked = confounds.left_out if confounds else {}
        reasons = {reason: left_out.get(reason, False) | marked.get(reason, False) for reason in left_out | marked}
        any_marked = {reason: np.asarray(marks) for reason, marks in reasons.items() if np.any(marks)}
        nuisance = cls(n_scans, tr, any_marked, confounds, high_pass)
        n_usable, n_regressors = nuisance.usable.sum(), nuisance.regressors().shape[1]
        if (nuisance.left_out or high_pass) and n_usable < MIN_SCANS_PER_REGRESSOR * n_regressors:
            raise UserError(
                f"{n_usable} of its {n_scans} scans can be used, which is too few to remove {n_regressors} regressors. "
                "Choose a lighter strategy with --confounds, or leave the run out."
            )
        return nuisance

    @property
    def usable(self) -> np.ndarray:
        """Mark the (n_scans,) scans that are not left out for any reason."""
        return ~np.any([np.zeros(self.n_scans, bool), *self.left_out.values()], axis=0)

    def regressors(self, scans: slice = slice(None)) -> np.ndarray:
        """Return the (n_scans, n_regressors) drift terms and confounds of some scans, a constant among them.

        The drift terms are a straight line and the cosines cos(pi k (i + 0.5) / n_scans) of scan i. With ``high_pass``,
        k runs from 0 to floor(2 n_scans tr / `HIGH_PASS_SECONDS`), and otherwise it is 0. The confounds are z-scored.
        """
        n_scans = len(range(self.n_scans)[scans])
        phases = (np.arange(n_scans) + 0.5) / n_scans
        n_cosines = math.floor(2 * n_scans * self.tr / HIGH_PASS_SECONDS) if self.high_pass else 0
        columns = [np.cos(np.pi * phases[:, None] * np.arange(n_cosines + 1)), phases - 0.5]
        if self.confounds and self.confounds.names:
            # On one scale, so that rotations in radians are not taken for rounding beside tissue signals.
            values = self.confounds.regressors[scans]
            centred = np.where(np.ptp(values, axis=0) > 0, values - values.mean(axis=0), 0)
            columns.append(centred / np.maximum(centred.std(axis=0), np.finfo(float).tiny))
        return np.column_stack(columns)

    def basis(self, scans: slice = slice(None)) -> np.ndarray:
        """Give an orthonormal basis of the `regressors` over the usable ones among the ``scans``."""
        return scipy.linalg.orth(self.regressors(scans)[self.usable[scans]])


def faulty_scans(bold: np.ndarray) -> dict[str, np.ndarray]:
    """Mark the scans of raw (n_scans, n_voxels) BOLD that show no response, by the reason."""
    frozen = _frozen(bold)
    return {"frozen": frozen, "not in a steady state": _unsteady(bold, frozen)}


def _frozen(bold: np.ndarray) -> np.ndarray:
    """Mark the scans that equal a neighbour, as those do that were padded or never recorded."""
    repeats = np.array([False, *(np.array_equal(a, b, equal_nan=True) for a, b in itertools.pairwise(bold))])
    frozen = repeats | np.roll(repeats, -1)
    # In a simulation without noise, most scans equal a neighbour, or the baseline comes back at other times.
    frozen_values = [
        bold[scan].tobytes() for scan in np.flatnonzero(frozen & ~repeats) if np.nan_to_num(bold[scan]).any()
    ]
    is_noise_free = 2 * frozen.sum() > len(bold) or len(set(frozen_values)) < len(frozen_values)
    return frozen & (not is_noise_free)


def _unsteady(bold: np.ndarray, frozen: np.ndarray) -> np.ndarray:
    """Mark the first scans if they are brighter than the rest ever gets, as before magnetisation settles."""
    marks, n_early = np.zeros(len(bold), bool), min(MAX_UNSTEADY_SCANS, len(bold) // 3)
    later = np.flatnonzero(~frozen & (np.arange(len(bold)) >= n_early))
    if not n_early or len(later) < MAX_UNSTEADY_SCANS:
        return marks
    sample = np.nan_to_num(bold[:, :: 1 + bold.shape[1] // N_SAMPLED_VOXELS].astype(np.float64), posinf=0, neginf=0)
    # Only a signal that lies far above 0 has a brightness.
    sample = sample[:, sample[later].mean(axis=0) > 5 * sample[later].std(axis=0)]
    if not sample.size:
        return marks
    brightness = sample.sum(axis=1) / sample[later].mean(axis=0).sum()
    excess = brightness - np.polynomial.Polynomial.fit(later, brightness[later], 1)(np.arange(len(bold)))
    threshold = max(MIN_UNSTEADY_EXCESS, 3 * np.quantile(np.abs(excess[later]), 0.95))
    # The excess is there from the first scan, and fades within a few. A response would rise first, and drift linger.
    if excess[0] >= excess[:n_early].max() / 2 and excess[n_early - 1] < max(threshold, excess[0] / 10):
        marks[:n_early] = np.cumprod(excess[:n_early] > threshold)
    return marks
