"""This module works out the config of `fit`, `adapt`, `validate`, `test` and `predict` from their arguments."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_type_hints

import pydantic

from fmri_decode import configs, registry
from fmri_decode.checkpoints.checkpoint import Checkpoint
from fmri_decode.checkpoints.run_folder import run_folder_of
from fmri_decode.datamodules.store_data import StoreDataModule
from fmri_decode.distributed.launch import is_requeued, job_id
from fmri_decode.errors import UserError
from fmri_decode.inference.model_config import complete_plug_ins
from fmri_decode.workflows.training import adapting

DEFAULT_DATAMODULE = "store"
DEFAULT_RUN_FOLDER = "run"
PATH_OPTIONS = ("--ckpt_path", "--data.store", "--trainer.default_root_dir", "--out")
"""These stay text, whatever YAML would make of them. The first two decide the rest of the config."""


@dataclass(frozen=True)
class Resolved:
    """This is a command's config, to which LightningCLI adds only the ``other_arguments`` and the defaults."""

    config: dict[str, Any]
    other_arguments: list[str]
    checkpoint: Checkpoint | None
    """This is the model that is resumed, scored or applied."""
    is_restart: bool
    """Whether this very fit left the ``checkpoint``, as when its Slurm job was requeued."""

    @property
    def paths(self) -> dict[str, str]:
        """Give the `PATH_OPTIONS` that are set, by their dotted names."""
        paths = {}
        for name in (option.removeprefix("--") for option in PATH_OPTIONS):
            section, _, key = name.rpartition(".")
            if isinstance(path := (self.config.get(section, {}) if section else self.config).get(key), str):
                paths[name] = path
        return paths


def resolve(command: str, arguments: Sequence[str] | configs.Arguments, goes_on: bool = False) -> Resolved:
    """Work out the config of a ``command``. Each of these sources overrides those before it.

    1. The checkpoint's config.
    2. The presets of methods.
    3. The settings of the DataModule that `data.name` names.
    4. Each further `--config`, in order.
    5. Single options, such as `--model.learning_rate`, wherever they stand.
    """
    is_adapting = command == "adapt"
    is_training = is_adapting or command == "fit"
    verbatim = (*PATH_OPTIONS, "--lora_rank") if is_adapting else PATH_OPTIONS
    given = arguments if isinstance(arguments, configs.Arguments) else configs.read_arguments(arguments, verbatim)
    config = given.merged(registry.data_settings(given.data_name))
    if is_adapting:
        config = adapting.as_fit(config)

    named = Path(config["ckpt_path"]) if config.get("ckpt_path") else None
    checkpoint = _left_by_this_fit(config, named, goes_on) if goes_on or (is_training and is_requeued()) else None
    is_restart = checkpoint is not None
    if named and not is_restart:
        checkpoint = Checkpoint.read(named)
    if checkpoint:
        _check_plain_data_options(checkpoint)
        config = configs.merge(_inherited(checkpoint, is_training), config)

    config["model"] = complete_plug_ins(config.get("model") or {})
    data = config.get("data", {})
    config["data"] = data | {"name": given.data_name or data.get("name", DEFAULT_DATAMODULE)}
    return Resolved(config, given.others, checkpoint, is_restart)


def _left_by_this_fit(config: dict[str, Any], named: Path | None, in_any_job: bool) -> Checkpoint | None:
    """Find the checkpoint in the fit's folder, if this Slurm job wrote it before it was requeued or ``in_any_job``."""
    folder = config.get("trainer", {}).get("default_root_dir")
    if not folder and named:
        folder = run_folder_of(named)
    for name in ("last.ckpt", "best.ckpt"):
        path = Path(folder or DEFAULT_RUN_FOLDER) / "checkpoints" / name
        if path.exists():
            checkpoint = Checkpoint.read(path)
            if in_any_job or checkpoint.record.get("job") == job_id():
                return checkpoint
    return None


def _check_plain_data_options(checkpoint: Checkpoint) -> None:
    """Refuse a checkpoint that gives a plug-in DataModule text for a function or class, which would be imported."""
    options = checkpoint.config["data"]
    lineage = registry.lookup("datamodule", options.get("name", DEFAULT_DATAMODULE)).__mro__
    for added in (base for base in lineage if not issubclass(StoreDataModule, base)):
        hints = get_type_hints(added.__init__)
        for name in options.keys() & hints.keys():
            try:
                pydantic.TypeAdapter(hints[name]).validate_python(options[name])
            except (pydantic.ValidationError, pydantic.PydanticUserError) as error:
                raise UserError(
                    f"{checkpoint.path}: data.{name} is no plain value of its type, and a checkpoint may name nothing "
                    "to import. Give the DataModule plain options, and fit again."
                ) from error


def _inherited(checkpoint: Checkpoint, is_training: bool) -> dict[str, Any]:
    """Give the part of a checkpoint's config that carries over into a command."""
    config = dict(checkpoint.config)
    if not is_training:  # limits such as limit_val_batches must not carry over into a score
        del config["trainer"], config["checkpoint_minutes"]
        if config["model"].get("adapted"):  # its last fit had only the new subjects
            config["data"] = config["data"] | {"subjects": None}
    elif folder := run_folder_of(checkpoint.path):
        config["trainer"] = config["trainer"] | {"default_root_dir": str(folder)}
    return config
