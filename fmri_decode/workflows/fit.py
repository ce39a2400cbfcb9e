"""A fit trains a model from the start, from another's weights, or from where a fit stopped."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from lightning import Callback, Trainer
from lightning.pytorch.cli import LightningArgumentParser
from lightning.pytorch.loggers import TensorBoardLogger

from fmri_decode.callbacks.checkpoints import MONITOR, RunCheckpoints
from fmri_decode.callbacks.summary import FitSummary
from fmri_decode.callbacks.watch import Watch
from fmri_decode.checkpoints.checkpoint import Checkpoint
from fmri_decode.checkpoints.file import CHECKPOINT_MINUTES
from fmri_decode.checkpoints.run_folder import claim_run_folder
from fmri_decode.configs import Configs, arguments_of
from fmri_decode.distributed import collectives
from fmri_decode.errors import UserError
from fmri_decode.lightning_modules.memory import check_closed_form_memory
from fmri_decode.lightning_modules.starts import Adapting, Initialised, Resuming
from fmri_decode.workflows.results import Fitted
from fmri_decode.workflows.sources import STORE_FILE, Source, with_recipe
from fmri_decode.workflows.training import adapting, lightning_cli
from fmri_decode.workflows.training.resolution import DEFAULT_DATAMODULE, DEFAULT_RUN_FOLDER
from fmri_decode.workflows.training.restoring import check_unchanged, describe_run

log = logging.getLogger(__name__)


class FitCommand(lightning_cli.LightningCommand):
    """Train a model: --config PRESET_OR_FILE --data.store STORE --trainer.default_root_dir RUN."""

    name = "fit"

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        super().add_arguments_to_parser(parser)
        parser.add_argument("--init_from", type=str | None, help="Start from this checkpoint's weights alone.")
        parser.add_argument("--adapt_from", type=str | None, help="What `decode-cli adapt` builds on. It sets this.")
        parser.add_argument(
            "--checkpoint_minutes", type=float, default=CHECKPOINT_MINUTES, help="Save last.ckpt this often."
        )
        parser.add_argument("--overwrite", action="store_true", help="Replace the results that are there.")

    def before_instantiate_classes(self) -> None:
        config = self.config
        if config.model.adapted:
            if not (config.adapt_from or self.resolved.checkpoint):
                raise UserError("model.adapted is for `decode-cli adapt` to set. Remove it from the config.")
            config.data.subjects = config.model.adapted[-1]["subjects"]
        super().before_instantiate_classes()

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        options = self.config.trainer
        if options.enable_checkpointing is False:
            raise UserError("a fit must save its checkpoints. Leave --trainer.enable_checkpointing out.")
        folder = Path(options.default_root_dir or DEFAULT_RUN_FOLDER)
        self._checkpoints = RunCheckpoints(
            folder / "checkpoints", self._describe_run, self._resumed_path, self.config.checkpoint_minutes
        )
        if self._shows_summary:
            kwargs["enable_model_summary"] = False  # Lightning's own
        if options.logger in (None, True):
            kwargs["logger"] = TensorBoardLogger(folder, name="logs", default_hp_metric=False)
        return super().instantiate_trainer(**kwargs)

    def extra_callbacks(self) -> list[Callback]:
        callbacks = super().extra_callbacks()
        if not self.config.trainer.fast_dev_run:
            callbacks += [self._checkpoints, Watch(lambda: self._describe_run()["config"])]
        if self._shows_summary:
            callbacks.append(FitSummary())
        return callbacks

    @property
    def is_sharded(self) -> bool:
        return self.model.shard_optimizer

    def execute(self) -> None:
        trainer, model, data, config = self.trainer, self.model, self.datamodule, self.config
        resumed, best = self._resumed_path, self._checkpoints.best
        if 0 in (trainer.max_steps, trainer.max_epochs, trainer.limit_train_batches, trainer.limit_val_batches):
            raise UserError("a fit must train and validate, to choose best.ckpt. Remove the trainer limit of 0.")
        if resumed and config.init_from and not self.resolved.is_restart:
            raise UserError("--ckpt_path resumes a fit and --init_from starts a new one. Pass only one.")
        if not resumed:  # before the scans are first read, and the targets cached
            check_closed_form_memory(model.specs["tasks"], data, {}, trainer.num_devices)
        with collectives.held_by_first(claim_run_folder(best.parent, resumed, config.overwrite)):
            self._begin()
            if config.adapt_from and not resumed and adapting.needs_no_steps(model, data):
                self._adapt_without_steps()
                return
            trainer.fit(model, datamodule=data, ckpt_path=resumed, weights_only=True)
        if not config.trainer.fast_dev_run:
            self._report_best()

    def _begin(self) -> None:
        """Tell the model where its weights come from, unless they are fresh."""
        model, data, config = self.model, self.datamodule, self.config
        if checkpoint := self.resolved.checkpoint:
            model.begin(Resuming(checkpoint), data)
            check_unchanged(checkpoint, self._describe_run())
        elif config.adapt_from:
            model.begin(Adapting(Checkpoint.read(Path(config.adapt_from))), data)
        elif config.init_from:
            model.begin(Initialised(Checkpoint.read(Path(config.init_from))), data)

    def _adapt_without_steps(self) -> None:
        model, best = self.model, self._checkpoints.best
        model.prepare(self.datamodule, "fit", model.device)
        collectives.on_first(lambda: adapting.save(model, self._describe_run(), best))
        log.info("Added %s: %s", ", ".join(model.adapted[-1]["subjects"]), best)

    def _report_best(self) -> None:
        if not (self._checkpoints.has_saved or self.resolved.is_restart):
            ckpt_path = self.config.ckpt_path
            if not ckpt_path:
                raise UserError("the fit stopped before its first step. Raise the trainer's limits.")
            if self.model.is_closed_form:
                raise UserError(f"{ckpt_path} was fitted in closed form, so there is nothing to resume.")
            raise UserError(f"{ckpt_path} has finished its fit. Raise --trainer.max_epochs and max_steps to go on.")
        log.info("Best %s %.3f: %s", MONITOR, self._checkpoints.best_score, self._checkpoints.best)

    @property
    def _resumed_path(self) -> Path | None:
        checkpoint = self.resolved.checkpoint
        return checkpoint.path if checkpoint else None

    @property
    def _shows_summary(self) -> bool:
        return self.config.trainer.enable_model_summary is not False and not self.config.trainer.callbacks

    def _describe_run(self) -> dict[str, Any]:
        config = yaml.safe_load(self.parser.dump(self.config, skip_none=False))
        if config["data"]["name"] == DEFAULT_DATAMODULE:  # which is what a checkpoint with no name means
            del config["data"]["name"]
        return describe_run(config, self.model, self.datamodule, self.trainer)


def fit(
    source: Any,
    out: str | Path,
    config: Configs = (),
    options: Mapping[str, Any] | None = None,
    *,
    seed: int = 0,
    overwrite: bool = False,
) -> Fitted:
    """Train a model on the training split, as `decode-cli fit` does.

    Args:
        source: A store, a BIDS folder, or a manifest as a file or a DataFrame. All but a store are first imported as
            `store.h5` in `out`.
        out: The folder for the checkpoints and the logs.
        config: A preset or a YAML file, or several in order. Unless they name a method, the recipe for the data comes
            first.
        options: The options of `decode-cli fit` and of the import, without their dashes, as in
            `{"trainer.max_steps": 500, "lag": 0}`.
        seed: The seed of the fit, and of any split that the import draws.
        overwrite: Whether to replace a model that is already in `out`.

    Returns:
        The `Fitted` model, to pass to `predict` or to take the `decoder` from.
    """
    data, fit_options = Source.of(source, options or {})
    arguments, out = arguments_of(config, fit_options), Path(out).expanduser()
    # A store that no model came of, as after a mistyped option, is imported anew.
    store = data.open(
        out / STORE_FILE, seed, for_folds=False, overwrite=overwrite or not (out / "checkpoints").exists()
    )
    where = {"data.store": store.path, "trainer.default_root_dir": out, "seed_everything": seed, "overwrite": overwrite}
    lightning_cli.run(FitCommand, with_recipe(store, arguments)[1].with_options(where))
    return Fitted(out, store.path)
