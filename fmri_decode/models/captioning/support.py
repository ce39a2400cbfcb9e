"""Measure how far the scans support each word of a caption."""

from collections.abc import Callable, Sequence

import numpy as np
import scipy
import torch
from torch import Tensor

from fmri_decode.io.text import content_words

# A word that nearly every caption has, as in "a photo of ...", claims nothing.
MAX_PRIOR = 0.95


class WordSupport:
    """This knows which stimuli have each word in any of their ``captions``, and their (n_stimuli,) ``prior``."""

    def __init__(self, captions: Sequence[Sequence[str]], prior: Tensor) -> None:
        self._numbers: dict[str, int] = {}
        pairs = [
            (self._numbers.setdefault(word, len(self._numbers)), stimulus)
            for stimulus, references in enumerate(captions)
            for word in content_words("\n".join(references))
        ]
        # The last row is for any word that no stimulus has.
        shape, places = (len(self._numbers) + 1, len(prior)), np.array(pairs, int).reshape(-1, 2).T
        self._has_word = scipy.sparse.csr_array((np.ones(len(pairs), np.float32), tuple(places)), shape)
        self._priors = self._has_word @ prior.numpy()

    def of(
        self,
        caption: str,
        posterior: Tensor | None,
        doubt: float,
        calibrated: Callable[[Tensor], list[float]] | None = None,
    ) -> dict[str, float]:
        """Give each content word's support under the (n_stimuli,) ``posterior``, or 0 if there is none to trust.

        Support is the share of the way to certainty that the word's ``calibrated`` probability has come, from its
        prior or from the ``doubt``, whichever is higher.
        """
        words = [word for word in content_words(caption) if self._priors[self._numbers.get(word, -1)] <= MAX_PRIOR]
        if posterior is None or not words:
            return dict.fromkeys(words, 0.0)
        rows = [self._numbers.get(word, -1) for word in words]
        after, before = self._has_word[rows] @ posterior.numpy(), self._priors[rows].clip(min=doubt)
        after = np.array(calibrated(torch.from_numpy(after))) if calibrated else after
        return dict(zip(words, ((after - before) / (1 - before)).clip(0, 1).tolist(), strict=True))

    def outcomes(self, posteriors: Tensor, true: Tensor, n_words: int) -> Tensor:
        """List the ``n_words`` that each of (n, n_stimuli) ``posteriors`` raises most, for the (n,) ``true`` stimuli.

        The result is (n x n_words, 2): a word's probability, and 1 if the true stimulus has it.
        """
        probabilities = torch.from_numpy(self._has_word @ posteriors.T.numpy()).T
        words = (probabilities - torch.from_numpy(self._priors)).topk(min(n_words, len(self._priors))).indices
        is_right = torch.from_numpy(self._has_word[:, true.numpy()].toarray()).T
        return torch.stack([probabilities.gather(1, words), is_right.gather(1, words)], dim=-1).view(-1, 2)
