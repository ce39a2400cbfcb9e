"""Ridge regression in closed form."""

from collections.abc import Iterable

import torch
from torch import Tensor

from fmri_decode.models.gram import BLOCK, CPU, add_products, device_for, dtype_for, row_products, solve_penalised
from fmri_decode.models.low_rank import leading_svd
from fmri_decode.models.onednn import linear


class RidgePath:
    """This solves min |Y - XW - b|^2 + penalty |W|^2, from (rows, n_voxels) and (rows, n_outputs) blocks.

    Each penalty costs one Cholesky factor of the smaller Gram matrix; ten of those are cheaper than its eigenvectors.
    Rows are kept only until they outnumber the voxels and are folded into X'X from then on, so memory is
    n_voxels x min(n_rows, n_voxels). A large Gram matrix is computed and factored on the ``device``, if that is a GPU.
    """

    def __init__(self, blocks: Iterable[tuple[Tensor, Tensor]], device: torch.device = CPU) -> None:
        held: list[tuple[Tensor, Tensor]] = []
        self._x: Tensor | None = None
        self._gram = self._right = torch.zeros(0)
        n = n_folded = 0
        x_sum = y_sum = torch.zeros((), dtype=torch.float64)
        for x, y in blocks:
            held.append((x, y))
            n, x_sum, y_sum = n + len(x), x_sum + _column_sums(x), y_sum + _column_sums(y)
            if n > x.shape[1] and n - n_folded >= BLOCK:
                n_folded = n
                self._fold(held, n, device)
        self.x_mean, self.y_mean = x_sum / n, y_sum / n
        n_voxels = len(self.x_mean)
        if n > n_voxels:
            self._fold(held, n, device)
            x_mean, y_mean = self.x_mean.to(self._gram), self.y_mean.to(self._gram)
            self._gram.addr_(x_mean, x_mean, alpha=-n)
            self._right.addr_(x_mean, y_mean, alpha=-n)
        else:
            x, y = _joined(held, dtype_for(n, n_voxels))
            self._x = x.sub_(self.x_mean.to(x.dtype))
            self._gram = row_products(x, None, x.dtype, device_for(n, n_voxels, device))
            self._right = y.sub_(self.y_mean.to(y.dtype)).to(self._gram)

    def solve(self, penalty: float) -> tuple[Tensor, Tensor]:
        """Give the float32 W (n_voxels, n_outputs) and b (n_outputs,)."""
        weight = self._weight_of(self._solved(penalty, self._right).cpu())
        return weight.float(), (self.y_mean - self.x_mean.to(weight.dtype) @ weight).float()

    def solve_factorised(self, penalty: float, rank: int) -> tuple[Tensor, Tensor, Tensor]:
        """Give W as float32 factors (n_voxels, k) and (k, n_outputs) with k up to ``rank``, and b.

        The second factor holds the leading singular vectors of W or, with fewer rows than voxels, of the fitted
        outputs, so that the whole of W never exists.
        """
        solved = self._solved(penalty, self._right).cpu()
        spanned = solved if self._x is None else self._right.cpu() - penalty * solved
        axes = leading_svd(spanned, rank, n_iterations=2)[2].T.contiguous()
        factor = self._weight_of(solved @ axes.T)
        return factor.float(), axes.float(), (self.y_mean - self.x_mean.to(factor.dtype) @ factor @ axes).float()

    def predict(self, x: Tensor, penalties: Iterable[float]) -> Iterable[Tensor]:
        """Yield float32 (len(x), n_outputs) for each penalty in turn, without forming its weights."""
        x = x.to(self._gram.dtype) - self.x_mean.to(self._gram.dtype)
        left = (x if self._x is None else linear(x, self._x)).to(self._gram)
        for penalty in penalties:
            if len(left) < self._right.shape[1]:
                predicted = linear(self._solved(penalty, left.T).T, self._right.T)
            else:
                predicted = linear(left, self._solved(penalty, self._right).T)
            yield (predicted.cpu() + self.y_mean).float()

    def _fold(self, held: list[tuple[Tensor, Tensor]], n_rows: int, device: torch.device) -> None:
        """Add the ``held`` rows to X'X and X'Y, and empty that list."""
        if not held:
            return
        n_voxels, n_outputs = (part.shape[1] for part in held[0])
        if not len(self._gram):
            place = {"dtype": dtype_for(n_rows, n_voxels), "device": device_for(n_rows, n_voxels, device)}
            self._gram, self._right = (torch.zeros(n_voxels, n, **place) for n in (n_voxels, n_outputs))  # type: ignore[call-overload]
        for x, y in zip(*(part.split(BLOCK) for part in _joined(held, self._gram.dtype)), strict=True):
            x, y = x.to(self._gram), y.to(self._gram)
            add_products(self._gram, x.T)
            self._right.addmm_(x.T, y)

    def _weight_of(self, solved: Tensor) -> Tensor:
        return solved.contiguous() if self._x is None else self._x.T @ solved

    def _solved(self, penalty: float, right: Tensor) -> Tensor:
        return solve_penalised(self._gram.clone, penalty, right)


def _column_sums(rows: Tensor) -> Tensor:
    return torch.stack([part.double().sum(dim=0) for part in rows.split(BLOCK // 8)]).sum(dim=0)


def _joined(held: list[tuple[Tensor, Tensor]], dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Join the ``held`` blocks, each of which is let go as soon as it has been copied."""
    end = sum(len(x) for x, _ in held)
    xs, ys = (torch.empty(end, part.shape[1], dtype=dtype) for part in held[0])
    while held:
        x, y = held.pop()
        xs[end - len(x) : end], ys[end - len(x) : end] = x, y
        end -= len(x)
    return xs, ys
