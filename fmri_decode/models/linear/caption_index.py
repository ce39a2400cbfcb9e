"""Find the caption nearest to a decoded embedding, for content whose captions do not recur."""

import math
from dataclasses import dataclass

from torch import Tensor
from torch.nn.functional import normalize

from fmri_decode.models.linear.codes import principal_axes

# Directions with less variance than this many times the mean are hardly whitened: they hold mostly noise.
WHITENING_FLOOR = 3
MAX_AXES = 128
MAX_ROWS = 4096
N_NEIGHBOURS = 10


@dataclass
class CaptionIndex:
    """This holds ``directions`` (n_texts, n_meanings): unit vectors from the training ``centre`` to each caption.

    ``typical`` is the row of the training caption that is most like all the others. The training captions vary along
    the principal ``axes`` (k, n_meanings) by these ``variances`` (k,), relative to the mean over all directions.
    """

    centre: Tensor
    directions: Tensor
    typical: int
    axes: Tensor
    variances: Tensor

    @classmethod
    def fit(cls, texts: Tensor, n_seen: int, shown: Tensor, counts: Tensor) -> "CaptionIndex":
        """Index the embeddings of the ``texts``, of which the first ``n_seen`` are from training.

        ``shown`` (n, n_meanings) are those of the training stimuli, each presented ``counts`` times.
        """
        centre = counts.float() @ shown / counts.sum()
        centred = shown[:: math.ceil(len(shown) / MAX_ROWS)] - centre
        axes, variances = principal_axes(centred, MAX_AXES)
        typical = int((normalize(texts[:n_seen]) @ centre).argmax())
        return cls(centre, normalize(texts - centre), typical, axes, variances / (centred.square().mean() + 1e-12))

    def whitened(self, meanings: Tensor) -> Tensor:
        """Damp the directions of (n, n_meanings) in which captions vary most, towards which ridge shrinks."""
        return self._rescaled(meanings, (1 + self.variances / WHITENING_FLOOR).rsqrt())

    def nearest(self, embeddings: Tensor, hubness: Tensor | None) -> Tensor:
        """Give the row of the nearest caption to each of (n, n_meanings) ``embeddings``, which are about the centre.

        A strong signal is matched by its cosine. A weak one, for which the ``hubness`` is given, holds only the broad
        topic. It is matched in that, and a caption that is near to everything is set back.
        """
        if hubness is None:
            return (embeddings @ self.directions.T).argmax(dim=1)
        return (self._topic_similarities(embeddings) - hubness / 2).argmax(dim=1)

    def hubness(self, embeddings: Tensor) -> Tensor:
        """Measure how near each caption is to everything, as (n_texts,).

        This is its mean similarity to its nearest held-out ``embeddings``, as in cross-domain similarity local
        scaling (CSLS).
        """
        similarities = self._topic_similarities(embeddings[:: math.ceil(len(embeddings) / MAX_ROWS)])
        return similarities.topk(min(N_NEIGHBOURS, len(similarities)), dim=0).values.mean(dim=0)

    def _topic_similarities(self, embeddings: Tensor) -> Tensor:
        """Give (n, n_texts) cosines in which each direction counts by how much the training captions vary along it."""
        gains = (1 + self.variances).sqrt()
        return normalize(self._rescaled(embeddings, gains)) @ normalize(self._rescaled(self.directions, gains)).T

    def _rescaled(self, vectors: Tensor, gains: Tensor) -> Tensor:
        """Multiply the part of the ``vectors`` along each principal axis by its gain, and leave the rest."""
        return vectors + (vectors @ self.axes.T * (gains - 1)) @ self.axes
