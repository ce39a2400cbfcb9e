"""Define the blocks that the GLFA and MindVideo encoders share. Layers are named as in their checkpoints."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from timm.layers import Attention, DropPath
from timm.models.vision_transformer import Block
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from fmri_decode.models.pooling import average_pool


def vit_block(
    width: int, heads: int, ratio: float, drop_path: float, block: type[Block] = Block, dropout: float = 0
) -> Block:
    """Build a pre-norm block on timm's fused attention. torch's LayerNorm has the published epsilon, unlike timm's."""
    return block(
        width,
        heads,
        ratio,
        qkv_bias=True,
        proj_drop=dropout,
        attn_drop=dropout,
        drop_path=drop_path,
        norm_layer=nn.LayerNorm,
    )


class SpaceTimeBlock(Block):
    """This attends over each volume's tokens, then over the volumes at each token, and then applies an MLP."""

    def __init__(self, width: int, heads: int, ratio: float, drop_path: float, **options: Any) -> None:
        super().__init__(width, heads, ratio, drop_path=drop_path, **options)
        dropouts = {name: options[name] for name in ("attn_drop", "proj_drop")}
        self.norm_temp, self.attn_temp = nn.LayerNorm(width), Attention(width, heads, qkv_bias=True, **dropouts)
        self.drop_path_temp = DropPath(drop_path)

    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        """Transform (n, n_volumes, n_tokens, width), keeping that shape."""
        x = x + self.drop_path1(self.attn(self.norm1(x).flatten(0, 1))).view(x.shape)
        in_time = self.attn_temp(self.norm_temp(x).transpose(1, 2).flatten(0, 1))
        x = x + self.drop_path_temp(in_time.unflatten(0, (len(x), -1)).transpose(1, 2))
        return x + self.drop_path2(self.mlp(self.norm2(x)))


class TokenMapper(nn.Module):
    """This maps linearly along the token axis through the sizes ``n_tokens``, and then projects the width."""

    def __init__(self, n_tokens: Sequence[int], width: int, out_width: int, dropout: float, norm: bool = False) -> None:
        super().__init__()
        maps = [nn.Linear(before, after, bias=False) for before, after in itertools.pairwise(n_tokens)]
        self.channel_mapper = nn.Sequential(*maps) if len(maps) > 1 else maps[0]
        self.projection = nn.Linear(width, out_width, bias=False)
        self.fc = nn.Linear(out_width, out_width, bias=False)
        self.dropout = nn.Dropout(dropout)
        self.layer_norm = nn.LayerNorm(out_width) if norm else nn.Identity()

    def forward(self, tokens: Tensor) -> Tensor:
        """Map (n, n_tokens[0], width) to (n, n_tokens[-1], out_width)."""
        projected = self.projection(self.channel_mapper(tokens.transpose(1, 2)).transpose(1, 2))
        return self.layer_norm(projected + self.dropout(self.fc(nn.functional.gelu(projected))))


def run_blocks(blocks: Iterable[nn.Module], x: Tensor, checkpointing: bool) -> Tensor:
    """Apply the blocks in turn. With ``checkpointing``, the backward pass computes their activations again."""
    for block in blocks:
        x = checkpoint(block, x, use_reentrant=False) if checkpointing and torch.is_grad_enabled() else block(x)
    return x


def sine_positions(positions: Tensor, width: int) -> Tensor:
    """Encode (n,) positions as (n, width): sines and then cosines, as in masked autoencoders."""
    angles = positions[:, None] * 10_000 ** (-torch.arange(width // 2) / (width // 2))
    return torch.cat([angles.sin(), angles.cos()], dim=1)


def resample_shots(per_scan: Tensor, shot_lengths: Tensor, n_scans: int) -> Tensor:
    """Resample (all scans, ...) to (n_shots, n_scans, ...). Each is the mean of the shot's scans that it overlaps."""
    shots = per_scan.split(shot_lengths.tolist())
    return torch.stack([average_pool(shot, n_scans, dim=0) for shot in shots])
