"""Clip gradients inside the optimiser's step, for a task alone and for several together."""

from typing import Any

from lightning import LightningModule

from fmri_decode.models.optimiser import FusedAdamW


class FusedClipping(LightningModule):
    """This hands the trainer's clipping to `FusedAdamW`, which is quicker and also takes sharded gradients."""

    def configure_gradient_clipping(
        self, optimizer: Any, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        if not (gradient_clip_val and isinstance(optimizer, FusedAdamW)):
            self.clip_gradients(optimizer, gradient_clip_val, gradient_clip_algorithm)
        elif gradient_clip_algorithm == "value":
            optimizer.clip_values(gradient_clip_val)
        else:
            optimizer.clip(gradient_clip_val)
