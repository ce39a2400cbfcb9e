"""Find where the true stimulus ranks among the others, for decoded scans as they are and moved in time."""

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from fmri_decode.evaluation.chance import N_NULL_DRAWS
from fmri_decode.models.onednn import linear
from fmri_decode.models.ranking import Standing

CANDIDATES_PER_PASS = SPANS_PER_PASS = 512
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
    passes = torch.arange(len(candidates)).split(CANDIDATES_PER_PASS)

    def running_sums(columns: Tensor) -> Tensor:
        """Sum the rows' scores twice around the circle, so that any span is a difference of two sums."""
        scores = linear(decoded, directions[columns]).double()
        return pad(scores.repeat(2, 1).cumsum(dim=0), (0, 0, 1, 0))

    true = torch.zeros(starts.shape, dtype=torch.float64)
    for columns in passes:
        sums, spans = running_sums(columns), torch.isin(answers, columns)
        column, first = answers[spans] - columns[0], starts[:, spans]
        true[:, spans] = sums[first + lengths[spans], column] - sums[first, column]
    counts = torch.zeros(3, *starts.shape)
    for columns in passes:
        sums, is_rival = running_sums(columns), answers[:, None] != columns
        for draw, first in enumerate(starts):
            margins = true[draw, :, None] - (sums[first + lengths] - sums[first])
            counts[:, draw] += torch.stack(Standing.of(margins, is_rival, TIE))
    return Standing(*counts)


def likeliest(decoded: Tensor, firsts: Tensor, lengths: Tensor, candidates: Tensor, count: int) -> Tensor:
    """Give the (n_spans, count) indices of the best candidates for each span, which starts at its row in ``firsts``.

    The other arguments are as for `rival_counts`.
    """
    directions, best = normalize(candidates), []
    for spans in torch.stack([firsts, firsts + lengths], dim=1).split(SPANS_PER_PASS):
        means = torch.stack([decoded[first:end].mean(dim=0) for first, end in spans.tolist()])
        best.append(linear(means, directions).topk(min(count, len(candidates))).indices)
    return torch.cat(best)
