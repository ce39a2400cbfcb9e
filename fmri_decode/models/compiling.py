"""Apply `torch.compile` to the layers where it pays."""

import os
import shutil
import sys

import torch
from timm.models.vision_transformer import Block
from torch import nn

from fmri_decode.errors import UserError
from fmri_decode.models.prior_layers import Attention, SwiGlu


def compile_blocks(model: nn.Module) -> None:
    """Compile the model's transformer blocks one by one, in place.

    A whole step has shapes that depend on the data, whereas blocks that are alike share their compiled code.
    """
    blocks = [module for module in model.modules() if isinstance(module, Block | Attention | SwiGlu)]
    if blocks:
        _require_compiler()
    for block in blocks:
        block.compile()


def _require_compiler() -> None:
    """Refuse a machine that has no compiler, which torch would report only at the first step, in a long traceback."""
    default = {"darwin": "clang++", "win32": "cl"}.get(sys.platform, "g++")
    compiler = os.environ.get("CXX") or default
    # Triton builds a GPU's kernels with a C compiler.
    for_gpu = [os.environ.get("CC"), "gcc", "clang"] if torch.cuda.is_available() else []
    # A variable may hold a launcher or options beside the program.
    if not any(shutil.which(name) or shutil.which(name.split(" ")[0]) for name in [compiler, *for_gpu] if name):
        raise UserError(
            f"model.compile_blocks needs a C++ compiler, and there is no `{compiler}` on the PATH. Install one, "
            "as with `conda install -c conda-forge cxx-compiler`, or pass --model.compile_blocks false."
        )
