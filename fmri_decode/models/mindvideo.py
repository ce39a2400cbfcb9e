"""Define the encoder of MindVideo (Chen et al. 2023)."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from fmri_decode.batch import Batch, DataInfo, Features
from fmri_decode.errors import UserError
from fmri_decode.models.encoders import Encoder, Probability
from fmri_decode.models.published_weights import load_parts, read_weights
from fmri_decode.models.space_time import (
    SpaceTimeBlock,
    TokenMapper,
    resample_shots,
    run_blocks,
    sine_positions,
    vit_block,
)


class PatchTransformer(nn.Module):
    """This applies space-time blocks to patches of consecutive voxels."""

    pos_embed: Tensor

    def __init__(
        self, n_patches: int, patch: int, width: int, depth: int, heads: int, ratio: float, drop: float
    ) -> None:
        super().__init__()
        self.patch_embed = nn.ModuleDict({"proj": nn.Conv1d(1, width, patch, stride=patch)})
        # The first row is a class token's, which the published model has and never uses.
        positions = nn.functional.pad(sine_positions(torch.arange(n_patches), width), (0, 0, 1, 0))
        self.register_buffer("pos_embed", positions[None])
        self.blocks = nn.ModuleList(vit_block(width, heads, ratio, drop, SpaceTimeBlock) for _ in range(depth))
        self.norm = nn.LayerNorm(width)

    def embed(self, patches: Tensor) -> Tensor:
        """Embed (n, n_patches, patch) voxels as (n, n_patches, width) tokens, with their positions."""
        return self.patch_embed["proj"](patches.flatten(1)[:, None]).transpose(1, 2) + self.pos_embed[:, 1:]

    def forward(self, tokens: Tensor, checkpointing: bool) -> Tensor:
        """Transform (n, n_volumes, any number of tokens, width), keeping that shape."""
        return self.norm(run_blocks(self.blocks, tokens, checkpointing))


class MindVideoEncoder(Encoder):
    """Encode 1-D patches of one subject's voxels by a transformer, whose blocks attend across a shot's scans.

    A scan's pooled vector is the mean of its tokens when it is encoded alone.

    Args:
        patch: Voxels in a patch.
        width: Width of the transformer.
        depth: Number of its blocks.
        heads: Number of its attention heads.
        ratio: Width of its MLPs over its own.
        n_scans: A shot is resampled to this many scans.
        next_scan: Whether a shot with fewer is first given the scan after it, as in MindVideo. At the end of a
            recording, and in a synthetic clip, its last scan is repeated instead.
        out_tokens: Tokens per shot.
        out_width: Their width.
        out_norm: Whether they end in a LayerNorm.
        dropout: Drop path in the blocks, and dropout in the mapper.
        voxel_dropout: Share of voxels set to 0 in training.
        checkpointing: Saves memory by computing activations twice.
        weights: MindVideo's fmri_encoder/model.pth or .bin, for a new fit to start from. Take the sizes from the
            config.json beside it.
    """

    def __init__(
        self,
        info: DataInfo,
        *,
        patch: PositiveInt = 16,
        width: PositiveInt = 1024,
        depth: PositiveInt = 24,
        heads: PositiveInt = 16,
        ratio: PositiveFloat = 1.0,
        n_scans: PositiveInt = 2,
        next_scan: bool = False,
        out_tokens: PositiveInt = 77,
        out_width: PositiveInt = 1024,
        out_norm: bool = False,
        dropout: Probability = 0.0,
        voxel_dropout: Probability = 0.0,
        checkpointing: bool = False,
        weights: str | None = None,
    ) -> None:
        super().__init__()
        if len(info.n_voxels) > 1:
            first = next(iter(info.n_voxels))
            raise UserError(f"MindVideo is a model of one subject. Choose one, as in --data.subjects \"['{first}']\".")
        if width % heads or width % 2:
            raise UserError("width must be a multiple of heads and of 2.")
        (n_voxels,) = info.n_voxels.values()
        self.patch, self.n_scans, self.checkpointing, self._weights = patch, n_scans, checkpointing, weights
        # As published, a whole number of patches is padded by one more.
        self.width, self.n_tokens, self._shot_shape = width, n_voxels // patch + 1, (out_tokens, out_width)
        self.voxel_dropout, self.next_scan = voxel_dropout, next_scan
        self.trunk = PatchTransformer(self.n_tokens, patch, width, depth, heads, ratio, dropout)
        self.mapper = TokenMapper([n_scans * self.n_tokens, out_tokens], width, out_width, dropout, out_norm)

    def load_pretrained(self) -> None:
        if self._weights is None:
            return
        path = Path(self._weights)
        weights = read_weights(path)
        if (positions := weights.get("pos_embed")) is not None and positions.ndim == 3:
            resized = nn.functional.interpolate(positions[:, 1:].transpose(1, 2), self.n_tokens).transpose(1, 2)
            weights["pos_embed"] = torch.cat([positions[:, :1], resized], dim=1)
        has_mapper = any(key.startswith("proj_head.") for key in weights)  # a masked autoencoder's file has none
        parts: dict[str, nn.Module] = {"": self.trunk, **({"proj_head.": self.mapper} if has_mapper else {})}
        load_parts(path, weights, parts, ignored=("cls_token", "mask_token", "logit_scale", "decoder_"))

    def patches(self, scans: Tensor) -> Tensor:
        """Cut (n, n_voxels) scans into (n, n_tokens, patch), padded by wrapping round."""
        wrapped = torch.arange(self.n_tokens * self.patch, device=scans.device) % scans.shape[1]
        return scans[:, wrapped].unflatten(1, (self.n_tokens, self.patch))

    def encode_alone(self, tokens: Tensor) -> Tensor:
        """Transform (n_scans, any number of tokens, width), with no attention between the scans."""
        return self.trunk(tokens[:, None], self.checkpointing)[:, 0]

    def forward(self, scans: Sequence[Tensor], subjects: Sequence[str]) -> Features:
        tokens = self._embed(torch.cat(list(scans)))
        return Features(tokens, lambda: self.encode_alone(tokens).mean(dim=1), self._shots)

    def read_batch(self, batch: Batch) -> Features:
        if not self.next_scan:
            return super().read_batch(batch)
        outside = [scan[None] for scan in batch.next_scans if scan is not None]
        embedded = self._embed(torch.cat([*batch.scans, *outside]))
        tokens = embedded[: sum(batch.lengths)]
        pairs = torch.stack([tokens, embedded[next_rows(batch)]], dim=1)
        return Features(tokens, lambda: self.encode_alone(tokens).mean(dim=1), self._extended_shots, shot_inputs=pairs)

    def _embed(self, voxels: Tensor) -> Tensor:
        """Turn (n, n_voxels) into (n, n_tokens, width)."""
        if self.training and self.voxel_dropout:
            voxels = voxels * (torch.rand_like(voxels) >= self.voxel_dropout)
        return self.trunk.embed(self.patches(voxels))

    def _extended_shots(self, pairs: Tensor, shot_lengths: Tensor) -> Tensor:
        """Encode shots from (n_scans, 2, n_tokens, width): each scan's tokens, and those of the scan after it."""
        shots = [
            torch.cat([shot[:, 0], shot[-1:, 1]]) if len(shot) < self.n_scans else shot[:, 0]
            for shot in pairs.split(shot_lengths.tolist())
        ]
        return self._shots(torch.cat(shots), shot_lengths + (shot_lengths < self.n_scans))

    def _shots(self, tokens: Tensor, shot_lengths: Tensor) -> Tensor:
        volumes = self.trunk(resample_shots(tokens, shot_lengths, self.n_scans), self.checkpointing)
        return self.mapper(volumes.flatten(1, 2))


def next_rows(batch: Batch) -> list[int]:
    """Give each scan the row of the next, among the batch's scans followed by its `next_scans`, or else its own row.

    No scan of a synthetic clip has a next one. That in the clip may lie across a splice, and that in the recording
    would give away what the clip leaves out. To tell the two cases apart would give away the splice.
    """
    rows: list[int] = []
    outside = itertools.count(sum(batch.lengths))
    for n_scans, next_scan, is_synthetic in itertools.zip_longest(batch.lengths, batch.next_scans, batch.is_synthetic):
        first, last = len(rows), len(rows) + n_scans - 1
        rows += range(first, last) if is_synthetic else range(first + 1, last + 1)
        rows.append(last if next_scan is None else next(outside))
    return rows
