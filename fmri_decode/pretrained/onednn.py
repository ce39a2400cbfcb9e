"""Faster frozen linear layers on CPUs. torch's default matrix product runs at under half speed on AMD's."""

import torch
from torch import Tensor, nn

# With fewer rows, converting the input costs more than it saves.
MIN_ROWS = 8


class OneDnnLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        if not input.is_cpu or input.dtype != torch.float32 or input.numel() < MIN_ROWS * self.in_features:
            return super().forward(input)
        rows = input.reshape(-1, self.in_features).to_mkldnn()
        return nn.functional.linear(rows, self.weight, self.bias).to_dense().view(*input.shape[:-1], -1)


def use_onednn(network: nn.Module) -> None:
    """Route the network's plain linear layers through oneDNN, on x86 CPUs where torch has it."""
    if torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        for module in network.modules():
            if type(module) is nn.Linear:
                module.__class__ = OneDnnLinear
