"""Ridge regression from a subject's voxels to the codes, with every choice made by cross-validation."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fmri_decode.io.progress import stage
from fmri_decode.models.gram import CPU
from fmri_decode.models.linear.cross_validation import CrossValidation
from fmri_decode.models.linear.examples import Examples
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
        """Regress `Examples.targets` on the voxels.

        ``penalties`` are per voxel. The shift may be up to ``reach`` scans either way. The codes decide both. Also
        returns each row's estimate from a fit without its fold, and the chosen one of the ``penalties``.
        """
        n_voxels, width, shift = examples.scans.shape[1], examples.codes.shape[1], 0.0
        folds = CrossValidation(examples, device)
        with stage("cross-validating"):
            penalty, held_out = folds.held_out([penalty * n_voxels for penalty in penalties])
        if reach:
            shift = best_shift(held_out[:, :width], folds.targets[:, :width], examples.sample_lengths, reach)
        if shift := round(2 * shift) / 2:
            folds.shift_by(shift)
            with stage("cross-validating with the lag corrected"):
                penalty, held_out = folds.held_out([penalty])
        with stage("fitting all folds together"):
            return cls(*folds.solve(penalty), shift), held_out, penalty / n_voxels


def response(codes: Tensor, noisy: Tensor, folds: Tensor, is_direct: bool) -> tuple[Tensor, Tensor, Tensor]:
    """The (width, width) map and the offset that give a shot's ``noisy`` code, and what each gets without its fold.

    Few shots cannot fix a whole matrix, so it is drawn towards a simpler one: a gain for each axis or, with very few,
    the projection on the codes that the ridge was trained on. That holds only if the ridge ``is_direct``, from these
    very shots.
    """
    spread, offset = float(codes.var(dim=0).sum()) + 1e-6, codes.mean(dim=0)
    codes, are_few = codes - offset, is_direct and len(codes) < SHOTS_PER_AXIS * codes.shape[1]

    def simple(kept: Tensor) -> Tensor:
        a, b = codes[kept] - codes[kept].mean(dim=0), noisy[kept] - noisy[kept].mean(dim=0)
        if are_few:
            return torch.linalg.solve(a.T @ a + 3 * spread * torch.eye(a.shape[1]), a.T @ a)
        return ((a * b).sum(dim=0) / (a.square().sum(dim=0) + 1e-9)).clamp(min=0).diag()

    base = torch.zeros_like(noisy)
    for fold in folds.unique():
        base[folds == fold] = codes[folds == fold] @ simple(folds != fold)
    gain = ((base * (noisy - noisy.mean(dim=0))).sum() / (base.square().sum() + 1e-12)).clamp(min=0) if are_few else 1
    rest, penalties = noisy - gain * base, [spread * 10**power for power in (-1, -0.5, 0, 0.5, 1, 2, 6)]
    held_out = torch.zeros(len(penalties), *noisy.shape)
    for own in (folds == fold for fold in folds.unique()):
        held_out[:, own] = torch.stack(list(RidgePath([(codes[~own], rest[~own])]).predict(codes[own], penalties)))
    best = int(((held_out - rest).square() / (noisy.var(dim=0) + 1e-12)).sum(dim=(1, 2)).argmin())
    weight, bias = RidgePath([(codes, rest)]).solve(penalties[best])
    weight += gain * simple(folds >= 0)
    return weight, bias - offset @ weight, gain * base + held_out[best]
