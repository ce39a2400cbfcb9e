"""Train SynMind's subject-shared visual encoder."""

import math
from typing import Annotated, Literal

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from fmri_decode import registry
from fmri_decode.batch import Batch, DataInfo, Features, Labels, shot_means
from fmri_decode.datamodules.store_data import StoreDataModule
from fmri_decode.errors import UserError
from fmri_decode.lightning_modules.shots import HeldOutShots, Share, TrainingShots
from fmri_decode.lightning_modules.task import Columns, Task, cosine_metrics, target_shape
from fmri_decode.models import losses
from fmri_decode.models.assist import MapProjector, assist_stem, upsampler
from fmri_decode.models.encoders import Encoder, Probability
from fmri_decode.models.mappers import ResidualMlp, TargetMean
from fmri_decode.predictions import DecodedShot

OptionalTarget = Annotated[str | None, registry.TargetName()]


class VisualTask(Task):
    """This decodes image tokens (VisionPrior), and a picture and a feature map (VisionAssist; SynMind eq. 7).

    One MLP feeds all the branches. Each is named by its target under `model.targets`, and is left out with null.

    Args:
        tokens: What VisionPrior samples.
        latent: The pixels or VAE latent that VisionAssist draws.
        features: The square feature map that VisionAssist predicts, under SoftCLIP.
        depth: Fully connected layers of the MLP.
        dropout: Dropout in those layers.
        prior: The diffusion prior.
        latent_loss: L1, as in the paper, gives each pixel's median, which erases a small object whose place is
            uncertain. MSE gives its mean.
        channels: Channels of the upsampling stages. With none, the picture is a linear map of the MLP's output.
        projector_width: Width between the convolutions that give the feature map.
        assist_dropout: Dropout on VisionAssist's first layer.
        temperature: SoftCLIP's temperature.
        mixco: Proportion of shots blended with another, with their targets blended alike.
        mixco_beta: The blend is drawn from Beta(mixco_beta, mixco_beta).
    """

    loss_names = ("prior", "latent", "features")
    gathers = True

    def __init__(
        self,
        info: DataInfo,
        encoder: Encoder,
        *,
        tokens: OptionalTarget = None,
        latent: OptionalTarget = None,
        features: OptionalTarget = None,
        depth: NonNegativeInt = 8,
        dropout: Probability = 0.15,
        prior: Annotated[registry.Spec, registry.PlugIn("prior")] = "transformer",
        latent_loss: Literal["l1", "mse"] = "l1",
        channels: tuple[PositiveInt, ...] = (128, 64, 32),
        projector_width: PositiveInt = 512,
        assist_dropout: Probability = 0.3,
        temperature: PositiveFloat = 0.2,
        mixco: Share = 0.5,
        mixco_beta: PositiveFloat = 1.0,
    ) -> None:
        super().__init__()
        if not (tokens or latent):
            raise UserError("it would decode nothing. Name a target as `tokens` or `latent`.")
        self.tokens, self.latent, self.features = tokens, latent, features
        self.names = [name for name in (tokens, latent, features) if name]
        self.temperature, self.mixco, self.is_linear = temperature, (mixco, mixco_beta), not channels
        self.mixes_neighbours = bool(mixco)
        self.distance = nn.L1Loss() if latent_loss == "l1" else nn.MSELoss()
        width = encoder.width
        self.mlp = ResidualMlp(width, depth, dropout)
        self.stem = assist_stem(width, assist_dropout) if features or (latent and channels) else None
        if tokens:
            shape = target_shape(info, tokens, n_axes=2)
            self.token_mean, self.token_head = TargetMean(shape), nn.Linear(width, math.prod(shape))
            self.prior = registry.build("prior", prior, *shape)
        if latent:
            shape = target_shape(info, latent, n_axes=3)
            self.latent_mean = TargetMean(shape)
            self.latent_head = upsampler(shape, channels) if channels else nn.Linear(width, math.prod(shape))
        if features:
            n_tokens, n_features = target_shape(info, features, n_axes=2)
            if math.isqrt(n_tokens) ** 2 != n_tokens:
                raise UserError(f"the {n_tokens} tokens of {features!r} are no square map. Name an image model's.")
            self.projector = MapProjector(n_tokens, n_features, projector_width)

    def prepare(self, data: StoreDataModule) -> None:
        if self.tokens:
            self.token_mean.fit(data.training_targets(self.tokens).mean)
        if self.latent:
            self.latent_mean.fit(data.training_targets(self.latent).mean)

    def losses(self, features: Features, batch: Batch, labels: Labels) -> dict[str, Tensor]:
        if not (shots := TrainingShots.having(self.names, features, batch, labels)):
            return {}
        shots = shots.mixed(*self.mixco)
        hidden, stem = self._trunk(shots.vectors)
        over_rows = {}
        if self.tokens:
            tokens, true = self.token_mean(self.token_head(hidden)), shots.blended(self.tokens)
            over_rows["prior"] = self.prior.seeded_loss(tokens, true, shots.seeds)
        if self.latent:
            over_rows["latent"] = self.distance(self._picture(hidden, stem), shots.blended(self.latent))
        whole = shots.means(over_rows)
        if self.features:
            maps, true = shots.gathered(self.projector(stem)), shots.gathered_target(self.features)
            whole["features"] = losses.soft_clip(maps, true, self.temperature, shots.mixing)
        return whole

    def always_run(self) -> list[nn.Module]:
        return [self.mlp, self.token_head] if self.tokens else [self.mlp]

    def decode(self, features: Features, batch: Batch, shot_lengths: Tensor, shots: list[DecodedShot]) -> None:
        decoded = self._decode(shot_means(features.pooled, shot_lengths), [shot.seed for shot in shots])
        for name, values in decoded.items():
            for shot, embedding in zip(shots, values.cpu().numpy(), strict=True):
                shot.embeddings[name] = embedding

    def centres(self, subject: str) -> dict[str, Tensor]:
        centres = {self.tokens: self.token_mean.value} if self.tokens else {}
        return centres | ({self.latent: self.latent_mean.value} if self.latent else {})

    def observe(self, features: Features, batch: Batch, labels: Labels) -> Columns:
        if not (shots := HeldOutShots.having(self.names, features, labels)):
            return {}
        return {
            name: (self.token_mean if name == self.tokens else self.latent_mean).cosines(values, shots.targets[name])
            for name, values in self._decode(shots.vectors, shots.ids.tolist()).items()
        }

    def summarise(self, columns: Columns) -> dict[str, float]:
        return cosine_metrics(columns)

    def _trunk(self, vectors: Tensor) -> tuple[Tensor, Tensor | None]:
        hidden = self.mlp(vectors)
        return hidden, None if self.stem is None else self.stem(hidden)

    def _picture(self, hidden: Tensor, stem: Tensor | None) -> Tensor:
        return self.latent_mean(self.latent_head(hidden if self.is_linear else stem))

    def _decode(self, vectors: Tensor, seeds: list[int]) -> dict[str, Tensor]:
        hidden, stem = self._trunk(vectors)
        decoded = {}
        if self.tokens:
            decoded[self.tokens] = self.prior.sample(self.token_mean(self.token_head(hidden)), seeds)
        if self.latent:
            decoded[self.latent] = self._picture(hidden, stem)
        return decoded
