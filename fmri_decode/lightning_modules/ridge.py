"""The linear baseline."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

from fmri_decode.batch import Batch, DataInfo, Features, Labels, shot_means
from fmri_decode.datamodules.store_data import StoreDataModule
from fmri_decode.errors import UserError
from fmri_decode.lightning_modules.caption import caption_metrics
from fmri_decode.lightning_modules.task import Columns, Task, available_targets, labels_of
from fmri_decode.models.encoders import Encoder
from fmri_decode.models.losses import similarities
from fmri_decode.models.precision import full_precision
from fmri_decode.models.ridge import RidgePath
from fmri_decode.predictions import DecodedShot
from fmri_decode.store import Split


class RidgeTask(Task):
    """Ridge regression from each subject's voxels to an embedding, read out as the nearest training stimulus.

    A run is decoded scan by scan, and cut wherever the nearest stimulus changes. Nearness is the cosine
    about the training mean, so the shrinkage of a strong penalty does not favour the commonest stimulus.

    Args:
        targets: Names under `model.targets`. The first that the data has is used.
        penalties: Multiples of the number of voxels. Each subject gets the best on its validation data.
    """

    def __init__(
        self,
        info: DataInfo,
        encoder: Encoder,
        *,
        targets: Sequence[str] = ("text", "image"),
        penalties: Annotated[list[PositiveFloat], Field(min_length=1)] = [0.01, 0.1, 0.3, 1, 3, 10, 30, 100],  # noqa: B006
    ) -> None:
        super().__init__()
        self.target = next(iter(available_targets(info, targets)))
        self.n_voxels, self.penalties = info.n_voxels, penalties
        # Per subject: weight, bias, mean and penalty. The candidates' number is not known until `prepare`.
        self.solutions: dict[str, dict[str, Tensor]] = {}
        self.candidates = torch.zeros(0)
        self.captions: list[str | None] = []

    def get_extra_state(self) -> dict[str, Any]:
        return {"solutions": self.solutions, "candidates": self.candidates, "captions": self.captions}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.solutions, self.candidates, self.captions = (state["solutions"], state["candidates"], state["captions"])

    def prepare(self, data: StoreDataModule) -> None:
        found: dict[int, tuple[Tensor, str | None]] = {}
        self.solutions = {subject: self._fit(data, subject, found) for subject in self.n_voxels}
        self.candidates = torch.stack([embedding for embedding, _ in found.values()])
        self.captions = [caption for _, caption in found.values()]

    def segment(self, features: Features, batch: Batch) -> list[tuple[Tensor, Tensor | None]]:
        nearest = (self._nearest(self._embed(x, s), s) for x, s in zip(batch.scans, batch.subjects, strict=True))
        return [(rows.diff().nonzero()[:, 0] + 1, None) for rows in nearest]

    def decode(self, features: Features, batch: Batch, shot_lengths: Tensor, shots: list[DecodedShot]) -> None:
        for shot, (embedding, row, _) in zip(shots, self._read(batch, shot_lengths), strict=True):
            shot.caption = self.captions[row]
            shot.embeddings[self.target] = embedding.numpy()

    def observe(self, features: Features, batch: Batch, labels: Labels) -> Columns:
        columns: Columns = {"cosine": [], "true": [], "decoded": []}
        target = labels.targets.get(self.target)
        for shot, (embedding, row, mean) in enumerate(self._read(batch, labels.shot_lengths)):
            if target and target.ids[shot] >= 0:
                true = target.values[shot].flatten().cpu()
                columns["cosine"].append(torch.cosine_similarity(embedding - mean, true - mean, dim=0).item())
            if labels.captions[shot] is not None and self.captions[row] is not None:
                columns["true"].append(labels.captions[shot])
                columns["decoded"].append(self.captions[row])
        return {name: values for name, values in columns.items() if values}

    def summarise(self, columns: Columns) -> dict[str, float]:
        metrics = caption_metrics(columns) if "true" in columns else {}
        if "cosine" in columns:
            metrics["cosine"] = sum(columns["cosine"]) / len(columns["cosine"])
            metrics["score"] = (1 + metrics["cosine"]) / 2
        return metrics

    def _fit(
        self, data: StoreDataModule, subject: str, found: dict[int, tuple[Tensor, str | None]]
    ) -> dict[str, Tensor]:
        """Solve for one subject, and add each training target met, with its caption, to ``found``."""

        def pairs(split: Split) -> Iterator[tuple[Tensor, Tensor]]:
            n_rows = 0
            for batch in data.whole(split, subject):
                labels = labels_of(batch)
                if (target := labels.targets.get(self.target)) is None:
                    break
                values = target.values.flatten(1)
                for shot, row in enumerate(target.ids.tolist()):
                    if split == "train" and row >= 0 and row not in found:
                        found[row] = values[shot].clone(), labels.captions[shot]
                known = (target.ids >= 0).repeat_interleave(labels.shot_lengths)
                n_rows += int(known.sum())
                yield torch.cat(batch.scans)[known], values.repeat_interleave(labels.shot_lengths, 0)[known]
            if not n_rows and (split == "train" or len(self.penalties) > 1):
                raise UserError(
                    f"{data.store.path}: subject {subject!r} has no {self.target} target in {split}, which "
                    "ridge needs to fit it and choose its penalty. Add such rows for this subject."
                )

        path = RidgePath(pairs("train"))
        mean = path.y_mean.float()

        def quality(penalty: float) -> float:
            weight, bias = path.solve(penalty)
            return sum(
                torch.cosine_similarity(x @ weight + bias - mean, y - mean).sum().item() for x, y in pairs("val")
            )

        penalty = max((multiple * self.n_voxels[subject] for multiple in self.penalties), key=quality)
        weight, bias = path.solve(penalty)
        return {"weight": weight, "bias": bias, "mean": mean, "penalty": torch.tensor(penalty)}

    def _embed(self, scans: Tensor, subject: str) -> Tensor:
        scans = scans.cpu()
        with full_precision(scans):
            return scans @ self.solutions[subject]["weight"] + self.solutions[subject]["bias"]

    def _nearest(self, embeddings: Tensor, subject: str) -> Tensor:
        mean = self.solutions[subject]["mean"]
        return similarities(embeddings - mean, self.candidates - mean).argmax(dim=1)

    def _read(self, batch: Batch, shot_lengths: Tensor) -> list[tuple[Tensor, int, Tensor]]:
        """Per shot: its embedding, its nearest candidate, and its subject's training mean."""
        shot_lengths = shot_lengths.cpu()
        scans = torch.cat([self._embed(x, s) for x, s in zip(batch.scans, batch.subjects, strict=True)])
        embeddings = shot_means(scans, shot_lengths)
        samples = torch.repeat_interleave(torch.tensor(batch.lengths))[shot_lengths.cumsum(0) - 1]
        subjects = [batch.subjects[sample] for sample in samples.tolist()]
        nearest = {subject: self._nearest(embeddings, subject).tolist() for subject in set(subjects)}
        return [(embeddings[i], nearest[s][i], self.solutions[s]["mean"]) for i, s in enumerate(subjects)]
