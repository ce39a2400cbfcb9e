"""Train MindVideo's first stage, the masked autoencoding of voxel patches."""

from typing import Annotated

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from fmri_decode.batch import Batch, DataInfo, Features, Labels
from fmri_decode.errors import UserError
from fmri_decode.lightning_modules.task import Columns, Task
from fmri_decode.models.encoders import Encoder
from fmri_decode.models.mindvideo import MindVideoEncoder
from fmri_decode.models.space_time import sine_positions, vit_block


class MaskedTask(Task):
    """Predict the hidden patches of each scan from its visible ones. It needs the encoder `mindvideo`.

    Args:
        ratio: Share of the patches that are hidden.
        width: Width of the decoder, which later stages drop.
        depth: Number of its blocks.
        heads: Number of its attention heads.
    """

    loss_names = ("mse",)
    positions: Tensor

    def __init__(
        self,
        info: DataInfo,
        encoder: Encoder,
        *,
        ratio: Annotated[float, Field(gt=0, lt=1)] = 0.75,
        width: PositiveInt = 512,
        depth: PositiveInt = 8,
        heads: PositiveInt = 16,
    ) -> None:
        super().__init__()
        if not isinstance(encoder, MindVideoEncoder) or encoder.n_tokens < 2 or width % heads or width % 2:
            raise UserError(
                "it needs the encoder `mindvideo` with two patches or more, and an even multiple of heads as width."
            )
        # Methods, not the module, which would be saved a second time as part of this task.
        self._patches, self._encode = encoder.patches, encoder.encode_alone
        self.n_visible = max(1, int(encoder.n_tokens * (1 - ratio)))
        self.embed, self.mask_token = nn.Linear(encoder.width, width), nn.Parameter(0.02 * torch.randn(width))
        self.register_buffer("positions", sine_positions(torch.arange(encoder.n_tokens), width), persistent=False)
        blocks = (vit_block(width, heads, 1, 0) for _ in range(depth))
        self.decoder = nn.Sequential(*blocks, nn.LayerNorm(width), nn.Linear(width, encoder.patch))

    def losses(self, features: Features, batch: Batch, labels: Labels) -> dict[str, Tensor]:
        predicted, true = self._hidden_patches(features, batch, batch.seeds_of(torch.tensor(batch.lengths)))
        return {"mse": nn.functional.mse_loss(predicted, true)}

    def n_items(self, batch: Batch, labels: Labels) -> int:
        return sum(batch.lengths)

    def observe(self, features: Features, batch: Batch, labels: Labels) -> Columns:
        predicted, true = self._hidden_patches(features, batch, torch.arange(len(batch.scans)))
        return {"error": (predicted - true).square().mean(dim=(1, 2)), "power": true.square().mean(dim=(1, 2))}

    def summarise(self, columns: Columns) -> dict[str, float]:
        unexplained = (columns["error"].sum() / columns["power"].sum()).item()
        return {"explained": 1 - unexplained, "score": 1 / (1 + unexplained)}

    def _hidden_patches(self, features: Features, batch: Batch, seeds: Tensor) -> tuple[Tensor, Tensor]:
        """Give the predicted and true (n_scans, n_hidden, patch) patches, masked by one seed for each sample."""
        tokens = features.tokens
        generators = (torch.Generator().manual_seed(seed) for seed in seeds.tolist())
        draws = [torch.rand(n, tokens.shape[1], generator=g) for n, g in zip(batch.lengths, generators, strict=True)]
        order = torch.cat(draws).argsort(dim=1).to(tokens.device)
        rows = torch.arange(len(tokens))[:, None]
        visible, hidden = order[:, : self.n_visible], order[:, self.n_visible :]
        filled = self.mask_token.repeat(*order.shape, 1)
        filled[rows, visible] = self.embed(self._encode(tokens[rows, visible])).float()
        predicted = self.decoder(filled + self.positions).float()
        return predicted[rows, hidden], self._patches(torch.cat(batch.scans))[rows, hidden]
