"""Define what every task provides."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, runtime_checkable

import torch
from torch import Tensor, nn

from fmri_decode import registry
from fmri_decode.batch import Batch, DataInfo, Features, Labels
from fmri_decode.distributed.strategies import allow_unused_parameters
from fmri_decode.distributed.whole_batch import gather, gather_means, ready_for_backward
from fmri_decode.errors import UserError
from fmri_decode.inference.task_decoder import MissingData, TaskDecoder
from fmri_decode.lightning_modules.clipping import FusedClipping
from fmri_decode.models.encoders import Encoder
from fmri_decode.models.mappers import TargetMean
from fmri_decode.models.optimiser import FusedAdamW
from fmri_decode.pretrained.embedders import Embedder

if TYPE_CHECKING:
    from fmri_decode.datamodules.store_data import StoreDataModule
    from fmri_decode.models.priors import Prior

Columns = dict[str, Any]
"""These are observations of each item by name. They are tensors or lists, and are joined over batches."""


@runtime_checkable
class AddsSubjects(Protocol):
    """This is a task that fits something for each subject in `Task.prepare`, and can do so for later ones."""

    def add_subjects(self, data: StoreDataModule, subjects: Sequence[str]) -> None:
        """Fit the ``subjects`` whom `decode-cli adapt` adds. It must change nothing for the others."""


@runtime_checkable
class FitsValidation(Protocol):
    """This is a task that may fit the validation split too, and then sets `Provenance.fitted_validation`."""

    def cross_validated(self, subjects: Sequence[str]) -> dict[str, float]:
        """Give metrics as `Task.summarise` does, from cross-validation, in place of those of that split."""


class Task(TaskDecoder, FusedClipping):
    """A task learns to decode one thing from the scans, such as cuts or captions, and scores how well it does.

    A subclass is a plug-in of the kind `task`. It is constructed with a `DataInfo`, the encoder, and then its options
    as keywords. Options that are marked with `registry.TargetName` name the targets that it needs.

    It overrides the hooks that it has a use for: these, and those of `TaskDecoder`, such as `decode` and `centres`.
    A task that finds cuts also defines `segment(features, batch)`. The hooks are given the encoder's `Features`, the
    `Batch`, and its `Labels`. The ``columns`` that it observes are a dict of tensors or lists with a row for each item,
    which are joined over a split's batches.

    `decode-cli fit` trains several tasks on one encoder, and `alone` lets a plain ``Trainer`` fit one by itself.

    Attributes:
        loss_names: The names of the losses that `losses` may give.
    """

    may_caption: ClassVar[bool] = True
    """Whether decoding may give captions. By this, a fit refuses a renderer that would have none."""
    loss_names: tuple[str, ...] = ()
    anchored: ClassVar[bool] = False
    """Whether its losses keep their fixed weight when the others are learned."""
    scores_cuts: ClassVar[bool] = False
    """Whether `observe` scores its own cuts. In a test, other tasks are given the predicted shots."""
    gathers: ClassVar[bool] = False
    """Whether `losses` gives the whole batch's itself, through `whole_batch.gather`. Every process then calls it."""
    mixes_neighbours: bool = False
    """Whether it blends samples 0 and 1, 2 and 3, and so on, which must then go to one process."""

    def __init__(self) -> None:
        super().__init__()
        self._observed: list[Columns] = []
        self.latest_pictures: dict[str, tuple[Tensor, Tensor]] = {}

    @classmethod
    def needed_targets(
        cls, options: Mapping[str, Any], embedders: Mapping[str, Embedder], data: StoreDataModule
    ) -> list[str]:
        """Choose which of the targets that its ``options`` name are worth computing for this ``data``."""
        return registry.target_names(options)

    def prepare(self, data: StoreDataModule) -> None:
        """Fit whatever needs no gradient steps, once, before a new fit."""

    def losses(self, features: Features, batch: Batch, labels: Labels) -> dict[str, Tensor]:
        """Give a training batch's scalar losses by name. A loss is left out where the batch has nothing for it."""
        return {}

    def n_items(self, batch: Batch, labels: Labels) -> int:
        """Count the terms that its losses are the mean of. Each process's losses are weighted by that number."""
        return len(batch.scans)

    def linear_heads(self) -> dict[str, nn.Linear]:
        """Name, by target, each layer that maps the pooled vector to that target less its mean, for `ridge_start`.

        Only `Residual` blocks may lie between the encoder and such a layer.
        """
        return {}

    def always_run(self) -> list[nn.Module]:
        """Name large layers that `losses` calls once on every process or on none. Sharding frees them between uses."""
        return []

    def observe(self, features: Features, batch: Batch, labels: Labels) -> Columns:
        """Give what `summarise` needs from a validation or test batch of whole runs or trials."""
        return {}

    def observe_splices(self, features: Features, batch: Batch, labels: Labels) -> Columns:
        """Give what `summarise` needs from a batch of spliced probes."""
        return {}

    def finish_observing(self, batches: list[Columns]) -> None:
        """Change in place what this process observed of a split, for work that is cheaper on many batches at once."""

    def summarise(self, columns: Columns) -> dict[str, float]:
        """Give the metrics of a whole split. The one named ``score``, from 0 to 1, helps to choose the checkpoint."""
        return {}

    def examples(self, columns: Columns) -> Sequence[tuple[str, str]]:
        """Give some (true, decoded) texts for the log."""
        return []

    def pictures(self, columns: Columns) -> dict[str, tuple[Tensor, Tensor]]:
        """Give some true and decoded values of each target that can be drawn, for the log."""
        return {}

    def whole_batch_losses(self, features: Features, batch: Batch) -> dict[str, Tensor]:
        """Give the `losses` of the batch that all processes share."""
        labels = labels_of(batch)
        if self.gathers:
            return self.losses(features, batch, labels)
        local = {} if batch.is_filler else self.losses(features, batch, labels)
        return gather_means(local, self.n_items(batch, labels) if local else 0)

    def collect(self, features: Features, batch: Batch) -> None:
        """Observe a validation or test batch, and keep the result on the CPU for `finish`."""
        labels = labels_of(batch)
        observe = self.observe_splices if any(labels.splices) else self.observe
        columns: Columns = {} if batch.is_filler else observe(features, batch, labels)
        self._observed.append(
            {name: values.cpu() if isinstance(values, Tensor) else values for name, values in columns.items()}
        )

    def finish(self) -> tuple[dict[str, float], Sequence[tuple[str, str]]]:
        """Give the metrics and examples of all that was collected in any process, and then forget it."""
        self.finish_observing(self._observed)
        observed = defaultdict(list)
        # Batches were dealt in turn, so this is their order in a single process.
        for of_batch in itertools.chain(*itertools.zip_longest(*gather([self._observed]), fillvalue={})):
            for name, values in of_batch.items():
                observed[name].append(values)
        columns = {
            name: torch.cat(parts) if isinstance(parts[0], Tensor) else [x for part in parts for x in part]
            for name, parts in observed.items()
        }
        self._observed.clear()
        self.latest_pictures = self.pictures(columns) if columns else {}
        return (self.summarise(columns), self.examples(columns)) if columns else ({}, [])

    def alone(self, encoder: Encoder, learning_rate: float = 1e-3) -> Task:
        """Take ``encoder`` as this task's own, so that ``Trainer.fit(task, datamodule)`` trains the two."""
        self.encoder, self._learning_rate = encoder, learning_rate
        return self

    def setup(self, stage: str) -> None:
        if stage == "fit":
            data: StoreDataModule = self.trainer.datamodule  # type: ignore[attr-defined]
            allow_unused_parameters(self.trainer)
            if data:
                data.keeps_neighbours = self.mixes_neighbours
            self.prepare(data)

    def training_step(self, batch: Batch) -> Tensor:
        losses = self.whole_batch_losses(training_features(self.encoder, batch), batch)
        self._log_all("train", losses)
        return ready_for_backward(sum(losses.values(), torch.zeros((), device=self.device)), self)

    def validation_step(self, batch: Batch) -> None:
        self.collect(self.encoder.read_batch(batch), batch)

    def on_validation_epoch_end(self) -> None:
        self._log_all("val", self.finish()[0])

    def configure_optimizers(self) -> torch.optim.Optimizer | None:
        parameters = list(self.parameters())
        return FusedAdamW([{"params": parameters}], self._learning_rate) if parameters else None

    def _log_all(self, stage: str, values: Mapping[str, Any]) -> None:
        self.log_dict({f"{stage}/{name}": value for name, value in values.items()}, batch_size=1)


def training_features(encoder: Encoder, batch: Batch) -> Features:
    """Encode a training batch. A filler gets no gradient, which would count its subject's layers as used."""
    with torch.set_grad_enabled(not batch.is_filler):
        return encoder.read_batch(batch)


def labels_of(batch: Batch) -> Labels:
    """Give a batch's labels. A batch for prediction has none, which is a `ValueError`."""
    if batch.labels is None:
        raise ValueError("a batch for prediction has no labels")
    return batch.labels


def available_targets(info: DataInfo, wanted: Sequence[str]) -> dict[str, int]:
    """Give the flattened size of each wanted target that the training data has, or raise `MissingData` if none."""
    sizes = {name: math.prod(info.targets[name]) for name in wanted if name in info.targets}
    if not sizes:
        raise MissingData(f"the training data has no captions or pictures for the targets {list(wanted)}")
    return sizes


def target_shape(info: DataInfo, name: str, n_axes: int) -> tuple[int, ...]:
    """Give the shape of a target that must be tokens (2 axes), a picture (3) or a video (4)."""
    available_targets(info, [name])
    if len(shape := info.targets[name]) != n_axes:
        remedies = {2: "Set its `output` to tokens", 3: "Name a `pixels` or `vae` target", 4: "Name a `video_latent`"}
        remedy = remedies[n_axes]
        raise UserError(f"the target {name!r} has shape {shape}, where {n_axes} axes are needed. {remedy}.")
    return shape


def cosine_metrics(columns: Columns) -> dict[str, float]:
    """Give the mean of each column of cosines, and the mean of those as a score from 0 to 1."""
    metrics = {f"{name}_cosine": values.mean().item() for name, values in columns.items()}
    return metrics | {"score": (1 + sum(metrics.values()) / len(metrics)) / 2}


def prior_columns(prior: Prior, condition: Tensor, true: Tensor, mean: TargetMean, ids: Tensor) -> Columns:
    """Observe a prior's samples, and its loss under noise that is the same at every validation."""
    seeds = ids.tolist()
    return {
        "sampled": mean.cosines(prior.sample(condition, seeds), true),
        "prior_loss": prior.seeded_loss(condition, true, seeds).expand(len(true)),
        "variance": (true - mean.value).square().flatten(1).mean(dim=1),
    }


def scored_with_prior(cosines: Columns, columns: Columns, sampled: str) -> dict[str, float]:
    """Give the metrics of regressed ``cosines`` and of any `prior_columns`, whose cosine is named ``sampled``.

    A sample's cosine falls as the prior learns the target's variance, so the score takes the prior's loss in its place.
    """
    metrics = cosine_metrics(cosines) if cosines else {}
    if "prior_loss" not in columns:
        return metrics
    loss, variance = columns["prior_loss"].mean().item(), columns["variance"].mean().item()
    scores = [variance / max(variance + loss, 1e-12), *([metrics["score"]] if cosines else [])]
    of_prior = {f"{sampled}_cosine": columns["sampled"].mean().item(), "prior_loss": loss}
    return metrics | of_prior | {"score": sum(scores) / len(scores)}
