"""Say how far to trust an output, by confidences calibrated on held-out shots and by a test against chance."""

import math
from dataclasses import dataclass

import numpy as np
import scipy
import torch
from torch import Tensor
from torch.nn.functional import normalize

from fmri_decode.models.ranking import Standing

SHOTS_PER_BIN = 10
MAX_RIVALS = 2000
N_BLOCKS = 16
SIGNIFICANCE = 0.01


@dataclass
class Calibration:
    """This is a rising map from the agreement that the posterior expects to that which held-out shots had.

    It interpolates linearly between the points (``expected``, ``found``).
    """

    expected: list[float]
    found: list[float]

    @classmethod
    def fit(cls, expected: Tensor, observed: Tensor) -> "Calibration":
        """Fit the map to the (n_shots,) expected and observed agreements, by isotonic regression on their bins."""
        bins = np.array_split(expected.argsort().numpy(), max(1, len(expected) // SHOTS_PER_BIN))
        x, y = (np.array([values.numpy()[shots].mean() for shots in bins], float) for values in (expected, observed))
        isotonic = scipy.optimize.isotonic_regression(y)
        # One point for each flat stretch, so that the map rises strictly and keeps the outputs' order.
        x = np.array([x[start:stop].mean() for start, stop in zip(isotonic.blocks, isotonic.blocks[1:], strict=False)])
        y = isotonic.x[isotonic.blocks[:-1]].clip(0, 1)
        x, y = x[x > 0], y[x > 0]
        return cls([0.0, *x.tolist(), 1.001], [0.0, *y.tolist(), min(1.0, float(y.max(initial=0)) + 0.01)])

    def __call__(self, expected: Tensor) -> list[float]:
        """Turn (n_shots,) expected agreements into confidences between 0 and 1."""
        return np.interp(expected.numpy(), self.expected, self.found).tolist()


@dataclass
class Reliability:
    """This says how far to trust one kind of output, by how well the held-out ones told their stimuli from others.

    ``slope`` is as in `confidence_slope`, and ``rank`` is the mean held-out rank accuracy, if it has one.
    """

    slope: float
    beats_chance: bool
    rank: float | None

    @classmethod
    def fit(
        cls, decoded: Tensor, recordings: Tensor, ranks: Tensor, tested_ranks: Tensor, chance: float = 0.5
    ) -> "Reliability":
        """Fit it to held-out shots' (n, width) ``decoded`` vectors, each the mean of (n,) ``recordings``.

        Their ``ranks`` give the slope, and the ``tested_ranks`` must be clearly above ``chance``.
        """
        slope = confidence_slope(decoded.norm(dim=1) * recordings.sqrt(), ranks)
        rank = float(tested_ranks.nanmean()) if tested_ranks.isfinite().any() else None
        return cls(slope, is_above_zero(tested_ranks - chance), rank)

    def confidences(self, decoded: Tensor, recordings: float) -> Tensor:
        """Give the (n,) gains in rank accuracy, from 0 to 1, that are expected of (n, width) ``decoded`` vectors."""
        return torch.erf(self.slope * decoded.norm(dim=1) * recordings**0.5) * self.beats_chance


def rank_accuracies(decoded: Tensor, true: Tensor, folds: Tensor) -> Tensor:
    """Give for each of (n, width) shots the share of its `rivals` that its own stimulus beats by cosine."""
    sampled = torch.arange(len(true))[:: math.ceil(len(true) / MAX_RIVALS)]
    directions = normalize(true)
    margins = (decoded * directions).sum(dim=1, keepdim=True) - decoded @ directions[sampled].T
    return Standing.of(margins, rivals(true, folds, sampled)).rank_accuracy


def retrieval_ranks(decoded: Tensor, true: Tensor, folds: Tensor, gains: Tensor | float = 1) -> Tensor:
    """Give the `rank_accuracies` of the stimuli of other folds that are nearest to the ``decoded`` ones.

    Nearness is the cosine once each axis has been multiplied by its entry in ``gains``.
    """
    offered = torch.arange(len(true))[:: math.ceil(len(true) / MAX_RIVALS)]
    similarities = (decoded * gains) @ normalize(true[offered] * gains).T
    nearest = similarities.masked_fill(folds[:, None] == folds[offered], -torch.inf).argmax(dim=1)
    return rank_accuracies(true[offered[nearest]], true, folds)


def rivals(true: Tensor, folds: Tensor, sampled: Tensor) -> Tensor:
    """Mark which of the ``sampled`` shots each of (n, width) shots is ranked against, as (n, n_sampled) bools.

    They show other stimuli, from the shot's fold where it has some, since a test's were not trained on either.
    """
    identities = true.unique(dim=0, return_inverse=True)[1]
    is_other = identities[:, None] != identities[sampled]
    in_fold = is_other & (folds[:, None] == folds[sampled])
    return torch.where(in_fold.any(dim=1, keepdim=True), in_fold, is_other)


def is_above_zero(values: Tensor) -> bool:
    """Test whether the mean of (n,) ``values`` in order of time is above 0, by a one-sided t-test over blocks.

    Contiguous blocks are nearly independent of each other, where neighbouring values are not. The values are
    cross-validated: each fold helps to predict the others and they it, so a chance likeness counts twice. That doubles
    the variance of their mean.
    """
    values = values[values.isfinite()]
    if len(values) < 2:
        return False
    means = torch.stack([block.mean() for block in values.tensor_split(min(N_BLOCKS, len(values)))])
    standard_error = means.std() * math.sqrt(2 / len(means))
    return bool(means.mean() > scipy.stats.t.isf(SIGNIFICANCE, len(means) - 1) * standard_error)


def confidence_slope(strengths: Tensor, ranks: Tensor) -> float:
    """Find c for which erf(c strength) has the mean of 2 rank - 1 over (n,) held-out shots.

    If the noise is Gaussian, the true stimulus leads a rival by a margin in proportion to the decoded vector's length,
    its strength. The probability of beating the rival is then (1 + erf(c strength)) / 2.
    """
    strengths, ranks = strengths[ranks.isfinite()].double(), ranks[ranks.isfinite()]
    # One imagined shot at chance keeps a few lucky ones from claiming certainty.
    gain = float((2 * ranks - 1).sum()) / (len(ranks) + 1)
    steepest = 100 / (float(strengths.mean()) + 1e-12)

    def excess(slope: float) -> float:
        return float(torch.erf(slope * strengths).mean()) - gain

    return float(scipy.optimize.brentq(excess, 0, steepest)) if gain > 0 and excess(steepest) > 0 else 0.0
