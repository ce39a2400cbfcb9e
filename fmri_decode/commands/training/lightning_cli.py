"""`fit`, `validate`, `test` and `predict`, on LightningCLI."""

import argparse
import json
import logging
import sys
import tempfile
import traceback
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from lightning import Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import TQDMProgressBar
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.plugins import CheckpointIO, Precision

from fmri_decode import configs, registry
from fmri_decode.callbacks.checkpoints import MONITOR, RunCheckpoints
from fmri_decode.callbacks.failures import EndTogether
from fmri_decode.callbacks.summary import FitSummary
from fmri_decode.checkpoints.checkpoint import Checkpoint
from fmri_decode.checkpoints.file import CHECKPOINT_MINUTES
from fmri_decode.checkpoints.run_folder import claim_run_folder, run_folder_of
from fmri_decode.checkpoints.writing import CheckpointFiles
from fmri_decode.commands.evaluation import METRICS_HELP, TEST_METRICS, metric_specs
from fmri_decode.commands.training import adapting
from fmri_decode.commands.training.predictor import Predictor
from fmri_decode.commands.training.restoring import check_unchanged, describe_run
from fmri_decode.datamodules.store_data import StoreDataModule
from fmri_decode.distributed import collectives, failures
from fmri_decode.distributed.launch import is_requeued, job_id
from fmri_decode.distributed.strategies import DDP_NAMES, connect, placement
from fmri_decode.errors import UserError
from fmri_decode.evaluation.evaluate import describe, score_folder
from fmri_decode.evaluation.scoring import complete_metrics
from fmri_decode.inference.candidates import read_candidates
from fmri_decode.inference.model_config import complete_plug_ins
from fmri_decode.lightning_modules.memory import closed_form_bytes
from fmri_decode.lightning_modules.multitask import MultiTask
from fmri_decode.lightning_modules.starts import Adapting, Initialised, Restored, Resuming
from fmri_decode.models.precision import gpu_has_bf16
from fmri_decode.predictions import Control
from fmri_decode.renderers.folder import prediction_folder

log = logging.getLogger(__name__)

TRAINER_DEFAULTS = {"devices": 1, "default_root_dir": "run", "num_sanity_val_steps": 0, "log_every_n_steps": 10}
# Lightning's advice on things that are deliberate here.
EXPECTED_WARNINGS = (
    ".*does not have many workers",
    ".*LightningCLI's args parameter",
    ".*your dataloader is not resumable",
    ".*It is recommended to use `self.log",
    ".*it is recommended to use `Trainer\\(devices=1",
    ".*`LightningModule.configure_optimizers` returned `None`",
    ".*is smaller than the logging interval",
    ".*The `srun` command is available",
    ".*LeafSpec",
    ".*`max_epochs` was not set",
    ".*You have overridden `on_after_batch_transfer`",
    ".*is not supported by the model summary",
    "(?s).*(JsonargparseDeprecationWarning|will be removed in v5.0.0)",
)


def run(command: str, arguments: Sequence[str]) -> None:
    failures.stop_if_asked()
    config, others = configs.gather(arguments)
    try:
        if command == "adapt":
            command, (config, others) = "fit", adapting.as_fit(config, others)
        checkpoint, is_restart = _checkpoint_for(command, config, others)
        if checkpoint:
            inherited = dict(checkpoint.config)
            if command != "fit":  # limits such as limit_val_batches must not carry over into a score
                del inherited["trainer"], inherited["checkpoint_minutes"]
                if inherited["model"].get("adapted"):  # its last fit had only the new subjects
                    inherited["data"] = inherited["data"] | {"subjects": None}
            elif folder := run_folder_of(checkpoint.path):
                inherited["trainer"] = inherited["trainer"] | {"default_root_dir": str(folder)}
            config = configs.merge(inherited, config)
        config["model"] = complete_plug_ins(config.get("model") or {})
        with _quiet_lightning():
            DecodeCLI([command, "--config", json.dumps(config, default=str), *others], checkpoint, is_restart)
    except (argparse.ArgumentError, MisconfigurationException, ValueError, RuntimeError) as error:
        # Lightning refuses many a wrong trainer option with a plain ValueError or RuntimeError.
        *_, (raiser, _) = traceback.walk_tb(error.__traceback__)
        if isinstance(error, ValueError | RuntimeError) and not raiser.f_globals["__name__"].startswith("lightning."):
            raise
        cause = " ".join(str(error).split())[:600]
        raise UserError(f"{cause} (see `decode-cli {command} --help`)") from error


def _checkpoint_for(command: str, config: dict[str, Any], arguments: list[str]) -> tuple[Checkpoint | None, bool]:
    """The one that is named or, before it, the one that this very Slurm job left when it was requeued."""
    peek = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    peek.add_argument("--ckpt_path", default=config.get("ckpt_path"))
    peek.add_argument(
        "--trainer.default_root_dir", dest="root", default=config.get("trainer", {}).get("default_root_dir")
    )
    given = peek.parse_known_args(arguments)[0]
    named = Path(given.ckpt_path) if given.ckpt_path else None
    if command == "fit" and is_requeued():
        folder = Path(given.root or (named and run_folder_of(named)) or TRAINER_DEFAULTS["default_root_dir"])  # type: ignore[arg-type]
        for path in filter(Path.exists, (folder / "checkpoints" / name for name in ("last.ckpt", "best.ckpt"))):
            if (found := Checkpoint.read(path)).record.get("job") == job_id():
                return found, True
    return Checkpoint.read(named) if named else None, False


def default_precision(accelerator: object) -> str:
    """bf16 on a GPU that has it in hardware, and fp32 elsewhere."""
    return "bf16-mixed" if accelerator in ("auto", "gpu", "cuda") and gpu_has_bf16() else "32-true"


class DecodeCLI(LightningCLI):
    """Runs one command. The model and data settings of ``checkpoint`` are already among the arguments."""

    model: MultiTask
    datamodule: StoreDataModule

    def __init__(self, arguments: list[str], checkpoint: Checkpoint | None, is_restart: bool) -> None:
        self._checkpoint, self._is_restart = checkpoint, is_restart
        super().__init__(
            MultiTask,
            StoreDataModule,
            args=arguments,
            trainer_defaults=TRAINER_DEFAULTS,
            seed_everything_default=0,
            parser_kwargs={"prog": "decode-cli", "exit_on_error": False}
            | {command: {"exit_on_error": False} for command in self.subcommands()},
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
        )

    @staticmethod
    def subcommands() -> dict[str, set[str]]:
        fixed = {"weights_only", "return_predictions"}
        return {command: skipped | fixed for command, skipped in LightningCLI.subcommands().items()}

    def _prepare_subcommand_parser(self, klass: type, subcommand: str, **kwargs: Any) -> LightningArgumentParser:
        parser = super()._prepare_subcommand_parser(klass, subcommand, **kwargs)
        if subcommand == "fit":
            parser.add_argument("--init_from", type=str | None, help="Start from this checkpoint's weights alone.")
            parser.add_argument(
                "--adapt_from", type=str | None, help="What `decode-cli adapt` builds on. It sets this."
            )
            parser.add_argument(
                "--checkpoint_minutes", type=float, default=CHECKPOINT_MINUTES, help="Save last.ckpt this often."
            )
        if subcommand == "predict":
            parser.add_argument("--out", type=str | None, help="The folder to write predictions into.")
            parser.add_argument("--gallery", type=str | None, help="The store to retrieve training pictures from.")
            parser.add_argument("--control", type=Control | None, help="Decode a control in place of the test data.")
            parser.add_argument(
                "--candidates", type=str | None, help="Captions or pictures to identify each shot among."
            )
            parser.add_argument("--pool", action="store_true", help="Decode the viewers of each showing together.")
        if subcommand == "test":
            parser.add_argument("--metrics", nargs="+", default=TEST_METRICS, help=METRICS_HELP)
        if subcommand in ("fit", "predict"):
            parser.add_argument("--overwrite", action="store_true", help="Replace the results that are there.")
        return parser

    def _parse_ckpt_path(self) -> None:
        """Lightning's own would let a checkpoint override the command line, and import any class it names."""

    @property
    def options(self) -> Any:
        return self.config[self.subcommand]

    def before_instantiate_classes(self) -> None:
        options = self.options
        if self.subcommand != "fit" and self._checkpoint is None:
            raise UserError(f"`{self.subcommand}` needs a model. Pass --ckpt_path RUN/checkpoints/best.ckpt.")
        # Decoding reads no captions, so the store need not have been annotated.
        if self.subcommand == "predict" and options.control not in ("ceiling", "decoys"):
            options.data.captions = None
        if self.subcommand == "fit" and options.model.adapted:
            if not (options.adapt_from or self._checkpoint):
                raise UserError("model.adapted is for `decode-cli adapt` to set. Remove it from the config.")
            options.data.subjects = options.model.adapted[-1]["subjects"]
        if options.data.seed is None:
            options.data.seed = int(options.seed_everything)
        # Inside a Slurm job, Lightning would load such a file unasked, whoever left it there.
        if stray := job_id() and next(Path(options.trainer.default_root_dir or ".").glob("*hpc_ckpt_*"), None):
            raise UserError(f"{stray} is another program's checkpoint. Choose another --trainer.default_root_dir.")

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        trainer = self.options.trainer
        extra: list[Any] = []
        if trainer.enable_progress_bar is not False and not trainer.callbacks:
            # Redrawn rarely where it goes to a job's log file.
            extra.append(TQDMProgressBar(refresh_rate=1 if sys.stdout.isatty() else 50))
        if self.subcommand == "fit":
            folder = Path(trainer.default_root_dir or "run")
            resumed = self._checkpoint.path if self._checkpoint else None
            self._checkpoints = RunCheckpoints(
                folder / "checkpoints", self._describe_run, resumed, self.options.checkpoint_minutes
            )
            if not trainer.fast_dev_run:
                extra.append(self._checkpoints)
            if trainer.enable_model_summary is not False and not trainer.callbacks:
                extra.append(FitSummary())
                kwargs["enable_model_summary"] = False  # Lightning's own
            if trainer.logger in (None, True):
                kwargs["logger"] = TensorBoardLogger(folder, name="logs", default_hp_metric=False)
        else:
            self.save_config_callback = None
            kwargs.update(logger=False, enable_checkpointing=False)
        given = self._get(self.config_init, "trainer")
        if self.subcommand == "fit" and given["enable_checkpointing"] is False:
            raise UserError("a fit must save its checkpoints. Leave --trainer.enable_checkpointing out.")
        built = self._instantiate_trainer({**given, **kwargs, **self._engine(given)}, [*extra, EndTogether()])
        trainer.precision = built.precision
        if built.precision.endswith("-true") and built.precision != "32-true":
            raise UserError(f"--trainer.precision {built.precision} is not supported. Use bf16-mixed.")
        if self._is_sharded and built.world_size > 1:
            if built.precision == "16-mixed":
                raise UserError("cluster/sharded cannot share one loss scale for 16-mixed. Use bf16-mixed or 32-true.")
            if given["strategy"] not in DDP_NAMES:
                raise UserError("cluster/sharded has a strategy of its own. Leave --trainer.strategy out.")
        connect(built)
        return built

    def _engine(self, given: Any) -> dict[str, Any]:
        """Settle the trainer's devices, strategy, plug-ins and precision, from the options that were ``given``."""
        plugins = _as_list(given["plugins"])
        if any(isinstance(plugin, CheckpointIO) for plugin in plugins):
            raise UserError("a CheckpointIO plug-in would bypass the checksums and migrations. Leave it out.")
        options = {name: given[name] for name in ("devices", "num_nodes", "strategy", "accelerator")}
        engine = placement(**options, plugins=[*plugins, CheckpointFiles()], sharded=self._is_sharded)
        if given["precision"] is None and not any(isinstance(plugin, Precision) for plugin in plugins):
            engine["precision"] = default_precision(given["accelerator"])
        return engine

    @property
    def _is_sharded(self) -> bool:
        return self.subcommand == "fit" and self.model.shard_optimizer

    def fit(self, model: MultiTask, datamodule: StoreDataModule, ckpt_path: str | None) -> None:
        trainer, options = self.trainer, self.options
        if 0 in (trainer.max_steps, trainer.max_epochs, trainer.limit_train_batches, trainer.limit_val_batches):
            raise UserError("a fit must train and validate, to choose best.ckpt. Remove the trainer limit of 0.")
        if self._checkpoint and options.init_from and not self._is_restart:
            raise UserError("--ckpt_path resumes a fit and --init_from starts a new one. Pass only one.")
        resumed = self._checkpoint.path if self._checkpoint else None
        if not resumed:  # before the scans are first read, and the targets cached
            closed_form_bytes(model.specs["tasks"], datamodule, {}, trainer.num_devices)
        with collectives.held_by_first(claim_run_folder(self._checkpoints.best.parent, resumed, options.overwrite)):
            if self._checkpoint:
                model.begin(Resuming(self._checkpoint), datamodule)
                check_unchanged(self._checkpoint, self._describe_run())
            elif options.adapt_from:
                model.begin(Adapting(Checkpoint.read(Path(options.adapt_from))), datamodule)
                if adapting.needs_no_steps(model, datamodule):
                    model.prepare(datamodule, "fit", model.device)
                    collectives.on_first(lambda: adapting.save(model, self._describe_run(), self._checkpoints.best))
                    log.info("Added %s: %s", ", ".join(model.adapted[-1]["subjects"]), self._checkpoints.best)
                    return
            elif options.init_from:
                model.begin(Initialised(Checkpoint.read(Path(options.init_from))), datamodule)
            trainer.fit(model, datamodule=datamodule, ckpt_path=resumed, weights_only=True)
        if options.trainer.fast_dev_run:
            return
        if not (self._checkpoints.has_saved or self._is_restart):
            if not ckpt_path:
                raise UserError("the fit stopped before its first step. Raise the trainer's limits.")
            raise UserError(f"{ckpt_path} has finished its fit. Raise --trainer.max_epochs and max_steps to go on.")
        log.info("Best %s %.3f: %s", MONITOR, self._checkpoints.best_score, self._checkpoints.best)

    def validate(self, model: MultiTask, datamodule: StoreDataModule, verbose: bool, **_: Any) -> None:
        self._restore()
        self.trainer.validate(model, datamodule=datamodule, verbose=verbose)

    def test(self, model: MultiTask, datamodule: StoreDataModule, verbose: bool, **_: Any) -> None:
        metrics = complete_metrics(metric_specs(self.options.metrics))
        self._restore()
        self.trainer.test(model, datamodule=datamodule, verbose=verbose)
        render = any(registry.lookup("metric", spec["name"]).reads_media for spec in metrics)
        # Several nodes share the working folder, and not the system's temporary one.
        with collectives.held_by_first(_scratch_folder("." if self.trainer.num_nodes > 1 else None)) as folder:
            Predictor(self.trainer, model, datamodule, self._trained).write(folder, None, render=render)
            collectives.on_first(lambda: print(describe(score_folder(folder, datamodule.store, metrics).results)))

    def predict(self, model: MultiTask, datamodule: StoreDataModule, **_: Any) -> None:
        options = self.options
        if not options.out:
            raise UserError("`predict` needs a folder to write into. Pass --out DIR.")
        candidates = read_candidates(Path(options.candidates)) if options.candidates else []
        job = [*self._job(), options.pool, candidates]
        with collectives.held_by_first(prediction_folder(Path(options.out), options.overwrite, job)) as folder:
            self._restore()
            gallery = Path(options.gallery) if options.gallery else None
            predictor = Predictor(self.trainer, model, datamodule, self._trained)
            predictor.write(folder, gallery, options.control, pool=options.pool, candidates=candidates)
        log.info("Wrote %s", options.out)

    @property
    def _trained(self) -> Checkpoint:
        assert self._checkpoint is not None
        return self._checkpoint

    def _restore(self) -> None:
        self.model.begin(Restored(self._trained), self.datamodule)

    def _job(self) -> list[object]:
        """All that decides a prediction, so that only the same one is resumed."""
        options, checkpoint = self.options, self._trained
        return [
            checkpoint.identity,
            self.datamodule.store.fingerprint,
            options.model,
            options.gallery,
            options.control,
            options.data.subjects,
            options.data.clip,
            options.data.synthesis,
            options.trainer.precision,
        ]

    def _describe_run(self) -> dict[str, Any]:
        config = yaml.safe_load(self._parser("fit").dump(self.options, skip_none=False))
        return describe_run(config, self.model, self.datamodule, self.trainer)


def _as_list(value: Any) -> list[Any]:
    return [*value] if isinstance(value, list) else [value] if value else []


@contextmanager
def _scratch_folder(inside: str | None) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix=".decode-cli-", dir=inside) as folder:
        yield Path(folder).resolve()


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    logging.getLogger("lightning.pytorch.utilities.rank_zero").addFilter(_is_not_advertising)
    with warnings.catch_warnings():
        for message in EXPECTED_WARNINGS:
            warnings.filterwarnings("ignore", message)
        yield


def _is_not_advertising(record: logging.LogRecord) -> bool:
    return "Tip:" not in record.getMessage()
