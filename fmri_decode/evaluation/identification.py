"""Telling the right one among N, computed exactly, for more features than memory holds."""

import tempfile
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from fmri_decode.models.onednn import linear

BLOCK_VALUES = 1 << 26


def n_way(n_rivals: Tensor, n_others: Tensor | int, n: Tensor | int, k: int = 1) -> Tensor:
    """The probability that fewer than ``k`` rivals are among ``n`` - 1 drawn without replacement from ``n_others``.

    A rival is another candidate that scores at least as high as the right one, so ties lose.
    """
    rivals, others, drawn = (torch.as_tensor(count).double()[..., None] for count in (n_rivals, n_others, n - 1))
    met = torch.arange(k)
    ways = _log_choose(rivals, met) + _log_choose(others - rivals, drawn - met) - _log_choose(others, drawn)
    return ways.exp().sum(dim=-1).clamp(max=1)


def class_rivals(scores: Tensor, true_classes: Tensor) -> Tensor:
    """(n,) from (n, n_classes) and (n, n_true): the other classes that score no lower than the best true one."""
    true = scores.gather(1, true_classes)
    best = true.amax(dim=1, keepdim=True)
    return (scores >= best).sum(dim=1) - (true >= best).sum(dim=1)


class Vectors:
    """Rows kept in a temporary file, at two bytes a value. With ``centred``, their cosines are correlations."""

    def __init__(self, centred: bool) -> None:
        self._file, self._centred = tempfile.TemporaryFile(), centred  # noqa: SIM115 - it goes with this object
        self.n_rows = self.width = 0

    def add(self, rows: Tensor) -> None:
        rows = rows.flatten(1).float()
        self.n_rows, self.width = self.n_rows + len(rows), rows.shape[1]
        rows = torch.nn.functional.normalize(rows - self._centred * rows.mean(dim=1, keepdim=True))
        # Scaled to values near 1, where half precision is at its best.
        self._file.write((rows * self.width**0.5).half().cpu().contiguous().numpy().data)

    def repeated(self, rows: np.ndarray) -> "Vectors":
        """These rows, in this order."""
        copy = Vectors(self._centred)
        copy.n_rows, copy.width = len(rows), self.width
        for row in rows.tolist():
            self._file.seek(2 * row * self.width)
            copy._file.write(self._file.read(2 * self.width))
        return copy

    def blocks(self) -> Iterator[tuple[int, Tensor]]:
        """(first row, unit vectors)."""
        step = min(2048, max(1, BLOCK_VALUES // self.width))
        for start in range(0, self.n_rows, step):
            block = np.empty((min(step, self.n_rows - start), self.width), np.float16)
            self._file.seek(2 * start * self.width)
            self._file.readinto(block.data)
            rows = torch.from_numpy(block).float()
            yield start, rows.div_(rows.norm(dim=1, keepdim=True).clamp(min=1e-12))


def rivals(queries: Vectors, candidates: Vectors, answers: np.ndarray, truths: np.ndarray) -> tuple[Tensor, Tensor]:
    """For each of several pairings, each query's cosine with its answer, and the number of its rivals.

    ``answers`` is (n_pairings, n_queries) candidates, and so are the results. Candidates with the answer's own value
    in (n_candidates,) ``truths`` are no rivals.
    """
    own, counts = [], []
    labels = torch.from_numpy(truths)
    for start, block in queries.blocks():
        cosines = torch.cat([linear(block, others) for _, others in candidates.blocks()], dim=1)
        right = torch.from_numpy(answers[:, start : start + len(block)])
        own.append(cosines.gather(1, right.T).T)
        # Equal vectors in different blocks may differ by rounding, and must still tie.
        ahead = (cosines >= own[-1][..., None] - 1e-6) & (labels != labels[right][..., None])
        counts.append(ahead.sum(dim=2))
    return torch.cat(own, dim=1), torch.cat(counts, dim=1)


def _log_choose(n: Tensor, k: Tensor) -> Tensor:
    ways = (n + 1).lgamma() - (k + 1.0).double().lgamma() - (n - k + 1).lgamma()
    return ways.masked_fill((k < 0) | (k > n), -torch.inf)
