"""This is the LightningCLI that `fit`, `adapt`, `validate`, `test` and `predict` are built on."""

import argparse
import json
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

from lightning import Callback, Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from fmri_decode import registry
from fmri_decode.callbacks.failures import EndTogether
from fmri_decode.callbacks.summary import NetworkProgressBar
from fmri_decode.configs import Arguments
from fmri_decode.datamodules.store_data import StoreDataModule
from fmri_decode.distributed import failures
from fmri_decode.distributed.launch import job_id
from fmri_decode.distributed.strategies import connect
from fmri_decode.errors import UserError
from fmri_decode.lightning_modules.multitask import MultiTask
from fmri_decode.workflows.training.quiet import quiet_lightning
from fmri_decode.workflows.training.resolution import DEFAULT_DATAMODULE, DEFAULT_RUN_FOLDER, Resolved, resolve
from fmri_decode.workflows.training.trainer import as_list, check_supported, engine_options

# An abbreviated option would pass `resolve` unseen, and be accepted without effect.
PARSER_OPTIONS = {"exit_on_error": False, "allow_abbrev": False}
TRAINER_DEFAULTS = {
    "devices": 1,
    "default_root_dir": DEFAULT_RUN_FOLDER,
    "num_sanity_val_steps": 0,
    "log_every_n_steps": 10,
}


class LightningCommand(LightningCLI):
    """This builds the model, the data and the trainer from a resolved config. `execute` then does the command's work.

    Lightning's own subcommands are not used, because they let a checkpoint override the command line and import any
    class that it names.
    """

    name: ClassVar[str]
    model: MultiTask
    datamodule: StoreDataModule

    def __init__(self, resolved: Resolved) -> None:
        self.resolved = resolved
        description = (type(self).__doc__ or "").partition("\n")[0]
        super().__init__(
            MultiTask,
            registry.lookup("datamodule", resolved.config["data"]["name"]),
            args=["--config", json.dumps(resolved.config, default=str, ensure_ascii=False), *resolved.other_arguments],
            run=False,
            trainer_defaults=TRAINER_DEFAULTS,
            seed_everything_default=0,
            parser_kwargs={"prog": f"decode-cli {self.name}", "description": description} | PARSER_OPTIONS,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
        )

    def execute(self) -> None:
        """Do the command's work with `model`, `datamodule` and `trainer`."""
        raise NotImplementedError

    def extra_callbacks(self) -> list[Callback]:
        """List the callbacks that the command adds to the user's."""
        trainer = self.config.trainer
        if trainer.enable_progress_bar is False or trainer.callbacks:
            return []
        return [NetworkProgressBar()]

    @property
    def is_sharded(self) -> bool:
        """Say whether the weights and the optimiser's state are divided among the devices."""
        return False

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument("--data.name", type=str, default=DEFAULT_DATAMODULE, help="A registered DataModule.")
        parser.add_argument("--ckpt_path", type=str | None, help="A checkpoint, a run's folder or an exported model.")

    def before_instantiate_classes(self) -> None:
        config = self.config
        for name, path in self.resolved.paths.items():  # the parser reads a folder named `null` as none
            config[name] = path
        if config.data.seed is None:
            config.data.seed = int(config.seed_everything)
        # Inside a Slurm job, Lightning would load such a file unasked, whoever left it there.
        if job_id() and (stray := next(Path(config.trainer.default_root_dir or ".").glob("*hpc_ckpt_*"), None)):
            raise UserError(f"{stray} is another program's checkpoint. Choose another --trainer.default_root_dir.")

    def instantiate_classes(self) -> None:
        # The name chose the DataModule's class, and is no argument of its constructor.
        data_name = self.config.data.pop("name")
        if data_name != self.resolved.config["data"]["name"]:
            raise UserError("a DataModule cannot be named inside --data. Pass --data.name, or put it in a --config.")
        super().instantiate_classes()
        self.config.data.name = data_name

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        given = self.config_init.trainer
        callbacks = [*as_list(given["callbacks"]), *self.extra_callbacks(), EndTogether()]
        trainer = super().instantiate_trainer(**kwargs, **engine_options(given, self.is_sharded), callbacks=callbacks)
        self.config.trainer.precision = trainer.precision
        check_supported(trainer, given["strategy"], self.is_sharded)
        connect(trainer)
        return trainer


def run(command: type[LightningCommand], arguments: Sequence[str] | Arguments, goes_on: bool = False) -> None:
    """Resolve a command's config from its ``arguments``, build what that names, and execute the command.

    A fit that ``goes_on`` takes any checkpoint in its folder for its own, as a requeued job does.
    """
    failures.stop_if_asked()
    resolved = resolve(command.name, arguments, goes_on)
    with quiet_lightning():
        with _wrong_options_reported(command.name, ValueError, RuntimeError):
            built = command(resolved)
        # Some options, such as val_check_interval, are refused only now. A RuntimeError is no longer about an option.
        with _wrong_options_reported(command.name, ValueError):
            built.execute()


@contextmanager
def _wrong_options_reported(command: str, *plain_errors: type[Exception]) -> Iterator[None]:
    """Turn the refusal of an option into a `UserError`. The ``plain_errors`` count only if Lightning raised them."""
    try:
        yield
    except Exception as error:
        is_refusal = isinstance(error, argparse.ArgumentError | MisconfigurationException)
        if not (is_refusal or (isinstance(error, plain_errors) and _is_raised_by_lightning(error))):
            raise
        cause = " ".join(str(error).split())[:600]
        raise UserError(f"{cause} (see `decode-cli {command} --help`)") from error


def _is_raised_by_lightning(error: Exception) -> bool:
    *_, (innermost_frame, _) = traceback.walk_tb(error.__traceback__)
    return innermost_frame.f_globals.get("__name__", "").startswith("lightning.")
