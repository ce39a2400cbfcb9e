"""Give TensorBoard what is needed to watch a long fit, beside the losses and the scores that the model logs."""

import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any, cast

import numpy as np
import psutil
import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import TensorBoardLogger

from fmri_decode import configs
from fmri_decode.batch import Batch
from fmri_decode.lightning_modules.multitask import MultiTask
from fmri_decode.models.optimiser import FusedAdamW
from fmri_decode.pretrained.embedders import Drawable


class Watch(Callback):
    """This logs the learning rate, the gradient's norm, speed, memory, validation losses and pictures.

    ``config`` gives the fit's options, which are logged as its hyperparameters.
    """

    def __init__(self, config: Callable[[], dict[str, Any]]) -> None:
        self._config = config
        self._losses: dict[str, list[float]] = defaultdict(list)
        self._restart_clock()

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        options = {name: v if isinstance(v, int | float) else str(v) for name, v in configs.flattened(self._config())}
        for logger in trainer.loggers:
            if isinstance(logger, TensorBoardLogger):  # which shows them only beside a metric
                logger.log_hyperparams(options, {"hp/started_at_step": trainer.global_step}, trainer.global_step)
            else:
                logger.log_hyperparams(options)
        self._restart_clock()

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Batch, batch_idx: int) -> None:
        self._seconds_waiting += time.perf_counter() - self._batch_ended
        self._n_samples += len(batch.scans) * trainer.world_size

    def on_train_batch_end(self, *_: Any, **__: Any) -> None:
        self._batch_ended = time.perf_counter()

    def on_before_optimizer_step(self, trainer: Trainer, pl_module: LightningModule, optimizer: Any) -> None:
        if (trainer.global_step + 1) % max(1, trainer.log_every_n_steps):  # type: ignore[attr-defined]
            return
        if isinstance(optimizer, FusedAdamW):
            norm = optimizer.gradient_norm()
        else:
            norm = torch.nn.utils.get_total_norm([p.grad for p in pl_module.parameters() if p.grad is not None])
        rates = [group["lr"] for group in optimizer.param_groups if group["params"]]
        values = {"learning_rate": max(rates), "lowest_learning_rate": min(rates), "gradient_norm": float(norm)}
        seconds = time.perf_counter() - self._started
        values["samples_per_second"] = self._n_samples / seconds
        values["share_waiting_for_data"] = self._seconds_waiting / seconds
        values["ram_gb"] = psutil.Process().memory_info().rss / 1e9
        if pl_module.device.type == "cuda":
            values["gpu_peak_gb"] = torch.cuda.max_memory_allocated(pl_module.device) / 1e9
        _log(trainer, {f"watch/{name}": value for name, value in values.items()}, trainer.global_step)
        self._restart_clock()

    def on_validation_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any, **__: Any
    ) -> None:
        for name, loss in (outputs or {}).items():
            self._losses[name].append(float(loss))

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        step, losses, self._losses = trainer.global_step - 1, self._losses, defaultdict(list)
        if not trainer.sanity_checking:
            _log(trainer, {f"val_loss/{name}": float(np.mean(values)) for name, values in losses.items()}, step)
            if trainer.is_global_zero and isinstance(trainer.logger, TensorBoardLogger):
                _log_pictures(cast(MultiTask, pl_module), trainer.logger, step)
        self._restart_clock()

    def _restart_clock(self) -> None:
        self._started = self._batch_ended = time.perf_counter()
        self._seconds_waiting, self._n_samples = 0.0, 0


def _log(trainer: Trainer, values: dict[str, float], step: int) -> None:
    for logger in trainer.loggers:
        logger.log_metrics(values, step)


def _log_pictures(model: MultiTask, logger: TensorBoardLogger, step: int) -> None:
    """Log a row of true pictures above a row of decoded ones, for each target that can be drawn."""
    pictures = {name: both for task in model.named_tasks().values() for name, both in task.latest_pictures.items()}
    for name, embedder in model.embedders(model.device).items() if pictures else ():
        if name in pictures and isinstance(embedder, Drawable):
            rows = [np.hstack(list(map(np.asarray, embedder.draw(values.numpy())))) for values in pictures[name]]
            logger.experiment.add_image(f"val/true_above_decoded/{name}", np.vstack(rows), step, dataformats="HWC")
