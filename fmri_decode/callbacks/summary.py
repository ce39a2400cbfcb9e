"""Print a summary of a fit's model."""

import logging

from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import ModelSummary, TQDMProgressBar

from fmri_decode.distributed.weights import has_trained_weights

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
    """Show Lightning's bar, except in a closed-form fit, whose one empty step would show a loss of 0."""

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not has_trained_weights(pl_module):
            self.disable()
