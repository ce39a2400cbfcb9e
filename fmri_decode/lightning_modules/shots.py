"""The shots of a batch beside their targets, for tasks that regress on them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

from pydantic import Field
from torch import Tensor

from fmri_decode.batch import Batch, Features, Labels, shot_means
from fmri_decode.distributed import collectives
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
    seeds: Sequence[int] = ()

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

    @classmethod
    def of_all_processes(
        cls, names: list[str], features: Features, batch: Batch, labels: Labels, tokens: bool = False
    ) -> "Shots | None":
        """Those of the whole training batch, with their gradients. Each process then computes its `split.own` rows."""
        if not labels.targets.keys() >= set(names):
            return None
        ids = labels.targets[names[0]].ids
        known = ids >= 0
        seeds = collectives.all_gather_object(batch.seeds_of(labels.shot_lengths)[known.cpu()].tolist())
        if not any(lengths := list(map(len, seeds))):
            return None
        vectors = collectives.gather(shot_vectors(features, labels.shot_lengths, tokens)[known], lengths)
        targets = {name: collectives.gather(_rows(labels.targets[name].values, known), lengths) for name in names}
        return cls(vectors, targets, collectives.gather(ids[known], lengths), seeds=[s for own in seeds for s in own])

    @property
    def split(self) -> collectives.Split:
        return collectives.Split(len(self.ids))

    def mixed(self, share: float, beta: float) -> "Shots":
        """With ``share`` of the vectors blended with another's (MixCo, SynMind eq. 4)."""
        if not share:
            return self
        mixing = losses.mixco(len(self.vectors), beta, share, self.vectors.device, self.seeds[0])
        return replace(self, vectors=losses.mix(mixing, self.vectors), mixing=mixing)

    def blended(self, name: str) -> Tensor:
        """The own rows of a target, mixed as the vectors were."""
        target, own = self.targets[name], self.split.own
        return target[own] if self.mixing is None else losses.mix(self.mixing[own], target)


def _rows(values: Tensor, known: Tensor) -> Tensor:
    return values if known.all() else values[known]
