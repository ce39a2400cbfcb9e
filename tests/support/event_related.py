"""Simulated event-related BOLD, and nilearn's estimates of its trials. None of this uses the product's code."""

import numpy as np
import pandas as pd
from nilearn.glm.first_level import make_first_level_design_matrix, run_glm
from scipy import signal, stats

STEP = 0.1


class Brain:
    """Voxels whose HRFs peak between 3.5 and 7 s, with their own widths and undershoots."""

    def __init__(self, n_voxels, rng, peaks=(3.5, 7)):
        self.rng, lags = rng, np.arange(0, 32, STEP)[:, None]
        peak, scale = rng.uniform(*peaks, n_voxels), rng.uniform(0.6, 1.3, n_voxels)
        undershoot = rng.uniform(0.05, 0.35, n_voxels) * stats.gamma.pdf(lags, peak + rng.uniform(8, 12, n_voxels))
        self.hrfs = stats.gamma.pdf(lags, peak / scale + 1, scale=scale) - undershoot

    def bold(self, times, onsets, durations, amplitudes, noise):
        """(n_scans, n_voxels) about 100, from (n_trials, n_voxels) peak responses, with drift and AR(1) noise."""
        ticks = np.arange(0, times[-1] + 1, STEP)
        widths = np.maximum(np.round(np.asarray(durations) / STEP), 1).astype(int)
        drive = np.zeros((len(ticks), self.hrfs.shape[1]))
        for onset, width, amplitude in zip(onsets, widths, amplitudes, strict=True):
            drive[round(onset / STEP) :][:width] += amplitude
        peaks = signal.fftconvolve(np.ones((int(np.median(widths)), 1)), self.hrfs, axes=0).max(axis=0)
        response = signal.fftconvolve(drive, self.hrfs, axes=0)[np.round(times / STEP).astype(int)] / peaks
        wander = signal.lfilter([0.9], [1, -0.4], self.rng.normal(size=response.shape), axis=0)
        drift = np.linspace(-1, 1, len(times))[:, None] * self.rng.normal(size=len(peaks))
        return (100 + response + noise * wander + drift).astype(np.float32)


def least_squares_separate(bold, times, onsets, durations):
    """One GLM for each trial, with all the other trials as one regressor (Mumford et al. 2012)."""
    names = [f"trial{number:04}" for number in range(len(onsets))]
    events = pd.DataFrame({"onset": onsets, "duration": durations, "trial_type": names})
    matrix = make_first_level_design_matrix(times, events, hrf_model="spm", high_pass=1 / 128)
    trials, drift = matrix[names].to_numpy(), matrix.drop(columns=names).to_numpy()
    betas = np.empty((len(names), bold.shape[1]))
    for number, trial in enumerate(trials.T):
        labels, fits = run_glm(bold, np.column_stack([trial, trials.sum(axis=1) - trial, drift]), bins=10)
        for label, fit in fits.items():
            betas[number, labels == label] = fit.theta[0]
    return betas


def closeness(estimated, true):
    """The mean over voxels of the correlation across trials."""
    return np.mean(stats.zscore(estimated) * stats.zscore(true))
