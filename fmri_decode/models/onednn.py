"""Speed up fp32 matrix products on x86 CPUs with AVX-512, which torch's default leaves unused on AMD's."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

AVAILABLE = (
    torch.backends.mkldnn.is_available()
    and torch.backends.cpu.get_cpu_capability() == "AVX512"
    and hasattr(torch.ops.mkldnn, "_linear_pointwise")
)
# Below this many multiplications, setting the kernel up costs more than it saves.
MIN_WORK = 1 << 20


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute ``x @ weight.T + bias`` as `torch.nn.functional.linear` does, through oneDNN where that is faster."""
    is_plain = x.is_cpu and x.dtype == weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if not (AVAILABLE and is_plain and x.numel() * len(weight) >= MIN_WORK) or _is_transformed(x, weight):
        return nn.functional.linear(x, weight, bias)
    return _Linear.apply(x.reshape(-1, x.shape[-1]), weight, bias).view(*x.shape[:-1], -1)


def _is_transformed(*tensors: Tensor) -> bool:
    """Say whether a compiler, `torch.func` or forward-mode differentiation is at work, which all need torch's own."""
    if torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active():
        return True
    return any(forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors)


class OneDnnLinear(nn.Linear):
    """This is an `nn.Linear` that multiplies through `linear`."""

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def use_onednn(network: nn.Module) -> None:
    """Route the network's plain linear layers through `linear`."""
    for module in network.modules():
        if type(module) is nn.Linear:
            module.__class__ = OneDnnLinear


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(x if context.needs_input_grad[1] else None, weight)
        return _product(x, weight, bias)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (gradient,), needs = context.saved_tensors, gradients, context.needs_input_grad
        # The kernel has no gradient of its own, which a gradient penalty would need.
        product = nn.functional.linear if torch.is_grad_enabled() else _product
        return (
            product(gradient, weight.T) if needs[0] else None,
            product(gradient.T, x.T) if needs[1] else None,
            gradient.sum(dim=0) if needs[2] else None,
        )


def _product(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute ``a @ b.T + bias``. The kernel reads ``b`` in either order, but not with gaps."""
    b = b if b.is_contiguous() or b.T.is_contiguous() else b.contiguous()
    return torch.ops.mkldnn._linear_pointwise(a.contiguous(), b, bias, "none", [], "")
