"""This is the base of the commands that apply a trained model: `validate`, `test` and `predict`."""

from typing import Any

from lightning import Trainer

from fmri_decode.checkpoints.checkpoint import Checkpoint
from fmri_decode.errors import UserError
from fmri_decode.lightning_modules.starts import Restored
from fmri_decode.workflows.training.lightning_cli import LightningCommand


class TrainedModelCommand(LightningCommand):
    """Such a command needs a checkpoint, and writes no log, config or checkpoint of its own."""

    checkpoint: Checkpoint

    def before_instantiate_classes(self) -> None:
        if self.resolved.checkpoint is None:
            raise UserError(f"`{self.name}` needs a model. Pass --ckpt_path RUN/checkpoints/best.ckpt.")
        self.checkpoint = self.resolved.checkpoint
        super().before_instantiate_classes()

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        self.save_config_callback = None
        return super().instantiate_trainer(**kwargs, logger=False, enable_checkpointing=False)

    def restore(self) -> None:
        """Give the model the checkpoint's weights, and the data its normalisation."""
        self.model.begin(Restored(self.checkpoint), self.datamodule)
