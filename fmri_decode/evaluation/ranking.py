"""Find where the true stimulus ranks among the others, for decoded scans as they are and moved in time."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from fmri_decode.evaluation.chance import N_NULL_DRAWS
from fmri_decode.models.onednn import linear
from fmri_decode.models.ranking import Standing

SUMS_PER_PASS = 1 << 23
SPANS_PER_PASS = 512
TIE = 1e-6


def circularly_shifted(firsts: Tensor, n_rows: int) -> Tensor:
    """Give the (n_spans,) ``firsts`` as they are, and then moved by `N_NULL_DRAWS` shifts around the circle of rows.

    The shifts are spread evenly over the whole circle. Leaving out the small ones would make p too small.
    """
    shifts = (torch.arange(N_NULL_DRAWS + 1) * n_rows / (N_NULL_DRAWS + 1)).round().long()
    return (firsts + shifts[:, None]) % n_rows


def rival_counts(decoded: Tensor, starts: Tensor, lengths: Tensor, candidates: Tensor, answers: Tensor) -> Standing:
    """Count the candidates that beat, and that tie with, the answer of each span of rows, in each of several draws.

    Args:
        decoded: (n_rows, width), about the centre. A span's embedding is the mean of its rows.
        starts: (n_draws, n_spans) first rows. A span wraps around the end.
        lengths: (n_spans,) rows.
        candidates: (n_candidates, width), distinct and about the centre. They are compared by cosine.
        answers: (n_spans,) indices into them.

    Returns:
        Counts of the shape (n_draws, n_spans).
    """
    directions = normalize(candidates)
    decoded = decoded / decoded.norm(dim=1).mean().clamp(min=1e-12)
    passes = torch.arange(len(candidates)).split(max(1, SUMS_PER_PASS // len(decoded)))

    @lru_cache(1)
    def running_sums(number: int) -> Tensor:
        """Sum the rows' scores twice around the circle, so that any span is a difference of two sums."""
        scores = linear(decoded, directions[passes[number]]).double()
        return pad(scores.repeat(2, 1).cumsum(dim=0), (0, 0, 1, 0))

    true = torch.zeros(starts.shape, dtype=torch.float64)
    for number, columns in enumerate(passes):
        sums, spans = running_sums(number), torch.isin(answers, columns)
        column, first = answers[spans] - columns[0], starts[:, spans]
        true[:, spans] = sums[first + lengths[spans], column] - sums[first, column]

    # The draws meet the same rows again and again, so each window's scores are sorted once, and then searched.
    windows, window_of = (starts * (len(decoded) + 1) + lengths).flatten().unique(return_inverse=True)
    firsts, sizes, order = windows // (len(decoded) + 1), windows % (len(decoded) + 1), window_of.argsort()
    bounds = true.flatten()[order].numpy() + np.array([[TIE], [-TIE]])
    edges, n_above = [0, *window_of.bincount().cumsum(0).tolist()], np.zeros(bounds.shape, np.float32)
    for number in range(len(passes)):
        totals = running_sums(number).numpy()
        for window, (first, size) in enumerate(zip(firsts.tolist(), sizes.tolist(), strict=True)):
            scores, asked = np.sort(totals[first + size] - totals[first]), slice(edges[window], edges[window + 1])
            n_above[:, asked] += len(scores) - scores.searchsorted(bounds[:, asked])
    better, not_worse = torch.from_numpy(n_above)[:, order.argsort()].view(2, *starts.shape)
    # The answer ties with itself.
    return Standing(better, not_worse - better - 1, torch.full_like(better, len(candidates) - 1))


def likeliest(decoded: Tensor, firsts: Tensor, lengths: Tensor, candidates: Tensor, count: int) -> Tensor:
    """Give the (n_spans, count) indices of the best candidates for each span, which starts at its row in ``firsts``.

    The other arguments are as for `rival_counts`.
    """
    directions, best = normalize(candidates), []
    for spans in torch.stack([firsts, firsts + lengths], dim=1).split(SPANS_PER_PASS):
        means = torch.stack([decoded[first:end].mean(dim=0) for first, end in spans.tolist()])
        best.append(linear(means, directions).topk(min(count, len(candidates))).indices)
    return torch.cat(best)
