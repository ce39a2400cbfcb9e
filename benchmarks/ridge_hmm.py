"""A plug-in with a stronger baseline for runs than `ridge`: the same regression, cut by a hidden Markov model."""

from collections.abc import Sequence
from typing import Annotated

import torch
from torch import Tensor

from fmri_decode.lightning_modules.ridge import RidgeTask
from fmri_decode.models.losses import similarities
from fmri_decode.registry import TargetName


class HmmTask(RidgeTask):
    """The states are the training captions, and the emissions their cosines with each scan's decoded embedding.

    Transitions are counted by their type: whether they stay, and whether they leave or enter a blank.

    Args:
        sharpness: The cosines' weight against the transitions' log probabilities.
        targets: As for `ridge`.
    """

    def __init__(
        self, info, encoder, *, sharpness: float = 5.0, targets: Annotated[Sequence[str], TargetName()] = ("text",)
    ) -> None:
        super().__init__(info, encoder, targets=targets, max_rank=None)
        self.sharpness, self.counts = sharpness, torch.zeros(8)

    @classmethod
    def memory_needed(cls, options, sizes, widths) -> int:
        return super().memory_needed(options | {"max_rank": None}, sizes, widths)

    def get_extra_state(self) -> dict:
        return super().get_extra_state() | {"counts": self.counts}

    def set_extra_state(self, state: dict) -> None:
        super().set_extra_state(state)
        self.counts = state["counts"]

    def fit(self, data) -> None:
        super().fit(data)
        state_of, types = {caption: state for state, caption in enumerate(self.captions)}, self._types()
        for batch in (batch for subject in self.n_voxels for batch in data.whole("train", subject)):
            states = torch.tensor([state_of[caption] for caption in batch.labels.captions])
            for path in states.repeat_interleave(batch.labels.shot_lengths).split(batch.lengths):
                self.counts += types[path[:-1], path[1:]].bincount(minlength=8)

    def segment(self, features, batch) -> list[tuple[Tensor, None]]:
        decoded, means = self._read(self.first, batch, torch.ones(sum(batch.lengths), dtype=torch.long))
        types = self._types()
        rates = ((self.counts + 0.5) / types.flatten().bincount(minlength=8).clamp(min=1))[types]
        transitions, cuts = (rates / rates.sum(dim=1, keepdim=True)).log(), []
        for own, mean in zip(decoded.split(batch.lengths), means.split(batch.lengths), strict=True):
            emissions = self.sharpness * similarities(own - mean, self.candidates - mean[0])
            cuts.append((viterbi(emissions, transitions).diff().nonzero()[:, 0] + 1, None))
        return cuts

    def _types(self) -> Tensor:
        """Number the type of each (from, to) pair of states, from 0 to 7."""
        is_blank = torch.tensor([not caption for caption in self.captions]).long()
        return 4 * torch.eye(len(is_blank), dtype=torch.long) + 2 * is_blank[:, None] + is_blank


def viterbi(emissions: Tensor, transitions: Tensor) -> Tensor:
    """Give the likeliest (n_scans,) states from (n_scans, n_states) and (n_states, n_states) log probabilities."""
    best, came_from = emissions[0], []
    for row in emissions[1:]:
        best, previous = (best[:, None] + transitions).max(dim=0)
        best = best + row
        came_from.append(previous)
    path = [best.argmax()]
    for previous in reversed(came_from):
        path.append(previous[path[-1]])
    return torch.stack(path[::-1])
