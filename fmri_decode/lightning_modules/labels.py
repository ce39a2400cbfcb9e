"""Classify objects from the shared latent (SynMind eq. 2)."""

import torch
from torch import Tensor, nn

from fmri_decode.batch import Batch, DataInfo, Features, Labels, shot_means
from fmri_decode.lightning_modules.task import Columns, MissingData, Task
from fmri_decode.models import losses
from fmri_decode.models.encoders import Encoder
from fmri_decode.predictions import DecodedShot


class LabelsTask(Task):
    """Say which of the store's object classes a shot shows, to keep subjects in one space (SynMind eq. 2).

    A stimulus with no labels is taken as unlabelled, not as empty.
    """

    loss_names = ("bce",)

    def __init__(self, info: DataInfo, encoder: Encoder) -> None:
        super().__init__()
        if not info.classes:
            raise MissingData("the training data has no labels")
        self.classes = info.classes
        self.classifier = nn.Linear(encoder.width, len(info.classes))

    def losses(self, features: Features, batch: Batch, labels: Labels) -> dict[str, Tensor]:
        columns = self.observe(features, batch, labels)
        return {"bce": losses.multi_label(columns["logits"], columns["true"])} if columns else {}

    def n_items(self, batch: Batch, labels: Labels) -> int:
        return sum(map(bool, labels.objects))

    def decode(self, features: Features, batch: Batch, shot_lengths: Tensor, shots: list[DecodedShot]) -> None:
        present = self.classifier(shot_means(features.pooled, shot_lengths)) > 0
        for shot, row in zip(shots, present.tolist(), strict=True):
            shot.notes["labels"] = [name for name, is_present in zip(self.classes, row, strict=True) if is_present]

    def observe(self, features: Features, batch: Batch, labels: Labels) -> Columns:
        known = [shot for shot, objects in enumerate(labels.objects) if objects]
        if not known:
            return {}
        logits = self.classifier(shot_means(features.pooled, labels.shot_lengths)[known]).float()
        true = [[name in labels.objects[shot] for name in self.classes] for shot in known]
        return {"logits": logits, "true": torch.tensor(true, device=logits.device)}

    def summarise(self, columns: Columns) -> dict[str, float]:
        predicted, true = columns["logits"] > 0, columns["true"]
        f1 = (2 * (predicted & true).sum() / (predicted.sum() + true.sum()).clamp(min=1)).item()
        return {"score": f1, "f1": f1}
