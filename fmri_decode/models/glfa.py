"""Define the encoder of GLFA (Li et al. 2024), which MindShot also uses."""

import math
from collections.abc import Sequence

import torch
from pydantic import PositiveInt
from timm.layers import PatchEmbed
from torch import Tensor, nn

from fmri_decode.batch import DataInfo, Features, shot_means
from fmri_decode.errors import UserError
from fmri_decode.models.encoders import Encoder, Probability
from fmri_decode.models.functional_alignment import FunctionalAlignment
from fmri_decode.models.published_weights import file_of, load_parts, read_weights
from fmri_decode.models.space_time import (
    SpaceTimeBlock,
    TokenMapper,
    resample_shots,
    run_blocks,
    sine_positions,
    vit_block,
)


class FlatMapVit(nn.Module):
    """This vision transformer maps (n, 1, side, side) to (n, 1 + n_patches, width), with the class token first."""

    pos_embed: Tensor

    def __init__(self, side: int, patch: int, width: int, depth: int, heads: int, drop_path: float) -> None:
        super().__init__()
        self.patch_embed = PatchEmbed(side, patch, 1, width)
        self.cls_token = nn.Parameter(0.02 * torch.randn(1, 1, width))
        index = torch.arange((side // patch) ** 2)
        halves = [sine_positions(place, width // 2) for place in (index % (side // patch), index // (side // patch))]
        self.register_buffer("pos_embed", nn.functional.pad(torch.cat(halves, dim=1), (0, 0, 1, 0))[None])
        self.blocks = nn.ModuleList(vit_block(width, heads, 4, drop_path, dropout=drop_path) for _ in range(depth))
        self.norm = nn.LayerNorm(width)

    def forward(self, maps: Tensor, checkpointing: bool) -> Tensor:
        tokens = torch.cat([self.cls_token.expand(len(maps), -1, -1), self.patch_embed(maps)], dim=1)
        return self.norm(run_blocks(self.blocks, tokens + self.pos_embed, checkpointing))


class GlfaEncoder(Encoder):
    """Encode each scan's flat map by a vision transformer (ViT), and map a shot's tokens to fewer.

    The class token is the pooled vector.

    Args:
        side: Side of the flat map, in pixels.
        patch: Side of a patch, in pixels.
        width: Width of the ViT.
        depth: Number of its blocks.
        heads: Number of its attention heads.
        n_scans: A shot is resampled to this many scans, which a space-time block joins, as in GLFA. With null its
            tokens are averaged, as in MindShot.
        mapper_hidden: Tokens between the mapper's two layers. By default a quarter of its input's.
        out_tokens: Tokens per shot.
        out_width: Their width.
        alignment_kernel: Side of the local kernels of functional alignment. With null there is no alignment.
        dropout: Drop path in the blocks, and dropout in their attention, projections and MLPs, and in the mapper.
        checkpointing: Saves memory by computing activations twice.
        lay_out_voxels: Accept data that is no flat map, by filling the picture with its voxels row by row. That
            suits no published weights, and puts subjects in no common space.
        weights: GLFA's pretrained-fmri-encoder.pth or fmri-encoder-checkpoint.pth, for a new fit to start from,
            or `random`.
    """

    def __init__(
        self,
        info: DataInfo,
        *,
        side: PositiveInt = 256,
        patch: PositiveInt = 16,
        width: PositiveInt = 1024,
        depth: PositiveInt = 24,
        heads: PositiveInt = 16,
        n_scans: PositiveInt | None = 5,
        mapper_hidden: PositiveInt | None = None,
        out_tokens: PositiveInt = 77,
        out_width: PositiveInt = 1024,
        alignment_kernel: PositiveInt | None = None,
        dropout: Probability = 0.0,
        checkpointing: bool = False,
        lay_out_voxels: bool = False,
        weights: str | None = None,
    ) -> None:
        super().__init__()
        if side % patch or width % heads or width % 4 or (alignment_kernel or 1) % 2 == 0:
            raise UserError("side must be a multiple of patch, width of heads and of 4, and alignment_kernel odd.")
        self.side, self.n_scans, self.checkpointing, self._weights = side, n_scans, checkpointing, weights
        self.width, self.n_tokens, self._shot_shape = width, 1 + (side // patch) ** 2, (out_tokens, out_width)
        self._pixels = {subject: _pixels(info, subject, side, lay_out_voxels) for subject in info.n_voxels}
        self.alignment = FunctionalAlignment(side, patch, alignment_kernel) if alignment_kernel else None
        self.vit = FlatMapVit(side, patch, width, depth, heads, dropout)
        self.space_time = vit_block(width, heads, 1, dropout, SpaceTimeBlock, dropout) if n_scans else None
        n_inputs = self.n_tokens * (n_scans or 1)
        self.mapper = TokenMapper(
            [n_inputs, mapper_hidden or max(1, n_inputs // 4), out_tokens], width, out_width, dropout
        )

    def load_pretrained(self) -> None:
        if not (path := file_of(self._weights)):
            return
        weights = read_weights(path)
        is_trained = any(key.startswith("fmri_encoder.") for key in weights)
        vit_prefix = "fmri_encoder.transformer." if is_trained else "transformer."
        parts: dict[str, nn.Module] = {vit_prefix: self.vit}
        ignored = [*(vit_prefix + name for name in ("pred", "mask_token", "decoder_")), "fmri2clip.", "logit_scale"]
        if is_trained and self.space_time:
            parts |= {
                "fmri_encoder_proj.attn.": self.space_time,
                "fmri_encoder_proj.cond_state_transform.": self.mapper,
            }
        else:  # GLFA's mapper is tied to its five scans
            ignored.append("fmri_encoder_proj.")
        if self.alignment and any(key.startswith("func_align_layer.") for key in weights):
            parts["func_align_layer."] = self.alignment
        load_parts(path, weights, parts, tuple(ignored))

    def forward(self, scans: Sequence[Tensor], subjects: Sequence[str]) -> Features:
        maps = torch.cat([self._as_maps(sample, subject) for sample, subject in zip(scans, subjects, strict=True)])
        aligned = self.alignment(maps) if self.alignment else maps
        tokens = self.vit(aligned, self.checkpointing)
        return Features(tokens, tokens[:, 0], self._shots, {"maps": maps, "aligned_maps": aligned})

    def _as_maps(self, scans: Tensor, subject: str) -> Tensor:
        self._pixels[subject] = pixels = self._pixels[subject].to(scans.device)
        return scans.new_zeros(len(scans), self.side**2).index_copy(1, pixels, scans).view(-1, 1, self.side, self.side)

    def _shots(self, tokens: Tensor, shot_lengths: Tensor) -> Tensor:
        if self.space_time is None or self.n_scans is None:
            return self.mapper(shot_means(tokens, shot_lengths))
        return self.mapper(self.space_time(resample_shots(tokens, shot_lengths, self.n_scans)).flatten(1, 2))


def _pixels(info: DataInfo, subject: str, side: int, lay_out_voxels: bool) -> Tensor:
    """Give the (n_voxels,) index of each of a subject's values in the flattened picture."""
    n_voxels = info.n_voxels[subject]
    if subject in info.flat_maps:
        grid, pixels = info.flat_maps[subject]
        if tuple(grid) != (side, side):
            raise UserError(f"the store's flat maps are {grid[0]} pixels a side, not {side}. Set `side` to that.")
        return pixels
    if not lay_out_voxels:
        raise UserError(
            f"subject {subject!r} has no flat map, which this encoder reads. Prepare CIFTI data with --flat_map "
            "(CC2017: --vertices flat_map) or, to train from nothing on voxels, set lay_out_voxels."
        )
    if n_voxels > side**2:
        raise UserError(f"{n_voxels} voxels do not fit a picture of {side}. Set `side` above {math.isqrt(n_voxels)}.")
    return torch.arange(n_voxels, device="cpu")
