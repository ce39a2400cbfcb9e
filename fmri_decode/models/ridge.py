"""Ridge regression in closed form."""

from collections.abc import Iterable

import torch
from torch import Tensor

from fmri_decode.errors import UserError
from fmri_decode.models.onednn import linear

BLOCK = 1024
# Larger systems are solved in fp32, which is twice as fast and ample beside any penalty that helps.
MAX_DOUBLE = 2048


class RidgePath:
    """Solutions of min |Y - XW - b|^2 + penalty |W|^2, from (rows, n_voxels) and (rows, n_outputs) blocks.

    Each penalty costs one Cholesky factor of the smaller Gram matrix; ten of those are cheaper than its eigenvectors.
    Rows are kept only until they outnumber the voxels and are folded into X'X from then on, so memory is
    n_voxels x min(n_rows, n_voxels).
    """

    def __init__(self, blocks: Iterable[tuple[Tensor, Tensor]]) -> None:
        held: list[tuple[Tensor, Tensor]] = []
        self._x: Tensor | None = None
        self._gram = self._right = torch.zeros(())
        n = n_folded = 0
        x_sum = y_sum = torch.zeros((), dtype=torch.float64)
        for x, y in blocks:
            held.append((x, y))
            n, x_sum, y_sum = n + len(x), x_sum + _column_sums(x), y_sum + _column_sums(y)
            if n > x.shape[1] and n - n_folded >= BLOCK:
                n_folded = n
                self._fold(held)
        self.x_mean, self.y_mean = x_sum / n, y_sum / n
        if n > len(self.x_mean):
            self._fold(held)
            x_mean, y_mean = self.x_mean.to(self._gram.dtype), self.y_mean.to(self._gram.dtype)
            self._gram.addr_(x_mean, x_mean, alpha=-n)
            self._right.addr_(x_mean, y_mean, alpha=-n)
        else:
            x, y = _joined(held, n)
            self._x, self._right = x.sub_(self.x_mean.to(x.dtype)), y.sub_(self.y_mean.to(y.dtype))
            self._gram = _gram(x)

    def solve(self, penalty: float) -> tuple[Tensor, Tensor]:
        """float32 W (n_voxels, n_outputs) and b (n_outputs,)."""
        solved = self._solved(penalty, self._right)
        weight = solved if self._x is None else linear(solved.T, self._x.T).T
        return weight.float().contiguous(), (self.y_mean - self.x_mean @ weight.double()).float()

    def predict(self, x: Tensor, penalties: Iterable[float]) -> Iterable[Tensor]:
        """float32 (len(x), n_outputs) for each penalty in turn, without forming its weights."""
        x = (x - self.x_mean).to(self._gram.dtype)
        left = x if self._x is None else linear(x, self._x)
        for penalty in penalties:
            if len(left) < self._right.shape[1]:
                found = linear(self._solved(penalty, left.T).T, self._right.T)
            else:
                found = linear(left, self._solved(penalty, self._right).T)
            yield (found + self.y_mean).float()

    def _fold(self, held: list[tuple[Tensor, Tensor]]) -> None:
        if held:
            x, y = _joined(held, held[0][0].shape[1])
            self._gram, self._right = _gram(x.T).add_(self._gram), linear(x.T, y.T).add_(self._right)

    def _solved(self, penalty: float, right: Tensor) -> Tensor:
        for dtype in (self._gram.dtype, torch.float64):
            system = self._gram.to(dtype, copy=True)
            system.diagonal().add_(penalty)
            # The transpose is the same matrix in LAPACK's order, so it is factored in place.
            factor, failed = torch.linalg.cholesky_ex(system.T, out=(system.T, torch.empty((), dtype=torch.int32)))
            if not failed:
                half = torch.linalg.solve_triangular(factor, right.to(dtype), upper=False)
                return torch.linalg.solve_triangular(factor.T, half, upper=True).to(right.dtype)
        raise UserError(f"a ridge penalty of {penalty:g} is too small for this data. Give larger penalties.")


def _column_sums(rows: Tensor) -> Tensor:
    return torch.stack([part.double().sum(dim=0) for part in rows.split(BLOCK)]).sum(dim=0)


def _joined(held: list[tuple[Tensor, Tensor]], size: int) -> tuple[Tensor, Tensor]:
    """Empties ``held``. ``size`` is that of the system to be solved."""
    dtype = torch.float64 if size <= MAX_DOUBLE else torch.float32
    x, y = (torch.cat(parts).to(dtype) for parts in zip(*held, strict=True))
    held.clear()
    return x, y


def _gram(rows: Tensor) -> Tensor:
    """rows @ rows.T, of which only half is computed."""
    rows, gram = rows.contiguous(), rows.new_empty(len(rows), len(rows))
    for start in range(0, len(rows), BLOCK):
        stop = start + BLOCK
        gram[start:stop, :stop] = strip = linear(rows[start:stop], rows[:stop])
        gram[:start, start:stop] = strip[:, :start].T
    return gram
