"""Find cuts without knowing what the shots show, from the signals' changes and the response to a cut."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy
import torch
from torch import Tensor
from torch.nn.functional import pad

from fmri_decode.models.linear.examples import N_FOLDS, Examples, Signals
from fmri_decode.models.linear.regression import contiguous_folds, held_out_predictions
from fmri_decode.models.linear.temporal import shifted
from fmri_decode.models.ridge import RidgePath
from fmri_decode.store.timeline import cuts_of, matched_cuts

WINDOWS = (1, 2, 4, 8, 16)
CHANGE_LAGS = (-2, -1, 0, 1, 2)
# Cortex answers a new scene with a transient of its own, in the leading components and over several scans.
N_TRANSIENT_COMPONENTS = 16
TRANSIENT_LAGS = (-4, -2, 0, 2, 4, 6)
PENALTIES = (0.1, 1)
# A few dozen scenes are too few to fit the changes as freely as the transients.
CHANGE_GAINS = (1, 0.2)


def boundary_f1(predicted: Sequence[np.ndarray], true: Sequence[np.ndarray], tolerance: int) -> float:
    """Give the F1 of each sample's cuts, matched within ``tolerance`` scans and pooled over the samples."""
    n_matched = sum(matched_cuts(cuts, truth, tolerance) for cuts, truth in zip(predicted, true, strict=True))
    return 2 * n_matched / max(1, sum(map(len, [*predicted, *true])))


def tolerance_for(examples: Examples) -> int:
    """Give the number of scans by which a cut may be off and still count: 1 for shots, and more for long scenes."""
    return max(1, round(float(examples.lengths.float().mean()) / 12))


@dataclass
class BoundaryDetector:
    """This is a ridge regression from `boundary_features` to the cuts.

    A cut is a peak of its output that reaches the ``threshold``, with no higher one within ``distance`` scans.
    """

    weight: Tensor
    bias: Tensor
    threshold: float
    distance: int

    @classmethod
    def fit(cls, examples: Examples, held_out: Signals) -> tuple["BoundaryDetector", float] | None:
        """Fit it, and also return its cross-validated boundary F1. Return None if there are too few cuts.

        The regression's target is 1 at each cut, smoothed by a Gaussian of half the tolerance.
        """
        sizes, tolerance = examples.sample_lengths, tolerance_for(examples)
        true_cuts = [cuts_of(lengths.tolist()) for lengths in examples.lengths.split(examples.samples)]
        if (n_cuts := sum(map(len, true_cuts))) < N_FOLDS:
            return None
        features = torch.cat([boundary_features(signals) for signals in held_out.split(sizes)])
        is_cut = [
            np.isin(np.arange(size), cuts).astype(np.float32) for size, cuts in zip(sizes, true_cuts, strict=True)
        ]
        smoothed = [scipy.ndimage.gaussian_filter1d(row, tolerance / 2) for row in is_cut]
        target = torch.from_numpy(np.concatenate(smoothed))[:, None]
        n_change_features = features.shape[1] - _transients(held_out[:1]).shape[1]
        is_change = torch.arange(features.shape[1]) < n_change_features
        gains = [torch.where(is_change, gain, 1) / features.std(dim=0).clamp(min=1e-6) for gain in CHANGE_GAINS]
        penalties = [penalty * len(target) for penalty in PENALTIES]
        scores = torch.cat([_held_out_scores(features * gain, target, penalties) for gain in gains])
        best = int((scores - target.T).square().sum(dim=1).argmin())
        gain, penalty = list(itertools.product(gains, penalties))[best]
        weight, bias = RidgePath([(features * gain, target)]).solve(penalty)
        detector = cls(weight * gain[:, None], bias, -np.inf, 2 * tolerance)
        # The threshold lets as many held-out peaks through as there are true cuts.
        by_sample = scores[best].split(sizes)
        heights = torch.cat([sample[detector._peaks(sample)] for sample in by_sample]).sort(descending=True).values
        detector.threshold = float(heights[:n_cuts][-1]) if len(heights) else 1.0
        predicted_cuts = [detector._peaks(sample).numpy() for sample in by_sample]
        return detector, boundary_f1(predicted_cuts, true_cuts, tolerance)

    def segment(self, signals: Signals) -> tuple[Tensor, Tensor]:
        """Give the cuts of one run, and the (n_scans - 1,) probabilities of a cut between each scan and the next."""
        scores = (boundary_features(signals) @ self.weight + self.bias)[:, 0]
        return self._peaks(scores), scores[1:].clamp(0, 1)

    def _peaks(self, scores: Tensor) -> Tensor:
        peaks, _ = scipy.signal.find_peaks(scores.numpy(), self.threshold, distance=self.distance)
        return torch.from_numpy(peaks)


def boundary_features(signals: Signals) -> Tensor:
    """Describe the start of each scan of one run, as (n_scans, n_features). None of them depends on the position."""
    series = [signal for signal in (signals.codes, signals.shared) if signal.shape[1]]
    changes = torch.cat([_changes(signal, window) for signal in series for window in WINDOWS], dim=1)
    return torch.cat([*(shifted(changes, [len(signals)], lag) for lag in CHANGE_LAGS), _transients(signals)], dim=1)


def _transients(signals: Signals) -> Tensor:
    """Give the leading components at several lags around the start of each scan, as (n_scans, n_features)."""
    leading = (signals.shared if signals.shared.shape[1] else signals.codes)[:, :N_TRANSIENT_COMPONENTS]
    # Half a scan early averages the two scans around the cut.
    return torch.cat([shifted(leading, [len(signals)], lag - 0.5) for lag in TRANSIENT_LAGS], dim=1)


def _held_out_scores(features: Tensor, target: Tensor, penalties: Sequence[float]) -> Tensor:
    """Predict the (n_scans, 1) ``target`` from fits without each contiguous fold, as (n_penalties, n_scans)."""
    return held_out_predictions(features, target, contiguous_folds(len(target)), penalties)[..., 0]


def _changes(signal: Tensor, window: int) -> Tensor:
    """Compare the means of ``window`` scans before and from each scan on: (n_scans, 2) distances and cosines."""
    sums, scans = pad(signal.cumsum(dim=0), (0, 0, 1, 0)), torch.arange(len(signal)).clamp(min=1)
    first, last = (scans - window).clamp(min=0), (scans + window).clamp(max=len(signal))
    n_before, n_after = (scans - first)[:, None], (last - scans).clamp(min=1)[:, None]
    before, after = (sums[scans] - sums[first]) / n_before, (sums[last] - sums[scans]) / n_after
    # Scaled so that noise gives the same distance in the shorter windows at a run's ends.
    distances = ((before - after) * (n_before * n_after / (n_before + n_after)).sqrt()).norm(dim=1)
    return torch.stack([distances, torch.cosine_similarity(before, after)], dim=1)
