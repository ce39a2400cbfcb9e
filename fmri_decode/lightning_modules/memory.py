"""Estimate the memory that a fit will need, and refuse one that cannot have it."""

import logging
import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from fmri_decode import registry
from fmri_decode.datamodules.store_data import StoreDataModule
from fmri_decode.errors import UserError
from fmri_decode.io.memory import ram_limit
from fmri_decode.lightning_modules.closed_form import ClosedFormTask

log = logging.getLogger(__name__)

START_UP_BYTES = 10**9
"""What Python, torch and a small frozen model take."""
# The weight, its gradient and Adam's two moments, in fp32.
BYTES_PER_WEIGHT = 16
# While a sharded layer runs: its whole weights, their gradient, and the buffer in which that is reduced.
GATHERED_BYTES_PER_WEIGHT = 12


def closed_form_bytes(
    tasks: Mapping[str, dict[str, Any]], data: StoreDataModule, targets: Mapping[str, tuple[int, ...]]
) -> int:
    """Estimate the RAM that the ``tasks`` hold while they are fitted in closed form, which is 0 if none is.

    No scan is read. Before the ``targets``' shapes are known, it is a lower bound.
    """
    classes = [(registry.lookup("task", spec["name"]), spec) for spec in tasks.values()]
    closed_form = [(task, spec) for task, spec in classes if issubclass(task, ClosedFormTask)]
    if not closed_form:
        return 0
    sizes, widths = data.subject_sizes(), {name: math.prod(shape) for name, shape in targets.items()}
    return max(task.memory_needed(spec, sizes, widths) for task, spec in closed_form)


def check_closed_form_memory(
    tasks: Mapping[str, dict[str, Any]], data: StoreDataModule, targets: Mapping[str, tuple[int, ...]], n_processes: int
) -> int:
    """Give the RAM in which a node's ``n_processes`` each hold the `closed_form_bytes`, and refuse too much."""
    if not (held := closed_form_bytes(tasks, data, targets)):
        return 0
    needed, limit = n_processes * (START_UP_BYTES + held), ram_limit()
    if needed > limit:
        largest = max(data.subject_sizes(), key=lambda size: size.n_training * size.n_voxels)
        each = f" in {n_processes} processes, which each do all of the work" if n_processes > 1 else ""
        raise UserError(
            f"this fit needs about {needed / 1e9:.1f} GB of memory{each}, and {limit / 1e9:.1f} GB can be had. Its "
            f"largest subject has {largest.n_training:,} scans of {largest.n_voxels:,} voxels. Prepare the store with "
            "a smaller mask, fit fewer --data.subjects, or use a larger machine."
        )
    return needed


def check_training_memory(model: nn.Module, device: torch.device, n_shards: int) -> None:
    """Print what a step needs for the weights that it trains, or refuse more than the ``device`` has."""
    if not (n_weights := sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)):
        return
    needed = BYTES_PER_WEIGHT * n_weights / n_shards
    if n_shards > 1:
        layers = [layer for module in model.modules() for layer in getattr(module, "always_run", list)()]
        sizes = [sum(parameter.numel() for parameter in layer.parameters()) for layer in layers]
        # The other weights stay gathered for the whole step, and those layers are gathered one at a time.
        needed += GATHERED_BYTES_PER_WEIGHT * (max(0, n_weights - sum(sizes)) + max(sizes, default=0))
    limit = torch.cuda.mem_get_info(device)[1] if device.type == "cuda" else ram_limit()
    statement = f"Training {n_weights:,} weights needs {needed / 1e9:.2f} GB of the device's {limit / 1e9:.1f} GB"
    if needed > limit:
        remedy = "more or larger devices" if n_shards > 1 else "more devices with --config cluster/sharded"
        raise UserError(f"{statement}. Choose a smaller preset, or {remedy}.")
    log.info("%s, before activations and frozen models, which `decode-cli doctor` measures.", statement)
