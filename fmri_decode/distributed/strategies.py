"""Set a Lightning `Trainer` up for one process or many."""

import logging
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import torch
from lightning import Trainer
from lightning.pytorch.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy, Strategy
from lightning.pytorch.utilities import rank_zero_only

from fmri_decode.distributed import collectives, failures
from fmri_decode.distributed.launch import is_working_alone, launch
from fmri_decode.distributed.weights import has_trained_weights
from fmri_decode.errors import UserError

# Processes wait for each other after caching, rendering and folds, whose shares can differ by many hours. One that has
# failed is not waited for: see `failures`.
TIMEOUT = timedelta(days=2)
CONNECT_SECONDS = 600
NETWORK_REMEDY = (
    "Check that every process started, that the nodes reach MASTER_ADDR and MASTER_PORT, and that NCCL_SOCKET_IFNAME "
    "or GLOO_SOCKET_IFNAME names the cluster's interface. NCCL_DEBUG=INFO says more."
)
DDP_NAMES = ("auto", "ddp", "ddp_find_unused_parameters_true")


class DataParallel(DDPStrategy):
    """This is Lightning's DDP, but leaves a closed-form model unwrapped. Torch refuses one with no gradients."""

    def configure_ddp(self) -> None:
        assert self.model is not None
        if has_trained_weights(self.model):
            super().configure_ddp()


class OwnGpuEnvironment(SLURMEnvironment):
    """Under `--gpus-per-task=1` a task sees only its own GPU, so Lightning is told that each is a node by itself."""

    def local_rank(self) -> int:
        return 0

    def node_rank(self) -> int:
        return self.global_rank()

    def validate_settings(self, num_devices: int, num_nodes: int) -> None:
        pass


def placement(
    devices: Any = 1,
    num_nodes: int = 1,
    strategy: str | Strategy = "auto",
    plugins: Sequence[Any] = (),
    sharded: bool = False,
    accelerator: Any = "auto",
) -> dict[str, Any]:
    """Complete these `Trainer` options. Under srun or torchrun, the launcher's processes decide devices and nodes."""
    launched = launch()
    environment: ClusterEnvironment = LightningEnvironment()
    if launched.n_processes > 1:
        if launched.n_processes % launched.n_nodes:
            raise UserError("every node must run the same number of tasks. Give srun --ntasks-per-node.")
        devices, num_nodes = launched.n_processes // launched.n_nodes, launched.n_nodes
        # Lightning's requeue saves in mid-step. `RunCheckpoints` saves between steps; the job script requeues.
        environment = SLURMEnvironment(auto_requeue=False) if launched.by_srun else TorchElasticEnvironment()
        if launched.by_srun and accelerator != "cpu" and torch.cuda.device_count() == 1 < devices:
            devices, num_nodes, environment = 1, launched.n_processes, OwnGpuEnvironment(auto_requeue=False)
    elif is_working_alone() and accelerator in ("auto", "gpu", "cuda") and torch.cuda.is_available():
        devices = [launched.local_rank % torch.cuda.device_count()]
    given = [plugin for plugin in plugins if isinstance(plugin, ClusterEnvironment)]
    if any(getattr(plugin, "auto_requeue", False) for plugin in given):
        raise UserError("Lightning's auto_requeue saves in mid-step, which cannot be resumed exactly. Set it to false.")
    if num_nodes > 1 and launched.n_processes == 1 and not given:
        raise UserError(f"--trainer.num_nodes {num_nodes} needs a launcher. Start the command with srun or torchrun.")
    is_single = num_nodes == 1 and (len(devices) == 1 if isinstance(devices, list) else str(devices) == "1")
    return {
        "devices": devices,
        "num_nodes": num_nodes,
        "strategy": _strategy(strategy, is_single, sharded),
        "plugins": [*plugins] if given else [environment, *plugins],
    }


def connect(trainer: Trainer) -> None:
    """Start and join the other processes now, so that all that comes before the first batch is shared too."""
    if is_working_alone():
        # Lightning writes logs and configs only in a process that it takes to be the first.
        rank_zero_only.rank = 0  # type: ignore[attr-defined]
    if launcher := trainer.strategy.launcher:
        with failures.deadline(CONNECT_SECONDS, f"the processes did not meet in {CONNECT_SECONDS} s. {NETWORK_REMEDY}"):
            launcher.launch(trainer.strategy.setup_environment, trainer=trainer)
            collectives.barrier()  # NCCL connects only for its first collective
    if collectives.world_size() > 1:
        failures.watch()
    if collectives.rank():
        logging.getLogger("fmri_decode").setLevel(logging.ERROR)


def connect_for_separate_work() -> None:
    """Join a launcher's processes, which will each fit models of their own under `working_alone`."""
    if launch().n_processes > 1:
        connect(Trainer(accelerator="cpu", **placement(), logger=False, enable_checkpointing=False))


def allow_unused_parameters(trainer: Trainer) -> None:
    """Tell DDP that a process's samples may not reach every layer, as when they lack a subject or a target."""
    if trainer.world_size == 1:
        return
    if not isinstance(trainer.strategy, DDPStrategy):
        raise UserError(f"{type(trainer.strategy).__name__} is not supported. Use `ddp` or `FullySharded`.")
    if type(trainer.strategy) is DDPStrategy and not has_trained_weights(trainer.lightning_module):
        raise UserError("a closed-form model has no gradients for DDP to share. Fit it on one device.")
    options = trainer.strategy._ddp_kwargs
    if options.get("static_graph"):
        raise UserError("the layers in use change from step to step. Leave the strategy's static_graph out.")
    options["find_unused_parameters"] = True


def _strategy(given: str | Strategy, is_single: bool, sharded: bool) -> str | Strategy:
    if given in DDP_NAMES:
        if is_single:
            return "auto"
        if sharded:
            from fmri_decode.distributed.sharding import FullySharded

            return FullySharded(timeout=TIMEOUT)
        return DataParallel(timeout=TIMEOUT, gradient_as_bucket_view=True)
    if isinstance(given, DDPStrategy) and given._start_method == "popen":
        given._timeout = max(given._timeout or TIMEOUT, TIMEOUT)
        return given
    if isinstance(given, SingleDeviceStrategy) and is_single:
        return given
    name = given if isinstance(given, str) else type(given).__name__
    raise UserError(
        f"--trainer.strategy {name} could not be stopped and resumed exactly. Use `ddp` or a DDPStrategy that does not "
        "spawn; to divide the model among the devices, add --config cluster/sharded."
    )
