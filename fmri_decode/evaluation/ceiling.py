"""Estimate from repeated showings how well any decoder could rank the test, given the noise in its scans."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np
from scipy import stats

from fmri_decode.datamodules.samples import takes
from fmri_decode.store import BLANK, Kind, Store

MIN_SHOTS, MAX_SHOTS = 8, 200


def noise_ceiling(stores: Sequence[Store], kind: Kind) -> float | None:
    """Give the mean over subjects and folds of the rank accuracy of a decoder that knew each stimulus's true response.

    It tells two stimuli apart with the probability Phi(d / 2), where d^2 is twice the sum of the voxels' ratios of
    signal to noise. That takes the voxels' noise for independent, so it is also tried without the noise that they
    share most. The result is None unless every test has repeats.
    """
    ceilings = []
    for store in stores:
        for subject in (subject for subject in store.subjects if store.select("test", kind, subject)):
            if (halves := _halves(store, kind, subject)) is None:
                return None
            ratios = max(_summed_ratios(halves), _summed_ratios(_without_shared_noise(halves)))
            ceilings.append(stats.norm.cdf(np.sqrt(2 * max(0, ratios)) / 2))
    return fmean(ceilings) if ceilings else None


def _summed_ratios(halves: np.ndarray) -> float:
    """Sum the voxels' ratios of signal to the noise of a mean over all repeats."""
    first, second = halves
    signal_and_noise, noise = (first + second).var(axis=0), (first - second).var(axis=0)
    n_shots, is_alive = len(first), signal_and_noise > 0
    # A ratio of two variances of n values is too high by (n - 1) / (n - 3).
    ratios = signal_and_noise[is_alive] / np.maximum(noise[is_alive], 1e-12) * (n_shots - 3) / (n_shots - 1)
    return float(np.sum(ratios - 1))


def _without_shared_noise(halves: np.ndarray) -> np.ndarray:
    """Find the strongest patterns of noise in half of the shots, and take them out of the others."""
    differences = halves[0, ::2] - halves[1, ::2]
    patterns = np.linalg.svd(differences, full_matrices=False)[2][: min(differences.shape) // 4]
    return halves[:, 1::2] - halves[:, 1::2] @ patterns.T @ patterns


def _halves(store: Store, kind: Kind, subject: str) -> np.ndarray | None:
    """Give (2, n_shots, n_voxels): each repeated shot's mean response in alternate showings."""
    shots: list[list[np.ndarray]] = []
    for take in takes(store.recordings("test", kind, subject)):
        shown = [shot for shot in take.first.scanned_shots if shot.stimulus != BLANK] if take.repeats[1:] else []
        for shot in shown[: MAX_SHOTS - len(shots)]:
            means = [store.scans(subject, r.start + shot.first_scan, shot.n_scans).mean(axis=0) for r in take.repeats]
            shots.append([np.mean(means[half::2], axis=0) for half in (0, 1)])
    return np.nan_to_num(np.swapaxes(shots, 0, 1)) if len(shots) >= MIN_SHOTS else None
