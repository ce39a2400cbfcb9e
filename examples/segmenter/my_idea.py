"""A new shot boundary predictor: a small convolution over how much each scan differs from its neighbours."""

import torch
from torch import nn

from fmri_decode.models.segmenters import Segmenter


class ConvSegmenter(Segmenter):
    """Find cuts from the cosines between the scans on either side of each gap.

    Args:
        reach: Scans compared on each side.
        hidden: Channels of the convolution.
    """

    def __init__(self, width: int, *, reach: int = 3, hidden: int = 16) -> None:
        super().__init__()
        self.reach = reach
        self.network = nn.Sequential(nn.Conv1d(reach, hidden, 5, padding=2), nn.GELU(), nn.Conv1d(hidden, 1, 1))

    def forward(self, samples):
        return [self.network(self.cosines(scans))[0] for scans in samples]

    def cosines(self, scans):
        """Map (n_scans, width) to (reach, n_scans - 1): across each gap, the cosine of the k-th scans on its sides."""
        gaps, steps = torch.arange(len(scans) - 1), torch.arange(self.reach)[:, None]
        before, after = (gaps - steps).clamp(min=0), (gaps + 1 + steps).clamp(max=len(scans) - 1)
        return torch.cosine_similarity(scans[before], scans[after], dim=-1)
