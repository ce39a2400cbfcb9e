"""Define GLFA's global-local functional alignment: one learned warp of the flat map, shared by all subjects."""

import itertools

import torch
from torch import Tensor, nn


class FunctionalAlignment(nn.Module):
    """This mixes whole patches, and then each pixel with its neighbours. It starts as almost the identity."""

    def __init__(self, side: int, patch: int, kernel: int) -> None:
        super().__init__()
        self.patch, self.kernel = patch, kernel
        n_patches = (side // patch) ** 2
        self.global_align_weight = nn.Parameter(torch.randn(1, 1, n_patches, n_patches) * 1e-4 / patch)
        self.weight = nn.Parameter(torch.randn(1, 1, 1, side, side, kernel**2) * 1e-4 / kernel)

    def forward(self, maps: Tensor) -> Tensor:
        """Warp (n, 1, side, side) maps, keeping their shape. Pixels that are 0, as outside the cortex, stay 0."""
        inside, side = maps != 0, maps.shape[-1]
        patches = nn.functional.unfold(maps, self.patch, stride=self.patch)
        patches = patches + patches @ self.global_align_weight[0, 0].T
        maps = nn.functional.fold(patches, side, self.patch, stride=self.patch) * inside

        impulse = torch.arange(self.kernel**2, device=maps.device) == self.kernel**2 // 2
        kernels = nn.functional.normalize((self.weight[0, 0, 0] + impulse).abs(), p=1, dim=-1)
        padded = nn.functional.pad(maps, [self.kernel // 2] * 4)
        # Shifted views share one copy of the maps, where unfolding would keep 169 of them.
        shifts = zip(itertools.product(range(self.kernel), repeat=2), kernels.unbind(-1), strict=True)
        return sum(padded[..., y : y + side, x : x + side] * weight for (y, x), weight in shifts) * inside
