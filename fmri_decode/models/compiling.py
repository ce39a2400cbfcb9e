"""`torch.compile` for the layers where it pays."""

from timm.models.vision_transformer import Block
from torch import nn

from fmri_decode.models.prior_layers import Attention, SwiGlu


def compile_blocks(model: nn.Module) -> None:
    """Block by block, in place: a whole step has shapes that depend on the data, and like blocks share their code."""
    for module in model.modules():
        if isinstance(module, Block | Attention | SwiGlu):
            module.compile()
