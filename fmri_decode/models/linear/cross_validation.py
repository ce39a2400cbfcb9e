"""Cross-validate the regression from voxels to regressands, with voxel gains that have not seen the held-out fold."""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from fmri_decode.batch import shot_means
from fmri_decode.io.progress import stage, steps
from fmri_decode.models.gram import BLOCK, MAX_DOUBLE, work_of
from fmri_decode.models.linear.examples import Examples
from fmri_decode.models.linear.voxel_ridge import DualRidge, PrimalRidge, ShiftedScans

# Where each penalty is costly, as few folds as hold this many shots choose it.
AMPLE_SHOTS = 100
# Up to this many multiplications in a Gram matrix of the scans, each fold can afford its own.
MAX_WORK_PER_FOLD = 1e10


def values_for_folds(n_rows: int, n_voxels: int) -> int:
    """Estimate the most fp32 values that a `CrossValidation` holds beside the scans: Gram matrices, and blocks."""
    size = min(n_rows, n_voxels)
    return (2 if n_rows > n_voxels else 4) * size**2 + 3 * BLOCK * size


class CrossValidation:
    """This fits `Examples.regressands` without each of the examples' folds, and in the end with all.

    With fewer scans than voxels, each set of gains needs a Gram matrix of its own. Where that is costly, each half of
    the folds takes its gains from the other half, and shares one matrix.
    """

    def __init__(self, examples: Examples, device: torch.device) -> None:
        self._examples, self._device, self._folds = examples, device, examples.folds()
        self._scans = ShiftedScans(examples.scans, examples.sample_lengths)
        self.regressands = examples.per_row(examples.regressands)
        n_rows, n_voxels = examples.scans.shape
        self._shares_gains = n_rows <= n_voxels and work_of(n_rows, n_voxels) > MAX_WORK_PER_FOLD
        # What chance gives depends on the variance of the shots' means, which some of the voxels show well enough.
        self._sampled_means = shot_means(examples.scans[:, :: math.ceil(n_voxels / BLOCK)], examples.lengths)
        self._is_costly = self._shares_gains or min(n_rows, n_voxels) > MAX_DOUBLE
        self._primal = PrimalRidge(self._scans, self.regressands, device) if n_rows > n_voxels else None
        self._ridge_by_half: dict[bool, DualRidge] = {}

    @functools.cached_property
    def first_half(self) -> tuple[int, ...]:
        """Choose the half of the folds whose codes are most like the others' in mean and covariance.

        Gains from one film or task would favour the wrong voxels for another. The choice looks at no scan.
        """
        folds, codes = self._folds.unique().tolist(), pad(self._examples.codes, (1, 0), value=1)
        moments = torch.stack([(rows := codes[self._folds == fold]).T @ rows / len(rows) for fold in folds])

        def difference(half: tuple[int, ...]) -> float:
            is_in_half = torch.tensor([fold in half for fold in folds])
            return float((moments[is_in_half].mean(dim=0) - moments[~is_in_half].mean(dim=0)).norm())

        return min(itertools.combinations(folds, len(folds) // 2), key=difference)

    def shift_by(self, shift: float) -> None:
        """Read the scans ``shift`` rows later from now on. It can be done once."""
        self._scans = replace(self._scans, shift=shift)
        if self._primal:
            del self._primal  # before there is a second one
            self._primal = PrimalRidge(self._scans, self.regressands, self._device)
        if abs(shift) >= 1:  # half a scan hardly changes the gains
            self._ridge_by_half.clear()
        for ridge in self._ridge_by_half.values():
            ridge.shift_by(shift)

    def held_out(self, penalties: Sequence[float]) -> tuple[float, Tensor]:
        """Choose the best penalty, and return with it each row's regressands from a fit without its fold."""
        folds = self._folds.unique().tolist()
        known: dict[int, Tensor] = {}
        if self._is_costly and len(penalties) > 1:
            with stage("choosing the penalty"):
                penalties, known = self._search(sorted(penalties))
        predicted = torch.zeros(len(penalties), *self.regressands.shape)
        for fold in steps(folds, "inner fold"):
            predicted[:, self._rows_of(fold)] = known[fold] if fold in known else self._predict(fold, list(penalties))
        best = int(torch.stack([self._quality(rows, self._folds >= 0) for rows in predicted]).argmax())
        # About one mean for all folds: the mean of the others leans away from each fold's own stimuli.
        return penalties[best], predicted[best] + self.regressands.mean(dim=0)

    def solve(self, penalty: float) -> tuple[Tensor, Tensor]:
        """Fit all the examples, and give the weights (n_voxels, n_regressands) and the bias."""
        gains, all_rows = self._gains(self._folds >= 0), ~self._rows_of(-1)
        self._ridge_by_half.clear()
        if self._primal:
            return self._primal.solve(all_rows, gains, penalty)
        return DualRidge(self._scans, self.regressands, gains, self._device).solve(all_rows, penalty)

    def _search(self, penalties: list[float]) -> tuple[list[float], dict[int, Tensor]]:
        """Climb from the middle of the rising ``penalties`` to the best on the first folds, and give their outputs."""
        folds, counts = self._folds.unique(return_counts=True)
        first = folds[: 1 + int((counts.cumsum(dim=0) < AMPLE_SHOTS).sum())].tolist()
        is_judged = self._folds <= first[-1]

        @functools.cache
        def outputs(index: int) -> dict[int, Tensor]:
            return {fold: self._predict(fold, [penalties[index]]) for fold in first}

        def quality(index: int) -> float:
            predicted = torch.zeros_like(self.regressands)
            for fold, rows in outputs(index).items():
                predicted[self._rows_of(fold)] = rows[0]
            return float(self._quality(predicted, is_judged))

        best = len(penalties) // 2
        for step in (1, -1):
            while 0 <= best + step < len(penalties) and quality(best + step) > quality(best):
                best += step
        return [penalties[best]], outputs(best)

    def _predict(self, fold: int, penalties: list[float]) -> Tensor:
        rows = self._rows_of(fold)
        if self._primal:
            return self._primal.predict(rows, self._gains(self._folds != fold), penalties)
        return self._dual_without(fold).predict(rows, penalties)

    def _dual_without(self, fold: int) -> DualRidge:
        """Give the scans' products under gains that have not seen a fold."""
        if not self._shares_gains:
            return DualRidge(self._scans, self.regressands, self._gains(self._folds != fold), self._device)
        in_first_half = fold in self.first_half
        if in_first_half not in self._ridge_by_half:
            gains = self._gains(torch.isin(self._folds, torch.tensor(self.first_half)) != in_first_half)
            self._ridge_by_half[in_first_half] = DualRidge(self._scans, self.regressands, gains, self._device)
        return self._ridge_by_half[in_first_half]

    def _rows_of(self, fold: int) -> Tensor:
        return self._examples.per_row(self._folds == fold)

    def _gains(self, is_used: Tensor) -> Tensor:
        """Give the (n_voxels,) `voxel_gains` of the used shots."""
        examples = self._examples
        centred = (examples.regressands - examples.regressands[is_used].mean(dim=0)) * is_used[:, None]
        covariances = self._scans.weighted_sums(examples.per_row(centred / examples.lengths[:, None]))
        by_chance = centred.square().sum() * self._sampled_means[is_used].var(dim=0).mean()
        return voxel_gains(covariances.square_().sum(dim=0) / by_chance.clamp(min=1e-12))

    def _quality(self, predicted: Tensor, is_judged: Tensor) -> Tensor:
        """Give the variance of the judged shots' regressands that is explained, with the best gain for each axis."""
        true = self._examples.regressands[is_judged]
        decoded = shot_means(predicted, self._examples.lengths)[is_judged]
        decoded, true = decoded - decoded.mean(dim=0), true - true.mean(dim=0)
        products = (decoded * true).sum(dim=0)
        return (products * products.abs() / (decoded.square().sum(dim=0) + 1e-12)).sum()


def voxel_gains(ratios: Tensor) -> Tensor:
    """Give (n_voxels,) gains of mean square 1, from each voxel's squared covariance with the stimuli over chance's.

    The first factor is James and Stein's. It silences a voxel that varies with the stimuli no more than by chance.
    """
    gains = (1 - 1 / ratios).clamp(min=0) * ratios.pow(0.25)
    return gains / gains.square().mean().sqrt() if gains.any() else torch.ones_like(gains)
