"""Say how the true stimulus stands among its rivals. A fit's cross-validation and the test's scores both rank so."""

from typing import NamedTuple

from torch import Tensor


class Standing(NamedTuple):
    """These count, for each output, the rivals that score ``better`` than its truth, those ``tied``, and all."""

    better: Tensor
    tied: Tensor
    n_rivals: Tensor

    @classmethod
    def of(cls, margins: Tensor, is_rival: Tensor, tie: float = 0) -> "Standing":
        """Count from (..., n_candidates) ``margins`` of the truth over each candidate. Up to ``tie`` they are none."""
        better, tied = (margins < -tie) & is_rival, (margins.abs() <= tie) & is_rival
        return cls(better.sum(dim=-1), tied.sum(dim=-1), is_rival.sum(dim=-1))

    @property
    def rank_accuracy(self) -> Tensor:
        """Give the share of the rivals that the truth beats, or NaN without any. A tie counts half."""
        return 1 - (self.better + self.tied / 2) / self.n_rivals

    def top_k_accuracy(self, k: int) -> Tensor:
        """Give the probability that the truth is among the best ``k``, if ties are broken at random."""
        return ((k - self.better) / (self.tied + 1)).clamp(0, 1)
