"""The one batch type, and what models know of the data.

A sample is some scans of one subject, divided into shots; a trial is one scan and one shot. Tensors over
scans or shots run through the whole batch, sample after sample, with no padding.
"""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from fmri_decode.store import Kind


@dataclass(frozen=True)
class DataInfo:
    """Sizes that come from the training data. ``targets`` has the shape of each target that it could supply."""

    kind: Kind
    n_voxels: dict[str, int]
    window: int
    targets: dict[str, tuple[int, ...]]
    longest_caption: str | None
    classes: list[str] = field(default_factory=list)


@dataclass
class Target:
    """``values`` is (n_shots, ...). Shots with equal ``ids`` have one target; -1 marks a shot with none."""

    values: Tensor
    ids: Tensor


@dataclass
class Labels:
    """What was shown, per shot. A blank's caption is empty, and None means not known.

    ``objects`` are the labels of its stimulus. ``splices`` has, per sample, the first scan after the join of a
    validation probe, and 0 for any other sample.
    """

    shot_lengths: Tensor
    captions: list[str | None]
    targets: dict[str, Target]
    splices: list[int]
    objects: list[tuple[str, ...]] = field(default_factory=list)

    @property
    def starts(self) -> Tensor:
        """(n_scans,) bool: whether each scan is the first of a shot."""
        starts = torch.zeros(int(self.shot_lengths.sum()), dtype=torch.bool, device=self.shot_lengths.device)
        starts[self.shot_lengths.cumsum(0) - self.shot_lengths] = True
        return starts


@dataclass
class Batch:
    """Per sample: (n_scans, n_voxels) ``scans``, the run or stimulus name, and the TR (None for a trial).

    ``labels`` is None in prediction.
    """

    subjects: list[str]
    names: list[str]
    trs: list[float | None]
    scans: list[Tensor]
    labels: Labels | None = None

    @property
    def lengths(self) -> list[int]:
        return [len(scans) for scans in self.scans]


@dataclass
class Features:
    """An encoder's output: ``tokens`` (n_scans, n_tokens, width) and ``pooled`` (n_scans, width)."""

    tokens: Tensor
    pooled: Tensor


def shot_means(per_scan: Tensor, shot_lengths: Tensor) -> Tensor:
    """Average (n_scans, ...) over consecutive shots to (n_shots, ...), in fp32."""
    shot = torch.repeat_interleave(shot_lengths, output_size=len(per_scan))
    sums = per_scan.new_zeros((len(shot_lengths), *per_scan.shape[1:]), dtype=torch.float32)
    return sums.index_add(0, shot, per_scan.float()) / shot_lengths.view(-1, *[1] * (per_scan.ndim - 1))
