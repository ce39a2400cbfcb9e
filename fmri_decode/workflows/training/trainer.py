"""This module settles the devices, strategy, plug-ins and precision of a command's `Trainer`."""

from typing import Any

from lightning import Trainer
from lightning.pytorch.plugins import CheckpointIO, Precision

from fmri_decode.checkpoints.writing import CheckpointFiles
from fmri_decode.distributed.strategies import DDP_NAMES, placement
from fmri_decode.errors import UserError
from fmri_decode.models.precision import gpu_has_bf16


def default_precision(accelerator: object) -> str:
    """Choose bf16 on a GPU that has it in hardware, and fp32 elsewhere."""
    return "bf16-mixed" if accelerator in ("auto", "gpu", "cuda") and gpu_has_bf16() else "32-true"


def engine_options(given: Any, is_sharded: bool) -> dict[str, Any]:
    """Give the options that say where and how the trainer computes, from those that were ``given``."""
    plugins = as_list(given["plugins"])
    if any(isinstance(plugin, CheckpointIO) for plugin in plugins):
        raise UserError("a CheckpointIO plug-in would bypass the checksums and migrations. Leave it out.")
    options = {name: given[name] for name in ("devices", "num_nodes", "strategy", "accelerator")}
    engine = placement(**options, plugins=[*plugins, CheckpointFiles()], sharded=is_sharded)
    if given["precision"] is None and not any(isinstance(plugin, Precision) for plugin in plugins):
        engine["precision"] = default_precision(given["accelerator"])
    return engine


def check_supported(trainer: Trainer, given_strategy: object, is_sharded: bool) -> None:
    """Refuse a trainer whose precision or strategy could not be saved and resumed exactly."""
    if trainer.precision.endswith("-true") and trainer.precision != "32-true":
        raise UserError(f"--trainer.precision {trainer.precision} is not supported. Use bf16-mixed.")
    if is_sharded and trainer.world_size > 1:
        if trainer.precision == "16-mixed":
            raise UserError("cluster/sharded cannot share one loss scale for 16-mixed. Use bf16-mixed or 32-true.")
        if given_strategy not in DDP_NAMES:
            raise UserError("cluster/sharded has a strategy of its own. Leave --trainer.strategy out.")


def as_list(value: Any) -> list[Any]:
    """Turn a trainer's option that may be nothing, one object or a list into a new list."""
    if isinstance(value, list):
        return list(value)
    return [value] if value else []
