"""Draw a picture from three estimates of it, each weighed by what it added to held-out pictures.

    picture = mean + keep (blend - mean) + regressed (ridge - mean) + scans @ weight.T + bias

The blend is of training pictures (see `bayesian`), and ridge's estimate is of the picture's principal components. The
last term reads each pixel from the voxels that follow it, which can draw what no sum of training pictures shows. Where
none of them tells anything, all the weights are 0 and the mean picture is left.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fmri_decode.models.linear.regression import non_negative_weights
from fmri_decode.models.onednn import linear

# Voxels times values of a picture: 200 MB a subject.
MAX_WEIGHTS = 50_000_000


@dataclass
class Drawing:
    """This holds the terms of that formula. ``mean`` is (n_values,), and any ``weight`` is (n_values, n_voxels)."""

    mean: Tensor
    keep: float
    regressed: float = 0
    weight: Tensor | None = None
    bias: Tensor | None = None

    @classmethod
    def fit(
        cls, true: Tensor, blended: Tensor | None, ridge: Tensor, scans: Tensor | None, folds: Tensor
    ) -> tuple["Drawing", Tensor]:
        """Fit it to shots' (n, n_values) ``true`` pictures, and to their held-out ``ridge`` and any ``blended`` ones.

        Pixels are read from voxels only if the shots' (n, n_voxels) mean ``scans`` are given, and are not too wide.
        Also returns the held-out drawings, less the mean picture.
        """
        mean, by_voxels = true.mean(dim=0), torch.zeros_like(true)
        if scans is not None and scans.shape[1] * true.shape[1] <= MAX_WEIGHTS:
            for fold in folds.unique():
                known = folds != fold
                centred = scans[~known] - scans[known].mean(dim=0)
                by_voxels[~known] = linear(centred, _votes(scans[known], true[known]))
        estimates = [torch.zeros_like(true) if blended is None else blended - mean, ridge - mean, by_voxels]
        keep, regressed, share = non_negative_weights(estimates, true - mean)
        drawing = cls(mean, keep, regressed)
        if share and scans is not None:
            drawing.weight = share * _votes(scans, true)
            drawing.bias = -drawing.weight @ scans.mean(dim=0)
        # Weights that had met a fold would keep whatever happened to fit it.
        held_out = torch.zeros_like(true)
        for fold in folds.unique():
            known = folds != fold
            weights = non_negative_weights([estimate[known] for estimate in estimates], true[known] - mean)
            for weight, estimate in zip(weights, estimates, strict=True):
                held_out[~known] += weight * estimate[~known]
        return drawing, held_out

    def __call__(self, scans: Tensor, blended: Tensor, ridge: Tensor) -> Tensor:
        """Draw (n, n_values) pictures from the shots' (n, n_voxels) mean ``scans`` and the other two estimates."""
        pictures = self.mean + self.keep * (blended - self.mean) + self.regressed * (ridge - self.mean)
        return pictures if self.weight is None else pictures + linear(scans, self.weight, self.bias)


def _votes(scans: Tensor, pictures: Tensor) -> Tensor:
    """Fit (n_values, n_voxels) weights. Each voxel votes for the values that it follows best, by its correlation."""
    scans, pictures = scans - scans.mean(dim=0), pictures - pictures.mean(dim=0)
    correlations = linear(normalize(pictures.T, eps=1e-3), normalize(scans.T)).clamp_(0, 0.999)
    unexplained = 1 - correlations.square()
    votes = correlations.pow_(8).mul_((unexplained.amin(dim=0) / unexplained).pow_(min(len(scans), 50)))
    votes /= votes.amax(dim=1, keepdim=True).clamp(min=1e-20)
    predicted = linear(scans, votes)
    slopes = (predicted * pictures).sum(dim=0) / predicted.square().sum(dim=0).clamp(min=1e-12)
    return votes.mul_(slopes[:, None])
