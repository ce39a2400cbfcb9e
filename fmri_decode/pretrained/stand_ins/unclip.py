"""Write a narrow SDXL unCLIP checkpoint under the key names of Stability's sgm engine, as MindEye2 publishes it."""

import argparse
import re
from pathlib import Path
from typing import Any

import diffusers
import torch

from fmri_decode.pretrained import unclip
from fmri_decode.pretrained.stand_ins.models import VAE_SIZES

UNET_SIZES = {
    "sample_size": 8,
    "block_out_channels": (8, 8, 16),
    "transformer_layers_per_block": (1, 1, 2),
    "attention_head_dim": (1, 1, 2),
    "cross_attention_dim": 24,
    "addition_time_embed_dim": 4,
    "projection_class_embeddings_input_dim": 16,
    "norm_num_groups": 4,
}


def renamed(key: str, *rules: tuple[str, Any]) -> str:
    """Apply each (pattern, replacement) in turn."""
    for pattern, replacement in rules:
        key = re.sub(pattern, replacement, key)
    return key


def unet_key(key: str) -> str:
    """Give sgm's name for a weight of diffusers' UNet."""
    if "resnets" in key:
        parts = {"norm1": "in_layers.0", "conv1": "in_layers.2", "norm2": "out_layers.0", "conv2": "out_layers.3"}
        key = renamed(key, *parts.items(), ("time_emb_proj", "emb_layers.1"), ("conv_shortcut", "skip_connection"))
    return "model.diffusion_model." + renamed(
        key,
        (r"down_blocks.(\d).resnets.(\d)", lambda m: f"input_blocks.{3 * int(m[1]) + int(m[2]) + 1}.0"),
        (r"down_blocks.(\d).attentions.(\d)", lambda m: f"input_blocks.{3 * int(m[1]) + int(m[2]) + 1}.1"),
        (r"up_blocks.(\d).resnets.(\d)", lambda m: f"output_blocks.{3 * int(m[1]) + int(m[2])}.0"),
        (r"up_blocks.(\d).attentions.(\d)", lambda m: f"output_blocks.{3 * int(m[1]) + int(m[2])}.1"),
        (r"down_blocks.(\d).downsamplers.0.conv", lambda m: f"input_blocks.{3 * int(m[1]) + 3}.0.op"),
        (r"up_blocks.(\d).upsamplers.0", lambda m: f"output_blocks.{3 * int(m[1]) + 2}.2"),
        (r"mid_block.resnets.(\d)", lambda m: f"middle_block.{2 * int(m[1])}"),
        (r"mid_block.attentions.0", "middle_block.1"),
        (r"time_embedding.linear_(\d)", lambda m: f"time_embed.{2 * int(m[1]) - 2}"),
        (r"add_embedding.linear_(\d)", lambda m: f"label_emb.0.{2 * int(m[1]) - 2}"),
        ("^conv_in", "input_blocks.0.0"),
        ("^conv_norm_out", "out.0"),
        ("^conv_out", "out.2"),
    )


def vae_entry(key: str, value: torch.Tensor) -> tuple[str, torch.Tensor]:
    """Give sgm's name and shape for a weight of diffusers' VAE."""
    if "attentions" in key and value.ndim == 2:  # 1x1 convolutions in sgm
        value = value[:, :, None, None]
    return "first_stage_model." + renamed(
        key,
        (r"down_blocks.(\d).resnets", r"down.\1.block"),
        (r"down_blocks.(\d).downsamplers.0", r"down.\1.downsample"),
        (r"up_blocks.(\d).resnets", lambda m: f"up.{1 - int(m[1])}.block"),
        (r"up_blocks.(\d).upsamplers.0", lambda m: f"up.{1 - int(m[1])}.upsample"),
        (r"mid_block.resnets.(\d)", lambda m: f"mid.block_{int(m[1]) + 1}"),
        ("mid_block.attentions.0", "mid.attn_1"),
        ("group_norm|(?<=coder.)conv_norm(?=_out)", "norm"),
        ("to_out.0", "proj_out"),
        ("to_([qkv])", r"\1"),
    ), value


def write(path: Path) -> tuple[Any, Any]:
    """Write the checkpoint, and return the UNet and the VAE that it holds."""
    torch.manual_seed(0)
    unet = diffusers.UNet2DConditionModel(**unclip.UNET | UNET_SIZES).eval()
    vae = diffusers.AutoencoderKL(**unclip.VAE | VAE_SIZES).eval()
    weights = {unet_key(key): value for key, value in unet.state_dict().items()}
    weights |= dict(vae_entry(key, value) for key, value in vae.state_dict().items())
    torch.save({"state_dict": weights, "hyper_parameters": argparse.Namespace(rate=1e-4)}, path)
    return unet, vae
