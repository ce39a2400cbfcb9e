"""Map a shot's tokens to the input of a frozen model."""

import itertools
from collections.abc import Callable

import torch
from torch import Tensor, nn


class Residual(nn.Module):
    """This is a module whose blocks add to their input, and so can be made to add nothing."""

    def last_layers(self) -> list[nn.Module]:
        """List each block's last layer with weights."""
        raise NotImplementedError

    def zero_blocks(self) -> None:
        """Let every block give 0."""
        for parameter in (parameter for layer in self.last_layers() for parameter in layer.parameters()):
            nn.init.zeros_(parameter)


class PrefixMapper(nn.Module):
    """This maps a shot's tokens to soft tokens of a language model, by two fully connected layers.

    ``scale`` is the spread of that model's own token embeddings, which the soft tokens start near.
    """

    def __init__(self, n_inputs: int, hidden: int, n_tokens: int, width: int, scale: float, dropout: float) -> None:
        super().__init__()
        self.scale = scale
        self.layers = nn.Sequential(
            nn.Flatten(),
            nn.LayerNorm(n_inputs),
            nn.Dropout(dropout),
            nn.Linear(n_inputs, hidden),
            nn.GELU(),
            nn.Linear(hidden, n_tokens * width),
            nn.Unflatten(1, (n_tokens, width)),
        )

    def forward(self, tokens: Tensor) -> Tensor:
        """Map (n_shots, encoder tokens, encoder width) to (n_shots, n_tokens, width)."""
        return self.scale * self.layers(tokens)


class ResidualMlp(Residual):
    """This applies ``depth`` fully connected layers of one width, and adds each one's output to its input."""

    def __init__(self, width: int, depth: int, dropout: float) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.GELU(), nn.Dropout(dropout))
            for _ in range(depth)
        )

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            x = x + layer(x)
        return x

    def last_layers(self) -> list[nn.Module]:
        return [layer.get_submodule("1") for layer in self.layers]


class TargetMean(nn.Module):
    """This holds a target's mean over the training stimuli, where its regression starts and which it must beat."""

    value: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.register_buffer("value", torch.zeros(shape))

    def fit(self, mean: Callable[[], Tensor]) -> None:
        """Compute the mean, unless one came with a parent's weights, which were trained around it."""
        if not self.value.any():
            self.value.copy_(mean())

    def forward(self, deviations: Tensor) -> Tensor:
        """Add the mean to (n, ...) ``deviations`` with as many values as the target, giving (n, *shape) in fp32."""
        return self.value + deviations.float().view(-1, *self.value.shape)

    def cosines(self, decoded: Tensor, true: Tensor) -> Tensor:
        """Give the (n,) cosines of decoded and true targets about the mean. Without brain data they average 0."""
        return torch.cosine_similarity((decoded - self.value).flatten(1), (true - self.value).flatten(1))


class TokenProjector(nn.Module):
    """This maps each of a shot's tokens to one soft token of a language model.

    ``scale`` is the spread of that model's own token embeddings.
    """

    def __init__(self, n_inputs: int, width: int, scale: float, dropout: float) -> None:
        super().__init__()
        self.scale = scale
        self.layers = nn.Sequential(nn.LayerNorm(n_inputs), nn.Dropout(dropout), nn.Linear(n_inputs, width))

    def forward(self, tokens: Tensor) -> Tensor:
        return self.scale * self.layers(tokens)


def clip_head(n_tokens: int, width: int, out_width: int, dropout: float) -> nn.Module:
    """Build GLFA's head from (n, n_tokens, width) to (n, out_width). Its 77 tokens become 19, 4 and 1."""
    sizes = [n_tokens, max(1, n_tokens // 4), max(1, n_tokens // 16), 1]
    layers: list[nn.Module] = []
    for before, after in itertools.pairwise(sizes):
        layers += [nn.Conv1d(before, after, 1, bias=False), nn.Dropout(dropout)]
    return nn.Sequential(*layers[:-1], nn.Flatten(), nn.Linear(width, out_width))
