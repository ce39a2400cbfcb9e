"""Draw candidate captions from the language model."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from fmri_decode.models.captioning.continuations import Continuations
from fmri_decode.models.captioning.language_model import CaptionLstm
from fmri_decode.models.captioning.vocabulary import END

# A caption can be cut short where the model gave its end at least this probability.
MIN_END_PROBABILITY = 0.02


@dataclass
class DrawnCaptions:
    """These are sampled captions. All three are (n, n_samples, n_tokens).

    Attributes:
        tokens: The tokens' numbers, padded with `END`.
        log_probabilities: That of each token, the first `END` included, and 0 after that.
        ending: The log probability that the caption had of ending in each token's place, or -inf where it could not.
    """

    tokens: Tensor
    log_probabilities: Tensor
    ending: Tensor

    def whole(self) -> tuple[Tensor, Tensor]:
        """Give the tokens and their (n, n_samples) log likelihoods, which are -inf for a caption that did not end."""
        return self.tokens, self.log_probabilities.sum(dim=2).where(self.tokens[..., -1] == END, -torch.inf)

    def shortest(self) -> tuple[Tensor, Tensor]:
        """Do as `whole`, with each caption cut at the first place where it might well have ended."""
        could_end = self.ending >= math.log(MIN_END_PROBABILITY)
        is_kept = could_end.cumsum(dim=2) == 0
        is_cut = pad(is_kept[..., :-1], (1, 0), value=True) & ~is_kept
        log_likelihoods = self.log_probabilities.where(is_kept, self.ending.where(is_cut, 0)).sum(dim=2)
        return self.tokens.where(is_kept, END), log_likelihoods.where(could_end.any(dim=2), -torch.inf)


def sample(
    model: CaptionLstm, embeddings: Tensor, continuations: Continuations, draws: Tensor, temperatures: Tensor
) -> DrawnCaptions:
    """Sample a caption for each of (n, n_samples, n_features) ``embeddings``, from the known ``continuations`` alone.

    All n use the same (n_samples,) ``temperatures`` and uniform ``draws`` (n_samples, n_tokens), so that none depends
    on the others in its batch.
    """
    n_samples, n_tokens = draws.shape
    context = model.context(embeddings.flatten(0, 1))
    shape = len(context), n_tokens
    captions, chosen, ending = torch.full(shape, END), torch.zeros(shape), torch.full(shape, -torch.inf)
    active, tokens, state = torch.arange(len(context)), captions[:, :1].clone(), None
    for position in range(n_tokens):
        features, state = model(tokens, context[active], state)
        allowed, samples = continuations.allowed(captions[active, :position]), active % n_samples
        log_probabilities = model.logits(features[:, 0]).log_softmax(dim=1).where(allowed, -torch.inf)
        tokens = _draw(log_probabilities / temperatures[samples, None], draws[samples, position])
        captions[active, position] = tokens[:, 0]
        chosen[active, position] = log_probabilities.gather(1, tokens)[:, 0]
        ending[active, position] = log_probabilities[:, END]
        goes_on = tokens[:, 0] != END
        active, tokens, state = active[goes_on], tokens[goes_on], (state[0][:, goes_on], state[1][:, goes_on])
        if not len(active):
            break
    return DrawnCaptions(*(values.view(-1, n_samples, n_tokens) for values in (captions, chosen, ending)))


def _draw(logits: Tensor, draws: Tensor) -> Tensor:
    """Choose (n, 1) tokens by inverting their distributions at the (n,) ``draws``, or `END` where none is allowed."""
    cumulative = logits.softmax(dim=1).cumsum(dim=1)
    tokens = torch.searchsorted(cumulative, draws[:, None] * cumulative[:, -1:])
    return tokens.masked_fill(cumulative[:, -1:].isnan(), END)
