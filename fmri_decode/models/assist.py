"""Build SynMind's VisionAssist: a small feature map, from which a picture and a vision model's map are predicted."""

import itertools
import math
from collections.abc import Sequence

from torch import Tensor, nn

from fmri_decode.models.pooling import AveragePool2d

CHANNELS = 64
SIDE = 7


def assist_stem(width: int, dropout: float) -> nn.Module:
    """Build the layers that map (n, width) vectors to (n, CHANNELS, SIDE, SIDE) feature maps."""
    return nn.Sequential(
        nn.Linear(width, CHANNELS * SIDE**2),
        nn.Dropout(dropout),
        nn.Unflatten(1, (CHANNELS, SIDE, SIDE)),
        nn.GroupNorm(1, CHANNELS),
    )


def upsampler(shape: tuple[int, ...], channels: Sequence[int]) -> nn.Module:
    """Build the layers from the stem to (n, *shape). Each entry of ``channels`` doubles the side, up to that."""
    n_out, height, width = shape
    layers: list[nn.Module] = []
    for stage, (before, after) in enumerate(itertools.pairwise([CHANNELS, *channels]), 1):
        shrink = 2 ** (len(channels) - stage)
        layers += [
            nn.Upsample((math.ceil(height / shrink), math.ceil(width / shrink)), mode="bilinear"),
            nn.Conv2d(before, after, 3, padding=1),
            nn.GroupNorm(1, after),
            nn.SiLU(),
        ]
    return nn.Sequential(*layers, nn.Conv2d(channels[-1], n_out, 3, padding=1))


class MapProjector(nn.Module):
    """This maps the stem to a square of ``n_tokens`` tokens of ``width``, by three 1x1 convolutions."""

    def __init__(self, n_tokens: int, width: int, hidden: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            AveragePool2d(math.isqrt(n_tokens)),
            nn.Conv2d(CHANNELS, hidden, 1, bias=False),
            nn.GroupNorm(1, hidden),
            nn.ReLU(),
            nn.Conv2d(hidden, hidden, 1, bias=False),
            nn.GroupNorm(1, hidden),
            nn.ReLU(),
            nn.Conv2d(hidden, width, 1),
        )

    def forward(self, stem: Tensor) -> Tensor:
        """Map the (n, CHANNELS, SIDE, SIDE) stem to (n, n_tokens, width)."""
        return self.layers(stem).flatten(2).transpose(1, 2)
