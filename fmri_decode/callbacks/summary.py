"""Print a summary of a fit's model."""

import logging
import sys
import time
from contextlib import ExitStack
from typing import Any

from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import ModelSummary, TQDMProgressBar

from fmri_decode.distributed.weights import has_trained_weights
from fmri_decode.io import progress

log = logging.getLogger(__name__)


class FitSummary(ModelSummary):
    """This prints a network's layers at the start or, for a closed-form model, its scores at the end."""

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if has_trained_weights(pl_module):
            super().on_fit_start(trainer, pl_module)

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        scores = [
            f"{name.rpartition('/')[2]} {float(value):.3g}"
            for name, value in trainer.callback_metrics.items()
            if name.startswith("val/") and name != "val/score"
        ]
        if scores and not has_trained_weights(pl_module):
            log.info("Validation: %s.", ", ".join(scores))


class NetworkProgressBar(TQDMProgressBar):
    """Show Lightning's bar on a terminal. A job's log gets a line for each validation, and the step as a `stage`.

    A closed-form fit has neither, since its one empty step would show a loss of 0.
    """

    def __init__(self) -> None:
        super().__init__()
        self._stages = ExitStack()

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().setup(trainer, pl_module, stage)
        if not sys.stdout.isatty():
            self.disable()

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not has_trained_weights(pl_module):
            self.disable()

    def on_train_start(self, *_: Any) -> None:
        super().on_train_start()
        trainer, began = self.trainer, time.monotonic()
        if has_trained_weights(trainer.lightning_module):
            first, last = trainer.global_step, trainer.estimated_stepping_batches

            def step() -> str:
                left = progress.time_left(began, trainer.global_step - first, last - first)
                return f"step {trainer.global_step} of {last}{left}"

            self._stages.enter_context(progress.stage(step))

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_validation_end(trainer, pl_module)
        score = trainer.callback_metrics.get("val/score")
        if self.is_disabled and score is not None and trainer.state.fn == "fit" and has_trained_weights(pl_module):
            log.info("Step %d: val/score %.3f", trainer.global_step, score)

    def teardown(self, *_: Any, **__: Any) -> None:
        self._stages.close()

    def on_exception(self, *_: Any) -> None:
        self._stages.close()
