"""Keep a run's best and last checkpoints, and stop between two steps when a scheduler asks."""

import math
import shutil
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.trainer.states import TrainerFn

from fmri_decode.callbacks.position import settle
from fmri_decode.checkpoints.migrations import KEY
from fmri_decode.checkpoints.record import add_record
from fmri_decode.checkpoints.run_folder import run_folder_of
from fmri_decode.distributed import collectives, failures
from fmri_decode.distributed.weights import has_trained_weights
from fmri_decode.errors import STOP_SIGNALS, UserError
from fmri_decode.io.files import atomic
from fmri_decode.io.progress import note_saved_work

MONITOR = "val/score"
SIGNALS = [*STOP_SIGNALS, int(signal.SIGINT)]


class RunCheckpoints(Checkpoint):
    """This writes ``last.ckpt`` after each validation and, if the score is no worse than before, ``best.ckpt``.

    ``last.ckpt`` is also written every ``minutes``, and on one of `SIGNALS`, after which the process exits.
    ``describe`` gives the entry that makes them self-contained. A fit's last step is always validated.
    ``resumed`` is the checkpoint that the fit goes on from, whose own run may hold a better one.
    """

    def __init__(
        self, folder: Path, describe: Callable[[], dict[str, Any]], resumed: Path | None, minutes: float
    ) -> None:
        self.best, self.last = folder / "best.ckpt", folder / "last.ckpt"
        self.best_score = -math.inf
        self.has_saved = False
        self._describe, self._seconds = describe, 60 * minutes
        self._best_so_far = resumed.with_name("best.ckpt") if resumed and run_folder_of(resumed) else None
        self._signal, self._first_step, self._saved_at = 0, 0, time.monotonic()

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        entry, folder = self._describe(), self.best.parents[1]
        collectives.on_first(lambda: add_record(folder, entry["record"], entry["config"], trainer.global_step))
        self._saved_at, self._first_step = time.monotonic(), trainer.global_step
        for number in SIGNALS:  # Lightning puts the earlier handlers back
            signal.signal(number, self._note_signal)

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        """Save and stop here if asked to, since the earlier batches are done, their validation included."""
        if batch_idx % trainer.accumulate_grad_batches:
            return
        votes = [time.monotonic() - self._saved_at >= self._seconds, *(self._signal == n for n in SIGNALS)]
        device = pl_module.device if trainer.world_size > 1 else "cpu"  # reading from a GPU waits for all its work
        is_due, *signalled = collectives.all_reduce(torch.tensor(votes, device=device).int()).tolist()
        if is_due or any(signalled):
            self._save_last(trainer)
        if any(signalled):
            pl_module.print(
                f"\nStopped at step {trainer.global_step}. To go on: decode-cli fit --ckpt_path {self.last}"
            )
            sys.exit(128 + SIGNALS[signalled.index(max(signalled))])

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        last_epoch = trainer.current_epoch + 1 == trainer.max_epochs
        if trainer.global_step == trainer.max_steps or (last_epoch and trainer.is_last_batch):
            trainer.should_stop = True
        if trainer.fit_loop._should_accumulate():  # a time limit asks again after the next batch
            trainer.should_stop = False
        # Lightning validates when it is asked to stop, but only in an epoch that is due for validation.
        if trainer.should_stop:
            trainer.check_val_every_n_epoch = 1

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        failures.remember_stop_signal(self._signal)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.sanity_checking or trainer.state.fn != TrainerFn.FITTING:
            return
        score = float(trainer.callback_metrics[MONITOR])
        if is_best := collectives.on_first(lambda: score >= self.best_score or not self._has_best()):
            self.best_score, self._best_so_far = score, self.best
            self._save(trainer, self.best)
        # Gradients that are still being accumulated are in no checkpoint.
        if not trainer.fit_loop._should_accumulate() or trainer.should_stop:
            self._save_last(trainer, is_best and not has_trained_weights(pl_module))
        self.has_saved = True

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, content: dict[str, Any]) -> None:  # type: ignore[override]
        content[KEY] = self._describe()

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, content: dict[str, Any]) -> None:  # type: ignore[override]
        # The loader is made before Lightning restores its own counters.
        trainer.datamodule.resume_at(*settle(content["loops"]["fit_loop"]))  # type: ignore[attr-defined]

    def state_dict(self) -> dict[str, Any]:
        return {"best_score": self.best_score}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best_score = state_dict["best_score"]

    def _note_signal(self, number: int, _: object) -> None:
        if number == self._signal == signal.SIGINT:  # a second Ctrl-C does not wait
            raise KeyboardInterrupt
        self._signal = number

    def _save_last(self, trainer: Trainer, as_link: bool = False) -> None:
        collectives.on_first(self._bring_best)
        if not (as_link and collectives.on_first(self._link_last_to_best)):
            self._save(trainer, self.last)
        self._best_so_far, self._saved_at = self.best, time.monotonic()
        if trainer.global_step > self._first_step or not has_trained_weights(trainer.lightning_module):
            note_saved_work()

    def _link_last_to_best(self) -> bool:
        """Give a closed-form model's one checkpoint a second name, if the file system can."""
        try:
            with atomic(self.last) as scratch:
                scratch.hardlink_to(self.best)
        except OSError:
            return False
        return True

    def _has_best(self) -> bool:
        return self._best_so_far is not None and self._best_so_far.exists()

    def _bring_best(self) -> None:
        """Make sure that the best.ckpt beside a last.ckpt is of the same run, by copying or removing it."""
        if not (self._best_so_far and self._has_best()):
            self.best.unlink(missing_ok=True)
        elif self._best_so_far.resolve() != self.best.resolve():
            with atomic(self.best) as scratch:
                shutil.copyfile(self._best_so_far, scratch)

    @staticmethod
    def _save(trainer: Trainer, path: Path) -> None:
        # Not `save_checkpoint`, after which the other processes would wait for a first one that has failed.
        content = trainer._checkpoint_connector.dump_checkpoint(weights_only=False)

        def write() -> None:
            for name, _ in trainer.lightning_module.named_parameters():
                if not content["state_dict"][name].sum().isfinite():
                    raise UserError(f"{name} is not finite at step {trainer.global_step}. Lower model.learning_rate.")
            trainer.strategy.checkpoint_io.save_checkpoint(content, path)

        collectives.on_first(write)
