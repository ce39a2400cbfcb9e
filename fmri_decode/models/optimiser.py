"""Define the optimisers, which are constructed with groups of parameters and a learning rate."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor, nn
from torch.distributed.tensor import DTensor, Partial
from torch.optim.adamw import adamw

from fmri_decode.errors import UserError

MOMENTS = ("exp_avg", "exp_avg_sq")
Decay = Annotated[float, Field(ge=0, lt=1)]


class FusedAdamW(torch.optim.AdamW):
    """Optimise by AdamW in torch's fused kernel, which also clips. Its saved state is a plain `AdamW`'s.

    The parameters may be a mix of plain tensors and FSDP's `DTensor`s, which torch's own step and clipping refuse.

    Args:
        betas: The decay rates of the gradient's mean and of its mean square.
        eps: Added to the root of the latter.
    """

    def __init__(
        self,
        groups: list[dict[str, Any]],
        learning_rate: float,
        *,
        betas: tuple[Decay, Decay] = (0.9, 0.999),
        eps: PositiveFloat = 1e-8,
    ) -> None:
        super().__init__(groups, learning_rate, (betas[0], betas[1]), eps)
        self._divisor: Tensor | None = None

    def gradient_norm(self) -> Tensor:
        """Give the norm of all the gradients, before any clipping by norm. Every process must call it."""
        return _total_norm(gradients) if (gradients := self._gradients()) else torch.zeros(())

    def clip(self, max_norm: float) -> None:
        """Limit the gradients' norm in the next step, as `clip_grad_norm_` does but with no pass to scale them."""
        if gradients := self._gradients():
            self._divisor = ((_total_norm(gradients) + 1e-6) / max_norm).clamp(min=1)

    def clip_values(self, limit: float) -> None:
        """Clamp each value of the gradients to plus or minus ``limit``, as `clip_grad_value_` does."""
        for gradient in self._gradients():
            _local(gradient).clamp_(-limit, limit)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        with torch.no_grad():
            for group in self.param_groups:
                self._update(group, [parameter for parameter in group["params"] if parameter.grad is not None])
        self._divisor = None
        return loss

    def _gradients(self) -> list[Tensor]:
        return [p.grad for group in self.param_groups for p in group["params"] if p.grad is not None]

    def _update(self, group: dict[str, Any], parameters: list[Any]) -> None:
        if not parameters:
            return
        states = [self.state[parameter] for parameter in parameters]
        for parameter, state in zip(parameters, states, strict=True):
            if not state:
                state.update({name: torch.zeros_like(parameter) for name in MOMENTS}, step=torch.zeros(()))
            # A copy, because a resumed count is a view of the checkpoint's file.
            state["step"] = state["step"].to(parameter.device, copy=True)
        weights = [_local(parameter) for parameter in parameters]
        gradients = [_local(parameter.grad).contiguous() for parameter in parameters]
        averages, squares, steps = ([_local(state[name]) for state in states] for name in (*MOMENTS, "step"))
        options = {name: group[name] for name in ("lr", "weight_decay", "eps", "amsgrad", "maximize")}
        options |= {"beta1": group["betas"][0], "beta2": group["betas"][1], "grad_scale": self._divisor}
        adamw(weights, gradients, averages, squares, [], steps, fused=True, **options)


class Sgd(torch.optim.SGD):
    """Optimise by stochastic gradient descent with momentum.

    Args:
        momentum: The decay rate of the gradient's running sum.
    """

    def __init__(self, groups: list[dict[str, Any]], learning_rate: float, *, momentum: Decay = 0.9) -> None:
        super().__init__(groups, learning_rate, momentum)


def parameter_groups(model: nn.Module, weight_decay: float, rates: Mapping[str, float]) -> list[dict[str, Any]]:
    """Group the trained parameters: matrices, which decay, and the others, for each part that has a rate of its own.

    A part is a prefix of the parameters' names, such as `tasks.boundary`. The longest one that fits counts.
    """
    by_part: dict[str, list[Tensor]] = {part: [] for part in ["", *rates]}
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            fitting = (part for part in rates if f"{name}.".startswith(f"{part}."))
            by_part[max(fitting, key=len, default="")].append(parameter)
    if unknown := [part for part in rates if not by_part[part]]:
        names = (name.split(".") for name, parameter in model.named_parameters() if parameter.requires_grad)
        parts = sorted({".".join(name[:2]) if name[0] == "tasks" else name[0] for name in names})
        raise UserError(
            f"model.learning_rates names {unknown[0]!r}, which has nothing to train. The parts are {parts}."
        )
    return [
        {"params": [p for p in parameters if (p.ndim >= 2) == decays], "weight_decay": weight_decay * decays}
        | ({"lr": rates[part]} if part else {})
        for part, parameters in by_part.items()
        for decays in (True, False)
    ]


def _local(tensor: Tensor) -> Tensor:
    """Give the part of a ``tensor`` that this process holds."""
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


def _total_norm(gradients: list[Tensor]) -> Tensor:
    squares = _sum_of_squares([gradient for gradient in gradients if not isinstance(gradient, DTensor)])
    if sharded := [gradient for gradient in gradients if isinstance(gradient, DTensor)]:
        of_shards = _sum_of_squares([gradient.to_local() for gradient in sharded])
        squares = squares + DTensor.from_local(of_shards, sharded[0].device_mesh, [Partial()]).full_tensor()
    return squares.sqrt()


def _sum_of_squares(tensors: list[Tensor]) -> Tensor:
    if not (tensors and tensors[0].is_cpu):
        return torch.nn.utils.get_total_norm(tensors).square()
    # In parts, because one fp32 sum over 200 million values is wrong by 3% on a CPU.
    parts = [part for tensor in tensors for part in tensor.reshape(-1).split(1 << 20)]
    return torch.stack([part @ part for part in parts]).sum()
