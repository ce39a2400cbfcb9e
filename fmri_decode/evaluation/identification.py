"""Compute N-way identification exactly, for more features than memory holds."""

import tempfile
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from fmri_decode.models.onednn import linear

BLOCK_VALUES = 1 << 26


def n_way(n_rivals: Tensor, n_others: Tensor | int, n: Tensor | int, k: int = 1) -> Tensor:
    """Give the probability that the right candidate is in the top ``k`` of ``n``, over all draws of the others.

    A rival is another candidate that scores at least as high as the right one, so ties lose. With R rivals among M
    others, of which n - 1 are drawn without replacement, the probability is hypergeometric:

    P = sum over j < k of C(R, j) C(M - R, n - 1 - j) / C(M, n - 1).
    """
    rivals, others, drawn = (torch.as_tensor(count).double()[..., None] for count in (n_rivals, n_others, n - 1))
    n_rivals_drawn = torch.arange(k)
    log_ways = _log_choose(rivals, n_rivals_drawn) + _log_choose(others - rivals, drawn - n_rivals_drawn)
    log_probabilities = log_ways - _log_choose(others, drawn)
    return log_probabilities.exp().sum(dim=-1).clamp(max=1)


def class_rivals(scores: Tensor, true_classes: Tensor) -> Tensor:
    """Count, for each row, the other classes that score no lower than the best true class.

    ``scores`` is (n, n_classes), ``true_classes`` is (n, n_true), and the result is (n,).
    """
    true = scores.gather(1, true_classes)
    best = true.amax(dim=1, keepdim=True)
    return (scores >= best).sum(dim=1) - (true >= best).sum(dim=1)


class Vectors:
    """This keeps normalised rows in a temporary file, at two bytes a value.

    With ``centred``, each row loses its mean first, so that the cosine of two rows is their correlation.
    """

    def __init__(self, centred: bool) -> None:
        self._file, self._centred = tempfile.TemporaryFile(), centred  # noqa: SIM115 - it goes with this object
        self.n_rows = self.width = 0

    def add(self, rows: Tensor) -> None:
        """Flatten, normalise and append (n, ...) rows."""
        rows = rows.flatten(1).float()
        self.n_rows, self.width = self.n_rows + len(rows), rows.shape[1]
        rows = torch.nn.functional.normalize(rows - self._centred * rows.mean(dim=1, keepdim=True))
        # Scaled to values near 1, where half precision is at its best.
        self._file.write((rows * self.width**0.5).half().cpu().contiguous().numpy().data)

    def repeated(self, rows: np.ndarray) -> "Vectors":
        """Copy the rows with these indices, in this order. An index may occur several times."""
        copy = Vectors(self._centred)
        copy.n_rows, copy.width = len(rows), self.width
        for row in rows.tolist():
            self._file.seek(2 * row * self.width)
            copy._file.write(self._file.read(2 * self.width))
        return copy

    def blocks(self) -> Iterator[tuple[int, Tensor]]:
        """Yield the rows block by block, as the first row's index and (n, width) unit vectors."""
        step = min(2048, max(1, BLOCK_VALUES // self.width))
        for start in range(0, self.n_rows, step):
            block = np.empty((min(step, self.n_rows - start), self.width), np.float16)
            self._file.seek(2 * start * self.width)
            self._file.readinto(block.data)
            rows = torch.from_numpy(block).float()
            yield start, rows.div_(rows.norm(dim=1, keepdim=True).clamp(min=1e-12))


def rivals(queries: Vectors, candidates: Vectors, answers: np.ndarray, truths: np.ndarray) -> tuple[Tensor, Tensor]:
    """Give each query's cosine with its answer and the number of its rivals, under each of several pairings.

    ``answers`` is (n_pairings, n_queries) candidates, and so are the results. Candidates with the answer's own value
    in (n_candidates,) ``truths`` are no rivals.
    """
    answer_cosines, counts = [], []
    labels = torch.from_numpy(truths)
    for start, block in queries.blocks():
        cosines = torch.cat([linear(block, others) for _, others in candidates.blocks()], dim=1)
        block_answers = torch.from_numpy(answers[:, start : start + len(block)])
        answer_cosines.append(cosines.gather(1, block_answers.T).T)
        # Equal vectors in different blocks may differ by rounding, and must still tie.
        is_rival = (cosines >= answer_cosines[-1][..., None] - 1e-6) & (labels != labels[block_answers][..., None])
        counts.append(is_rival.sum(dim=2))
    return torch.cat(answer_cosines, dim=1), torch.cat(counts, dim=1)


def _log_choose(n: Tensor, k: Tensor) -> Tensor:
    """Give log C(n, k), which is minus infinity where no such choice exists."""
    log_ways = (n + 1).lgamma() - (k + 1.0).double().lgamma() - (n - k + 1).lgamma()
    return log_ways.masked_fill((k < 0) | (k > n), -torch.inf)
