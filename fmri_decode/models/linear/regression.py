"""Map a subject's voxels to the codes by ridge regression, with every choice made by cross-validation.

    minimise |Y - X W - b|^2 + penalty sum over the voxels v of |W[v]|^2 / gain[v]^2

X is the (n_rows, n_voxels) scans, and Y each row's `Examples.regressands`. A voxel's gain is larger the more it varies
with the codes, so such voxels are penalised less. `cross_validation` finds the gains and the penalty, and `voxel_ridge`
solves for W and b.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fmri_decode.io.progress import stage
from fmri_decode.models.gram import CPU
from fmri_decode.models.linear.cross_validation import CrossValidation
from fmri_decode.models.linear.examples import N_FOLDS, Examples
from fmri_decode.models.linear.temporal import best_shift, shifted
from fmri_decode.models.onednn import linear
from fmri_decode.models.ridge import RidgePath

SHOTS_PER_AXIS = 3


@dataclass
class LinearMap:
    """This maps scans to ``scans @ weight + bias``, read ``shift`` scans later to mend a lag that is off."""

    weight: Tensor
    bias: Tensor
    shift: float

    def __call__(self, scans: Tensor) -> Tensor:
        """Map the (n_scans, n_voxels) scans of one run, clip or trial to (n_scans, n_outputs)."""
        return shifted(linear(scans, self.weight.T, self.bias), [len(scans)], self.shift)

    @classmethod
    def fit(
        cls, examples: Examples, penalties: Sequence[float], reach: int, device: torch.device = CPU
    ) -> tuple["LinearMap", Tensor, float]:
        """Regress `Examples.regressands` on the voxels.

        ``penalties`` are per voxel. The shift may be up to ``reach`` scans either way. The codes decide both. Also
        returns each row's estimate from a fit without its fold, and the chosen one of the ``penalties``.
        """
        n_voxels, width, shift = examples.scans.shape[1], examples.codes.shape[1], 0.0
        cross_validation = CrossValidation(examples, device)
        with stage("cross-validating"):
            penalty, held_out = cross_validation.held_out([penalty * n_voxels for penalty in penalties])
        if reach:
            shift = best_shift(
                held_out[:, :width], cross_validation.regressands[:, :width], examples.sample_lengths, reach
            )
        if shift := round(2 * shift) / 2:
            cross_validation.shift_by(shift)
            with stage("cross-validating with the lag corrected"):
                penalty, held_out = cross_validation.held_out([penalty])
        with stage("fitting all folds together"):
            return cls(*cross_validation.solve(penalty), shift), held_out, penalty / n_voxels


def contiguous_folds(n_rows: int) -> Tensor:
    """Assign rows in order of time to `N_FOLDS` contiguous folds, as (n_rows,) numbers."""
    return torch.arange(n_rows) * N_FOLDS // n_rows


def held_out_predictions(
    inputs: Tensor, regressands: Tensor, folds: Tensor, penalties: Sequence[float], about_fit_mean: bool = False
) -> Tensor:
    """Predict each row by a ridge regression that was fitted without its fold, as (n_penalties, n_rows, n_regressands).

    With ``about_fit_mean``, each prediction is given less the mean of the regressands that it was fitted on.
    """
    held_out = torch.zeros(len(penalties), *regressands.shape)
    for fold in folds.unique():
        is_held_out = folds == fold
        path = RidgePath([(inputs[~is_held_out], regressands[~is_held_out])])
        predicted = torch.stack(list(path.predict(inputs[is_held_out], penalties)))
        held_out[:, is_held_out] = predicted - path.y_mean.float() if about_fit_mean else predicted
    return held_out


def response(codes: Tensor, noisy: Tensor, folds: Tensor, is_direct: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Fit how a shot's ``noisy`` code depends on its true one: noisy = codes @ weight + bias, for (n_shots, width).

    Return the (width, width) weight, the (width,) bias, and each shot's expected code from a fit without its fold.

    Few shots cannot fix a whole matrix, so it is drawn towards a simpler one: a gain for each axis or, with very few,
    the projection on the codes that the ridge was trained on. That holds only if the ridge ``is_direct``, from these
    very shots.
    """
    spread, offset = float(codes.var(dim=0).sum()) + 1e-6, codes.mean(dim=0)
    codes = codes - offset
    are_few = is_direct and len(codes) < SHOTS_PER_AXIS * codes.shape[1]

    def simple(kept: Tensor) -> Tensor:
        """Fit the simpler (width, width) map to the ``kept`` shots."""
        true, decoded = codes[kept] - codes[kept].mean(dim=0), noisy[kept] - noisy[kept].mean(dim=0)
        if are_few:
            return torch.linalg.solve(true.T @ true + 3 * spread * torch.eye(true.shape[1]), true.T @ true)
        return ((true * decoded).sum(dim=0) / (true.square().sum(dim=0) + 1e-9)).clamp(min=0).diag()

    simple_fit = torch.zeros_like(noisy)
    for fold in folds.unique():
        simple_fit[folds == fold] = codes[folds == fold] @ simple(folds != fold)
    gain = (
        ((simple_fit * (noisy - noisy.mean(dim=0))).sum() / (simple_fit.square().sum() + 1e-12)).clamp(min=0)
        if are_few
        else 1
    )
    residuals = noisy - gain * simple_fit
    penalties = [spread * 10**power for power in (-1, -0.5, 0, 0.5, 1, 2, 6)]
    held_out = held_out_predictions(codes, residuals, folds, penalties)
    best = int(((held_out - residuals).square() / (noisy.var(dim=0) + 1e-12)).sum(dim=(1, 2)).argmin())
    weight, bias = RidgePath([(codes, residuals)]).solve(penalties[best])
    weight += gain * simple(folds >= 0)
    return weight, bias - offset @ weight, gain * simple_fit + held_out[best]
