"""Ridge regression from a subject's voxels to the codes, with every choice made by cross-validation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fmri_decode.batch import shot_means
from fmri_decode.models.linear.examples import Examples
from fmri_decode.models.linear.temporal import best_shift, shifted
from fmri_decode.models.onednn import linear
from fmri_decode.models.ridge import BLOCK, MAX_DOUBLE, RidgePath

SHOTS_PER_AXIS = 3
# Where each penalty is costly, one fold of this many shots chooses it.
AMPLE_SHOTS = 100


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
    def fit(cls, examples: Examples, penalties: Sequence[float], reach: int) -> tuple["LinearMap", Tensor]:
        """Regress `Examples.targets` on the voxels, and also return each row's estimate from a fit without its fold.

        ``penalties`` are per voxel. The shift may be up to ``reach`` scans either way. The codes decide both.
        """
        penalties, sizes = [penalty * examples.scans.shape[1] for penalty in penalties], examples.sample_lengths
        true, width, shift = examples.per_row(examples.targets), examples.codes.shape[1], 0.0
        penalty, held_out = _cross_validated(examples, penalties)
        if reach and (shift := round(2 * best_shift(held_out[:, :width], true[:, :width], sizes, reach)) / 2):
            examples = replace(examples, scans=shifted(examples.scans, sizes, shift))
            penalty, held_out = _cross_validated(examples, [penalty])
        gains = _gains(shot_means(examples.scans, examples.lengths), examples.codes)
        weight, bias = _path(examples.scans, true, gains, torch.ones(len(true), dtype=torch.bool)).solve(penalty)
        return cls(weight * gains[:, None], bias, shift), held_out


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


def _cross_validated(examples: Examples, penalties: Sequence[float]) -> tuple[float, Tensor]:
    """Choose the best penalty, and return with it each row's targets from a fit without its fold."""
    x, lengths, folds, width = examples.scans, examples.lengths, examples.folds(), examples.codes.shape[1]
    y, means = examples.per_row(examples.targets), shot_means(x, lengths)

    def without(fold: Tensor, tried: Sequence[float]) -> Tensor:
        """Predict the fold under each penalty, as (len(tried), the fold's rows, n_targets)."""
        rows, gains = examples.per_row(folds == fold), _gains(means[folds != fold], examples.codes[folds != fold])
        path = _path(x, y, gains, ~rows)
        # About one mean for all folds: the mean of the others leans away from each fold's own stimuli.
        return torch.stack(list(path.predict(x[rows] * gains, tried))) + (y.mean(dim=0) - path.y_mean.float())

    def best_of(predictions: Tensor, shots: Tensor) -> int:
        codes = (shot_means(predicted[:, :width], lengths[shots]) for predicted in predictions)
        return int(torch.stack([_explained(predicted, examples.codes[shots]) for predicted in codes]).argmax())

    if len(penalties) > 1 and min(x.shape) > MAX_DOUBLE and (folds == 0).sum() >= AMPLE_SHOTS:
        penalties = [penalties[best_of(without(folds[0], penalties), folds == 0)]]
    held_out = torch.zeros(len(penalties), *y.shape)
    for fold in folds.unique():
        held_out[:, examples.per_row(folds == fold)] = without(fold, penalties)
    best = best_of(held_out, folds >= 0)
    return penalties[best], held_out[best].clone()


def _path(x: Tensor, y: Tensor, gains: Tensor, rows: Tensor) -> RidgePath:
    return RidgePath((x[block].mul_(gains), y[block]) for block in rows.nonzero()[:, 0].split(BLOCK))


def _explained(found: Tensor, true: Tensor) -> Tensor:
    """The variance of ``true`` that ``found`` explains, given the best gain for each axis."""
    found, true = found - found.mean(dim=0), true - true.mean(dim=0)
    products = (found * true).sum(dim=0)
    return (products * products.abs() / (found.square().sum(dim=0) + 1e-12)).sum()


def _gains(means: Tensor, codes: Tensor) -> Tensor:
    """(n_voxels,) of mean square 1, larger for voxels whose shot ``means`` vary with the ``codes``."""
    gains = linear((means - means.mean(dim=0)).T, (codes - codes.mean(dim=0)).T).norm(dim=1).sqrt()
    return gains / gains.square().mean().sqrt().clamp(min=1e-12)
