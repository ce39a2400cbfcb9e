"""From a shot's tokens to the input of a frozen model."""

from torch import Tensor, nn


class PrefixMapper(nn.Module):
    """Two fully connected layers from a shot's tokens to soft tokens of a language model.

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
        """(n_shots, encoder tokens, encoder width) to (n_shots, n_tokens, width)."""
        return self.scale * self.layers(tokens)
