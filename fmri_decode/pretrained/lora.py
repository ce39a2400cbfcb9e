"""Add low-rank adapters to a frozen network, through peft."""

from collections.abc import Sequence

from torch import nn

from fmri_decode.errors import UserError


def add_lora(network: nn.Module, rank: int, layers: Sequence[str]) -> nn.ParameterDict:
    """Adapt the linear and 3-D convolution layers whose names hold one of ``layers``.

    Returns the new weights. A task that keeps them trains and saves these alone, and never the network.
    """
    if not rank:
        return nn.ParameterDict()
    from peft import LoraConfig, inject_adapter_in_model

    adaptable = (name for name, module in network.named_modules() if isinstance(module, nn.Linear | nn.Conv3d))
    names = [name for name in adaptable if any(part in name for part in layers)]
    if not names:
        raise UserError(f"the model has no layer named like {list(layers)} to adapt. Change lora_layers.")
    inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=rank, target_modules=names), network)
    return nn.ParameterDict({name.replace(".", "/"): p for name, p in network.named_parameters() if p.requires_grad})
