"""How far to trust an output: a calibrated confidence, and whether the brain data supports it at all."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import isotonic_regression
from torch import Tensor

from fmri_decode.batch import shot_means
from fmri_decode.models.evidence.codes import principal_axes

# If the noise model holds, noise alone reaches a Bayes factor of k at most once in k times.
MIN_LOG_EVIDENCE = math.log(20)
N_AXES, MAX_ROWS, N_NULLS = 32, 1000, 2000
SHOTS_PER_BIN = 10


@dataclass
class Familiarity:
    """Whether scans vary together as this subject's did. Noise and another mask's or person's voxels do not."""

    axes: Tensor
    threshold: float

    @classmethod
    def fit(cls, training: Tensor, validation: Tensor, lengths: Tensor) -> "Familiarity":
        """The threshold is passed by 1% of validation shots with their voxels in a random order.

        Where that would fail more than a tenth of them as they are, the data has too little structure, and it is
        lowered to fail just those.
        """
        axes, variances = principal_axes(training[:: -(-len(training) // MAX_ROWS)], N_AXES)
        test = cls(axes * (variances / variances.sum().clamp(min=1e-12)).sqrt()[:, None], 0)
        generator, n_orders = torch.Generator().manual_seed(0), min(200, -(-N_NULLS // len(lengths)))
        orders = (torch.randperm(training.shape[1], generator=generator) for _ in range(n_orders))
        nulls = torch.cat([cls(test.axes[:, order], 0).of(validation, lengths) for order in orders])
        test.threshold = float(
            min(nulls.quantile(0.99), test.of(validation, lengths).quantile(0.1, interpolation="lower"))
        )
        return test

    def of(self, scans: Tensor, lengths: Tensor) -> Tensor:
        """(n_shots,): the share of each shot's power that lies along the training axes, weighted by their variance."""
        powers = shot_means(
            torch.stack([(scans @ self.axes.T).square().sum(dim=1), scans.square().sum(dim=1)], 1), lengths
        )
        return powers[:, 0] / powers[:, 1].clamp(min=1e-12)


@dataclass
class Calibration:
    """A rising map from the agreement that the posterior expects to that which held-out shots had."""

    expected: list[float]
    found: list[float]

    @classmethod
    def fit(cls, expected: Tensor, found: Tensor) -> "Calibration":
        bins = np.array_split(expected.argsort().numpy(), max(1, len(expected) // SHOTS_PER_BIN))
        x, y = (np.array([values.numpy()[own].mean() for own in bins], float) for values in (expected, found))
        fit = isotonic_regression(y)
        # One point for each flat stretch, so that the map rises strictly and keeps the outputs' order.
        x = np.array([x[start:stop].mean() for start, stop in zip(fit.blocks, fit.blocks[1:], strict=False)])
        y = fit.x[fit.blocks[:-1]].clip(0, 1)
        x, y = x[x > 0], y[x > 0]
        return cls([0.0, *x.tolist(), 1.001], [0.0, *y.tolist(), min(1.0, float(y.max(initial=0)) + 0.01)])

    def __call__(self, expected: Tensor) -> list[float]:
        return np.interp(expected.numpy(), self.expected, self.found).tolist()
