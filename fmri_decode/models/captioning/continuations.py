"""Say which tokens may follow which. Keeping to what training text has shown makes a model of little text fluent."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from fmri_decode.models.captioning.vocabulary import END, MAX_SIZE, UNKNOWN, Vocabulary
from fmri_decode.models.captioning.word_counts import word_counts

# With fewer tokens than this for each word, the model has too little text to join phrases well.
AMPLE_TOKENS_PER_WORD = 20
# A content word may come twice if this share of the captions that have it repeat it.
MIN_REPEATED_SHARE = 0.25


class Continuations:
    """This knows what came after each two tokens of the (n, n_tokens) ``captions`` or, with little text, each three.

    A caption may also end wherever a training sentence did. It repeats no content word that is seldom repeated.
    """

    def __init__(self, captions: Tensor, vocabulary: Vocabulary) -> None:
        is_ample = (captions != END).sum() >= AMPLE_TOKENS_PER_WORD * len(vocabulary)
        self._n_context = 2 if is_ample else 3
        windows = pad(captions, (self._n_context, 0), value=END).unfold(1, self._n_context + 1, 1)
        is_inside = pad(captions[:, :-1] != END, (1, 0), value=True)
        windows = windows[is_inside & (captions != UNKNOWN)]
        contexts, following = _keys(windows[:, :-1]), windows[:, -1]
        endings = contexts[following == vocabulary.number_of(".")] * MAX_SIZE + END
        self._phrases = torch.cat([contexts * MAX_SIZE + following, endings]).unique()
        counts = word_counts(captions, len(vocabulary))
        is_seldom_repeated = (counts > 1).sum(axis=0) < MIN_REPEATED_SHARE * (counts > 0).sum(axis=0)
        self._comes_once = vocabulary.is_content & torch.from_numpy(is_seldom_repeated)

    def allowed(self, written: Tensor) -> Tensor:
        """Mark, as (n, n_words) bools, the tokens that may follow each of the (n, n_so_far) ``written`` beginnings."""
        contexts = _keys(pad(written, (self._n_context, 0), value=END)[:, -self._n_context :])
        # The phrases are sorted, so those of one context lie together.
        firsts, stops = (torch.searchsorted(self._phrases, (contexts + step) * MAX_SIZE) for step in (0, 1))
        counts = stops - firsts
        rows = torch.repeat_interleave(counts)
        places_in_context = torch.arange(len(rows)) - (counts.cumsum(0) - counts)[rows]
        allowed = torch.zeros(len(written), len(self._comes_once), dtype=torch.bool)
        allowed[rows, self._phrases[firsts[rows] + places_in_context] % MAX_SIZE] = True
        return allowed.scatter_(1, written, allowed.gather(1, written) & ~self._comes_once[written])


def _keys(contexts: Tensor) -> Tensor:
    return (contexts * MAX_SIZE ** torch.arange(contexts.shape[1])).sum(dim=1)
