"""Find the caption nearest to a decoded embedding, for content whose captions do not recur."""

from dataclasses import dataclass

from torch import Tensor
from torch.nn.functional import normalize


@dataclass
class CaptionIndex:
    """This holds ``directions`` (n_texts, n_meanings): unit vectors to each caption in the joined space of text.

    ``typical`` is the row of the training caption that is most like all the others. ``topic_gains`` (n_meanings,) are
    larger for the axes along which the captions vary more.
    """

    directions: Tensor
    typical: int
    topic_gains: Tensor

    @classmethod
    def fit(cls, meanings: Tensor, typical: int) -> "CaptionIndex":
        """Index the captions' (n_texts, n_meanings) ``meanings``, which are about the training mean."""
        variances = meanings.square().mean(dim=0)
        return cls(normalize(meanings), typical, (1 + variances / (variances.mean() + 1e-12)).sqrt())

    def similarities(self, decoded: Tensor, by_topic: bool) -> Tensor:
        """Give the (n, n_texts) cosines with ``decoded`` meanings. A weak signal holds only the broad topic."""
        gains = self.topic_gains if by_topic else 1
        return normalize(decoded * gains) @ normalize(self.directions * gains).T
