"""Apply `torch.compile` to the layers where it pays."""

from timm.models.vision_transformer import Block
from torch import nn

from fmri_decode.models.prior_layers import Attention, SwiGlu


def compile_blocks(model: nn.Module) -> None:
    """Compile the model's transformer blocks one by one, in place.

    A whole step has shapes that depend on the data, whereas blocks that are alike share their compiled code.
    """
    for module in model.modules():
        if isinstance(module, Block | Attention | SwiGlu):
            module.compile()
