"""Hold the captions that a recipe knows, with their places in the space of meanings."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from fmri_decode.models.captioning.support import WordSupport
from fmri_decode.models.low_rank import skew_signs

# The root mean square length of the features, at which the language model learns readily.
FEATURE_LENGTH = 4


@dataclass
class Corpus:
    """This holds the ``captions`` of each stimulus, and its (n_stimuli, n_features) ``features``.

    ``axes`` (n_meanings, n_features) take an embedding about the training mean to its features. ``classes`` are the
    captions that recur among the others, such as that of a fixation cross, and are never reworded.
    """

    captions: list[list[str]]
    axes: Tensor
    features: Tensor
    classes: list[str]

    @classmethod
    def of(cls, captions: list[list[str]], meanings: Tensor, axes: Tensor, classes: list[str]) -> "Corpus":
        """Project the stimuli's centred (n_stimuli, n_meanings) ``meanings`` on the ``axes``, which are rescaled."""
        features = meanings @ axes
        axes = axes * skew_signs(features) * FEATURE_LENGTH / features.square().sum(dim=1).mean().sqrt()
        return cls(captions, axes, meanings @ axes, classes)

    @cached_property
    def word_support(self) -> WordSupport:
        """Give what weighs a caption's words by a posterior over the stimuli, whose prior is even."""
        return WordSupport(self.captions, torch.full((len(self.captions),), 1 / len(self.captions)))

    @cached_property
    def topic_gains(self) -> Tensor:
        """Weigh each feature by how much the captions vary in it, against an even spread over the whole embedding."""
        variances = self.features.var(dim=0)
        return (1 + variances / variances.sum() * len(self.axes)).sqrt()
