"""Find the leading singular vectors of a large matrix."""

import torch
from torch import Tensor


def leading_svd(matrix: Tensor, rank: int, n_iterations: int = 4) -> tuple[Tensor, Tensor, Tensor]:
    """Give U, S and V for up to ``rank`` singular values that are not 0, by a seeded randomised method."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        left, values, right = torch.svd_lowrank(matrix, q=min(rank + 20, *matrix.shape), niter=n_iterations)
    n_kept = max(1, min(rank, int((values > 1e-3 * values[0]).sum())))
    signs = skew_signs(left[:, :n_kept])
    return left[:, :n_kept] * signs, values[:n_kept], right[:, :n_kept] * signs


def skew_signs(scores: Tensor) -> Tensor:
    """Give the (k,) signs that turn each of the (n, k) components' longer tail upwards.

    Left to LAPACK, a component's sign depends on rounding, and so on the number of threads. Whatever is then learnt
    from it with random numbers would depend on that too.
    """
    return torch.where(scores.pow(3).sum(dim=0) < 0, -1, 1)
