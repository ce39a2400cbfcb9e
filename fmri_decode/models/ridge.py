"""Ridge regression in closed form, for many penalties at the price of one."""

from collections.abc import Iterable

import torch
from torch import Tensor


class RidgePath:
    """Solutions of min |Y - XW - b|^2 + penalty |W|^2, from (rows, n_voxels) and (rows, n_outputs) blocks.

    Rows are kept only until they outnumber the voxels and are folded into X'X from then on, so memory is
    n_voxels x min(n_rows, n_voxels).
    """

    def __init__(self, blocks: Iterable[tuple[Tensor, Tensor]]) -> None:
        held: list[tuple[Tensor, Tensor]] = []
        xx = xy = None
        n = 0
        x_sum = y_sum = torch.zeros((), dtype=torch.float64)
        for x, y in blocks:
            held.append((x, y))
            n, x_sum, y_sum = n + len(x), x_sum + x.double().sum(0), y_sum + y.double().sum(0)
            if n > x.shape[1]:
                if xx is None or xy is None:
                    xx, xy = x_sum.new_zeros(x.shape[1], x.shape[1]), x_sum.new_zeros(x.shape[1], y.shape[1])
                while held:
                    x, y = (part.double() for part in held.pop())
                    xx.addmm_(x.T, x)
                    xy.addmm_(x.T, y)
        self.x_mean, self.y_mean = x_sum / n, y_sum / n
        if xx is not None and xy is not None:
            self._spectrum, self._basis = torch.linalg.eigh(xx.addr_(self.x_mean, self.x_mean, alpha=-n))
            self._projected = self._basis.T @ xy.addr_(self.x_mean, self.y_mean, alpha=-n)
        else:
            x, y = (torch.cat(parts).double() for parts in zip(*held, strict=True))
            x -= self.x_mean
            self._spectrum, vectors = torch.linalg.eigh(x @ x.T)
            self._basis, self._projected = x.T @ vectors, vectors.T @ (y - self.y_mean)

    def solve(self, penalty: float) -> tuple[Tensor, Tensor]:
        """float32 W (n_voxels, n_outputs) and b (n_outputs,)."""
        weight = self._basis @ (self._projected / (self._spectrum[:, None] + penalty))
        return weight.float(), (self.y_mean - self.x_mean @ weight).float()
