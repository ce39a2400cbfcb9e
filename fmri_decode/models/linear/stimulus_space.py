"""What can be shown, as all subjects share it: a space of codes, and the stimuli and captions to choose among."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from fmri_decode.models.captioning.support import WordSupport
from fmri_decode.models.linear.caption_index import CaptionIndex
from fmri_decode.models.linear.codes import CaptionSpace, principal_axes, recombined
from fmri_decode.models.ridge import RidgePath

CAPTION_DIMENSIONS = 256
MIN_NEW_CAPTIONS = 200
MAX_ROWS_FOR_AXES = 4096


@dataclass
class StimulusSet:
    """Some stimuli. A blank's caption is empty. ``targets`` are (n, width), with rows of NaN where there is none.

    ``meanings`` (n, width) are the captions' embeddings.
    """

    captions: Sequence[str | None]
    meanings: Tensor
    targets: Mapping[str, Tensor]


@dataclass
class Choices:
    """``codes`` is (n, width). A blank is among them if training had any."""

    codes: Tensor
    log_prior: Tensor
    is_blank: Tensor

    def decide(self, log_ratios: Tensor) -> Tensor:
        """(n,) from (n, n_choices). A blank must be likelier than all else together, or it would win every doubt."""
        posterior = (log_ratios + self.log_prior).softmax(dim=1)
        return posterior.masked_fill(self.is_blank & (posterior <= 0.5), -1).argmax(dim=1)


@dataclass
class Basis:
    """A target's ``mean``, and its principal ``axes`` (k, width), along which it spreads by ``scale`` in all."""

    mean: Tensor
    axes: Tensor
    scale: float


@dataclass
class StimulusSpace:
    """A code is the principal components (``joint``) of a stimulus's targets, its caption and whether it is blank.

    ``texts`` go with ``captions``; those from ``n_seen`` on are recombined. ``index`` has their embeddings.
    """

    bases: dict[str, Basis]
    caption_space: CaptionSpace | None
    joint: Basis
    stimuli: Choices
    captions: Choices | None
    texts: list[str]
    n_seen: int
    index: CaptionIndex | None = None

    @classmethod
    def fit(cls, shown: StimulusSet, counts: Tensor, most: int, recombine: bool) -> "StimulusSpace":
        """From distinct training stimuli, each shown ``counts`` times."""
        bases = {name: _basis(values[values[:, 0].isfinite()], most) for name, values in shown.targets.items()}
        first = {caption: index for index, caption in reversed(list(enumerate(shown.captions))) if caption}
        texts = sorted(first)
        meanings = shown.meanings[[first[text] for text in texts]]
        caption_space = CaptionSpace.fit(texts, meanings, CAPTION_DIMENSIONS) if texts else None
        space = cls(bases, caption_space, None, None, None, texts, len(texts))  # type: ignore[arg-type]
        space.joint = _basis(space._parts(shown), most)
        is_blank = torch.tensor([caption == "" for caption in shown.captions])
        space.stimuli = _choices(space.encode(shown), counts, is_blank)
        if caption_space:
            new = recombined(texts, max(MIN_NEW_CAPTIONS, len(texts))) if recombine else []
            # A new caption's meaning is its source's, moved as the same exchange moves known captions.
            moved = [
                meanings[i] + torch.stack([meanings[b] - meanings[a] for a, b in pairs]).mean(0) for _, i, pairs in new
            ]
            space.texts = texts + [text for text, _, _ in new]
            meanings = torch.vstack([meanings, *moved])
            space.captions = space._caption_choices(shown, counts, caption_space(space.texts, meanings))
            if meanings.shape[1]:
                has_caption = torch.tensor([bool(caption) for caption in shown.captions])
                space.index = CaptionIndex.fit(meanings, len(texts), shown.meanings[has_caption], counts[has_caption])
            space.texts += [""] * bool(is_blank.any())
        return space

    @property
    def choices(self) -> Choices:
        """What a shot is decided to be: one of the captions or, where there are none, of the stimuli."""
        return self.captions or self.stimuli

    @cached_property
    def word_support(self) -> WordSupport:
        """This weighs words by a posterior over the `choices`."""
        return WordSupport([[text] for text in self.texts], self.choices.log_prior.exp())

    @property
    def target_axes(self) -> Tensor:
        """(width, k): from a code to the targets' part of it or, if there are none, to all of it."""
        return self.joint.axes[:, : sum(len(basis.axes) for basis in self.bases.values()) or None]

    def encode(self, shown: StimulusSet) -> Tensor:
        """(n, width) codes."""
        return (self._parts(shown) - self.joint.mean) @ self.joint.axes.T

    def meanings_of(self, shown: StimulusSet) -> Tensor:
        """Give the (n, n_meanings) captions' embeddings about their training mean, and 0 where there is no caption."""
        if self.index is None:
            return shown.meanings[:, :0]
        return (shown.meanings - self.index.centre) * torch.tensor([bool(c) for c in shown.captions])[:, None]

    def decode(self, codes: Tensor) -> dict[str, Tensor]:
        """Each target's (n, width) values."""
        parts, found = codes @ self.joint.axes + self.joint.mean, {}
        for name, basis in self.bases.items():
            own, parts = parts[:, : len(basis.axes)], parts[:, len(basis.axes) :]
            found[name] = basis.mean + basis.scale * own @ basis.axes
        return found

    def caption_of(self, choice: int) -> str | None:
        """Of an index into `choices`."""
        return self.texts[choice] if self.captions else "" if self.stimuli.is_blank[choice] else None

    def _parts(self, shown: StimulusSet) -> Tensor:
        n = len(shown.captions)
        parts = [
            (shown.targets[name] - basis.mean).nan_to_num() @ basis.axes.T / basis.scale
            if name in shown.targets
            else torch.zeros(n, len(basis.axes))
            for name, basis in self.bases.items()
        ]
        if self.caption_space:
            codes = self.caption_space([caption or "" for caption in shown.captions], shown.meanings)
            parts.append(codes * torch.tensor([bool(caption) for caption in shown.captions])[:, None])
        return torch.cat([*parts, torch.tensor([[float(caption == "")] for caption in shown.captions])], dim=1)

    def _caption_choices(self, shown: StimulusSet, counts: Tensor, features: Tensor) -> Choices:
        """Each caption's code is the one expected of a stimulus that has it."""
        number = {text: index for index, text in enumerate(self.texts)}
        rows = [row for row, caption in enumerate(shown.captions) if caption]
        own, stimuli = torch.tensor([number[shown.captions[row] or ""] for row in rows]), self.stimuli
        (codes,) = RidgePath([(features[own], stimuli.codes[rows])]).predict(features, [0.01])
        codes = torch.cat([codes, stimuli.codes[stimuli.is_blank]])
        counts = torch.cat([torch.bincount(own, counts[rows].float(), len(features)), counts[stimuli.is_blank]])
        return _choices(codes, counts, torch.arange(len(codes)) >= len(self.texts))


def _basis(values: Tensor, most: int) -> Basis:
    axes, variances = principal_axes(values[:: -(-len(values) // MAX_ROWS_FOR_AXES)] - values.mean(dim=0), most)
    return Basis(values.mean(dim=0), axes, max(1e-6, float(variances.sum().sqrt())))


def _choices(codes: Tensor, counts: Tensor, is_blank: Tensor) -> Choices:
    """A blank's prior is its share of the ``counts``. Of the rest, half follows them and half is even."""
    weights = torch.where(is_blank, counts, (counts + counts[~is_blank].float().mean()) / 2)
    return Choices(codes, (weights / weights.sum()).log(), is_blank)
