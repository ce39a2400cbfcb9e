"""Put the shots of a batch beside their targets, for tasks that regress on them."""

from dataclasses import dataclass, replace
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from fmri_decode.batch import Batch, Features, Labels, shot_means
from fmri_decode.distributed.whole_batch import gather, gather_means
from fmri_decode.models import losses

Share = Annotated[float, Field(ge=0, le=1)]


def shot_vectors(features: Features, shot_lengths: Tensor, tokens: bool) -> Tensor:
    """Give each shot's ``tokens`` from the encoder or, if that is false, the mean of its scans' pooled vectors."""
    return features.shots(shot_lengths) if tokens else shot_means(features.pooled, shot_lengths)


@dataclass(frozen=True)
class HeldOutShots:
    """This holds the `shot_vectors` of the shots that have some ``targets``. Repeats have equal ``ids``."""

    vectors: Tensor
    targets: dict[str, Tensor]
    ids: Tensor

    @classmethod
    def having(
        cls, names: list[str], features: Features, labels: Labels, tokens: bool = False
    ) -> "HeldOutShots | None":
        """Select those with the named targets, which must be of one modality so that a shot has all or none."""
        if not labels.targets.keys() >= set(names):
            return None
        ids = labels.targets[names[0]].ids
        if not (known := ids >= 0).any():
            return None
        targets = {name: labels.targets[name].values[known] for name in names}
        return cls(shot_vectors(features, labels.shot_lengths, tokens)[known], targets, ids[known])


@dataclass(frozen=True)
class TrainingShots:
    """This holds one process's shots of a training batch, and leads from them to the whole batch's losses.

    A process that has none holds one stand-in, which counts for nothing, so that all processes run the same layers.

    Attributes:
        vectors: (n_rows, ...) from the encoder, after MixCo.
        seeds: One for each row, the same in any process.
        n_shots: How many rows count: all of them, or none.
        ids: Of the whole batch's shots, equal for repeats of a stimulus.
        mixing: MixCo's matrix for the whole batch, if it is on.
    """

    vectors: Tensor
    seeds: list[int]
    n_shots: int
    ids: Tensor
    _targets: dict[str, Tensor]
    _pairs: list[int]
    mixing: Tensor | None = None
    _local_mixing: Tensor | None = None

    @classmethod
    def having(
        cls, names: list[str], features: Features, batch: Batch, labels: Labels, tokens: bool = False
    ) -> "TrainingShots | None":
        """Select as `HeldOutShots.having` does. It gives None only if no process has such a shot."""
        if not labels.targets.keys() >= set(names):
            return None
        local_ids = labels.targets[names[0]].ids
        known = (local_ids >= 0).nonzero()[:, 0].tolist()
        if not len(ids := gather(local_ids[known])):
            return None
        rows = known or [0]
        vectors = shot_vectors(features, labels.shot_lengths, tokens)[rows]
        if not vectors.requires_grad:  # FSDP reduces a layer's gradients when those of its input are ready
            vectors.requires_grad_(torch.is_grad_enabled())
        targets = {name: labels.targets[name].values for name in names}
        if len(rows) < len(local_ids):
            targets = {name: values[rows] for name, values in targets.items()}
        samples, seeds = batch.samples_of(labels.shot_lengths), batch.seeds_of(labels.shot_lengths)
        pairs = [samples[row] // 2 for row in rows]
        return cls(vectors, seeds[rows].tolist(), len(known), ids, targets, pairs)

    def mixed(self, share: float, beta: float) -> "TrainingShots":
        """Blend a ``share`` of the vectors with another's (MixCo, SynMind eq. 4).

        A partner is a shot of the same two neighbouring samples, which the data keeps in one process.
        """
        if not share:
            return self
        device, local = self.vectors.device, losses.mixco(self._pairs, beta, share, self.seeds)
        whole = torch.block_diag(*gather([local] if self.n_shots else []))
        local = local.to(device)
        return replace(self, vectors=losses.mix(local, self.vectors), mixing=whole.to(device), _local_mixing=local)

    def target(self, name: str) -> Tensor:
        """Give the rows' own targets, unmixed."""
        return self._targets[name]

    def blended(self, name: str) -> Tensor:
        """Give the rows' targets, mixed as their vectors were."""
        target = self._targets[name]
        return target if self._local_mixing is None else losses.mix(self._local_mixing, target)

    def gathered(self, rows: Tensor) -> Tensor:
        """Give the whole batch's rows of what was computed from ``vectors``."""
        return gather(rows[: self.n_shots])

    def gathered_target(self, name: str) -> Tensor:
        """Give the whole batch's unmixed targets."""
        return self.gathered(self._targets[name])

    def means(self, over_rows: dict[str, Tensor]) -> dict[str, Tensor]:
        """Turn losses that are means ``over_rows`` into means over the whole batch."""
        return gather_means(over_rows, self.n_shots)
