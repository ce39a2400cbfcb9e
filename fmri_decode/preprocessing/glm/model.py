"""The single-trial GLM makes ridge estimates under AR(1) noise, with an HRF and a penalty chosen for each voxel.

For one voxel in one run, y = N c + X (m + b) + e. N holds drift and confounds, X has a column for each trial, m is the
trials' mean response, and e is AR(1) noise. Each trial's deviation b is drawn from a normal distribution whose variance
is some ratio times the noise's. The HRF and that ratio are those under which y is likeliest, with b integrated out
(restricted maximum likelihood). In a rapid design one run says little of m, which is therefore averaged over runs.
The model needs the trials' timing, and never what they showed.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import scipy.linalg
from scipy.special import logsumexp, softmax

from fmri_decode.preprocessing.glm.hrf import CANONICAL, LIBRARY, Hrf
from fmri_decode.preprocessing.nuisance import Nuisance

VARIANCE_RATIOS = np.logspace(-2, 2, 9)
# The mean response may be this many times larger than a trial's deviation from it.
MEAN_SCALE = 3.0
AUTOCORRELATIONS = (0.0, 0.2, 0.4, 0.6, 0.8)
HRFS_FOR_NOISE = (Hrf(4.5), CANONICAL, Hrf(7.5))
PEAK_SPREAD_SECONDS = 1.0
N_SAMPLED_VOXELS = 1000
VOXELS_PER_BLOCK = 8192


@dataclass(frozen=True)
class TrialDesign:
    """A design holds a run's timing in seconds: the scans' ``times``, and the trials' ``onsets`` and ``durations``.

    Trials that are not ``is_wanted`` are modelled, so that their responses do not pass for their neighbours'.
    """

    times: np.ndarray
    onsets: np.ndarray
    durations: np.ndarray
    is_wanted: np.ndarray

    @property
    def n_wanted(self) -> int:
        """Count the trials whose responses are to be estimated."""
        return int(self.is_wanted.sum())

    def matrix(self, hrf: Hrf) -> np.ndarray:
        """Give (n_scans, n_wanted + 1 + ...): the wanted trials, their mean, and then the others and theirs."""
        trials = hrf.regressors(self.times, self.onsets, self.durations)
        groups = (trials[:, self.is_wanted], trials[:, ~self.is_wanted])
        return np.column_stack([part for group in groups for part in (group, MEAN_SCALE * group.sum(axis=1))])


@dataclass(frozen=True)
class VoxelChoices:
    """This holds each voxel's choices as (n_voxels,) indices into the HRF `LIBRARY` and the `VARIANCE_RATIOS`."""

    hrfs: np.ndarray
    ratios: np.ndarray

    @classmethod
    def of(cls, evidence: np.ndarray, hrfs: Sequence[Hrf] = LIBRARY) -> "VoxelChoices":
        """Choose from the (n_hrfs, n_ratios, n_voxels) log likelihoods of `RunModel.evidence`, summed over runs.

        Each choice is the one nearest to the posterior mean, so a voxel with little signal keeps the canonical HRF.
        """
        shapes = np.array([(hrf.time_to_peak, hrf.dispersion) for hrf in hrfs])
        log_prior = -0.5 * ((shapes[:, 0] - CANONICAL.time_to_peak) / PEAK_SPREAD_SECONDS) ** 2
        chosen_hrfs, chosen_ratios = np.empty((2, evidence.shape[2]), int)
        for block in _blocks(evidence.shape[2]):
            posterior = softmax(evidence[..., block] + log_prior[:, None, None], axis=(0, 1))
            mean_shapes = posterior.sum(axis=1).T @ shapes
            chosen_hrfs[block] = np.square(mean_shapes[:, None] - shapes).sum(axis=2).argmin(axis=1)
            chosen_ratios[block] = np.round(np.arange(len(VARIANCE_RATIOS)) @ posterior.sum(axis=0))
        return cls(chosen_hrfs, chosen_ratios)

    def groups(self, hrf: int) -> Iterator[tuple[float, np.ndarray]]:
        """Yield blocks of the voxels that have this HRF and one variance ratio, each after that ratio."""
        for ratio in np.unique(self.ratios[self.hrfs == hrf]).tolist():
            voxels = np.flatnonzero((self.hrfs == hrf) & (self.ratios == ratio))
            for block in _blocks(len(voxels)):
                yield VARIANCE_RATIOS[ratio], voxels[block]


class RunModel:
    """This models one run's (n_scans, n_voxels) ``bold``. The noise's autocorrelation is fitted to the run itself."""

    def __init__(self, bold: np.ndarray, design: TrialDesign, nuisance: Nuisance) -> None:
        self._bold, self._design = bold, design
        sample = _sampled(bold)
        noises = [_Whitening(nuisance, autocorrelation) for autocorrelation in AUTOCORRELATIONS]
        matrices = [design.matrix(hrf) for hrf in HRFS_FOR_NOISE]

        def fit_of(noise: _Whitening) -> float:
            scans = noise.of_scans(sample)
            evidence = _evidence([_Ridge(noise(matrix)) for matrix in matrices], scans, noise.dof)
            # `_evidence` leaves out each voxel's scale, which the whitening changes.
            log_scales = -0.5 * noise.dof * np.log(np.square(scans).sum(axis=0) + np.finfo(float).tiny)
            by_voxel = logsumexp(evidence, axis=(0, 1)) + log_scales + noise.log_jacobian
            return float(by_voxel[scans.any(axis=0)].sum())

        self._noise = max(noises, key=fit_of)

    def evidence(self, hrfs: Sequence[Hrf] = LIBRARY) -> np.ndarray:
        """Give the (n_hrfs, n_ratios, n_voxels) log likelihoods, up to a constant for each voxel."""
        ridges = [_Ridge(self._noise(self._design.matrix(hrf))) for hrf in hrfs]
        evidence = np.empty((len(hrfs), len(VARIANCE_RATIOS), self._bold.shape[1]), np.float32)
        for block in _blocks(self._bold.shape[1]):
            evidence[..., block] = _evidence(ridges, self._noise.of_scans(self._bold[:, block]), self._noise.dof)
        return evidence

    def mean_responses(self, choices: VoxelChoices, hrfs: Sequence[Hrf] = LIBRARY) -> np.ndarray:
        """Estimate the (n_voxels,) mean of the wanted trials' peak responses, from this run alone."""
        n_trials, means = self._design.n_wanted, np.zeros(self._bold.shape[1], np.float32)
        for hrf in np.unique(choices.hrfs).tolist():
            ridge = _Ridge(self._noise(self._design.matrix(hrfs[hrf])))
            for ratio, voxels in choices.groups(hrf):
                weights = ridge.weights(ratio)
                estimator = weights[:n_trials].mean(axis=0) + MEAN_SCALE * weights[n_trials]
                means[voxels] = estimator @ self._noise.of_scans(self._bold[:, voxels])
        return means

    def estimates(self, choices: VoxelChoices, means: np.ndarray, hrfs: Sequence[Hrf] = LIBRARY) -> np.ndarray:
        """Give the (n_wanted, n_voxels) peak responses about the (n_voxels,) ``means``. A dead voxel has NaN."""
        n_trials = self._design.n_wanted
        betas = np.empty((n_trials, self._bold.shape[1]), np.float32)
        for hrf in np.unique(choices.hrfs).tolist():
            matrix = self._noise(self._design.matrix(hrfs[hrf]))
            ridge, all_trials = _Ridge(np.delete(matrix, n_trials, axis=1)), matrix[:, :n_trials].sum(axis=1)
            for ratio, voxels in choices.groups(hrf):
                # Undoing the shrinkage keeps the estimates in the data's units, whichever penalty a voxel has.
                estimator = ridge.weights(ratio)[:n_trials] / ridge.gains(ratio)[:n_trials].mean()
                scans = self._noise.of_scans(self._bold[:, voxels])
                deviations = estimator @ (scans - np.outer(all_trials, means[voxels]))
                betas[:, voxels] = np.where(scans.any(axis=0), means[voxels] + deviations, np.nan)
        return betas


class _Whitening:
    """This makes AR(1) noise white, and then removes the nuisance regressors and the unusable scans."""

    def __init__(self, nuisance: Nuisance, autocorrelation: float) -> None:
        self._autocorrelation, self._usable = autocorrelation, nuisance.usable
        spikes = np.arange(nuisance.n_scans)[:, None] == np.flatnonzero(~self._usable)
        regressors = scipy.linalg.orth(np.column_stack([nuisance.regressors(), spikes]))
        self._basis, triangle = np.linalg.qr(self._filtered(regressors))
        self.dof = nuisance.n_scans - self._basis.shape[1]
        self.log_jacobian = 0.5 * np.log(1 - autocorrelation**2) - np.log(np.abs(triangle.diagonal())).sum()

    def __call__(self, columns: np.ndarray) -> np.ndarray:
        filtered = self._filtered(columns)
        return filtered - self._basis @ (self._basis.T @ filtered)

    def of_scans(self, bold: np.ndarray) -> np.ndarray:
        """Whiten (n_scans, n_voxels) BOLD. A voxel that is constant or not finite becomes 0."""
        usable = bold[self._usable].astype(np.float64)
        usable[:, ~np.isfinite(usable).all(axis=0)] = 0
        centred = np.zeros(bold.shape)
        centred[self._usable] = usable - usable[0]
        return self(centred)

    def _filtered(self, columns: np.ndarray) -> np.ndarray:
        first = np.sqrt(1 - self._autocorrelation**2) * columns[:1]
        return np.concatenate([first, columns[1:] - self._autocorrelation * columns[:-1]])


class _Ridge:
    """This solves ridge regression on a whitened (n_scans, n_columns) matrix for any penalty, through its SVD."""

    def __init__(self, matrix: np.ndarray) -> None:
        self.left, self.singular, right = np.linalg.svd(matrix, full_matrices=False)
        self.right = right.T

    def weights(self, ratio: float) -> np.ndarray:
        """Return the (n_columns, n_scans) map (X'X + I / ratio)^-1 X' from whitened scans to coefficients."""
        return (self.right * (self.singular / (self.singular**2 + 1 / ratio))) @ self.left.T

    def gains(self, ratio: float) -> np.ndarray:
        """Return the (n_columns,) share of each true coefficient that its estimate keeps.

        That is the diagonal of (X'X + I / ratio)^-1 X'X.
        """
        return self.right**2 @ (self.singular**2 / (self.singular**2 + 1 / ratio))


def _evidence(ridges: Sequence[_Ridge], scans: np.ndarray, dof: int) -> np.ndarray:
    """Give log p(y) = -(log |I + r X'X| + dof log(y' (I + r X X')^-1 y)) / 2, as (n_ridges, n_ratios, n_voxels)."""
    total = np.square(scans).sum(axis=0)
    # With unit length, the likelihoods are small enough for float32, and a dead voxel prefers nothing.
    unit = (scans / np.sqrt(np.where(total > 0, total, 1))).astype(np.float32)
    evidence = []
    for ridge in ridges:
        signal = VARIANCE_RATIOS[:, None] * ridge.singular**2
        explained = (signal / (1 + signal)).astype(np.float32) @ np.square(ridge.left.T.astype(np.float32) @ unit)
        misfit = dof * np.log(np.maximum(1 - explained, 1e-6))
        evidence.append(-0.5 * (np.log1p(signal).sum(axis=1, keepdims=True).astype(np.float32) + misfit))
    return np.stack(evidence) * (total > 0)


def _sampled(columns: np.ndarray) -> np.ndarray:
    """Take evenly spaced columns from those that vary."""
    varying = np.flatnonzero(columns[len(columns) // 2] != columns[len(columns) // 3])
    if not len(varying):
        return columns[:, :N_SAMPLED_VOXELS]
    step = 1 + len(varying) // N_SAMPLED_VOXELS
    return columns[:, varying[::step]]


def _blocks(n_voxels: int) -> Iterator[slice]:
    return (slice(start, start + VOXELS_PER_BLOCK) for start in range(0, n_voxels, VOXELS_PER_BLOCK))
