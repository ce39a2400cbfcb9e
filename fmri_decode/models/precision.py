"""Control where mixed precision applies."""

from typing import Any

import torch


def full_precision(like: torch.Tensor) -> torch.autocast:
    """Give a context that turns autocast off on a tensor's device, where even fp32 would give bf16 products."""
    return torch.autocast("cpu" if like.is_meta else like.device.type, enabled=False)


def place_frozen(network: torch.nn.Module, device: torch.device) -> Any:
    """Move it to ``device``. Under bf16 autocast its frozen weights become bf16, which every product rounds them to."""
    if torch.is_autocast_enabled(device.type) and torch.get_autocast_dtype(device.type) == torch.bfloat16:
        for parameter in network.parameters():
            if not parameter.requires_grad and parameter.ndim > 1:
                parameter.data = parameter.data.bfloat16()
    return network.to(device)


def gpu_has_bf16() -> bool:
    """Say whether the GPU has bf16 in hardware. Emulated bf16 is slower than fp32."""
    return torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)
