"""Compute Gram matrices and solve their penalised systems, in half the arithmetic and with no spare copies.

Only the lower triangle of a Gram matrix is computed or read, until it is `mirrored`.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from fmri_decode.errors import UserError
from fmri_decode.models.onednn import linear

BLOCK = 1024
"""How many scans or voxels are copied at a time."""
STRIP = 256
# Larger systems are solved in fp32, which is twice as fast and ample beside any penalty that helps.
MAX_DOUBLE = 2048
MAX_DOUBLE_WORK = 2e9
CPU = torch.device("cpu")


def work_of(n_rows: int, n_columns: int) -> int:
    """Count the multiplications in the smaller of a matrix's two products with itself."""
    return n_rows * n_columns * min(n_rows, n_columns)


def dtype_for(n_rows: int, n_columns: int) -> torch.dtype:
    """Choose float64 for a regression that is so small that it costs nothing, and float32 otherwise."""
    return torch.float64 if work_of(n_rows, n_columns) <= MAX_DOUBLE_WORK else torch.float32


def device_for(n_rows: int, n_columns: int, offered: torch.device) -> torch.device:
    """Take an ``offered`` CUDA device for a large regression, if it has room for four Gram matrices and some blocks."""
    if offered.type != "cuda" or dtype_for(n_rows, n_columns) == torch.float64:
        return CPU
    size = min(n_rows, n_columns)
    return offered if 4 * (4 * size**2 + 4 * BLOCK * size) < torch.cuda.mem_get_info(offered)[0] else CPU


def add_products(gram: Tensor, rows: Tensor, sign: int = 1) -> None:
    """Add ``sign`` times ``rows @ rows.T`` to the lower triangle of ``gram``, on its device and in its dtype."""
    rows = rows.to(gram).contiguous()
    # torch has no symmetric product, so it goes by strips that end at the diagonal.
    for start in range(0, len(rows) if rows.numel() else 0, STRIP):
        stop = start + STRIP
        gram[start:stop, :stop].add_(linear(rows[start:stop], rows[:stop]), alpha=sign)


def row_products(matrix: Tensor, weights: Tensor | None, dtype: torch.dtype, device: torch.device = CPU) -> Tensor:
    """Give the whole ``matrix @ matrix.T``, with each column first multiplied by its entry in ``weights``."""
    gram = torch.zeros(len(matrix), len(matrix), dtype=dtype, device=device)
    for start in range(0, matrix.shape[1], BLOCK):
        block = matrix[:, start : start + BLOCK]
        add_products(gram, block if weights is None else block * weights[start : start + BLOCK])
    return mirrored(gram)


def mirrored(gram: Tensor) -> Tensor:
    """Fill the upper triangle from the lower, in place."""
    for start in range(0, len(gram), BLOCK):
        stop = start + BLOCK
        gram[:start, start:stop] = gram[start:stop, :start].T
        corner = gram[start:stop, start:stop].tril_()
        corner += corner.tril(-1).T
    return gram


def solve_penalised(new_gram: Callable[[], Tensor], penalty: float | Tensor, right: Tensor) -> Tensor:
    """Solve (G + diag(penalty)) X = ``right`` by Cholesky's method. ``new_gram`` gives a G that may be overwritten."""
    for dtype in dict.fromkeys((right.dtype, torch.float64)):
        system = new_gram().to(dtype)
        system.diagonal().add_(penalty)
        # The transpose is in LAPACK's order, so it is factored in place.
        status = torch.empty((), dtype=torch.int32, device=system.device)
        factor, failed = torch.linalg.cholesky_ex(system.T, upper=True, out=(system.T, status))
        if not failed:
            half = torch.linalg.solve_triangular(factor.T, right.to(dtype), upper=False)
            return torch.linalg.solve_triangular(factor, half, upper=True).to(right.dtype)
    raise UserError("a ridge penalty is too small for this data. Give larger penalties.")
