"""Align shots to frozen image and text embeddings."""

from collections.abc import Sequence
from typing import Annotated, Literal

import torch
from pydantic import PositiveFloat
from torch import Tensor, nn

from fmri_decode.batch import Batch, DataInfo, Features, Labels
from fmri_decode.datamodules.store_data import StoreDataModule
from fmri_decode.lightning_modules.shots import HeldOutShots, Share, TrainingShots, shot_vectors
from fmri_decode.lightning_modules.task import Columns, Task, available_targets
from fmri_decode.models import losses
from fmri_decode.models.encoders import Encoder, Probability
from fmri_decode.models.mappers import TargetMean, clip_head
from fmri_decode.predictions import DecodedShot
from fmri_decode.registry import TargetName

ROWS_PER_PASS = 1024


class AlignTask(Task):
    """Pull each shot towards the embeddings of its keyframe and caption (MindShot's alignment loss).

    Args:
        targets: Names under `model.targets`. The loss is the mean over those that the data has.
        head: Reads a shot's mean `pooled` vector through a linear layer, or its `tokens` through GLFA's head. Tokens
            of the target's own shape are aligned as they are.
        dropout: Dropout in the head.
        loss: CLIP's InfoNCE, or SoftCLIP. In neither are repeats of a stimulus negatives.
        temperature: Divides the cosines.
        learn_temperature: Whether it is trained, ten times as fast as the other weights, down to 0.01.
        centred: Whether the head gives a target's departure from its training mean, about which cosines are taken.
        mixco: Proportion of shots blended with another, with their labels blended alike. Other tasks see
            the shots unmixed.
        mixco_beta: The blend is drawn from Beta(mixco_beta, mixco_beta).
    """

    may_caption = False
    loss_names = ("contrastive",)
    gathers = True

    def __init__(
        self,
        info: DataInfo,
        encoder: Encoder,
        *,
        targets: Annotated[Sequence[str], TargetName()] = ("text", "image"),
        head: Literal["pooled", "tokens"] = "pooled",
        dropout: Probability = 0.0,
        loss: Literal["infonce", "softclip"] = "infonce",
        temperature: PositiveFloat = 0.07,
        learn_temperature: bool = False,
        centred: bool = False,
        mixco: Share = 0.0,
        mixco_beta: PositiveFloat = 0.15,
    ) -> None:
        super().__init__()
        self.sizes = available_targets(info, targets)
        self.reads_tokens = head == "tokens"
        self.heads = nn.ModuleDict()
        for name, size in self.sizes.items():
            if not self.reads_tokens:
                self.heads[f"to_{name}"] = nn.Sequential(nn.Dropout(dropout), nn.Linear(encoder.width, size))
            elif info.targets[name] == encoder.shot_shape:
                self.heads[f"to_{name}"] = nn.Identity()
            else:
                self.heads[f"to_{name}"] = clip_head(*encoder.shot_shape, size, dropout)
        self.means = nn.ModuleDict({f"of_{name}": TargetMean((size,)) for name, size in self.sizes.items() if centred})
        self.sharpening = nn.Parameter(torch.zeros(())) if learn_temperature else None
        self.loss, self.temperature, self.mixco, self.mixco_beta = loss, temperature, mixco, mixco_beta
        self.mixes_neighbours = bool(mixco)

    def prepare(self, data: StoreDataModule) -> None:
        for name in self.sizes if self.means else ():
            self.means[f"of_{name}"].fit(lambda name=name: data.training_targets(name).mean().flatten())  # type: ignore[operator]

    def linear_heads(self) -> dict[str, nn.Linear]:
        return {} if self.reads_tokens else {name: self.heads[f"to_{name}"][1] for name in self.sizes}  # type: ignore[index]

    def losses(self, features: Features, batch: Batch, labels: Labels) -> dict[str, Tensor]:
        terms = []
        temperature: float | Tensor = self.temperature
        if self.sharpening is not None:
            temperature = (self.temperature * torch.exp(-10 * self.sharpening)).clamp(min=0.01)
        for name in self.sizes:
            if not (shots := TrainingShots.having([name], features, batch, labels, self.reads_tokens)):
                continue
            shots = shots.mixed(self.mixco, self.mixco_beta)
            brain, true = shots.gathered(self._embed(name, shots.vectors)), shots.gathered_target(name)
            true = true.flatten(1) - self._centre(name)
            if self.loss == "infonce":
                terms.append(losses.info_nce(brain, true, shots.ids, temperature, shots.mixing))
            else:
                terms.append(losses.soft_clip(brain, true, temperature, shots.mixing, ids=shots.ids))
        return {"contrastive": torch.stack(terms).mean()} if terms else {}

    def decode(self, features: Features, batch: Batch, shot_lengths: Tensor, shots: list[DecodedShot]) -> None:
        vectors = shot_vectors(features, shot_lengths, self.reads_tokens)
        for name in self.sizes:
            embedded = self._embed(name, vectors).float()
            embedded = embedded + self._centre(name).view(embedded.shape[1:])
            for shot, embedding in zip(shots, embedded.cpu().numpy(), strict=True):
                shot.embeddings[name] = embedding

    def centres(self, subject: str) -> dict[str, Tensor]:
        return {name: self._centre(name) for name in self.sizes}

    def observe(self, features: Features, batch: Batch, labels: Labels) -> Columns:
        columns = {}
        for name in self.sizes:
            if not (shots := HeldOutShots.having([name], features, labels, self.reads_tokens)):
                continue
            columns[f"{name}/brain"] = self._embed(name, shots.vectors).float()
            columns[f"{name}/true"], columns[f"{name}/ids"] = (
                shots.targets[name].flatten(1) - self._centre(name),
                shots.ids,
            )
        return columns

    def summarise(self, columns: Columns) -> dict[str, float]:
        metrics, cosines = {}, {}
        for name in self.sizes:
            if f"{name}/ids" not in columns:
                continue
            brain, true, ids = (columns[f"{name}/{part}"] for part in ("brain", "true", "ids"))
            # Stands in for a caption's CLIP score where a model writes no caption.
            cosines[f"{name}_embedding_cosine"] = (
                torch.cosine_similarity(brain.flatten(1), true.flatten(1)).mean().item()
            )
            if len(ids.unique()) > 1:
                metrics[f"{name}_two_way"] = two_way_accuracy(brain, true, ids)
        scored = metrics or cosines  # one stimulus leaves nothing to tell it from
        return {**metrics, **cosines, "score": sum(scored.values()) / len(scored)}

    def _centre(self, name: str) -> Tensor:
        """Give the target's (n_values,) training mean, or 0 unless it is centred."""
        return self.means[f"of_{name}"].value if self.means else torch.zeros(self.sizes[name], device=self.device)  # type: ignore[return-value]

    def _embed(self, name: str, shots: Tensor) -> Tensor:
        return self.heads[f"to_{name}"](shots)


def two_way_accuracy(brain: Tensor, true: Tensor, ids: Tensor) -> float:
    """Give how often a shot is nearer its own target, by cosine, than that of a shot with another. Chance is 0.5."""
    wins = 0.0
    for rows in torch.arange(len(ids)).split(ROWS_PER_PASS):
        cosines = losses.similarities(brain[rows], true)
        others = ids[rows, None] != ids
        is_beaten = (cosines < cosines.gather(1, rows[:, None])) & others
        wins += (is_beaten.sum(1) / others.sum(1)).sum().item()
    return wins / len(ids)
