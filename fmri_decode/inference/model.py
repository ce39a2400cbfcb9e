"""Define an encoder and its tasks, as far as decoding needs them. `MultiTask` adds their training."""

import inspect
import itertools
import logging
from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar, Self, cast

import torch
from torch import Tensor, nn

from fmri_decode import registry
from fmri_decode.batch import Batch, DataInfo, Features
from fmri_decode.checkpoints.checkpoint import Checkpoint
from fmri_decode.configs import merge
from fmri_decode.errors import UserError, located
from fmri_decode.inference.decoding import decode, pooled_features
from fmri_decode.inference.model_config import complete_plug_ins
from fmri_decode.inference.task_decoder import MissingData, TaskDecoder
from fmri_decode.models.adapters import Group, add_adapters, select_adapter
from fmri_decode.models.onednn import use_onednn
from fmri_decode.predictions import Decoded, SpaceWeight
from fmri_decode.pretrained import hub
from fmri_decode.pretrained.embedders import Embedder

log = logging.getLogger(__name__)

OPTIONAL_TASKS = ("boundary", "labels")
TRAINING_OPTIONS = {
    "undivided",
    "weighting",
    "loss_weights",
    "optimizer",
    "learning_rate",
    "learning_rates",
    "ridge_start",
    "ridge_rate",
    "monitor",
    "schedule",
    "weight_decay",
    "warmup",
    "test_on_true_shots",
    "shard_optimizer",
}
"""These options of `MultiTask` change nothing in how a trained model decodes."""


class DecodingModel(nn.Module):
    """This decodes batches with the tasks on one encoder, in plain torch. `MultiTask` describes the options."""

    task_kind: ClassVar[str] = "task_decoder"
    """The kind of plug-in that the tasks are built as."""

    ignored_options: ClassVar[Collection[str]] = TRAINING_OPTIONS
    """These options of a checkpoint are not passed to this class."""

    def __init__(
        self,
        *,
        encoder: dict[str, Any] | None = None,
        tasks: dict[str, Any] | None = None,
        targets: dict[str, Any] | None = None,
        optional: Sequence[str] = OPTIONAL_TASKS,
        renderer: dict[str, Any] | None = None,
        merge_repeats: bool = False,
        decoding_seed: int = 0,
        compile_blocks: bool = False,
        adapted: list[Group] | None = None,
    ) -> None:
        super().__init__()
        plug_ins = {"encoder": encoder, "tasks": tasks, "targets": targets, "renderer": renderer}
        self.specs = complete_plug_ins(plug_ins, self.task_kind)
        if not self.specs["tasks"]:
            raise UserError("model.tasks is empty. Pass --config with a preset or a file; see `decode-cli modules`.")
        self.optional, self.compile_blocks = optional, compile_blocks
        self.merge_repeats, self.decoding_seed = merge_repeats, decoding_seed
        self.adapted, self.has_adapters = adapted or [], any(group["lora_rank"] for group in adapted or ())
        self.info: DataInfo | None = None

    @classmethod
    def trained(cls, checkpoint: Checkpoint, changes: dict[str, Any]) -> Self:
        """Build the model that a ``checkpoint`` holds, with its weights and with ``changes`` to its options."""
        config = merge(checkpoint.config["model"], changes)
        model = cls(**{key: value for key, value in config.items() if key not in cls.ignored_options})
        model.restore_weights(checkpoint)
        return model

    def embedders(self, device: torch.device) -> dict[str, Embedder]:
        """Build the embedders of the targets that the tasks use, to run on ``device``."""
        named = {name for spec in self.specs["tasks"].values() for name in registry.target_names(spec, self.task_kind)}
        used = named if self.info is None else self.info.targets
        built = {name: registry.build("embedder", s) for name, s in self.specs["targets"].items() if name in used}
        for embedder in built.values():
            embedder.device = device
        return built

    def build(self, info: DataInfo) -> None:
        """Create the layers, and pin each pretrained model in use to its exact revision."""
        self.info = info
        with located("model.encoder"):
            self.encoder = registry.build("encoder", self.specs["encoder"], info)
        for name in info.targets:
            self.specs["targets"][name] = hub.pinned(self.specs["targets"][name])
        self._build_tasks(info)
        use_onednn(self)
        if self.adapted:
            add_adapters(self, self.adapted)
        if self.compile_blocks:
            from fmri_decode.models.compiling import compile_blocks

            compile_blocks(self)

    def restore_weights(self, checkpoint: Checkpoint) -> None:
        """Build the layers that the checkpoint was trained with, and give them its weights."""
        for name in checkpoint.changed_plug_ins():
            log.warning("The %s has changed since %s was trained.", name, checkpoint.path)
        self.build(checkpoint.info)
        try:
            self.load_state_dict(checkpoint.weights)
        except RuntimeError as error:
            cause = str(error).splitlines()[1].strip()[:200]
            raise UserError(
                f"{checkpoint.path} does not fit the model as configured ({cause}). "
                "Leave out the options that change its layers, or start a new fit with --init_from."
            ) from error

    def named_tasks(self) -> Mapping[str, TaskDecoder]:
        """Give the tasks by their labels."""
        return cast(dict[str, TaskDecoder], dict(self.tasks.items()))

    def select_adapters(self, batch: Batch) -> None:
        """Switch to the adapters of the batch's subjects, if the model has any. Call it before `encode` or `decode`."""
        if self.has_adapters:
            select_adapter(self, self.adapted, batch.subjects[0])

    def decode(self, batch: Batch) -> list[Decoded]:
        """Divide each sample of the batch into shots, and let every task describe them."""
        if batch.is_filler:
            return []
        tasks, window = list(self.named_tasks().values()), cast(DataInfo, self.info).window
        samples = decode(tasks, self.encode(batch), batch, window, self.merge_repeats, self.decoding_seed)
        for sample in itertools.compress(samples, batch.lacks_baseline):
            for shot in sample.shots:
                shot.mark_unsupported()
        return samples

    def encode(self, batch: Batch) -> Features:
        """Run the encoder. A pooled sample's features are the mean of its viewers'."""
        if not batch.viewers:
            return self.encoder.read_batch(batch)
        if self.has_adapters or not (self.encoder.width or all(t.reads_viewers for t in self.named_tasks().values())):
            raise UserError(
                "this model cannot pool viewers: it has adapters, or a task that reads one subject's voxels."
            )
        return pooled_features(self.encoder, batch)

    def centres(self, subject: str) -> dict[str, Tensor]:
        """Give the flattened `Task.centres` of all the targets that this model decodes."""
        tasks = self.named_tasks().values()
        return {name: centre.flatten().float().cpu() for t in tasks for name, centre in t.centres(subject).items()}

    def space_weights(self) -> dict[str, SpaceWeight]:
        """Give the `Task.space_weights` of all the tasks."""
        return {name: weight for task in self.named_tasks().values() for name, weight in task.space_weights().items()}

    @property
    def decodes_new_subjects(self) -> bool:
        """Say whether the model can decode a person who has no training data."""
        return not self.encoder.width and all(task.decodes_new_subjects for task in self.named_tasks().values())

    def _build_tasks(self, info: DataInfo) -> None:
        self.tasks = nn.ModuleDict()
        for label, spec in self.specs["tasks"].items():
            with located(f"model.tasks.{label}"):
                pinned = self.specs["tasks"][label] = hub.pinned(spec)
                try:
                    self.tasks[label] = registry.build(self.task_kind, pinned, info, self.encoder)
                except MissingData as error:
                    if label not in self.optional:
                        raise UserError(f"{error}. Add them, or leave this task out by setting it to null.") from error
                    log.info("The task %s is left out: %s.", label, error)
        if not self.tasks:
            raise UserError(f"none of model.tasks applies to {info.kind}. Choose another config or store.")


def decodes_without_lightning(checkpoint: Checkpoint) -> bool:
    """Say whether a `DecodingModel` can hold all of this model. If it cannot, `MultiTask` must."""
    config = checkpoint.config["model"]
    tasks, decoders = config.get("tasks"), registry.entries("task_decoder")
    has_decoders = isinstance(tasks, dict) and all(
        isinstance(spec, dict) and spec.get("name") in list(decoders) for spec in tasks.values()
    )
    # An option that is unknown here may bear on decoding, and must not be passed over.
    has_known_options = config.keys() - TRAINING_OPTIONS <= inspect.signature(DecodingModel).parameters.keys()
    has_known_weights = all(key.startswith(("encoder.", "tasks.")) for key in checkpoint.weights)
    return has_decoders and has_known_options and has_known_weights
