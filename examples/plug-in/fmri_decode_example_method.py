"""This adds a closed-form method to fmri-decode: `decode-cli fit --model.encoder none --model.tasks.centroid '{}'`."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

from fmri_decode.batch import Batch, DataInfo, Features, Labels, shot_means
from fmri_decode.datamodules.store_data import StoreDataModule
from fmri_decode.lightning_modules.closed_form import ClosedFormTask
from fmri_decode.lightning_modules.task import Columns, labels_of
from fmri_decode.models.encoders import Encoder
from fmri_decode.predictions import DecodedShot


class CentroidTask(ClosedFormTask):
    """Give each shot the training caption whose mean voxel pattern is nearest to its own."""

    def __init__(self, info: DataInfo, encoder: Encoder) -> None:
        super().__init__()
        self.subjects = list(info.n_voxels)
        self.centroids: dict[str, dict[str, Tensor]] = {}
        """By subject and caption, this is the (n_voxels,) mean of the training shots."""

    def get_extra_state(self) -> dict[str, Any]:
        return self.centroids

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.centroids = state

    def fit(self, data: StoreDataModule) -> None:
        for subject in self.subjects:
            patterns = defaultdict(list)
            for batch in data.whole("train", subject):
                labels = labels_of(batch)
                for caption, (_, pattern) in zip(labels.captions, _shots(batch, labels.shot_lengths), strict=True):
                    if caption is not None:
                        patterns[caption].append(pattern)
            self.centroids[subject] = {caption: torch.stack(rows).mean(dim=0) for caption, rows in patterns.items()}

    def observe(self, features: Features, batch: Batch, labels: Labels) -> Columns:
        decoded = [self._nearest(subject, pattern) for subject, pattern in _shots(batch, labels.shot_lengths)]
        return {"is_right": [caption == true for caption, true in zip(decoded, labels.captions, strict=True)]}

    def summarise(self, columns: Columns) -> dict[str, float]:
        return {"score": sum(columns["is_right"]) / len(columns["is_right"])}

    def decode(self, features: Features, batch: Batch, shot_lengths: Tensor, shots: list[DecodedShot]) -> None:
        for shot, (subject, pattern) in zip(shots, _shots(batch, shot_lengths), strict=True):
            shot.caption = self._nearest(subject, pattern)

    def _nearest(self, subject: str, pattern: Tensor) -> str:
        centroids = self.centroids[subject]
        return min(centroids, key=lambda caption: torch.dist(centroids[caption].cpu(), pattern).item())


def _shots(batch: Batch, shot_lengths: Tensor) -> list[tuple[str, Tensor]]:
    """Give each shot's subject and mean voxel pattern. The subjects of one batch may differ in their voxels."""
    sample_of_shot = torch.tensor(batch.samples_of(shot_lengths))
    shots = []
    for sample, (subject, scans) in enumerate(zip(batch.subjects, batch.scans, strict=True)):
        patterns = shot_means(scans.cpu(), shot_lengths.cpu()[sample_of_shot == sample])
        shots += [(subject, pattern) for pattern in patterns]
    return shots
