"""Where the true stimulus ranks among the others, for decoded scans as they are and moved in time."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from fmri_decode.evaluation.metric import N_NULL_DRAWS
from fmri_decode.models.onednn import linear

CANDIDATES_PER_PASS = 512
TIE = 1e-6


def circular_shifts(n_rows: int, least: int) -> np.ndarray:
    """Spread `N_NULL_DRAWS` shifts evenly around a circle of ``n_rows``, each of at ``least`` so many if it can."""
    least = max(1, min(least, n_rows // 4))
    return np.linspace(least, n_rows - least, N_NULL_DRAWS).round().astype(int)


def rival_counts(
    decoded: Tensor, firsts: Tensor, lengths: Tensor, candidates: Tensor, answers: Tensor, shifts: np.ndarray
) -> tuple[Tensor, Tensor]:
    """Count the candidates that beat, and that tie with, the answer of each span of rows, under each shift.

    Args:
        decoded: (n_rows, width), about the centre. A span's embedding is the mean of its rows.
        firsts: (n_spans,) first rows, and ``lengths`` likewise.
        candidates: (n_candidates, width), distinct and about the centre. They are compared by cosine.
        answers: (n_spans,) indices into them.
        shifts: (n_shifts,) rows by which the spans are moved later, wrapping around the end.

    Returns:
        Two (n_shifts, n_spans) counts.
    """
    directions, starts = normalize(candidates), (firsts + torch.from_numpy(shifts)[:, None]) % len(decoded)
    decoded = decoded / decoded.norm(dim=1).mean().clamp(min=1e-12)
    passes = torch.arange(len(candidates)).split(CANDIDATES_PER_PASS)

    def running_sums(columns: Tensor) -> Tensor:
        """Sum the rows' scores twice around the circle, so that any span is a difference of two sums."""
        return pad(linear(decoded, directions[columns]).double().repeat(2, 1).cumsum(dim=0), (0, 0, 1, 0))

    true = torch.zeros(starts.shape, dtype=torch.float64)
    for columns in passes:
        sums, spans = running_sums(columns), torch.isin(answers, columns)
        column, first = answers[spans] - columns[0], starts[:, spans]
        true[:, spans] = sums[first + lengths[spans], column] - sums[first, column]
    better, tied = torch.zeros(2, *starts.shape)
    for sums in map(running_sums, passes):
        for shift, first in enumerate(starts):
            margins = sums[first + lengths] - sums[first] - true[shift, :, None]
            better[shift] += (margins > TIE).sum(dim=1)
            tied[shift] += (margins.abs() <= TIE).sum(dim=1)
    return better, tied - 1


def rank_accuracy(better: Tensor, tied: Tensor, n_candidates: int) -> Tensor:
    """Give the share of the other candidates that the answer beats. A tie counts half."""
    return 1 - (better + tied / 2) / (n_candidates - 1)


def top_k_accuracy(better: Tensor, tied: Tensor, k: int) -> Tensor:
    """Give the probability that the answer is among the best ``k``, if ties are broken at random."""
    return ((k - better) / (tied + 1)).clamp(0, 1)
