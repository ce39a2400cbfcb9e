"""Keeping a run's best and last checkpoints."""

import math
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.trainer.states import TrainerFn

from fmri_decode import checkpoint
from fmri_decode.files import atomic
from fmri_decode.folders import run_folder_of

MONITOR = "val/score"


class RunCheckpoints(Checkpoint):
    """After each validation, writes ``last.ckpt`` and, if the score is no worse than before, ``best.ckpt``.

    ``describe`` gives the entry that makes them self-contained. A fit's last step is always validated.
    ``resumed`` is the checkpoint that the fit goes on from, whose own run may hold a better one.
    """

    def __init__(self, folder: Path, describe: Callable[[], dict[str, Any]], resumed: Path | None) -> None:
        self.best, self.last = folder / "best.ckpt", folder / "last.ckpt"
        self.best_score = -math.inf
        self.has_saved = False
        self._describe = describe
        self._best_so_far = resumed.with_name("best.ckpt") if resumed and run_folder_of(resumed) else None

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        last_epoch = trainer.current_epoch + 1 == trainer.max_epochs
        if trainer.global_step == trainer.max_steps or (last_epoch and trainer.is_last_batch):
            trainer.should_stop = True
        # Lightning validates when it is asked to stop, but only in an epoch that is due for validation.
        if trainer.should_stop:
            trainer.check_val_every_n_epoch = 1

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.sanity_checking or trainer.state.fn != TrainerFn.FITTING:
            return
        score = float(trainer.callback_metrics[MONITOR])
        if score >= self.best_score or not (self._best_so_far and self._best_so_far.exists()):
            self.best_score = score
            self._save(trainer, self.best)
        elif self._best_so_far.resolve() != self.best.resolve():
            with atomic(self.best) as scratch:
                shutil.copyfile(self._best_so_far, scratch)
        self._save(trainer, self.last)
        self._best_so_far, self.has_saved = self.best, True

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, content: dict[str, Any]) -> None:  # type: ignore[override]
        content[checkpoint.KEY] = self._describe()

    def state_dict(self) -> dict[str, Any]:
        return {"best_score": self.best_score}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best_score = state_dict["best_score"]

    @staticmethod
    def _save(trainer: Trainer, path: Path) -> None:
        with atomic(path) as scratch:
            trainer.save_checkpoint(scratch, weights_only=False)
