"""Measure how far the scans support each word of a caption."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from fmri_decode.io.text import content_words

# A word that nearly every caption has, as in "a photo of ...", claims nothing.
MAX_PRIOR = 0.95


class WordSupport:
    """This knows which stimuli have each word in any of their ``captions``, and their (n_stimuli,) ``prior``."""

    def __init__(self, captions: Sequence[Sequence[str]], prior: Tensor) -> None:
        self._prior = prior
        self._stimuli_with: dict[str, list[int]] = defaultdict(list)
        for stimulus, references in enumerate(captions):
            for word in content_words("\n".join(references)):
                self._stimuli_with[word].append(stimulus)

    def of(self, caption: str, posterior: Tensor | None) -> dict[str, float]:
        """Give each content word's support under the (n_stimuli,) ``posterior``, or 0 if there is none to trust.

        Support is the share of the way from the word's prior probability to certainty that the scans have moved it.
        """
        support = {}
        for word in content_words(caption):
            stimuli = torch.tensor(self._stimuli_with.get(word, []), dtype=torch.long)
            before = float(self._prior[stimuli].sum())
            after = before if posterior is None else float(posterior[stimuli].sum())
            if before <= MAX_PRIOR:
                support[word] = min(1.0, max(0.0, (after - before) / (1 - before)))
        return support
