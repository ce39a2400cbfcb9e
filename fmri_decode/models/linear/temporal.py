"""Filter along time, for a haemodynamic response that is late and spreads over neighbouring shots.

All take (n_rows, width) rows of consecutive samples of the given ``sizes``, and never reach across samples.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

# Undoing more overlap than this amplifies the noise by more than it sharpens the shots.
MAX_OVERLAP = 0.3


def shifted(rows: Tensor, sizes: Sequence[int], shift: float) -> Tensor:
    """Take each row from ``shift`` rows later, interpolated. Beyond a sample's end, that end stands in."""
    if not shift:
        return rows
    earlier, later, share = shift_sources(sizes, shift)
    return rows[earlier].lerp_(rows[later], share)


def shift_sources(sizes: Sequence[int], shift: float) -> tuple[Tensor, Tensor, float]:
    """Give the two rows between which each row of `shifted` lies, and the share of the later one."""
    starts = torch.tensor([0, *sizes]).cumsum(dim=0)
    first, last = (edge.repeat_interleave(torch.tensor(sizes)) for edge in (starts[:-1], starts[1:] - 1))
    earlier, later = (
        (torch.arange(len(first)) + whole).clamp(first, last) for whole in (math.floor(shift), math.ceil(shift))
    )
    return earlier, later, shift % 1


def best_shift(decoded: Tensor, true: Tensor, sizes: Sequence[int], reach: int) -> float:
    """Find the shift, up to ``reach`` scans either way, at which ``decoded`` follows ``true`` best.

    It is scored by products alone: blending two scans also lowers the noise, which says nothing of the timing.
    """
    decoded, true = decoded - decoded.mean(dim=0), true - true.mean(dim=0)
    shifts = range(-reach, reach + 1)
    products = [float((shifted(decoded, sizes, shift) * true).sum()) for shift in shifts]
    best = max(range(len(products)), key=lambda index: (products[index], -abs(shifts[index])))
    if not 0 < best < len(products) - 1:
        return shifts[best]
    # The top of the parabola through the best three.
    before, at, after = products[best - 1 : best + 2]
    return shifts[best] + (after - before) / (2 * (2 * at - before - after) + 1e-12)


def filtered(rows: Tensor, sizes: Sequence[int], taps: Sequence[float]) -> Tensor:
    """Apply an odd number of ``taps``, of which the middle one weighs the row itself and later ones later rows."""
    total = torch.zeros_like(rows)
    for lag, tap in enumerate(taps, -(len(taps) // 2)):
        total += tap * shifted(rows, sizes, lag)
    return total


def least_squares_taps(source: Tensor, target: Tensor, sizes: Sequence[int], reach: int) -> Tensor:
    """Find the (2 reach + 1,) taps that minimise |filtered(source) - target|^2 over all columns together.

    From decoded to true signals this is the Wiener filter, which smooths a weak signal and sharpens a strong one.
    From true to decoded signals it is the response to one scan's worth of a stimulus.
    """
    lagged = torch.stack([shifted(source, sizes, lag).flatten() for lag in range(-reach, reach + 1)])
    gram = (lagged @ lagged.T).double()
    # Neighbouring lags are nearly collinear, and in samples of a scan or two they are equal.
    gram.diagonal().add_(0.02 * gram.diagonal().mean() + 1e-12)
    return torch.linalg.solve(gram, (lagged @ target.flatten()).double()).float()


def overlap(decoded: Tensor, true: Tensor, sizes: Sequence[int]) -> float:
    """Measure the share of a scan's ``decoded`` code that is owed to the stimulus of each neighbouring scan."""
    before, at, after = least_squares_taps(true - true.mean(dim=0), decoded, sizes, reach=1).clamp(min=0).tolist()
    return min(MAX_OVERLAP, (before + after) / 2 / (before + at + after + 1e-12))


def sharpened(rows: Tensor, sizes: Sequence[int], share: float) -> Tensor:
    """Undo an `overlap` of this ``share`` to first order, by subtracting what the neighbours added."""
    return filtered(rows, sizes, (-share, 1 + 2 * share, -share)) if share else rows
