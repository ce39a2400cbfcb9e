"""Speed up fp32 matrix products on x86 CPUs with AVX-512, which torch's default leaves unused on AMD's."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

AVAILABLE = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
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
    return torch.compiler.is_compiling() or any(
        torch.func.debug_unwrap(tensor) is not tensor or forward_ad.unpack_dual(tensor).tangent is not None
        for tensor in tensors
    )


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
    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return _product(x, weight, bias)

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        x, weight, _ = inputs
        context.save_for_backward(x if weight.requires_grad else None, weight)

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
    """Compute ``a @ b.T + bias``. torch hands a product to oneDNN if ``a`` is in that library's layout."""
    a = a.contiguous().to_mkldnn()
    if b.is_contiguous() or not b.T.is_contiguous():
        return nn.functional.linear(a, b, bias if bias is None else bias.contiguous()).to_dense()
    # `linear` would copy a transposed matrix, which its own backward pass multiplies by as it lies.
    product = torch.ops.aten.mkldnn_linear_backward_input([len(a), len(b)], a, b.T).to_dense()
    return product if bias is None else product.add_(bias)
