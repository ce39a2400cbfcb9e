"""Setting a Lightning `Trainer` up for one process or many."""

import logging
from datetime import timedelta
from typing import Any

import torch
from lightning import Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment, SLURMEnvironment, TorchElasticEnvironment
from lightning.pytorch.strategies import DDPStrategy

from fmri_decode.distributed import collectives
from fmri_decode.distributed.launch import launch
from fmri_decode.errors import UserError

# Processes wait for each other after caching and rendering, whose shares can differ by hours.
TIMEOUT = timedelta(hours=6)
STRATEGIES = ("auto", "ddp", "ddp_find_unused_parameters_true")


class DataParallel(DDPStrategy):
    """DDP without torch's wrapper: `MultiTask` sums the gradients itself, after the backward pass.

    The wrapper sends gradients during that pass, in an order that depends on which subjects a process had. The
    gathered negatives send theirs then too, and the two would cross.
    """

    def configure_ddp(self) -> None:
        assert self.model is not None
        for tensor in (*self.model.parameters(), *self.model.buffers()):
            torch.distributed.broadcast(tensor.data, 0)


def placement(devices: Any = 1, num_nodes: int = 1, strategy: Any = "auto") -> dict[str, Any]:
    """`Trainer` options. Under srun or torchrun, the launcher's processes decide the devices and nodes."""
    if strategy not in STRATEGIES:
        raise UserError(
            f"--trainer.strategy {strategy} is not supported. Leave it out; to divide the optimiser's state among "
            "the devices, add --config cluster/sharded."
        )
    found = launch()
    environment: Any = LightningEnvironment()
    if found.n_processes > 1:
        if found.n_processes % found.n_nodes:
            raise UserError("every node must run the same number of tasks. Give srun --ntasks-per-node.")
        devices, num_nodes = found.n_processes // found.n_nodes, found.n_nodes
        # Lightning's requeue saves in mid-step. `RunCheckpoints` saves between steps; the job script requeues.
        environment = SLURMEnvironment(auto_requeue=False) if found.by_srun else TorchElasticEnvironment()
    elif num_nodes > 1:
        raise UserError(f"--trainer.num_nodes {num_nodes} needs a launcher. Start the command with srun or torchrun.")
    is_single = num_nodes == 1 and (len(devices) == 1 if isinstance(devices, list) else str(devices) == "1")
    strategy = "auto" if is_single else DataParallel(timeout=TIMEOUT)
    return {"devices": devices, "num_nodes": num_nodes, "strategy": strategy, "plugins": [environment]}


def connect(trainer: Trainer) -> None:
    """Start and join the other processes now, so that all that comes before the first batch is shared too."""
    if trainer.strategy.launcher:
        trainer.strategy.launcher.launch(trainer.strategy.setup_environment, trainer=trainer)
    if collectives.rank():
        logging.getLogger("fmri_decode").setLevel(logging.ERROR)
