"""Define the one batch type, and what models know of the data.

A sample is some scans of one subject, divided into shots; a trial is one scan and one shot. Tensors over
scans or shots run through the whole batch, sample after sample, with no padding.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
from torch import Tensor

from fmri_decode.store import Kind


@dataclass(frozen=True)
class DataInfo:
    """A `DataInfo` tells a model about the training data when it is built.

    Attributes:
        kind: Whether the data are "runs" or "trials".
        n_voxels: Each subject's number of voxels.
        window: The number of scans in a window, through which a whole run is decoded.
        targets: The shape of each target that the data could supply.
        longest_caption: The longest caption of training, or None if it has no captions.
        classes: The object classes that stimuli may be labelled with.
        flat_maps: For each subject whose values are pixels, the picture's size and their C-order indices in it.
    """

    kind: Kind
    n_voxels: dict[str, int]
    window: int
    targets: dict[str, tuple[int, ...]]
    longest_caption: str | None
    classes: list[str] = field(default_factory=list)
    flat_maps: dict[str, tuple[tuple[int, ...], Tensor]] = field(default_factory=dict)


@dataclass(frozen=True)
class SubjectSize:
    """This counts a subject's voxels, and their scans or trials for training and for validation."""

    n_voxels: int
    n_training: int
    n_validation: int


@dataclass
class Target:
    """A target holds what a model should decode for each shot of a batch, such as a caption's embedding.

    Attributes:
        values: The (n_shots, ...) embeddings.
        ids: The (n_shots,) numbers that are equal for shots that show the same thing, whose values may still differ.
            -1 marks a shot with no target.
        draws: Each shot's number picks one of its stimulus's captions or altered views, modulo their count. With None,
            a shot's value is the mean over them.
    """

    values: Tensor
    ids: Tensor
    draws: list[int] | None = None

    def of_shots(self, shots: list[int]) -> "Target":
        """Select the shots at these indices."""
        return Target(self.values[shots], self.ids[shots], self.draws and [self.draws[shot] for shot in shots])


@dataclass
class Labels:
    """Labels say what was shown in each shot of a batch.

    Attributes:
        shot_lengths: The (n_shots,) number of scans in each shot.
        captions: Each shot's caption, which is empty for a blank and None if it is not known. Of several, a training
            batch has one drawn at random, and any other batch the first.
        targets: Each `Target`, by name.
        splices: For each sample, the first scan after the join of a validation probe, or else 0.
        objects: The object labels of each shot's stimulus.
        pairing: For each sample, a number or None. Samples with equal numbers are one clip seen by several subjects.
    """

    shot_lengths: Tensor
    captions: list[str | None]
    targets: dict[str, Target]
    splices: list[int]
    objects: list[tuple[str, ...]] = field(default_factory=list)
    pairing: list[int | None] = field(default_factory=list)

    @property
    def starts(self) -> Tensor:
        """Mark the first scan of each shot, as (n_scans,) bools."""
        starts = torch.zeros(int(self.shot_lengths.sum()), dtype=torch.bool, device=self.shot_lengths.device)
        starts[self.shot_lengths.cumsum(0) - self.shot_lengths] = True
        return starts

    def undivided(self, piece_lengths: list[int]) -> "Labels":
        """Make consecutive pieces of these lengths the shots, each labelled as the shot that covers most of it."""
        kept = covering_shots(self.shot_lengths, piece_lengths)
        return replace(
            self,
            shot_lengths=self.shot_lengths.new_tensor(piece_lengths),
            captions=[self.captions[shot] for shot in kept],
            targets={name: target.of_shots(kept) for name, target in self.targets.items()},
            objects=[self.objects[shot] for shot in kept],
        )


@dataclass
class Batch:
    """A batch holds the scans of some samples, each of which is a window, clip, run or trial of one subject.

    Attributes:
        subjects: Each sample's subject.
        names: The name of each sample's run or stimulus.
        trs: Each sample's TR in seconds, or None for a trial.
        scans: Each sample's normalised (n_scans, n_voxels) scans. A trial has one scan.
        labels: What was shown, or None in prediction.
        seeds: These give each sample the same random draws in any process.
        is_filler: Whether it is a stand-in with no captions or targets, for a process that the samples did not reach.
            It must then count for nothing.
        repeats: How many recordings each sample is the mean of.
        viewers: Where samples are pooled, each one's scans by subject. `subjects` and `scans` are then the first
            viewer's.
        next_scans: The (n_voxels,) scan after each sample in its own recording. Its end and a synthetic clip have None.
        is_synthetic: Whether each sample is a synthetic clip, whose scans need not have followed each other.
        lacks_baseline: Whether each is a trial of a new scan session that has too few to be centred on.
        progress: The share of the fit's steps that are done. Outside the training of a `MultiTask` it is 1.
    """

    subjects: list[str]
    names: list[str]
    trs: list[float | None]
    scans: list[Tensor]
    labels: Labels | None = None
    seeds: list[int] = field(default_factory=list)
    is_filler: bool = False
    repeats: list[int] = field(default_factory=list)
    viewers: list[dict[str, Tensor]] = field(default_factory=list)
    next_scans: list[Tensor | None] = field(default_factory=list)
    is_synthetic: list[bool] = field(default_factory=list)
    lacks_baseline: list[bool] = field(default_factory=list)
    progress: float = 1.0

    def pin_memory(self) -> "Batch":
        """Move the scans and the targets to pinned memory, from which a GPU copies while it computes."""
        self.scans = [scans.pin_memory() for scans in self.scans]
        for target in self.labels.targets.values() if self.labels else ():
            target.values = target.values.pin_memory()
        return self

    @property
    def showings(self) -> list[dict[str, Tensor]]:
        """Give each sample's scans by subject, whether it is pooled or not."""
        return self.viewers or [{subject: scans} for subject, scans in zip(self.subjects, self.scans, strict=True)]

    @property
    def lengths(self) -> list[int]:
        """Count the scans of each sample."""
        return [len(scans) for scans in self.scans]

    def seeds_of(self, shot_lengths: Tensor) -> Tensor:
        """Give (n_shots,) seeds, from the samples' seeds or, in a batch that has none, from torch's generator."""
        seeds = self.seeds or torch.randint(2**62, (len(self.scans),)).tolist()
        samples = self.samples_of(shot_lengths)
        return torch.tensor([seeds[sample] + shot - samples.index(sample) for shot, sample in enumerate(samples)])

    def samples_of(self, shot_lengths: Tensor) -> list[int]:
        """Give the index of the sample that each shot lies in."""
        sample_of_scan = torch.repeat_interleave(torch.tensor(self.lengths))
        last_scans = shot_lengths.cpu().cumsum(0) - 1
        return sample_of_scan[last_scans].tolist()


def covering_shots(shot_lengths: Tensor, piece_lengths: list[int]) -> list[int]:
    """Give the shot that covers most of each piece of another division of the same scans, or the first in a tie."""
    shot_of_scan = torch.repeat_interleave(shot_lengths.cpu()).split(piece_lengths)
    return [int(piece.bincount().argmax()) for piece in shot_of_scan]


def shot_means(per_scan: Tensor, shot_lengths: Tensor) -> Tensor:
    """Average (n_scans, ...) over consecutive shots to (n_shots, ...), in fp32."""
    shot = torch.repeat_interleave(shot_lengths, output_size=len(per_scan))
    sums = per_scan.new_zeros((len(shot_lengths), *per_scan.shape[1:]), dtype=torch.float32)
    return sums.index_add(0, shot, per_scan.float()) / shot_lengths.view(-1, *[1] * (per_scan.ndim - 1))


class Features:
    """Features are what an encoder gives for all the scans of a batch, sample after sample.

    Args:
        tokens: The (n_scans, n_tokens, width) tokens. They are kept as `tokens`.
        pooled: The (n_scans, width) vectors, or a function that gives them, if they are costly and not always needed.
        to_shots: Turns the tokens and the (n_shots,) lengths into each shot's tokens. By default it averages them.
        extras: Further tensors by name, for tasks that know the encoder. They are kept as `extras`.
        shot_inputs: Any (n_scans, ...) values that `to_shots` is to be given in place of the tokens.
    """

    def __init__(
        self,
        tokens: Tensor,
        pooled: Tensor | Callable[[], Tensor],
        to_shots: Callable[[Tensor, Tensor], Tensor] = shot_means,
        extras: dict[str, Tensor] | None = None,
        shot_inputs: Tensor | None = None,
    ) -> None:
        self.tokens, self.extras = tokens, extras or {}
        self._pooled, self._to_shots, self._shot_inputs = pooled, to_shots, shot_inputs
        self._shots: dict[tuple[int, ...], Tensor] = {}

    @cached_property
    def pooled(self) -> Tensor:
        """Give the (n_scans, width) pooled vectors, which are computed at most once."""
        return self._pooled if isinstance(self._pooled, Tensor) else self._pooled()

    def of_scans(self, rows: Tensor) -> "Features":
        """Select the features of the scans at these ``rows``."""
        return self._mapped(lambda values: values[rows])

    def averaged(self, owners: Tensor, counts: Tensor) -> "Features":
        """Average the scans with equal (n_scans,) ``owners``, of which there are ``counts`` for each owner."""
        order, counts = owners.argsort(stable=True), counts.to(owners.device)
        return self._mapped(lambda values: shot_means(values[order], counts))

    def shots(self, shot_lengths: Tensor) -> Tensor:
        """Give the shots' `(n_shots, *encoder.shot_shape)` tokens, which are computed once however many tasks ask."""
        if (key := tuple(shot_lengths.tolist())) not in self._shots:
            inputs = self.tokens if self._shot_inputs is None else self._shot_inputs
            self._shots[key] = self._to_shots(inputs, shot_lengths)
        return self._shots[key]

    def _mapped(self, function: Callable[[Tensor], Tensor]) -> "Features":
        """Apply a ``function`` along the scans of all that has a row for each."""
        inputs = None if self._shot_inputs is None else function(self._shot_inputs)
        return Features(function(self.tokens), lambda: function(self.pooled), self._to_shots, shot_inputs=inputs)
