"""Do adaptive average pooling as a matrix product. Torch's own runs on Apple's GPUs only where the sizes divide."""

import torch
from torch import Tensor, nn

from fmri_decode.models.precision import full_precision


def average_pool(x: Tensor, n_out: int, dim: int) -> Tensor:
    """Give dimension ``dim`` the length ``n_out``. Each output is the mean of the inputs that it overlaps."""
    n_in = x.shape[dim]
    inputs, outputs = torch.arange(n_in, device=x.device)[:, None], torch.arange(n_out, device=x.device)
    # Input i covers [i, i + 1) / n_in and output o covers [o, o + 1) / n_out. Whole numbers keep the edges exact.
    overlaps = (inputs * n_out < (outputs + 1) * n_in) & (outputs * n_in < (inputs + 1) * n_out)
    weights = overlaps.to(x.dtype) / overlaps.sum(dim=0)
    with full_precision(x):
        return (x.movedim(dim, -1) @ weights).movedim(-1, dim)


class AveragePool2d(nn.Module):
    """This pools (..., height, width) to (..., side, side)."""

    def __init__(self, side: int) -> None:
        super().__init__()
        self.side = side

    def forward(self, maps: Tensor) -> Tensor:
        return average_pool(average_pool(maps, self.side, dim=-1), self.side, dim=-2)
