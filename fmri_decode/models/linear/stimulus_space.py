"""Describe what can be shown, for all subjects alike: a space of codes, and the stimuli and captions on offer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from fmri_decode.models.captioning.support import WordSupport
from fmri_decode.models.linear.codes import Basis, CaptionSpace, recombined
from fmri_decode.models.ridge import RidgePath

CAPTION_DIMENSIONS = 256
MIN_NEW_CAPTIONS = 200


@dataclass
class StimulusSet:
    """This describes n stimuli.

    Attributes:
        captions: One for each stimulus. A blank's is empty.
        meanings: (n, n_meanings), the captions' embeddings.
        targets: (n, n_values) for each target's name, with rows of NaN where a stimulus has none.
        embeddings: The same for each of the `FeatureSpaces`.
    """

    captions: Sequence[str | None]
    meanings: Tensor
    targets: Mapping[str, Tensor]
    embeddings: Mapping[str, Tensor]


@dataclass
class Choices:
    """These are the answers on offer for a shot. A blank is among them if training had any.

    ``codes`` is (n_choices, width). ``log_prior`` and ``is_blank`` are (n_choices,).
    """

    codes: Tensor
    log_prior: Tensor
    is_blank: Tensor

    def decide(self, log_ratios: Tensor) -> Tensor:
        """Give the (n,) indices of the likeliest choices, from (n, n_choices) log likelihood ratios.

        A blank must be likelier than all else together, or it would win every doubt.
        """
        posterior = (log_ratios + self.log_prior).softmax(dim=1)
        return posterior.masked_fill(self.is_blank & (posterior <= 0.5), -1).argmax(dim=1)


@dataclass
class StimulusSpace:
    """This turns stimuli into codes, and codes back into targets.

    A code is the principal components of three parts side by side: each target's own principal components, scaled to a
    total variance of 1; the caption's features; and whether the stimulus is a blank.

    Attributes:
        bases: The principal axes of each target.
        caption_space: Gives a caption's features, if training had captions.
        joint: The principal axes of the three parts together.
        stimuli: The distinct training stimuli, as choices.
        captions: The ``texts``, as choices.
        texts: The ``n_seen`` training captions, then the recombined ones, and last a blank's if there was one.
    """

    bases: dict[str, Basis]
    caption_space: CaptionSpace | None
    joint: Basis
    stimuli: Choices
    captions: Choices | None
    texts: list[str]
    n_seen: int

    @classmethod
    def fit(cls, shown: StimulusSet, counts: Tensor, max_components: int, recombine: bool) -> "StimulusSpace":
        """Fit it to the distinct training stimuli, each shown ``counts`` times.

        With ``recombine``, captions that differ from a known one by a word are on offer too.
        """
        bases = {name: Basis.fit(values, max_components) for name, values in shown.targets.items()}
        first_row = {caption: index for index, caption in reversed(list(enumerate(shown.captions))) if caption}
        texts = sorted(first_row)
        meanings = shown.meanings[[first_row[text] for text in texts]]
        caption_space = CaptionSpace.fit(texts, meanings, CAPTION_DIMENSIONS) if texts else None
        # The joint axes and the choices are filled in below, since they need this space's own `_parts`.
        space = cls(bases, caption_space, None, None, None, texts, len(texts))  # type: ignore[arg-type]
        space.joint = Basis.fit(space._parts(shown), max_components)
        is_blank = torch.tensor([caption == "" for caption in shown.captions])
        space.stimuli = _choices(space.encode(shown), counts, is_blank)
        if caption_space:
            new_captions = recombined(texts, max(MIN_NEW_CAPTIONS, len(texts))) if recombine else []
            # A new caption's meaning is its source's, moved as the same exchange moves known captions.
            moved = [
                meanings[source] + torch.stack([meanings[b] - meanings[a] for a, b in pairs]).mean(0)
                for _, source, pairs in new_captions
            ]
            space.texts = texts + [text for text, _, _ in new_captions]
            meanings = torch.vstack([meanings, *moved])
            space.captions = space._caption_choices(shown, counts, caption_space(space.texts, meanings))
            if is_blank.any():
                space.texts.append("")
        return space

    @property
    def choices(self) -> Choices:
        """Give what a shot can be decided to be: the captions or, where there are none, the stimuli."""
        return self.captions or self.stimuli

    @cached_property
    def word_support(self) -> WordSupport:
        """This weighs words by a posterior over the `choices`."""
        return WordSupport([[text] for text in self.texts], self.choices.log_prior.exp())

    @property
    def target_axes(self) -> Tensor:
        """Give the (width, k) map from a code to the targets' part of it or, if there are none, to all of it."""
        return self.joint.axes[:, : sum(len(basis.axes) for basis in self.bases.values()) or None]

    def encode(self, shown: StimulusSet) -> Tensor:
        """Give the stimuli's (n, width) codes."""
        return (self._parts(shown) - self.joint.mean) @ self.joint.axes.T

    def decode(self, codes: Tensor) -> dict[str, Tensor]:
        """Reconstruct each target's (n, n_values) values from (n, width) codes."""
        parts, targets = codes @ self.joint.axes + self.joint.mean, {}
        for name, basis in self.bases.items():
            scores, parts = parts[:, : len(basis.axes)], parts[:, len(basis.axes) :]
            targets[name] = basis.values_of(scores)
        return targets

    def caption_of(self, choice: int) -> str | None:
        """Give the caption of an index into `choices`. It is empty for a blank, and None without captions."""
        if self.captions:
            return self.texts[choice]
        return "" if self.stimuli.is_blank[choice] else None

    def _parts(self, shown: StimulusSet) -> Tensor:
        """Put the stimuli's scaled targets, caption features and blank flag side by side, as (n, n_features)."""
        n = len(shown.captions)
        parts = [
            basis.scores_of(shown.targets[name]) if name in shown.targets else torch.zeros(n, len(basis.axes))
            for name, basis in self.bases.items()
        ]
        if self.caption_space:
            codes = self.caption_space([caption or "" for caption in shown.captions], shown.meanings)
            parts.append(codes * torch.tensor([bool(caption) for caption in shown.captions])[:, None])
        return torch.cat([*parts, torch.tensor([[float(caption == "")] for caption in shown.captions])], dim=1)

    def _caption_choices(self, shown: StimulusSet, counts: Tensor, features: Tensor) -> Choices:
        """Give each caption the code that is expected of a stimulus that has it, by ridge regression."""
        index_of = {text: index for index, text in enumerate(self.texts)}
        rows = [row for row, caption in enumerate(shown.captions) if caption]
        text_indices, stimuli = torch.tensor([index_of[shown.captions[row] or ""] for row in rows]), self.stimuli
        (codes,) = RidgePath([(features[text_indices], stimuli.codes[rows])]).predict(features, [0.01])
        codes = torch.cat([codes, stimuli.codes[stimuli.is_blank]])
        counts = torch.cat(
            [torch.bincount(text_indices, counts[rows].float(), len(features)), counts[stimuli.is_blank]]
        )
        return _choices(codes, counts, torch.arange(len(codes)) >= len(self.texts))


def _choices(codes: Tensor, counts: Tensor, is_blank: Tensor) -> Choices:
    """Give a blank its share of the ``counts`` as its prior. Of the rest, half follows them and half is even."""
    weights = torch.where(is_blank, counts, (counts + counts[~is_blank].float().mean()) / 2)
    return Choices(codes, (weights / weights.sum()).log(), is_blank)
