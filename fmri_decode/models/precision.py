"""Stepping out of mixed precision."""

import torch


def full_precision(like: torch.Tensor) -> torch.autocast:
    """Autocast off on a tensor's device. Under autocast even fp32 inputs give bf16 products."""
    return torch.autocast("cpu" if like.is_meta else like.device.type, enabled=False)


def gpu_has_bf16() -> bool:
    """In hardware. Emulated bf16 is slower than fp32."""
    return torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)
