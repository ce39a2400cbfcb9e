"""Ridge regression on weighted voxels, for many folds of one set of scans, which it never copies.

With scans X, voxel gains g and targets Y, it solves min |Y - X W - b|^2 + penalty |W / g|^2. Its cost is in the Gram
matrix, which each form computes once and shares among the folds.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fmri_decode.io.progress import stage
from fmri_decode.models.gram import BLOCK, add_products, device_for, dtype_for, row_products, solve_penalised
from fmri_decode.models.linear.temporal import shift_sources, shifted
from fmri_decode.models.onednn import linear


@dataclass(frozen=True)
class ShiftedScans:
    """Stands for ``shifted(scans, sizes, shift)``, which would be as large as the (n_rows, n_voxels) ``scans``."""

    scans: Tensor
    sizes: list[int]
    shift: float = 0

    def rows(self, numbers: Tensor) -> Tensor:
        """Give a copy of the rows of these ``numbers``."""
        if not self.shift:
            return self.scans[numbers]
        earlier, later, share = shift_sources(self.sizes, self.shift)
        return self.scans[earlier[numbers]].lerp_(self.scans[later[numbers]], share)

    def weighted_sums(self, weights: Tensor) -> Tensor:
        """Sum the rows with each column of (n_rows, k) ``weights``, to (k, n_voxels) in their dtype."""
        if self.shift:
            earlier, later, share = shift_sources(self.sizes, self.shift)
            on_sources = torch.zeros_like(weights).index_add_(0, earlier, weights, alpha=1 - share)
            weights = on_sources.index_add_(0, later, weights, alpha=share)
        return linear(weights.T, self.scans.to(weights.dtype).T)


class DualRidge:
    """Works on the scans' products with each other, for fewer scans than voxels. They depend on the ``gains``."""

    def __init__(self, scans: ShiftedScans, targets: Tensor, gains: Tensor, device: torch.device) -> None:
        n_rows, n_voxels = scans.scans.shape
        dtype, device = dtype_for(n_rows, n_voxels), device_for(n_rows, n_voxels, device)
        with stage("multiplying the scans"):
            self._gram = row_products(scans.scans, gains, dtype, device)
        self._scans, self._targets, self._gains = scans, targets.to(self._gram), gains
        self.shift_by(scans.shift)

    def shift_by(self, shift: float) -> None:
        """Go on from unshifted scans to shifted ones. A shift acts on both sides of their products."""
        self._scans, device = replace(self._scans, shift=shift), self._gram.device
        for _ in range(2 if shift else 0):
            self._gram = shifted(self._gram.cpu(), self._scans.sizes, shift).T.contiguous().to(device)

    def predict(self, is_held_out: Tensor, penalties: list[float]) -> Tensor:
        """Predict some rows from a fit on the others, as (n_penalties, n_held_out, n_targets) about the fit's mean."""
        held_out = is_held_out.nonzero()[:, 0].to(self._gram.device)
        training, means, new_gram = self._system(~is_held_out)
        across, targets = _centred(self._gram[held_out[:, None], training], means), self._targets[training]
        targets -= targets.mean(dim=0)
        if len(held_out) < targets.shape[1]:  # the fewer right-hand sides, the quicker
            predicted = [solve_penalised(new_gram, penalty, across.T).T @ targets for penalty in penalties]
        else:
            predicted = [across @ solve_penalised(new_gram, penalty, targets) for penalty in penalties]
        return torch.stack(predicted).float().cpu()

    def solve(self, is_training: Tensor, penalty: float) -> tuple[Tensor, Tensor]:
        """Fit some rows, and give W (n_voxels, n_targets) and b (n_targets,)."""
        training, means, new_gram = self._system(is_training)
        target_mean, duals = self._targets[training].mean(dim=0), torch.zeros_like(self._targets)
        solved = solve_penalised(new_gram, penalty, self._targets[training] - target_mean)
        duals[training] = solved - solved.mean(dim=0)
        weight = self._scans.weighted_sums(duals.cpu()).mul_(self._gains.square()).T
        return weight.float(), (target_mean - means @ duals[training]).float().cpu()

    def _system(self, is_training: Tensor) -> tuple[Tensor, Tensor, Callable[[], Tensor]]:
        """Give the training rows' numbers, their products with their mean, and a maker of their centred Gram matrix."""
        training = is_training.nonzero()[:, 0].to(self._gram.device)
        means = (self._gram @ is_training.to(self._gram))[training] / len(training)
        return training, means, lambda: _centred(self._gram[training[:, None], training], means)


class PrimalRidge:
    """Works on the voxels' products with each other, for more scans than voxels. Gains only change the penalty.

    The products are summed over the rows that fits have needed so far, and a fold's own are subtracted from a copy.
    So the first fold, which is tried under many penalties, needs no third matrix of that size.
    """

    def __init__(self, scans: ShiftedScans, targets: Tensor, device: torch.device) -> None:
        n_rows, n_voxels = scans.scans.shape
        self._scans, self._targets = scans, targets.to(dtype_for(n_rows, n_voxels))
        self._gram = torch.zeros(
            n_voxels, n_voxels, dtype=self._targets.dtype, device=device_for(n_rows, n_voxels, device)
        )
        self._is_summed = torch.zeros(n_rows, dtype=torch.bool)
        self._sums = self._gram.new_zeros(1 + targets.shape[1], n_voxels)

    def predict(self, is_held_out: Tensor, gains: Tensor, penalties: list[float]) -> Tensor:
        """Do as `DualRidge.predict`."""
        weights, scan_mean = self._fit(~is_held_out, gains, penalties)
        blocks = (self._scans.rows(rows).to(scan_mean) for rows in is_held_out.nonzero()[:, 0].split(BLOCK))
        return torch.cat([block.sub_(scan_mean) @ weights for block in blocks], dim=1).float().cpu()

    def solve(self, is_training: Tensor, gains: Tensor, penalty: float) -> tuple[Tensor, Tensor]:
        """Do as `DualRidge.solve`."""
        (weight,), scan_mean = self._fit(is_training, gains, [penalty])
        return weight.float().cpu(), (self._targets[is_training].mean(dim=0) - (scan_mean @ weight).cpu()).float()

    def _fit(self, is_training: Tensor, gains: Tensor, penalties: list[float]) -> tuple[Tensor, Tensor]:
        """Give the (n_penalties, n_voxels, n_targets) weights, and the training rows' mean scan."""
        is_new = is_training & ~self._is_summed
        with stage("multiplying the scans"):
            self._add_products(self._gram, is_new, 1)
        self._sums += self._sums_over(is_new)
        self._is_summed |= is_new
        is_spare, n_rows = self._is_summed & ~is_training, int(is_training.sum())
        sums = self._sums - self._sums_over(is_spare)
        scan_mean, target_mean = sums[0] / n_rows, self._targets[is_training].mean(dim=0).to(sums)
        right = sums[1:].T.addr(scan_mean, target_mean, alpha=-n_rows)

        def covariance() -> Tensor:
            gram = self._gram.addr(scan_mean, scan_mean, alpha=-n_rows)
            self._add_products(gram, is_spare, -1)
            return gram

        new_gram = covariance().clone if len(penalties) > 1 else covariance
        stiffness = 1 / gains.to(sums).square().clamp(min=1e-12)
        return torch.stack([solve_penalised(new_gram, p * stiffness, right) for p in penalties]), scan_mean

    def _add_products(self, gram: Tensor, is_chosen: Tensor, sign: int) -> None:
        for rows in _blocks(is_chosen):
            add_products(gram, self._scans.rows(rows).T, sign)

    def _sums_over(self, is_chosen: Tensor) -> Tensor:
        """Give (1 + n_targets, n_voxels): the sum of the chosen scans, and then Y'X."""
        sums = torch.zeros_like(self._sums)
        for rows in _blocks(is_chosen):
            weights = torch.nn.functional.pad(self._targets[rows], (1, 0), value=1)
            sums.addmm_(weights.to(sums).T, self._scans.rows(rows).to(sums))
        return sums


def _blocks(is_chosen: Tensor) -> list[Tensor]:
    return [rows for rows in is_chosen.nonzero()[:, 0].split(BLOCK) if len(rows)]


def _centred(products: Tensor, training_means: Tensor) -> Tensor:
    """Change (n, n_training) ``products`` in place to those of scans about the training mean."""
    products -= training_means
    return products.sub_(products.mean(dim=1, keepdim=True))
