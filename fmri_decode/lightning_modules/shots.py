"""The shots of a batch beside their targets, for tasks that regress on them."""

from dataclasses import dataclass, replace
from typing import Annotated

from pydantic import Field
from torch import Tensor

from fmri_decode.batch import Features, Labels, shot_means
from fmri_decode.models import losses

Share = Annotated[float, Field(ge=0, le=1)]


def shot_vectors(features: Features, shot_lengths: Tensor, tokens: bool) -> Tensor:
    return features.shots(shot_lengths) if tokens else shot_means(features.pooled, shot_lengths)


@dataclass(frozen=True)
class Shots:
    """``vectors`` (mean pooled ones, or the encoder's shot tokens) of the shots that have the named targets."""

    vectors: Tensor
    targets: dict[str, Tensor]
    ids: Tensor
    mixing: Tensor | None = None

    @classmethod
    def having(cls, names: list[str], features: Features, labels: Labels, tokens: bool = False) -> "Shots | None":
        """The targets must be of one modality, so that a shot has all of them or none."""
        if not labels.targets.keys() >= set(names):
            return None
        ids = labels.targets[names[0]].ids
        if not (known := ids >= 0).any():
            return None
        targets = {name: labels.targets[name].values[known] for name in names}
        return cls(shot_vectors(features, labels.shot_lengths, tokens)[known], targets, ids[known])

    def mixed(self, share: float, beta: float) -> "Shots":
        """With ``share`` of the vectors blended with another's (MixCo, SynMind eq. 4)."""
        if not share:
            return self
        mixing = losses.mixco(len(self.vectors), beta, share, self.vectors.device)
        return replace(self, vectors=losses.mix(mixing, self.vectors), mixing=mixing)

    def blended(self, name: str) -> Tensor:
        """A target, mixed as the vectors were."""
        return self.targets[name] if self.mixing is None else losses.mix(self.mixing, self.targets[name])
