"""Train on noise prediction through a frozen video UNet."""

from collections.abc import Sequence
from typing import Annotated

import torch
from pydantic import NonNegativeInt
from torch import Tensor, nn

from fmri_decode.batch import Batch, DataInfo, Features, Labels
from fmri_decode.datamodules.store_data import StoreDataModule
from fmri_decode.lightning_modules.task import Columns, Task, target_shape
from fmri_decode.models.encoders import Encoder
from fmri_decode.predictions import CONDITION, NEGATIVE, DecodedShot
from fmri_decode.pretrained.lora import add_lora
from fmri_decode.pretrained.video_diffusion import MODELSCOPE, VideoDiffusion
from fmri_decode.registry import TargetName


class NoiseTask(Task):
    """Condition a video UNet on each shot's tokens, to predict the noise added to its cached latents.

    It decodes those tokens, and the mean training fMRI's as the negative, for the renderer `video`.

    Args:
        model: A diffusers text-to-video pipeline with a 3-D UNet, by hub name or folder.
        revision: Its hub commit. A fit records the one that it used.
        target: A name under `model.targets`, whose embedder is `video_latent`.
        prompt: A `prompt` target to condition on in place of the brain, which tunes the generator alone.
        lora_rank: Rank of the adapters on the UNet. With 0 it stays as it is.
        lora_layers: They go on the layers whose names hold one of these.
    """

    may_caption = False
    loss_names = ("mse",)
    has_video_generator = True  # which the renderer `video` then uses in place of its own

    def __init__(
        self,
        info: DataInfo,
        encoder: Encoder,
        *,
        model: str = MODELSCOPE,
        revision: str | None = None,
        target: Annotated[str, TargetName()] = "video_latent",
        prompt: Annotated[str | None, TargetName()] = None,
        lora_rank: NonNegativeInt = 0,
        lora_layers: Sequence[str] = ("attn1", "attn2", "temp_conv"),
    ) -> None:
        super().__init__()
        target_shape(info, target, n_axes=4)
        if prompt:
            target_shape(info, prompt, n_axes=2)
        self.target, self.prompt = target, prompt
        self.generator = VideoDiffusion(model, revision)
        self.lora = add_lora(self.generator.unet, lora_rank, lora_layers)
        width, wanted = encoder.shot_shape[1], self.generator.unet.config.cross_attention_dim
        self.to_unet = nn.Identity() if width == wanted else nn.Linear(width, wanted)
        self._encode, self._n_voxels = encoder.forward, info.n_voxels
        self.means: dict[str, Tensor] = {}

    def get_extra_state(self) -> dict[str, Tensor]:
        return self.means

    def set_extra_state(self, state: dict[str, Tensor]) -> None:
        self.means = state

    def prepare(self, data: StoreDataModule) -> None:
        self.add_subjects(data, list(self._n_voxels))

    def add_subjects(self, data: StoreDataModule, subjects: Sequence[str]) -> None:
        """Measure each subject's mean training scan, from which the negative condition is made."""
        # Of training scans only: GLFA's own negative is the mean of the test scans.
        for subject in subjects:
            total, count = torch.zeros(self._n_voxels[subject], dtype=torch.float64), 0
            for batch in data.whole("train", subject):
                total, count = total + torch.cat(batch.scans).sum(dim=0), count + sum(batch.lengths)
            self.means[subject] = (total / count).float()

    def losses(self, features: Features, batch: Batch, labels: Labels) -> dict[str, Tensor]:
        if not self.n_items(batch, labels):
            return {}
        return {"mse": self._errors(features, labels, batch.seeds_of(labels.shot_lengths)).mean()}

    def n_items(self, batch: Batch, labels: Labels) -> int:
        return len(self._known(labels))

    def decode(self, features: Features, batch: Batch, shot_lengths: Tensor, shots: list[DecodedShot]) -> None:
        conditions = self.to_unet(features.shots(shot_lengths)).float().cpu().numpy()
        subjects, device = list(dict.fromkeys(batch.subjects)), shot_lengths.device
        mean = self._encode([self.means[subject].to(device)[None] for subject in subjects], subjects)
        negatives = self.to_unet(mean.shots(shot_lengths.new_ones(len(subjects)))).float().cpu().numpy()
        for shot, condition, sample in zip(shots, conditions, batch.samples_of(shot_lengths), strict=True):
            shot.embeddings |= {CONDITION: condition, NEGATIVE: negatives[subjects.index(batch.subjects[sample])]}

    def observe(self, features: Features, batch: Batch, labels: Labels) -> Columns:
        # Each stimulus gets the same noise at every validation, so that scores can be compared.
        return {"mse": self._errors(features, labels, labels.targets[self.target].ids)} if self._known(labels) else {}

    def summarise(self, columns: Columns) -> dict[str, float]:
        mse = columns["mse"].mean().item()
        return {"mse": mse, "score": 1 / (1 + mse)}

    def _known(self, labels: Labels) -> list[int]:
        """List the shots that have all the targets that are needed."""
        needed = [self.target, *filter(None, [self.prompt])]
        if not labels.targets.keys() >= set(needed):
            return []
        return torch.stack([labels.targets[name].ids >= 0 for name in needed]).all(dim=0).nonzero()[:, 0].tolist()

    def _errors(self, features: Features, labels: Labels, seeds: Tensor) -> Tensor:
        tokens = (
            labels.targets[self.prompt].values if self.prompt else self.to_unet(features.shots(labels.shot_lengths))
        )
        latents, errors = labels.targets[self.target].values, []
        for shot in self._known(labels):
            generator = torch.Generator().manual_seed(int(seeds[shot]))
            errors.append(self.generator.noise_errors(tokens[shot, None], latents[shot, None], generator))
        return torch.cat(errors)
