"""Divide weights, gradients and optimiser state among the devices, by a Lightning strategy on torch's FSDP2."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from lightning import Trainer
from lightning.pytorch.overrides.distributed import _sync_module_states
from lightning.pytorch.strategies import DDPStrategy
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FSDPModule, fully_shard, register_fsdp_forward_method
from torch.distributed.tensor import DTensor, distribute_tensor
from torch.optim import Optimizer

from fmri_decode.distributed import collectives
from fmri_decode.distributed.weights import has_trained_weights
from fmri_decode.errors import UserError


class FullySharded(DDPStrategy):
    """This applies `fully_shard` where `DDPStrategy` would wrap the model, and saves a single process's checkpoints.

    A process may skip any layer, such as another subject's, so most weights are gathered together for the whole step.
    Only the layers that a module names in its method ``always_run`` are gathered just while they run.

    Lightning's `ModelParallelStrategy` is not the base, because it reads and writes checkpoints its own way, past
    their checksums and migrations.
    """

    def setup(self, trainer: Trainer) -> None:
        if isinstance(self.lightning_module, FSDPModule):
            raise UserError("this model's weights are divided among the devices. Load its checkpoint to use it again.")
        super().setup(trainer)

    def configure_ddp(self) -> None:
        model = self.lightning_module
        assert model is not None
        self._units: list[FSDPModule] = []
        self._trained: dict[str, nn.Parameter] = {}
        self._used: set[str] = set()
        if not has_trained_weights(model):
            return
        _sync_module_states(model)
        mesh = init_device_mesh(self.root_device.type, (self.world_size,))
        options: dict[str, Any] = {"mesh": mesh, "ignored_params": set(_unshardable(model))}
        layers = [layer for module in model.modules() for layer in getattr(module, "always_run", list)()]
        self._units = [fully_shard(layer, reshard_after_forward=True, **options) for layer in layers]
        self._units.append(root := fully_shard(model, reshard_after_forward=False, **options))
        root.set_reduce_scatter_unused_params(True)
        for step in ("training_step", "validation_step"):
            register_fsdp_forward_method(model, step)
        self._trained = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
        self._note_uses(model)

    def post_backward(self, closure_loss: Tensor) -> None:
        """Finish the gradients of a step, so that they are those of a single process."""
        assert self.lightning_module is not None
        if self.lightning_module.trainer.fit_loop._should_accumulate():
            return
        used = set().union(*collectives.all_gather_object(self._used))
        self._used.clear()
        for name, parameter in self._trained.items():
            if name not in used:  # FSDP gives it zeros, on which Adam's momentum would move it
                parameter.grad = None
            elif not isinstance(parameter, DTensor):  # FSDP leaves those that it ignores to its caller
                gradient = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad.contiguous()
                parameter.grad = collectives.all_reduce(gradient) / self.world_size

    def on_validation_start(self) -> None:
        """Hold all the weights whole, since the processes validate different batches with different layers."""
        for unit in self._units:
            unit.unshard()
            self._set_resharding(unit, False)

    def on_validation_end(self) -> None:
        for unit in self._units:
            unit.reshard()
            self._set_resharding(unit, unit is not self.lightning_module)

    def lightning_module_state_dict(self) -> dict[str, Any]:
        return {key: self._whole(value) for key, value in super().lightning_module_state_dict().items()}

    def optimizer_state(self, optimizer: Optimizer) -> dict[str, Any]:
        saved = optimizer.state_dict()
        states = {
            index: {name: self._whole(value) for name, value in state.items()}
            for index, state in saved["state"].items()
        }
        return saved | {"state": states}

    def load_optimizer_state_dict(self, checkpoint: Mapping[str, Any]) -> None:
        for optimizer, saved in zip(self.optimizers, checkpoint["optimizer_states"], strict=True):
            parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
            states = {
                index: {name: _sharded_like(parameters[index], value) for name, value in state.items()}
                for index, state in saved["state"].items()
            }
            optimizer.load_state_dict(saved | {"state": states})

    def teardown(self) -> None:
        """Leave the model on its device. Moving one that has failed in mid-step would fail too, and hide the cause."""
        assert self.cluster_environment and self.accelerator
        for part in (self.cluster_environment, self.precision_plugin, self.accelerator, self.checkpoint_io):
            part.teardown()

    def _note_uses(self, model: nn.Module) -> None:
        """Record in ``_used`` the parameters that the backward pass reaches. It meets their gathered forms."""
        for unit in self._units:
            unit.unshard()
        for name, parameter in model.named_parameters():
            if parameter.requires_grad:
                parameter.register_hook(lambda gradient, name=name: self._note_use(name, gradient))
        for unit in self._units:
            unit.reshard()

    def _note_use(self, name: str, gradient: Tensor | None) -> None:
        if gradient is not None:
            self._used.add(name)

    @staticmethod
    def _set_resharding(unit: FSDPModule, after_forward: bool) -> None:
        unit.set_reshard_after_forward(after_forward, recurse=False)

    def _whole(self, value: Any) -> Any:
        """Gather a sharded tensor into the first process's RAM. The others, which save nothing, get None."""
        if not isinstance(value, DTensor):
            return value
        whole = value.full_tensor()
        return whole.cpu() if self.is_global_zero else None


def _unshardable(model: nn.Module) -> Iterator[nn.Parameter]:
    """Yield the parameters that FSDP cannot swap for shards, all of which are small.

    Those are scalars, an RNN's, which cuDNN moves into a buffer of its own, and loose ones, which may be the adapters
    of a frozen network outside the model.
    """
    for module in model.modules():
        keeps_all = isinstance(module, nn.RNNBase | nn.ParameterDict | nn.ParameterList)
        yield from (parameter for parameter in module.parameters(recurse=False) if keeps_all or not parameter.ndim)


def _sharded_like(parameter: Tensor, value: Any) -> Any:
    """Keep this process's shard of a moment that every process has read whole."""
    if not (isinstance(parameter, DTensor) and torch.is_tensor(value) and value.shape == parameter.shape):
        return value
    return distribute_tensor(value, parameter.device_mesh, parameter.placements, src_data_rank=None).clone()
