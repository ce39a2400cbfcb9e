"""Go past the nearest picture, by letting parts of the next nearest show through where that fits the decoded features.

As in Shen et al. (2019), the picture is optimised until a network sees in it what was decoded. Only a coarse mask over
a few real pictures is free: given every pixel, the optimiser makes a noise that convinces that network and no other.
"""

from collections.abc import Sequence

import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate

from fmri_decode.pretrained.embedders import pictures_of, pixels_of
from fmri_decode.pretrained.transformers_embedders import ImageEmbedder

MASK_SIDE = 4
# The nearest picture starts with this much more log weight than each other one.
HEAD_START = 1.5
N_STEPS = 4
STEP_SIZE = 0.6


def collages(
    pieces: Sequence[Sequence[Image.Image]], decoded: Tensor, centre: Tensor, embedder: ImageEmbedder
) -> list[Image.Image]:
    """Make one picture of each shot's ``pieces``, the nearest first, at that one's size.

    It is brought near to the shot's row of ``decoded``, which are the ``embedder``'s, by the cosine about ``centre``.
    """
    assert embedder.size is not None
    with torch.inference_mode(False), torch.enable_grad():
        small = torch.stack([pixels_of(own, embedder.size, Image.Resampling.BICUBIC) for own in pieces])
        wanted, centre = decoded.flatten(1) - centre, centre.clone()
        masks = torch.zeros(*small.shape[:2], MASK_SIDE, MASK_SIDE)
        masks[:, 0] = HEAD_START
        optimiser = torch.optim.Adam([masks.requires_grad_()], STEP_SIZE)
        for _ in range(N_STEPS):
            features = embedder.of_pixels(_joined(small, masks)).flatten(1).cpu() - centre
            optimiser.zero_grad()
            torch.cosine_similarity(features, wanted).sum().neg().backward()
            optimiser.step()
    return [_at_full_size(own, mask) for own, mask in zip(pieces, masks.detach(), strict=True)]


def _joined(pieces: Tensor, masks: Tensor) -> Tensor:
    """Mix (n, n_pieces, 3, height, width) ``pieces`` by the softmax of their enlarged (n, n_pieces, k, k) ``masks``."""
    shares = interpolate(masks, pieces.shape[-2:], mode="bicubic").softmax(dim=1)
    return (shares[:, :, None] * pieces).sum(dim=1)


def _at_full_size(pieces: Sequence[Image.Image], mask: Tensor) -> Image.Image:
    size = pieces[0].size
    joined = _joined(pixels_of(pieces, max(size), Image.Resampling.BICUBIC)[None], mask[None])
    return pictures_of(joined)[0].resize(size, Image.Resampling.BICUBIC)
