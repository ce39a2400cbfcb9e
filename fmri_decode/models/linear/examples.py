"""Hold one subject's labelled scans, and the signals that are decoded from scans."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

N_FOLDS = 6


@dataclass
class Examples:
    """These are labelled (n_rows, n_voxels) ``scans`` in consecutive shots, or groups of repeats, of these ``lengths``.

    Attributes:
        codes: (n_shots, width), in the `StimulusSpace`.
        meanings: (n_shots, n_meanings), the captions' embeddings about their training mean; 0 where there is none.
        captions: One for each shot. A blank's is empty.
        samples: The number of shots in each run, clip or stimulus.
        repeats: For each sample, the number of recordings that were averaged.
        names: For each sample, a rising number that its other showings share.
        moments: (n_rows,) hashes that are equal wherever any subject saw the same thing at the same time of a run.
        places: (n_rows,) hashes of the run's name and the time in it, which need no labels.
    """

    scans: Tensor
    lengths: Tensor
    codes: Tensor
    meanings: Tensor
    captions: list[str | None]
    samples: list[int]
    repeats: list[int]
    names: list[int]
    moments: Tensor
    places: Tensor

    @property
    def sample_lengths(self) -> list[int]:
        """Count the rows in each sample."""
        ends = self.lengths.cumsum(dim=0)[torch.tensor(self.samples).cumsum(dim=0) - 1]
        return ends.diff(prepend=ends.new_zeros(1)).tolist()

    @property
    def regressands(self) -> Tensor:
        """Join the codes and meanings, which are predicted from the voxels, as (n_shots, width + n_meanings)."""
        return torch.cat([self.codes, self.meanings], dim=1)

    def per_row(self, per_shot: Tensor) -> Tensor:
        """Repeat (n_shots, ...) values for each row of their shot."""
        return per_shot.repeat_interleave(self.lengths, 0)

    def folds(self) -> Tensor:
        """Assign each shot a fold for cross-validation, as (n_shots,) numbers.

        Consecutive names stay together. With fewer than three names, or one that has most of the shots, a fold is
        the same contiguous part of each run.
        """
        names = torch.tensor(self.names).repeat_interleave(torch.tensor(self.samples))
        n_names = self.names[-1] + 1
        if n_names < 3 or 2 * names.bincount().max() > len(names):
            return torch.cat([torch.arange(n_shots) * min(n_shots, N_FOLDS) // n_shots for n_shots in self.samples])
        n_folds = n_names if n_names < 2 * N_FOLDS else N_FOLDS
        return names * n_folds // n_names


@dataclass
class Signals:
    """These are the noisy estimates that linear maps give for each row of scans. They are alike for all subjects.

    ``codes`` and ``meanings`` are as in `Examples`. ``shared`` is (n_rows, n_components) in the `SharedSpace`. The
    last two may have no columns.
    """

    codes: Tensor
    meanings: Tensor
    shared: Tensor

    @classmethod
    def of(cls, regressands: Tensor, width: int, shared: Tensor | None = None) -> "Signals":
        """Divide estimates of `Examples.regressands` into their two parts."""
        return cls(regressands[:, :width], regressands[:, width:], regressands[:, :0] if shared is None else shared)

    @classmethod
    def combined(cls, parts: Sequence["Signals"], combine: Callable[[list[Tensor]], Tensor]) -> "Signals":
        """Apply ``combine``, such as `torch.cat`, to each kind of signal in turn."""
        return cls(*(combine(list(same)) for same in zip(*(vars(part).values() for part in parts), strict=True)))

    @property
    def embeddings(self) -> Tensor:
        """Give the vectors by which stimuli are told apart: the meanings or, without those, the codes."""
        return self.meanings if self.meanings.shape[1] else self.codes

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Tensor | slice) -> "Signals":
        return Signals(self.codes[rows], self.meanings[rows], self.shared[rows])

    def split(self, sizes: Sequence[int]) -> list["Signals"]:
        """Divide the rows into consecutive samples of these ``sizes``."""
        return [self[rows] for rows in torch.arange(len(self)).split(list(sizes))]
