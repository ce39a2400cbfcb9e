"""Go past the nearest picture, by letting parts of the next nearest show through where that fits the decoded features.

As in Shen et al. (2019), the picture is optimised until its features are those that were decoded. Only a coarse mask
over a few real pictures is free: given every pixel, the optimiser makes a noise that convinces one network alone.

No network is run. Where one of the pictures, or pieces, shows, the collage is assumed to have that piece's features.
"""

import math
from collections.abc import Sequence

import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, interpolate

from fmri_decode.pretrained.embedders import pictures_of, pixels_of

MASK_SIDE = 4
# The mask is enlarged to this side, and from there averaged over each of a target's places.
SAMPLED_SIDE = 24
# The nearest picture starts with this much more log weight than each other one.
HEAD_START = 1.5
N_STEPS = 20
STEP_SIZE = 0.6


def by_place(features: Tensor, shape: Sequence[int]) -> Tensor:
    """Arrange the (..., n_values) ``features`` of a target with this ``shape`` as (..., side x side, width).

    A target is a square of patch tokens or a (width, side, side) map. Any other has the whole picture as its one place.
    """
    if len(shape) == 3 and shape[1] == shape[2]:
        return features.unflatten(-1, (shape[0], -1)).transpose(-1, -2)
    is_square_of_tokens = len(shape) == 2 and math.isqrt(shape[0]) ** 2 == shape[0]
    return features.unflatten(-1, (shape[0] if is_square_of_tokens else 1, -1))


def fit_masks(pieces: Sequence[Tensor], decoded: Sequence[Tensor]) -> Tensor:
    """Find the (n, n_pieces, MASK_SIDE, MASK_SIDE) log weights under which the collage is nearest by the cosine.

    Each target gives centred (n, n_pieces, n_places, width) ``pieces``, the nearest first, and (n, n_places, width)
    ``decoded`` features.

    The collage's squared length is the weighted mean of its pieces' squared lengths. The length of their mean vector
    would be shorter, which raises the cosine and so would reward laying the pieces over each other.
    """
    with torch.inference_mode(False), torch.enable_grad():
        agreements = [(own * wanted[:, None]).sum(dim=3) for own, wanted in zip(pieces, decoded, strict=True)]
        powers = [own.square().sum(dim=3) for own in pieces]
        masks = torch.zeros(*pieces[0].shape[:2], MASK_SIDE, MASK_SIDE)
        masks[:, 0] = HEAD_START
        optimiser = torch.optim.Adam([masks.requires_grad_()], STEP_SIZE)
        for _ in range(N_STEPS):
            shares = _shares(masks, SAMPLED_SIDE)
            cosines = _mixed(agreements, shares) / _mixed(powers, shares).clamp(min=1e-12).sqrt()
            optimiser.zero_grad()
            cosines.sum().neg().backward()
            optimiser.step()
    return masks.detach()


def _mixed(by_target: Sequence[Tensor], shares: Tensor) -> Tensor:
    """Sum each target's (n, n_pieces, n_places) values to (n,), weighed by the pieces' shares of those places."""
    total = torch.zeros(len(shares))
    for values in by_target:
        at_places = adaptive_avg_pool2d(shares, math.isqrt(values.shape[2])).flatten(2)
        total = total + (at_places * values).sum(dim=(1, 2))
    return total


def collage(pieces: Sequence[Image.Image], mask: Tensor) -> Image.Image:
    """Mix the ``pieces`` by one of the masks that `fit_masks` gives, at the first one's size."""
    size = pieces[0].size
    shares = _shares(mask[None], max(size))[0]
    mixed = (shares[:, None] * pixels_of(pieces, max(size), Image.Resampling.BICUBIC)).sum(dim=0)
    return pictures_of(mixed[None])[0].resize(size, Image.Resampling.BICUBIC)


def _shares(masks: Tensor, side: int) -> Tensor:
    """Enlarge log weights to each piece's (n, n_pieces, side, side) share, which sum to 1 at each place."""
    return interpolate(masks, (side, side), mode="bicubic").softmax(dim=1)
