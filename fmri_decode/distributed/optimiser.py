"""AdamW in one pass over memory, optionally with its state divided among the processes."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch import distributed as dist
from torch.optim.adamw import adamw

from fmri_decode.distributed import collectives

MOMENTS = ("exp_avg", "exp_avg_sq")


class FusedAdamW(torch.optim.AdamW):
    """torch's fused kernel, which also applies the clipping. Its saved state is that of a plain `AdamW`.

    With ``sharded``, each process keeps the moments of one run of each large tensor, updates that run, and sends
    it to the others. torch's own sharding assigns whole tensors, and SynMind's weights are mostly one.
    """

    def __init__(self, groups: list[dict[str, Any]], learning_rate: float, sharded: bool = False) -> None:
        super().__init__(groups, learning_rate)
        self._sharded = sharded and collectives.world_size() > 1
        self._divisor: Tensor | None = None

    def clip(self, max_norm: float) -> None:
        """As `clip_grad_norm_` for the next step, with no pass of its own to scale the gradients."""
        gradients = [p.grad for group in self.param_groups for p in group["params"] if p.grad is not None]
        if gradients:
            self._divisor = ((_norm(gradients) + 1e-6) / max_norm).clamp(min=1)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        with torch.no_grad():
            for group in self.param_groups:
                self._update(group, [parameter for parameter in group["params"] if parameter.grad is not None])
        self._divisor = None
        return loss

    def state_dict(self) -> dict[str, Any]:
        """All processes must call it. The first gets the whole state, which any number of them can resume."""
        saved = super().state_dict()
        for index, parameter in enumerate(self._parameters()):
            if self._is_divided(parameter) and index in saved["state"]:
                state = saved["state"][index] = dict(saved["state"][index])
                for name in MOMENTS:
                    whole = torch.empty_like(parameter, memory_format=torch.contiguous_format)
                    self._own(whole, parameter).copy_(state[name])
                    _exchange(whole)
                    state[name] = None if collectives.rank() else whole.cpu()
        return saved

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        parameters = self._parameters()
        states = {
            index: state | {name: self._own(state[name].contiguous(), parameters[index]).clone() for name in MOMENTS}
            for index, state in state_dict["state"].items()
        }
        super().load_state_dict(state_dict | {"state": states})

    def _update(self, group: dict[str, Any], parameters: list[Any]) -> None:
        if not parameters:
            return
        weights, states = [self._own(p.data, p) for p in parameters], [self.state[p] for p in parameters]
        for weight, state in zip(weights, states, strict=True):
            if not state:
                state.update({name: torch.zeros_like(weight) for name in MOMENTS}, step=torch.zeros(()))
            state["step"] = state["step"].to(weight.device, copy=True)
        averages, squares, steps = ([state[name] for state in states] for name in (*MOMENTS, "step"))
        gradients = [self._own(parameter.grad.contiguous(), parameter) for parameter in parameters]
        options = {name: group[name] for name in ("lr", "weight_decay", "eps", "amsgrad", "maximize")}
        options |= {"beta1": group["betas"][0], "beta2": group["betas"][1], "grad_scale": self._divisor}
        adamw(weights, gradients, averages, squares, [], steps, fused=True, **options)
        for parameter in filter(self._is_divided, parameters):
            _exchange(parameter.data)

    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    def _is_divided(self, parameter: Tensor) -> bool:
        return self._sharded and parameter.numel() >= collectives.SMALL

    def _own(self, values: Tensor, parameter: Tensor) -> Tensor:
        return values.view(-1)[collectives.share(values.numel())] if self._is_divided(parameter) else values


def _norm(gradients: list[Tensor]) -> Tensor:
    if not gradients[0].is_cpu:
        return torch.nn.utils.get_total_norm(gradients)
    # In parts, because one fp32 sum over 200 million values is wrong by 3% on a CPU.
    parts = [part for gradient in gradients for part in gradient.reshape(-1).split(1 << 20)]
    return torch.stack([part @ part for part in parts]).sum().sqrt()


def _exchange(values: Tensor) -> None:
    """Give every process the run of ``values`` that each other one holds."""
    for rank in range(collectives.world_size()):
        dist.broadcast(values.view(-1)[collectives.share(values.numel(), rank)], rank)
