"""Describe stimuli in several feature spaces, and let cross-validation say which of them the brain data follows.

A space is an embedding of captions or of pictures. Those of one modality are put side by side, each scaled to a total
variance equal to its share, and stimuli are identified by their cosine in that joined space.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fmri_decode.batch import shot_means
from fmri_decode.models.linear.calibration import rivals
from fmri_decode.models.linear.codes import Basis
from fmri_decode.models.linear.examples import Examples
from fmri_decode.models.ranking import Standing

# Weaker axes than these hardly help to tell stimuli apart, but they do show in a drawn picture.
MAX_AXES = 128
MAX_DRAWN_AXES = 256
# A modality's weight is dealt out in this many equal parts.
N_PARTS = 10
MAX_SHOTS = 1000
# Axes with less than this share of the variance are hardly whitened: what is decoded of them is mostly noise.
WHITENING_FLOOR = 0.01


@dataclass
class FeatureSpace:
    """This is one embedding of the ``modality`` "text" or "image", reduced by a ``basis``.

    ``whitening`` (k,) damps the decoded axes along which the stimuli vary most, towards which ridge shrinks.
    ``share`` is its part of its modality's joined space, and ``rank`` its own held-out rank accuracy.
    """

    modality: str
    basis: Basis
    whitening: Tensor
    share: float = 1
    rank: float | None = None


@dataclass
class FeatureSpaces:
    """These are the ``spaces`` by target name. A stimulus's features are its scores in each of them in turn."""

    spaces: dict[str, FeatureSpace]

    @classmethod
    def fit(
        cls,
        embeddings: Mapping[str, Tensor],
        modalities: Mapping[str, str],
        counts: Tensor,
        drawn: Collection[str] = (),
    ) -> "FeatureSpaces":
        """Reduce the (n, n_values) ``embeddings`` of the training stimuli, each of which was shown ``counts`` times."""
        spaces = {}
        for name, values in embeddings.items():
            basis = Basis.fit(values, MAX_DRAWN_AXES if name in drawn else MAX_AXES, counts)
            powers = basis.scores_of(values).square().sum(dim=0)
            spaces[name] = FeatureSpace(modalities[name], basis, (1 + powers / powers.sum() / WHITENING_FLOOR).rsqrt())
        return cls(spaces)

    def encode(self, embeddings: Mapping[str, Tensor], n_stimuli: int) -> Tensor:
        """Give the stimuli's (n_stimuli, n_features) features. They are 0 in a space where a stimulus has nothing."""
        parts = [
            space.basis.scores_of(embeddings[name]) if name in embeddings else torch.zeros(n_stimuli, width)
            for (name, space), width in zip(self.spaces.items(), self._widths, strict=True)
        ]
        return torch.cat([torch.zeros(n_stimuli, 0), *parts], dim=1)

    def decode(self, features: Tensor) -> dict[str, Tensor]:
        """Turn (n, n_features) back into each space's (n, n_values) embeddings."""
        return {name: self.spaces[name].basis.values_of(part) for name, part in self.parts(features).items()}

    def parts(self, features: Tensor) -> dict[str, Tensor]:
        """Divide (n, n_features) into each space's (n, k) scores."""
        return dict(zip(self.spaces, features.split(self._widths, dim=1) if self.spaces else (), strict=True))

    def regressed(self, whitened: Tensor, name: str) -> Tensor:
        """Give one space's (n, n_values) embeddings as ridge estimated them, from ``whitened`` features."""
        space = self.spaces[name]
        return space.basis.values_of(self.parts(whitened)[name] / space.whitening)

    def whitened(self, decoded: Tensor) -> Tensor:
        """Apply each space's `FeatureSpace.whitening` to (n, n_features)."""
        return decoded * torch.cat([space.whitening for space in self.spaces.values()]) if self.spaces else decoded

    def joined(self, features: Tensor, modality: str) -> Tensor:
        """Take (n, n_features) to the joined space of a ``modality``, which has no columns if there is none."""
        parts = self.parts(features)
        scaled = [parts[name] * space.share**0.5 for name, space in self.of(modality).items() if space.share]
        return torch.cat([features[:, :0], *scaled], dim=1)

    def of(self, modality: str) -> dict[str, FeatureSpace]:
        """Give the spaces of one modality."""
        return {name: space for name, space in self.spaces.items() if space.modality == modality}

    def weigh(self, subjects: Sequence[tuple[Examples, Tensor]]) -> None:
        """Set the shares and ranks, from each subject's examples and their held-out (n_rows, n_features) features.

        Each part of the weight goes to the space that then gives the best rank accuracy, as in ensemble selection
        (Caruana et al. 2004). A space that never helps gets none, and need not be loaded to identify.
        """
        for spaces in filter(None, map(self.of, ("text", "image"))):
            contests = [self._contest(list(spaces), *subject) for subject in subjects]
            alone, parts = torch.eye(len(spaces)), torch.zeros(len(spaces))

            def rank_under(weights: Tensor, contests: list[_Contest] = contests) -> float:
                return float(torch.cat([contest.ranks(weights) for contest in contests]).nanmean())

            for _ in range(N_PARTS):
                parts = max(parts + alone, key=rank_under)
            for space, n_parts, weights in zip(spaces.values(), parts.tolist(), alone, strict=True):
                space.share, space.rank = n_parts / N_PARTS, None if math.isnan(rank := rank_under(weights)) else rank

    @property
    def _widths(self) -> list[int]:
        return [len(space.basis.axes) for space in self.spaces.values()]

    def _contest(self, names: Sequence[str], examples: Examples, held_out: Tensor) -> "_Contest":
        """Compare some of a subject's held-out shots with each other's stimuli, in each of the named spaces."""
        true = self.parts(examples.features)
        decoded = self.parts(self.whitened(shot_means(held_out - held_out.mean(dim=0), examples.lengths)))
        joined = torch.cat([true[name] for name in names], dim=1)
        shots = joined.any(dim=1).nonzero()[:, 0]
        shots = shots[:: 1 + len(shots) // MAX_SHOTS]
        return _Contest(
            products=torch.stack([decoded[name][shots] @ true[name][shots].T for name in names], dim=-1),
            powers=torch.stack([true[name][shots].square().sum(dim=1) for name in names], dim=-1),
            is_rival=rivals(joined[shots], examples.folds()[shots], torch.arange(len(shots))),
        )


@dataclass
class _Contest:
    """These are the (n, n, n_spaces) ``products`` of decoded and true features, and the true ones' ``powers``."""

    products: Tensor
    powers: Tensor
    is_rival: Tensor

    def ranks(self, weights: Tensor) -> Tensor:
        """Give the (n,) rank accuracies in the space that is joined with these (n_spaces,) ``weights``."""
        scores = self.products @ weights / (self.powers @ weights).sqrt().clamp(min=1e-12)
        return Standing.of(scores.diagonal()[:, None] - scores, self.is_rival).rank_accuracy
