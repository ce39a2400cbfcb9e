"""An encoder and a task for fmri-decode. The entry points in pyproject.toml give them their names."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from fmri_decode.batch import Batch, DataInfo, Features, Labels, shot_means
from fmri_decode.lightning_modules.task import Columns, Task
from fmri_decode.models.encoders import Encoder, SubjectLinear
from fmri_decode.predictions import DecodedShot


class TanhEncoder(Encoder):
    """A linear layer per subject, squashed."""

    n_tokens = 1

    def __init__(self, info: DataInfo, *, width: int = 64) -> None:
        super().__init__()
        self.width, self.linear = width, SubjectLinear(info.n_voxels, width)

    def forward(self, scans: Sequence[Tensor], subjects: Sequence[str]) -> Features:
        pooled = self.linear(scans, subjects).tanh()
        return Features(tokens=pooled[:, None], pooled=pooled)


class WordCountTask(Task):
    """Regresses the number of words in each shot's caption."""

    loss_names = ("mse",)

    def __init__(self, info: DataInfo, encoder: Encoder) -> None:
        super().__init__()
        self.head = nn.Linear(encoder.width, 1)

    def losses(self, features: Features, batch: Batch, labels: Labels) -> dict[str, Tensor]:
        return {"mse": self.observe(features, batch, labels)["error"].mean()}

    def n_items(self, batch: Batch, labels: Labels) -> int:
        """Count the shots, since the loss is a mean over them. Several devices weigh their losses by it."""
        return len(labels.captions)

    def observe(self, features: Features, batch: Batch, labels: Labels) -> Columns:
        true = torch.tensor([len((caption or "").split()) for caption in labels.captions], device=self.device)
        return {"error": (self._count(features, labels.shot_lengths) - true).square()}

    def summarise(self, columns: Columns) -> dict[str, float]:
        mse = columns["error"].mean().item()
        return {"mse": mse, "score": 1 / (1 + mse)}

    def decode(self, features: Features, batch: Batch, shot_lengths: Tensor, shots: list[DecodedShot]) -> None:
        for shot, count in zip(shots, self._count(features, shot_lengths).tolist(), strict=True):
            shot.notes["n_words"] = round(count)

    def _count(self, features: Features, shot_lengths: Tensor) -> Tensor:
        return self.head(shot_means(features.pooled, shot_lengths))[:, 0]
