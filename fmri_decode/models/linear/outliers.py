"""Tell a subject's own scans from noise, or from other voxels, on which no calibration holds."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fmri_decode.batch import shot_means
from fmri_decode.models.linear.codes import principal_axes
from fmri_decode.models.linear.examples import Examples
from fmri_decode.models.onednn import linear

N_AXES = 32
MAX_ROWS = 1000
N_NULLS = 2000
# The first principal component of each band but the first. What lies beyond the last edge is one more band.
BAND_EDGES = (4, 16, 64)
WINDOW = 40
MIN_SCANS = 20
# Real runs differ in motion and in global signal, so a band's share may always stray by this factor.
MIN_TOLERANCE = math.log(2.5)
MAX_AUTOCORRELATION_GAP = 0.3


@dataclass
class Spectrum:
    """This describes how a subject's runs spread their power over their principal ``axes`` (k, n_voxels), and in time.

    ``log_shares`` (n_bands,) and the ``autocorrelation`` are typical of held-out scans, whose shares stray from them by
    less than the ``tolerance``. Noise that is smooth in space or in time has too much or too little in some band.
    """

    axes: Tensor
    log_shares: Tensor
    tolerance: float
    autocorrelation: float

    @classmethod
    def fit(cls, known: Tensor, probes: Sequence[Tensor]) -> "Spectrum | None":
        """Do as `OutlierDetector.fit`. Return None if the ``probes`` are short clips."""
        if not (runs := [run for run in probes if len(run) >= MIN_SCANS]):
            return None
        axes = principal_axes(known, min(BAND_EDGES[-1], max(1, known.shape[1] // 2), len(known) // 2))[0]
        spectrum = cls(axes, torch.zeros(0), 0, 0)
        log_shares, autocorrelations = (torch.cat(parts) for parts in zip(*map(spectrum._measure, runs), strict=True))
        spectrum.log_shares = log_shares.median(dim=0).values
        spectrum.autocorrelation = float(autocorrelations.median())
        spectrum.tolerance = max(MIN_TOLERANCE, 1.25 * float(spectrum._distances(log_shares).quantile(0.9)))
        return spectrum

    def matches(self, scans: Tensor) -> Tensor:
        """Say for each scan of one run, as (n_scans,) bools, whether the window around it is like the subject's."""
        log_shares, autocorrelations = self._measure(scans)
        is_as_smooth = (autocorrelations - self.autocorrelation).abs() <= MAX_AUTOCORRELATION_GAP
        return (self._distances(log_shares) <= self.tolerance) & is_as_smooth

    def _measure(self, scans: Tensor) -> tuple[Tensor, Tensor]:
        """Give the (n_scans, n_bands) log shares of power and the (n_scans,) autocorrelation in each scan's window."""
        scores, total = linear(self.axes, scans).T, _powers(scans)[:, None]
        edges = [edge for edge in BAND_EDGES if edge < len(self.axes)]
        bands = torch.stack([band.square().sum(dim=1) for band in scores.tensor_split(edges, dim=1)], dim=1)
        powers = window_means(torch.cat([bands, total - bands.sum(dim=1, keepdim=True)], dim=1))
        shares = powers / powers.sum(dim=1, keepdim=True).clamp(min=1e-12)
        steps = window_means(scores.diff(dim=0, prepend=scores[:1]).square())
        autocorrelations = 1 - steps / (2 * window_means(scores.square())).clamp(min=1e-12)
        return shares.clamp(min=1e-4).log(), autocorrelations.mean(dim=1)

    def _distances(self, log_shares: Tensor) -> Tensor:
        return (log_shares - self.log_shares).abs().amax(dim=1)


@dataclass
class OutlierDetector:
    """This tests whether scans vary together as a subject's did in training.

    A run is tested by its `Spectrum`. A trial or a short clip must have a share of its power of at least the
    ``threshold`` along the ``axes`` (k, n_voxels), which are the principal ones weighted by their excess variance.
    The global signal is the same in any order of the voxels, so that test is of what is left without it.
    """

    axes: Tensor
    threshold: float
    spectrum: Spectrum | None = None
    ignores_global_signal: bool = False

    @classmethod
    def of_subject(cls, examples: Examples, is_run: bool) -> "OutlierDetector":
        """Take the axes from the first two thirds of a subject's scans, and probe them with the rest."""
        n_known, ends = 2 * len(examples.scans) // 3, torch.tensor(examples.sample_lengths).cumsum(dim=0)
        probes = examples.scans[n_known:].tensor_split((ends[ends > n_known] - n_known).tolist()[:-1])
        return cls.fit(examples.scans[:n_known], probes, is_run)

    @classmethod
    def fit(cls, known: Tensor, probes: Sequence[Tensor], is_run: bool, is_strict: bool = False) -> "OutlierDetector":
        """Take the axes from the (n, n_voxels) ``known`` scans, and all else from other samples, the ``probes``.

        The threshold lies between the lowest 2% of those scans and the highest 1% with their voxels scrambled. Where
        those two overlap, as in data with little structure, or if it ``is_strict``, it fails just that 2%.
        """
        known, step = known[:: math.ceil(len(known) / MAX_ROWS)], math.ceil(sum(map(len, probes)) / MAX_ROWS)
        rows = torch.stack(list(itertools.chain(*probes))[::step])
        axes, variances = principal_axes(known, N_AXES, without_row_means=True)
        # The likelihood ratio against white noise of variance 1, under which no one component outweighs the rest.
        axes = axes * (1 - 1 / variances.clamp(min=1.01)).sqrt()[:, None]
        generator = torch.Generator().manual_seed(0)
        n_orders = min(200, math.ceil(N_NULLS / len(rows)))
        orders = (torch.randperm(axes.shape[1], generator=generator) for _ in range(n_orders))
        shares_along = _power_shares(rows, torch.ones(len(rows), dtype=torch.long), without_global_signal=True)
        by_voxel = axes.T.contiguous()
        nulls = torch.cat([shares_along(by_voxel[order].T) for order in orders])
        real = shares_along(axes)
        lowest_real = float(real.quantile(0.02, interpolation="lower"))
        halfway = math.sqrt(lowest_real * float(nulls.quantile(0.99)))
        threshold = lowest_real if is_strict else min(lowest_real, halfway)
        return cls(axes, threshold, Spectrum.fit(known, probes) if is_run else None, ignores_global_signal=True)

    def inliers(self, scans: Tensor, lengths: Tensor) -> Tensor:
        """Say for each shot of one sample, as (n_shots,) bools, whether its scans are like the subject's."""
        if self.spectrum and len(scans) >= MIN_SCANS:
            return shot_means(self.spectrum.matches(scans), lengths) > 0.5
        return _power_shares(scans, lengths, self.ignores_global_signal)(self.axes) >= self.threshold


def window_means(rows: Tensor) -> Tensor:
    """Average (n_scans, ...) over the `WINDOW` scans around each scan. The window stays inside the run."""
    window = min(WINDOW, len(rows))
    sums = torch.cat([torch.zeros_like(rows[:1]), rows]).double().cumsum(dim=0)
    first = (torch.arange(len(rows)) - window // 2).clamp(0, len(rows) - window)
    return ((sums[first + window] - sums[first]) / window).float()


def _powers(scans: Tensor) -> Tensor:
    """Give each scan's (n_scans,) sum of squares, with no copy of the scans."""
    return torch.linalg.vector_norm(scans, dim=1).square()


def _power_shares(scans: Tensor, lengths: Tensor, without_global_signal: bool) -> Callable[[Tensor], Tensor]:
    """Make a function that gives the (n_shots,) share of each shot's power that lies along some (k, n_voxels) axes."""
    means = scans.mean(dim=1) if without_global_signal else scans.new_zeros(len(scans))
    powers = scans.var(dim=1, correction=0) * scans.shape[1] if without_global_signal else _powers(scans)
    totals = shot_means(powers, lengths).clamp(min=1e-12)

    def shares_along(axes: Tensor) -> Tensor:
        scores = linear(axes, scans).T.addr_(means, axes.sum(dim=1), alpha=-1)
        return shot_means(scores.square().sum(dim=1), lengths) / totals

    return shares_along
