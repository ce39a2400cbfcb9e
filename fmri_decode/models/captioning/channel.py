"""Model how a caption's embedding reaches the decoder: with some gain in each direction, and under Gaussian noise."""

import itertools
import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

# The gains are drawn towards one for each axis, as if this many shots for each feature had shown just that.
PRIOR_SHOTS = 3
# Noise is added to every direction, in units of the mean, as few shots cannot fix its whole covariance.
NOISE_FLOORS = (0.1, 1, 10)
TEMPERATURES = (0.7, 1, 1.4, 2, 2.8, 4, 8, 16, 32)
MAX_ROWS = 3000


@dataclass
class Channel:
    """This is a linear Gaussian model of one readout, in components whose noise is independent and of variance 1.

    ``from_true`` takes a caption's features to the components that are expected of it, and ``from_decoded`` takes
    decoded features to theirs. Both are (n_features, n_features). The ``temperature`` evens out the likelihoods of the
    training stimuli, since none of them is the one shown.
    """

    from_true: Tensor
    from_decoded: Tensor
    temperature: float = 1

    @classmethod
    def fit(cls, true: Tensor, decoded: Tensor, folds: Tensor) -> tuple["Channel", dict[int, "Channel"]]:
        """Fit it on shots' centred (n, n_features) ``true`` and held-out ``decoded`` features, in these ``folds``.

        The noise floor and the temperature are those at which the other folds' weighted shots come nearest to a shot.
        Also returns, by fold, the channel that was fitted without it.
        """
        is_tuning = torch.arange(len(true)) % math.ceil(len(true) / MAX_ROWS) == 0
        errors = torch.zeros(len(NOISE_FLOORS), len(TEMPERATURES))
        for fold, (row, floor) in itertools.product(folds.unique(), enumerate(NOISE_FLOORS)):
            others = folds != fold
            channel = cls._with_floor(true[others], decoded[others], floor)
            scores = channel.log_likelihoods(decoded[~others & is_tuning], true[others & is_tuning])
            for column, temperature in enumerate(TEMPERATURES):
                means = (scores / temperature).softmax(dim=1) @ true[others & is_tuning]
                errors[row, column] += (means - true[~others & is_tuning]).square().sum()
        row, column = divmod(int(errors.argmin()), len(TEMPERATURES))

        def fitted(kept: Tensor) -> "Channel":
            channel = cls._with_floor(true[kept], decoded[kept], NOISE_FLOORS[row])
            return replace(channel, temperature=TEMPERATURES[column])

        return fitted(folds >= 0), {fold: fitted(folds != fold) for fold in folds.unique().tolist()}

    def weights(self, decoded: Tensor, stimuli: Tensor) -> Tensor:
        """Share each of the (n, n_features) ``decoded`` among the (n_stimuli, n_features) ``stimuli``, by evidence."""
        return (self.log_likelihoods(decoded, stimuli) / self.temperature).softmax(dim=1)

    @classmethod
    def _with_floor(cls, true: Tensor, decoded: Tensor, floor: float) -> "Channel":
        gram, products = true.T @ true, true.T @ decoded
        axis_gains = (products.diagonal() / (gram.diagonal() + 1e-9)).clamp(min=0)
        prior = (PRIOR_SHOTS * gram.trace() / len(true) + 1e-9) * torch.eye(len(gram))
        gains = torch.linalg.solve(gram + prior, products + prior * axis_gains)
        errors = decoded - true @ gains
        variances, axes = torch.linalg.eigh(errors.T @ errors / len(errors))
        # The divisor keeps the noise's total variance, so that one range of temperatures serves every floor.
        whitening = axes / ((variances + floor * variances.mean()) / (1 + floor) + 1e-12).sqrt()
        return cls(gains @ whitening, whitening)

    def log_likelihoods(self, decoded: Tensor, true: Tensor) -> Tensor:
        """Give the (..., n, m) log likelihoods of decoded features under true ones, up to a constant for each row.

            log likelihood = d . e - |e|^2 / 2,  where d = decoded @ from_decoded and e = true @ from_true

        ``decoded`` is (..., n, n_features), and ``true`` is (..., m, n_features).
        """
        expected = true @ self.from_true
        return decoded @ self.from_decoded @ expected.mT - expected.square().sum(dim=-1)[..., None, :] / 2
