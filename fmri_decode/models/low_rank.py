"""Find the leading singular vectors of a large matrix."""

import torch
from torch import Tensor


def leading_svd(matrix: Tensor, rank: int, n_iterations: int = 4) -> tuple[Tensor, Tensor, Tensor]:
    """Give U, S and V for up to ``rank`` singular values that are not 0, by a seeded randomised method."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        left, values, right = torch.svd_lowrank(matrix, q=min(rank + 20, *matrix.shape), niter=n_iterations)
    n_kept = max(1, min(rank, int((values > 1e-3 * values[0]).sum())))
    return left[:, :n_kept], values[:n_kept], right[:, :n_kept]
