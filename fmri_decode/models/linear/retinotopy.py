"""Read each pixel from the voxels that respond to it, which can draw what no blend of training pictures shows."""

import itertools
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fmri_decode.batch import shot_means
from fmri_decode.models.linear.examples import Examples
from fmri_decode.models.onednn import linear

# Voxels times values of a picture: 200 MB a subject.
MAX_WEIGHTS = 50_000_000
MIN_GAIN = 0.02


@dataclass
class Retinotopy:
    """This adds a linear map of the voxels to a blend of training pictures.

        picture = mean + keep (blend - mean) + scans @ weight.T + bias

    ``mean`` (n_values,) is the mean training picture, and ``weight`` is (n_values, n_voxels).
    """

    mean: Tensor
    weight: Tensor
    bias: Tensor
    keep: float

    @classmethod
    def fit(cls, examples: Examples, true: Tensor, blended: Tensor) -> "Retinotopy | None":
        """Fit it to each shot's (n_shots, n_values) ``true`` picture and held-out blend.

        Return None if the map would be too large, or does not lower the held-out error by `MIN_GAIN`.
        """
        if examples.scans.shape[1] * true.shape[1] > MAX_WEIGHTS:
            return None
        means, folds, mean = shot_means(examples.scans, examples.lengths), examples.folds(), true.mean(dim=0)
        held_out = torch.zeros_like(true)
        for fold in folds.unique():
            weight = _weights(means[folds != fold], true[folds != fold])
            held_out[folds == fold] = linear(means[folds == fold] - means[folds != fold].mean(dim=0), weight)

        def error(keep: float, share: float) -> float:
            picture = mean + keep * (blended - mean) + share * held_out
            return float((picture.clamp(true.min(), true.max()) - true).square().sum())

        options = itertools.product((0, 0.25, 0.5, 0.75, 1), (0.25, 0.5, 0.75, 1, 1.5))
        keep, share = min(options, key=lambda option: error(*option))
        if error(keep, share) > (1 - MIN_GAIN) * error(1, 0):
            return None
        weight = share * _weights(means, true)
        return cls(mean, weight, -weight @ means.mean(dim=0), keep)

    def __call__(self, means: Tensor, blended: Tensor) -> Tensor:
        """Draw (n_shots, n_values) pictures from the shots' (n_shots, n_voxels) mean scans and their blends."""
        return self.mean + self.keep * (blended - self.mean) + linear(means, self.weight, self.bias)


def _weights(scans: Tensor, pictures: Tensor) -> Tensor:
    """Fit (n_values, n_voxels) weights. Each voxel votes for the values that it follows best, by its correlation."""
    scans, pictures = scans - scans.mean(dim=0), pictures - pictures.mean(dim=0)
    correlations = linear(normalize(pictures.T, eps=1e-3), normalize(scans.T)).clamp_(0, 0.999)
    unexplained = 1 - correlations.square()
    votes = correlations.pow_(8).mul_((unexplained.amin(dim=0) / unexplained).pow_(min(len(scans), 50)))
    votes /= votes.amax(dim=1, keepdim=True).clamp(min=1e-20)
    predicted = linear(scans, votes)
    slopes = (predicted * pictures).sum(dim=0) / predicted.square().sum(dim=0).clamp(min=1e-12)
    return votes.mul_(slopes[:, None])
