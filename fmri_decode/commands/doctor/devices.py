"""These checks try the devices that a fit would use: alone, in bf16, and together."""

import os
import socket
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from lightning import Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException

from fmri_decode.distributed import collectives
from fmri_decode.distributed.strategies import placement
from fmri_decode.errors import UserError, first_line
from fmri_decode.io.memory import size
from fmri_decode.models.precision import gpu_has_bf16

ON_CPU = {"accelerator": "cpu", "devices": 1, "num_nodes": 1}
"""Trainer options that any machine can meet. A launcher still decides the number of processes."""
N_SUMMED = 1 << 22
BF16_TOLERANCE = 0.02


def trainer_on(options: Mapping[str, Any]) -> Trainer:
    """Build a `Trainer` on the devices that these trainer ``options`` ask for. Nothing is started."""
    where = placement(options["devices"], options["num_nodes"], accelerator=options["accelerator"])
    try:
        return Trainer(accelerator=options["accelerator"], logger=False, enable_checkpointing=False, **where)
    except (MisconfigurationException, ValueError, RuntimeError) as error:
        raise UserError(
            f"{first_line(error)}. torch {torch.__version__} sees {torch.cuda.device_count()} CUDA devices. Ask the "
            "scheduler for GPUs, or change --trainer.accelerator and --trainer.devices."
        ) from error


def check_devices(trainer: Trainer, accelerator: object) -> str:
    device = trainer.strategy.root_device
    if accelerator == "auto" and device.type == "cpu" and _is_given_a_gpu():
        raise UserError(
            f"this machine has a GPU that torch {torch.__version__} cannot use. Install the build of torch that suits "
            "the driver that nvidia-smi shows, or pass --trainer.accelerator cpu."
        )
    try:
        torch.ones(8, 8, device=device).square().sum().item()
    except RuntimeError as error:
        raise UserError(
            f"{device} cannot compute ({first_line(error)}). Install the build of torch that suits it, and check that "
            "no other job holds it."
        ) from error
    kind = f"cpu ({torch.get_num_threads()} threads)" if device.type == "cpu" else device.type
    if device.type == "cuda":
        properties = torch.cuda.get_device_properties(device)
        kind = f"{properties.name} ({size(properties.total_memory)})"
    return f"{trainer.world_size} x {kind}" + (f", on {trainer.num_nodes} nodes" if trainer.num_nodes > 1 else "")


def check_bf16(device: torch.device, precision: str) -> str:
    """Compare a product under autocast with fp32's, if the fit would use bf16."""
    if not precision.startswith("bf16"):
        return f"not used: the precision is {precision}"
    remedy = "Pass --trainer.precision 32-true."
    if device.type == "cuda" and not gpu_has_bf16():
        raise UserError(f"this GPU only emulates bf16, which is slower than fp32. {remedy}")
    matrix = torch.randn(64, 64, generator=torch.Generator().manual_seed(0))
    try:
        with torch.autocast(device.type, torch.bfloat16):
            product = (matrix.to(device) @ matrix.to(device)).cpu()
    except (RuntimeError, TypeError) as error:
        raise UserError(f"{device} cannot compute in bf16 ({first_line(error)}). {remedy}") from error
    exact = matrix @ matrix
    if product.dtype != torch.bfloat16 or not (product - exact).norm() < BF16_TOLERANCE * exact.norm():
        raise UserError(f"{device} does not multiply rightly in bf16. {remedy}")
    return f"{precision} works on {device.type}" + (", where 32-true is usually faster" if device.type == "cpu" else "")


def check_collective(device: torch.device) -> str:
    """Sum a tensor over the connected processes."""
    if (n_processes := collectives.world_size()) == 1:
        return "not needed: there is one process"
    # The first collectives also open the connections, so they are not timed.
    hosts = set(collectives.all_gather_object(socket.gethostname()))
    values = torch.full((N_SUMMED,), collectives.rank() + 1.0, device=device)
    start = time.perf_counter()
    is_right = bool((collectives.all_reduce(values) == n_processes * (n_processes + 1) / 2).all())
    seconds = time.perf_counter() - start
    if not is_right:
        raise UserError("a sum over the processes came out wrong. Try NCCL_P2P_DISABLE=1, and tell the administrator.")
    return (
        f"{n_processes} processes on {', '.join(sorted(hosts))} summed {size(values.nbytes)} in {1000 * seconds:.0f} "
        f"ms with {torch.distributed.get_backend()}"
    )


def _is_given_a_gpu() -> bool:
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    # A job that asked for no GPU may still see the node's device files.
    return "SLURM_GPUS_ON_NODE" in os.environ if "SLURM_JOB_ID" in os.environ else Path("/dev/nvidia0").exists()
