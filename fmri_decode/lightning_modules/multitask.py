"""Train any list of tasks on one shared encoder."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal, cast

import torch
from lightning.pytorch.loggers import TensorBoardLogger
from torch import Tensor

from fmri_decode import registry
from fmri_decode.batch import Batch, DataInfo, Features
from fmri_decode.checkpoints.checkpoint import Checkpoint
from fmri_decode.checkpoints.migrations import KEY, VERSION
from fmri_decode.configs import flattened
from fmri_decode.datamodules.provenance import Provenance
from fmri_decode.datamodules.store_data import StoreDataModule
from fmri_decode.distributed import collectives
from fmri_decode.distributed.strategies import allow_unused_parameters
from fmri_decode.distributed.weights import has_trained_weights
from fmri_decode.distributed.whole_batch import ready_for_backward
from fmri_decode.errors import UserError
from fmri_decode.inference.decoding import segment
from fmri_decode.inference.model import OPTIONAL_TASKS, DecodingModel
from fmri_decode.inference.task_decoder import FindsCuts
from fmri_decode.io.memory import ram_limit
from fmri_decode.lightning_modules.clipping import FusedClipping
from fmri_decode.lightning_modules.closed_form import one_empty_step
from fmri_decode.lightning_modules.memory import check_closed_form_memory, check_training_memory
from fmri_decode.lightning_modules.ridge_start import Heads, RidgeStart, residuals
from fmri_decode.lightning_modules.starts import Fresh, Loaded, Start
from fmri_decode.lightning_modules.task import FitsValidation, Task, labels_of, training_features
from fmri_decode.lightning_modules.true_shots import as_decoded
from fmri_decode.models.adapters import Group
from fmri_decode.models.encoders import MlpEncoder
from fmri_decode.models.optimiser import parameter_groups
from fmri_decode.models.weighting import LossWeights
from fmri_decode.predictions import Decoded, ModelSummary
from fmri_decode.pretrained import availability
from fmri_decode.pretrained.declarations import rendering_models
from fmri_decode.pretrained.embedders import Embedder
from fmri_decode.store import content_key

log = logging.getLogger(__name__)

STEPS_PER_CHECK = 20
N_BATCHES_FOR_LOSSES = 4
LAST = "last"


class MultiTask(DecodingModel, FusedClipping):
    """Train the tasks together and decode with them. Layers are built once the data's sizes are known.

    Args:
        encoder: The shared encoder: a registered `name` and its options.
        tasks: Options by label. The label is the registered name unless `name` is given; null removes one.
        targets: Embedders by label, likewise. Only those that a task names are computed.
        optional: Labels of the tasks that are left out, and not refused, on data that has nothing for them.
        undivided: Where no task finds cuts, train as such a model decodes: a clip or window is one shot, labelled
            as the shot that covers most of it. Otherwise training is given the true shots.
        renderer: What `predict` draws with.
        weighting: Whether loss weights are learned (by uncertainty) or stay fixed.
        loss_weights: Multipliers by loss name, such as `align/contrastive`. The default is 1.
        optimizer: A registered `name` and its options. The default is `adamw`.
        learning_rate: The peak rate, reached after `warmup`.
        learning_rates: Other peak rates for parts of the model, such as `encoder` or `tasks.boundary`.
        schedule: What it does then.
        weight_decay: The optimiser's, on matrices only.
        warmup: Proportion of the steps spent reaching the peak rate.
        ridge_start: Whether the subjects' layers and the tasks' linear heads start as ridge regression, and the
            residual blocks at zero. It needs the encoder `mlp`.
        ridge_rate: Those layers' rate is `learning_rate` times this, times their weights' root mean square. It is
            halved at 1,000 training stimuli, and shrinks in proportion with fewer.
        monitor: What chooses best.ckpt: the mean of these validation metrics, such as `boundary/f1`, each with a minus
            sign in front if lower is better. `last` takes the last step. By default, the mean of the tasks' scores.
        merge_repeats: Whether decoding joins neighbouring shots that get the same caption.
        test_on_true_shots: Whether `test` is given the true cuts, as validation always is.
        decoding_seed: With a stimulus's or run's name, seeds the priors and generators in `predict`.
        shard_optimizer: Has `decode-cli` divide the weights, gradients and AdamW's state among the devices, with FSDP2.
            It changes no result. In Python, give the `Trainer` the strategy `FullySharded` in its place.
        compile_blocks: Runs the encoders' and priors' transformer blocks through `torch.compile`.
        adapted: The `subjects` and `lora_rank` of each time that `decode-cli adapt` added some. It sets this.
    """

    task_kind = "task"
    ignored_options = ()

    def __init__(
        self,
        encoder: dict[str, Any] | None = None,
        tasks: dict[str, Any] | None = None,
        targets: dict[str, Any] | None = None,
        optional: Sequence[str] = OPTIONAL_TASKS,
        undivided: bool = False,
        renderer: dict[str, Any] | None = None,
        weighting: Literal["learned", "fixed"] = "learned",
        loss_weights: dict[str, float] | None = None,
        learning_rate: float = 1e-3,
        schedule: Literal["cosine", "constant"] = "cosine",
        weight_decay: float = 0.01,
        warmup: float = 0.05,
        merge_repeats: bool = False,
        test_on_true_shots: bool = False,
        decoding_seed: int = 0,
        shard_optimizer: bool = False,
        compile_blocks: bool = False,
        adapted: list[Group] | None = None,
        optimizer: str | dict[str, Any] = "adamw",
        learning_rates: dict[str, Any] | None = None,
        ridge_start: bool = False,
        ridge_rate: float = 5,
        monitor: list[str] | str | None = None,
    ) -> None:
        super().__init__(
            encoder=encoder,
            tasks=tasks,
            targets=targets,
            optional=optional,
            renderer=renderer,
            merge_repeats=merge_repeats,
            decoding_seed=decoding_seed,
            compile_blocks=compile_blocks,
            adapted=adapted,
        )
        self._options = {name: value for name, value in locals().items() if name not in ("self", "__class__")}
        self.weighting, self.loss_weights, self.undivided = weighting, loss_weights or {}, undivided
        self.schedule, self.test_on_true_shots = schedule, test_on_true_shots
        self.learning_rate, self.weight_decay, self.warmup = learning_rate, weight_decay, warmup
        self.optimizer = registry.complete("optimizer", optimizer, "adamw")
        self.learning_rates = dict(flattened(learning_rates or {}))
        if not all(isinstance(rate, int | float) and rate >= 0 for rate in self.learning_rates.values()):
            raise UserError("model.learning_rates must map parts to rates of 0 or more, as in {encoder: 0.0001}.")
        if shard_optimizer and self.optimizer["name"] != "adamw":
            raise UserError("cluster/sharded needs the optimizer adamw. Leave one of them out.")
        if not (
            learning_rate > 0 and 0 <= warmup < 1 and min([weight_decay, ridge_rate, *self.loss_weights.values()]) >= 0
        ):
            raise UserError(
                "model.learning_rate must be above 0, warmup from 0 to below 1, and weight_decay and "
                "loss_weights at least 0."
            )
        self.shard_optimizer = shard_optimizer
        self.ridge = RidgeStart() if ridge_start else None
        self.ridge_rate, self.monitor = ridge_rate, [monitor] if isinstance(monitor, str) else monitor
        if LAST in (self.monitor or ()) and len(self.monitor or ()) > 1:
            raise UserError(f"model.monitor has `{LAST}` beside a metric. Give one or the other.")
        self._start: Start = Fresh()
        self._ridge_rates: dict[str, float] = {}
        self._unchecked_losses: dict[str, Tensor] = {}

    @property
    def is_closed_form(self) -> bool:
        """Say whether the built model has nothing to train by gradients."""
        return not has_trained_weights(self)

    def begin(self, start: Start, data: StoreDataModule) -> None:
        """Say where the weights come from, before a `Trainer` is given this model and ``data``."""
        self._start = start
        start.load(self, data)

    def prepare(self, data: StoreDataModule, stage: str, device: torch.device) -> None:
        """Load the ``stage``'s targets, and do once what the start needs them for."""
        if stage != "predict":
            # Loading a model may draw random numbers, and whether one is loaded depends on the cache.
            with torch.random.fork_rng(devices=[]):
                data.load_targets(self._needed(self.embedders(device), data), stage)
        is_built_by_caller = self.info is not None and isinstance(self._start, Fresh)
        if not is_built_by_caller:
            self._start.prepare(self, data)
        self._start = self._start.once_prepared()
        # This comes before any weights are divided among the devices.
        if stage == "fit" and self.ridge and self.ridge.codes and isinstance(self.encoder, MlpEncoder):
            n_stimuli, layers = len(data.store.shown("train", data.kind)), self.encoder.subjects
            multiples = self.ridge.relative_rates(self, layers, self._linear_heads(), n_stimuli, self.ridge_rate)
            self._ridge_rates = {name: multiple * self.learning_rate for name, multiple in multiples.items()}

    def start_from_ridge(self, data: StoreDataModule, subjects: Sequence[str], heads_too: bool) -> None:
        """Give the ``subjects`` their layers from ridge regression and, with ``heads_too``, set all else to match."""
        if self.ridge is None or self.is_closed_form:
            return
        if not (isinstance(self.encoder, MlpEncoder) and (self._linear_heads() if heads_too else self.ridge.codes)):
            log.info("Nothing starts from ridge, which needs the encoder mlp, a linear head and a parent that did.")
            return
        if heads_too:
            self.ridge.set_heads(data, self._linear_heads(), self.encoder.width)
            for module in residuals(self):
                module.zero_blocks()
        self.ridge.set_subjects(data, self.encoder.subjects, subjects)

    def _linear_heads(self) -> Heads:
        return [item for task in self.named_tasks().values() for item in task.linear_heads().items()]

    def _needed(self, embedders: dict[str, Embedder], data: StoreDataModule) -> dict[str, Embedder]:
        """Keep the embedders that a built model has or, before it is built, those that some task needs."""
        if self.info is not None:
            return embedders
        tasks = ((registry.lookup("task", spec["name"]), spec) for spec in self.specs["tasks"].values())
        needed = {name for task, spec in tasks for name in task.needed_targets(spec, embedders, data)}
        return {name: embedder for name, embedder in embedders.items() if name in needed}

    def _build_tasks(self, info: DataInfo) -> None:
        """Create the tasks, and the weights of their losses."""
        super()._build_tasks(info)
        classes = {label: registry.lookup("task", spec["name"]) for label, spec in self.specs["tasks"].items()}
        known_losses = {f"{label}/{loss}" for label, task_class in classes.items() for loss in task_class.loss_names}
        # A preset's weights stay behind when one of its tasks is set to null.
        removed = tuple(f"{name}/" for name in registry.entries("task") if name not in classes)
        if unknown := sorted(name for name in self.loss_weights.keys() - known_losses if not name.startswith(removed)):
            raise UserError(f"model.loss_weights names {unknown[0]!r}. The losses are {sorted(known_losses)}.")
        owners = {f"{label}/{loss}": task for label, task in self.named_tasks().items() for loss in task.loss_names}
        self.weights = LossWeights(
            fixed={name: self.loss_weights.get(name, 1.0) for name in owners},
            learned=[name for name, task in owners.items() if self.weighting == "learned" and not task.anchored],
        )

    def setup(self, stage: str) -> None:
        data: StoreDataModule = self.trainer.datamodule  # type: ignore[attr-defined]
        self._start.set_up(self, data, stage)
        self._seed = data.seed if data else 0
        if self.info is None:
            self._check_renderer()
        self.prepare(data, stage, self.trainer.strategy.root_device)
        if stage == "fit":
            if self.is_closed_form:
                one_empty_step(self.trainer, data)
            allow_unused_parameters(self.trainer)
            data.keeps_neighbours = any(task.mixes_neighbours for task in self.named_tasks().values())

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls, checkpoint_path: str | Path, map_location: str | torch.device | None = None, **options: Any
    ) -> "MultiTask":
        """Build the model that a checkpoint holds, on the CPU or at ``map_location``, with any ``options`` changed.

        A `StoreDataModule` that it is then used with is normalised and checked against its training data.
        """
        checkpoint = Checkpoint.read(Path(checkpoint_path), needs_run=False)
        model = cls.trained(checkpoint, options)
        model._start = Loaded(checkpoint.provenance)
        return model.to(map_location or "cpu")

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Give a checkpoint of a plain `Trainer` what `load_from_checkpoint` needs. `decode-cli` adds more."""
        if KEY not in checkpoint:
            provenance = self.trainer.datamodule.provenance  # type: ignore[attr-defined]
            checkpoint[KEY] = {
                "version": VERSION,
                "config": {"model": self._options | self.specs},
                "info": asdict(cast(DataInfo, self.info)),
                "provenance": asdict(provenance),
            }

    def check_memory(self, data: StoreDataModule) -> None:
        """Print what the built model's fit will need, or refuse it."""
        n_on_node = data.trainer.num_devices if data.trainer else 1
        if needed := check_closed_form_memory(self.specs["tasks"], data, cast(DataInfo, self.info).targets, n_on_node):
            log.info("The closed-form fit needs about %.1f GB of memory, of %.1f GB.", needed / 1e9, ram_limit() / 1e9)
        check_training_memory(self, data.device, collectives.world_size() if self.shard_optimizer else 1)

    def _check_renderer(self) -> None:
        """Refuse at the start a model that would train to the end, and could then render nothing."""
        spec = self.specs["renderer"]
        decoded = {name for task in self.specs["tasks"].values() for name in registry.target_names(task)}
        renderer = registry.lookup("renderer", spec["name"])
        if lacking := set(renderer.needed_targets(spec)) - decoded:
            raise UserError(
                f"the renderer {spec['name']} needs the target {min(lacking)!r}, which no task decodes. Keep a task "
                "that does, or pass --model.renderer none."
            )
        renderer.check_tasks(spec, [registry.lookup("task", task["name"]) for task in self.specs["tasks"].values()])
        if renderer.needs_training_pictures and not self.trainer.datamodule.provenance.picture_size:  # type: ignore[attr-defined]
            return  # it will draw nothing, and load nothing
        try:
            collectives.on_first(lambda: list(map(availability.bytes_to_download, rendering_models(self.specs))))
        except UserError as error:
            raise UserError(
                f"the renderer {spec['name']} could not draw after this fit: {error}. Run `decode-cli fetch` with the "
                "same --config and --model options where there is internet, or pass --model.renderer none."
            ) from error

    def on_after_batch_transfer(self, batch: Batch, dataloader_idx: int) -> Batch:
        self.select_adapters(batch)
        finds_cuts = any(isinstance(task, FindsCuts) for task in self.named_tasks().values())
        if batch.labels and self.undivided and not finds_cuts and not self.trainer.testing:
            window = cast(DataInfo, self.info).window
            batch.labels = batch.labels.undivided(
                [min(window, n - i) for n in batch.lengths for i in range(0, n, window)]
            )
        return batch

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        batch.progress = self.global_step / self.trainer.estimated_stepping_batches
        # Dropout and augmentation then depend on the step alone, so a resumed fit draws what an unbroken one does.
        seed = abs(content_key(f"{self._seed}:{self.current_epoch}:{batch_idx}:{collectives.rank()}".encode()))
        torch.default_generator.manual_seed(seed)
        if self.device.type != "cpu":
            torch.get_device_module(self.device).manual_seed(seed)

    def training_step(self, batch: Batch) -> Tensor:
        """Give the whole batch's loss, of which each process computes a part."""
        losses = self._losses(training_features(self.encoder, batch), batch)
        values = {name: loss.detach() for name, loss in losses.items()}
        for name, value in values.items():
            self._unchecked_losses[name] = self._unchecked_losses.get(name, 0) + value
        # Reading a value from a GPU waits for all its work, which must not happen at every step.
        if self.device.type == "cpu" or not self.global_step % STEPS_PER_CHECK:
            self._check_losses()
        total = self.weights(losses).to(self.device)
        with torch.no_grad():
            self.log_dict({f"train/{name}": value for name, value in values.items()}, batch_size=1)
            self.log_dict({f"weight/{name}": self.weights.weight(name) for name in values}, batch_size=1)
            self.log("train/total", total, prog_bar=True, batch_size=1)
        return ready_for_backward(total, self)

    def _losses(self, features: Features, batch: Batch) -> dict[str, Tensor]:
        return {
            f"{label}/{name}": loss
            for label, task in self.named_tasks().items()
            for name, loss in task.whole_batch_losses(features, batch).items()
        }

    def _check_losses(self) -> None:
        sums, self._unchecked_losses = self._unchecked_losses, {}
        if broken := [name for name, total in sums.items() if not total.isfinite()]:
            raise UserError(
                f"the losses {broken} are not finite at step {self.global_step}. Lower model.learning_rate."
            )

    def on_validation_start(self) -> None:
        self._check_losses()

    def validation_step(self, batch: Batch, batch_idx: int = 0) -> dict[str, Tensor]:
        """Let the tasks observe a batch. During a fit, also give the losses of the first few, for the log."""
        features = self.encoder.read_batch(batch)
        for task in self.named_tasks().values():
            if not self._has_fitted_validation(task):
                task.collect(features, batch)
        is_logged = self.trainer.state.fn == "fit" and batch_idx < N_BATCHES_FOR_LOSSES and not self.is_closed_form
        return self._losses(features, batch) if is_logged else {}

    def _has_fitted_validation(self, task: Task) -> bool:
        """Say whether the task would be validated on what it was fitted on, which would flatter it."""
        data: StoreDataModule | None = self.trainer.datamodule  # type: ignore[attr-defined]
        return isinstance(task, FitsValidation) and data is not None and data.provenance.is_fitted_on(data.store, "val")

    def test_step(self, batch: Batch) -> None:
        tasks, features = list(self.named_tasks().values()), self.encoder.read_batch(batch)
        as_predicted = features, batch
        if not (self.test_on_true_shots or any(labels_of(batch).splices)):
            segmented = segment(tasks, features, batch, cast(DataInfo, self.info).window)
            as_predicted = as_decoded(features, batch, [cuts for cuts, _ in segmented])
        for task in tasks:
            task.collect(*((features, batch) if task.scores_cuts else as_predicted))

    def on_validation_epoch_end(self) -> None:
        self._report("val")

    def on_test_epoch_end(self) -> None:
        self._report("test")

    def predict_step(self, batch: Batch) -> list[Decoded]:
        return self.decode(batch)

    def configure_optimizers(self) -> Any:
        if self.is_closed_form:
            return None
        given = tuple(f"{part}." for part in self.learning_rates)
        rates = {name: rate for name, rate in self._ridge_rates.items() if not f"{name}.".startswith(given)}
        groups = parameter_groups(self, self.weight_decay, rates | self.learning_rates)
        optimizer = registry.build("optimizer", self.optimizer, groups, self.learning_rate)
        n_steps = self.trainer.estimated_stepping_batches

        def factor(step: int) -> float:
            if not 0 < n_steps < math.inf:
                return 1.0
            decay = (1 + math.cos(math.pi * step / n_steps)) / 2 if self.schedule == "cosine" else 1
            return min(1, (step + 1) / max(1, self.warmup * n_steps)) * decay

        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, factor)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def summary(self, provenance: Provenance) -> ModelSummary:
        """Collect the model's targets, loss weights and voxel weights, which are saved with its predictions."""
        info, readers = cast(DataInfo, self.info), [self.encoder, *self.named_tasks().values()]
        voxels = {
            subject: weights.tolist()
            for reader in readers
            for subject in info.n_voxels
            if (weights := reader.voxel_weights(subject)) is not None
        }
        return ModelSummary(
            targets={name: self.specs["targets"][name] for name in info.targets},
            spaces=self.space_weights(),
            loss_weights={
                name: (fixed, self.weights.weight(name).item()) for name, fixed in self.weights.fixed.items()
            },
            voxel_weights=voxels,
            layouts=provenance.layouts,
            has_classes=provenance.has_classes,
            method=self._in_words(),
        )

    def _in_words(self) -> str:
        """Describe the model for a paragraph of methods, with the plug-ins inside its tasks, such as a segmenter."""
        tasks = []
        for label, task in self.named_tasks().items():
            spec = self.specs["tasks"][label]
            inner = [f"{key} “{own['name']}”" for key, own in spec.items() if isinstance(own, dict) and "name" in own]
            words = getattr(task, "in_words", None) or f"the task “{spec['name']}”"
            tasks.append(f"{words} ({', '.join(inner)})" if inner else words)
        if self.is_closed_form:
            return " and ".join(tasks)
        return f"a neural network with the encoder “{self.specs['encoder']['name']}”, trained on {', '.join(tasks)}"

    def named_tasks(self) -> Mapping[str, Task]:
        """Give the tasks by their labels."""
        return cast(dict[str, Task], dict(self.tasks.items()))

    def _report(self, stage: str) -> None:
        """Log each task's metrics, and the mean of their scores, which no loss weight affects."""
        scores, all_metrics = [], dict[str, float]()
        for label, task in self.named_tasks().items():
            metrics, examples = task.finish()
            if stage == "val" and self._has_fitted_validation(task):
                store = self.trainer.datamodule.store  # type: ignore[attr-defined]
                info = cast(DataInfo, self.info)
                subjects = [s for s in store.subjects if s in info.n_voxels and store.select("train", info.kind, s)]
                metrics = cast(FitsValidation, task).cross_validated(subjects)
            if "score" in metrics:
                scores.append(metrics.pop("score"))
            all_metrics |= {f"{label}/{name}": float(value) for name, value in metrics.items()}
            if examples and isinstance(self.logger, TensorBoardLogger):
                # Indented as code, because TensorBoard would read a caption as Markdown.
                lines = [f"    {true or '(blank)'}  ->  {decoded or '(blank)'}" for true, decoded in examples]
                self.logger.experiment.add_text(f"{stage}/{label}", "\n".join(lines), self.global_step)
        self.log_dict({f"{stage}/{name}": value for name, value in all_metrics.items()})
        if self.monitor and self.trainer.state.fn == "fit":
            scores = [self._monitored(name, all_metrics) for name in self.monitor]
        if scores:
            self.log(f"{stage}/score", sum(scores) / len(scores), prog_bar=True)
        elif not self.trainer.sanity_checking:
            raise UserError(f"the {stage} split has nothing that the tasks can score. Give it captions or pictures.")

    def _monitored(self, given: str, metrics: Mapping[str, float]) -> float:
        if given == LAST:
            return float(self.global_step)
        if (name := given.removeprefix("-").removeprefix("val/")) not in metrics:
            raise UserError(f"model.monitor names {given!r}. Choose `{LAST}`, or among {', '.join(metrics)}.")
        return -metrics[name] if given.startswith("-") else metrics[name]
