"""Define the transformer inside the diffusion prior, with the layers that SynMind inherits from DALL-E 2's prior."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

COSINE_SCALE = 16.0
ROTARY_DIMS = 32
N_BUCKETS = 32
MAX_DISTANCE = 128


def rotate(x: Tensor) -> Tensor:
    """Apply rotary positions to the first `ROTARY_DIMS` features of (..., n_tokens, head width)."""
    n_pairs = min(ROTARY_DIMS, x.shape[-1]) // 2
    rates = 10_000 ** (-torch.arange(n_pairs, device=x.device) / n_pairs)
    angles = torch.arange(x.shape[-2], device=x.device)[:, None] * rates
    cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
    a, b, rest = x.split([n_pairs, n_pairs, x.shape[-1] - 2 * n_pairs], dim=-1)
    return torch.cat([a * cos - b * sin, a * sin + b * cos, rest], dim=-1)


class Attention(nn.Module):
    """This is cosine attention of many query heads on one key and value head, plus a learned null pair."""

    def __init__(self, width: int, heads: int, head_width: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width, bias=False)
        self.query = nn.Linear(width, heads * head_width, bias=False)
        self.key_value = nn.Linear(width, 2 * head_width, bias=False)
        self.null = nn.Parameter(torch.randn(2, 1, 1, 1, head_width))
        self.out = nn.Sequential(nn.Linear(heads * head_width, width, bias=False), nn.LayerNorm(width, bias=False))

    def forward(self, x: Tensor, bias: Tensor) -> Tensor:
        """Attend within (n, n_tokens, width). ``bias`` is (heads, n_tokens, 1 + n_tokens), the null pair first."""
        x = self.norm(x)
        query = rotate(self.query(x).unflatten(2, (self.heads, -1)).transpose(1, 2))
        key, value = self.key_value(x)[:, None].chunk(2, dim=-1)
        null_key, null_value = self.null.to(key.dtype).expand(-1, len(x), -1, -1, -1)
        key, value = torch.cat([null_key, rotate(key)], dim=2), torch.cat([null_value, value], dim=2)
        parts = [functional.normalize(query, dim=-1), functional.normalize(key, dim=-1), value]
        # A GPU's fused kernels need a multiple of 8, and SynMind's heads are 52 wide. Zeros change no product.
        padding = -value.shape[-1] % 8
        padded = (functional.pad(part, (0, padding)) if padding else part for part in parts)
        query, key, padded_value = (part.to(value.dtype).expand(-1, self.heads, -1, -1) for part in padded)
        attended = functional.scaled_dot_product_attention(
            query, key, padded_value, bias.to(value.dtype), scale=COSINE_SCALE
        )
        return self.out(attended[..., : value.shape[-1]].transpose(1, 2).flatten(2))


class SwiGlu(nn.Module):
    """This is a gated feed-forward layer, down(value * silu(gate)), which is ``ratio`` times as wide inside."""

    def __init__(self, width: int, ratio: int) -> None:
        super().__init__()
        self.up = nn.Sequential(nn.LayerNorm(width, bias=False), nn.Linear(width, 2 * ratio * width, bias=False))
        self.down = nn.Linear(ratio * width, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        value, gate = self.up(x).chunk(2, dim=-1)
        return self.down(value * functional.silu(gate))


class PriorTransformer(nn.Module):
    """This transforms (n, n_tokens, width) and gives the last ``n_outputs``. If ``causal``, none sees a later one."""

    def __init__(self, width: int, depth: int, heads: int, head_width: int, ratio: int, causal: bool) -> None:
        super().__init__()
        self.causal = causal
        self.distances = nn.Embedding(N_BUCKETS, heads)
        self.attentions = nn.ModuleList(Attention(width, heads, head_width) for _ in range(depth))
        self.mlps = nn.ModuleList(SwiGlu(width, ratio) for _ in range(depth))
        self.out = nn.Sequential(nn.LayerNorm(width, bias=False), nn.Linear(width, width, bias=False))

    def forward(self, x: Tensor, n_outputs: int) -> Tensor:
        bias = self._bias(x.shape[1], x.device)
        for layer, (attention, mlp) in enumerate(zip(self.attentions, self.mlps, strict=True), 1):
            x = x + attention(x, bias)
            if layer == len(self.mlps):  # nothing reads the other tokens from here on
                x = x[:, -n_outputs:]
            x = x + mlp(x)
        return self.out(x)

    def _bias(self, n_tokens: int, device: torch.device) -> Tensor:
        """Give a learned bias by distance into the past, which is exact for near tokens and logarithmic beyond."""
        past = torch.arange(n_tokens, device=device)[:, None] - torch.arange(-1, n_tokens, device=device)
        exact = N_BUCKETS // 2
        far = exact * (1 + (past.clamp(min=exact) / exact).log() / math.log(MAX_DISTANCE / exact))
        buckets = torch.where(past < exact, past, far.long()).clamp(0, N_BUCKETS - 1)
        bias = self.distances(buckets).permute(2, 0, 1)
        return bias.masked_fill(past < 0, -torch.inf) if self.causal else bias
