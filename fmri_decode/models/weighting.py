"""Combine named losses into one (MindShot eq. 3)."""

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor, nn

BOUND = 3.0


class LossWeights(nn.Module):
    """This sums ``fixed[name] * loss``, where each ``learned`` loss L first becomes exp(-s) L + s.

    A bare learned multiplier would run to minus infinity. So would s once a loss reaches 0, so it is held
    within +-`BOUND`. The parameters are scalars, which the optimiser does not decay.
    """

    def __init__(self, fixed: Mapping[str, float], learned: Iterable[str]) -> None:
        super().__init__()
        self.fixed = dict(fixed)
        self.raw = nn.ParameterDict({name: nn.Parameter(torch.zeros(())) for name in learned})

    def forward(self, losses: Mapping[str, Tensor]) -> Tensor:
        terms = (self.weight(name) * loss + self.fixed[name] * self._s(name) for name, loss in losses.items())
        # Added, not stacked: a fixed weight's term may be on the CPU while a learned one's is not.
        return sum(terms, torch.zeros(()))

    def weight(self, name: str) -> Tensor:
        """Give the factor by which the named loss is multiplied at present."""
        return self.fixed[name] * torch.exp(-self._s(name))

    def _s(self, name: str) -> Tensor:
        """Give the bounded parameter s of a learned loss, and 0 for any other."""
        return BOUND * torch.tanh(self.raw[name] / BOUND) if name in self.raw else torch.zeros(())
