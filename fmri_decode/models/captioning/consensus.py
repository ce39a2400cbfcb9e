"""Score how far a candidate caption agrees with the training captions, when each counts by the evidence for it."""

import scipy
import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from fmri_decode.models.captioning.vocabulary import END, MAX_SIZE
from fmri_decode.models.captioning.word_counts import distinct

# Both as in CIDEr (Vedantam et al. 2015): the longest phrase, and the spread of lengths that passes, in tokens.
MAX_ORDER = 4
LENGTH_TOLERANCE = 6


class Consensus:
    """This holds the phrases of (n, n_tokens) training ``captions``, each weighted by its rarity.

    ``owners`` (n,) numbers the stimulus that each caption describes.
    """

    def __init__(self, captions: Tensor, owners: Tensor) -> None:
        keys, n_stimuli = _phrase_keys(captions), int(owners.max()) + 1
        is_phrase = keys > 0
        self._keys, phrases = keys[is_phrase].unique(return_inverse=True)
        stimuli = owners[:, None, None].expand_as(keys)[is_phrase]
        n_stimuli_with = torch.bincount((phrases * n_stimuli + stimuli).unique() // n_stimuli)
        self._rarity = (n_stimuli / n_stimuli_with).log()
        # A stimulus counts the same however many captions it has.
        shares = 1 / torch.bincount(owners)[owners]
        values = (self._unit_weights(keys)[0] * shares[:, None, None])[is_phrase]
        self._phrases = scipy.sparse.csr_array(
            (values.numpy(), (phrases.numpy(), stimuli.numpy())), (len(self._keys), n_stimuli)
        )
        self._lengths = torch.zeros(n_stimuli, captions.shape[1])
        self._lengths.index_put_((owners, (captions != END).sum(dim=1)), shares, accumulate=True)

    def agreement(self, candidates: Tensor, weights: Tensor) -> Tensor:
        """Score (n, n_candidates, n_tokens) ``candidates`` against the stimuli under (n, n_stimuli) ``weights``.

        Returns (n, n_candidates) from 0 to 1: the expected cosine of their phrases, damped where the lengths differ.
        """
        expected = torch.from_numpy(self._phrases @ weights.T.numpy()).T
        values, phrases = self._unit_weights(_phrase_keys(candidates.flatten(0, 1)))
        products = values.view(len(weights), -1) * expected.gather(1, phrases.view(len(weights), -1))
        cosines = products.view(*candidates.shape[:2], -1).sum(dim=2) / MAX_ORDER
        gaps = (candidates != END).sum(dim=2, keepdim=True) - torch.arange(self._lengths.shape[1])
        closeness = torch.exp(-gaps.square() / (2 * LENGTH_TOLERANCE**2))
        return cosines * (closeness * (weights @ self._lengths)[:, None]).sum(dim=2)

    def _unit_weights(self, keys: Tensor) -> tuple[Tensor, Tensor]:
        """Weigh phrases so that each order has unit length, and give their numbers. New ones then count as 0."""
        phrases = torch.searchsorted(self._keys, keys.contiguous()).clamp(max=len(self._keys) - 1)
        is_known = self._keys[phrases] == keys
        rarity = torch.where(is_known, self._rarity[phrases], self._rarity.max()) * (keys > 0)
        return normalize(rarity, dim=2).mul(is_known).contiguous(), phrases


def _phrase_keys(captions: Tensor) -> Tensor:
    """Number the distinct phrases of (n, n_tokens) ``captions`` by order, as (n, MAX_ORDER, n_tokens) padded with 0."""
    windows = pad(captions, (0, MAX_ORDER - 1), value=END).unfold(1, MAX_ORDER, 1)
    keys = (windows * MAX_SIZE ** torch.arange(MAX_ORDER)).cumsum(dim=2)
    return distinct((keys * (windows != END)).transpose(1, 2))
