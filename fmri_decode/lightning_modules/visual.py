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
from fmri_decode.lightning_modules.task import Columns, Task, prior_columns, scored_with_prior, target_shape
from fmri_decode.models import losses
from fmri_decode.models.assist import MapProjector, assist_stem, upsampler
from fmri_decode.models.encoders import Encoder, Probability
from fmri_decode.models.mappers import ResidualMlp, TargetMean
from fmri_decode.predictions import DecodedShot

OptionalTarget = Annotated[str | None, registry.TargetName()]
N_PICTURES = 8


class VisualTask(Task):
    """Decode image tokens (VisionPrior), and a picture and a feature map (VisionAssist; SynMind eq. 7).

    One MLP feeds all the branches. Each is named by its target under `model.targets`, and is left out with null.

    Args:
        tokens: What VisionPrior samples.
        latent: The pixels or VAE latent that VisionAssist draws.
        features: The square feature map that VisionAssist predicts, under SoftCLIP.
        depth: Fully connected layers of the MLP.
        dropout: Dropout in those layers.
        prior: The diffusion prior.
        output: The tokens that decoding gives, as for the task `semantic`. The `regressed` ones need `contrastive`.
        contrastive: Whether the regressed tokens get a SoftCLIP loss, as in the authors' code and not in their paper.
        token_temperature: That loss's temperature. Its cosines are taken about the training mean.
        latent_loss: L1, as in the paper, gives each pixel's median, which erases a small object whose place is
            uncertain. MSE gives its mean.
        channels: Channels of the upsampling stages. With none, the picture is a linear map of the MLP's output.
        projector_width: Width between the convolutions that give the feature map.
        assist_dropout: Dropout on VisionAssist's first layer.
        temperature: SoftCLIP's temperature.
        mixco: Proportion of shots blended with another. Their targets are blended alike, except the prior's.
        mixco_beta: The blend is drawn from Beta(mixco_beta, mixco_beta).
        mixco_until: Proportion of the fit after which nothing is blended, so that the prior ends on real pairs.
    """

    loss_names: tuple[str, ...] = ("prior", "latent", "features", "softclip")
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
        output: Literal["sampled", "regressed"] = "sampled",
        contrastive: bool = False,
        token_temperature: PositiveFloat = 0.006,
        latent_loss: Literal["l1", "mse"] = "l1",
        channels: tuple[PositiveInt, ...] = (128, 64, 32),
        projector_width: PositiveInt = 512,
        assist_dropout: Probability = 0.3,
        temperature: PositiveFloat = 0.2,
        mixco: Share = 0.5,
        mixco_beta: PositiveFloat = 1.0,
        mixco_until: Share = 1 / 3,
    ) -> None:
        super().__init__()
        if not (tokens or latent):
            raise UserError("it would decode nothing. Name a target as `tokens` or `latent`.")
        self.tokens, self.latent, self.features = tokens, latent, features
        self.names = [name for name in (tokens, latent, features) if name]
        self.temperature, self.mixco, self.is_linear = temperature, (mixco, mixco_beta), not channels
        self.mixes_neighbours, self.mixco_until = bool(mixco), mixco_until
        if output == "regressed" and not contrastive:
            raise UserError("without `contrastive`, no loss keeps the regressed tokens near the true ones. Set it.")
        self.output, self.contrastive, self.token_temperature = output, contrastive, token_temperature
        self.loss_names = self.loss_names[: None if contrastive else -1]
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
        shots = shots.mixed(*self.mixco) if batch.progress < self.mixco_until else shots
        hidden, stem = self._trunk(shots.vectors)
        over_rows, whole = {}, {}
        if self.tokens:
            tokens = self.token_mean(self.token_head(hidden))
            over_rows["prior"] = self.prior.seeded_loss(tokens, shots.target(self.tokens), shots.seeds)
            if self.contrastive:
                mean = self.token_mean.value
                brain, true = shots.gathered(tokens) - mean, shots.gathered_target(self.tokens) - mean
                whole["softclip"] = losses.soft_clip(brain, true, self.token_temperature, shots.mixing)
        if self.latent:
            over_rows["latent"] = self.distance(self._picture(hidden, stem), shots.blended(self.latent))
        whole |= shots.means(over_rows)
        if self.features:
            maps, true = shots.gathered(self.projector(stem)), shots.gathered_target(self.features)
            whole["features"] = losses.soft_clip(maps, true, self.temperature, shots.mixing)
        return whole

    def linear_heads(self) -> dict[str, nn.Linear]:
        heads = {self.tokens: self.token_head} if self.tokens else {}
        return heads | ({self.latent: self.latent_head} if self.latent and self.is_linear else {})  # type: ignore[return-value]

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
        (hidden, stem), columns = self._trunk(shots.vectors), Columns()
        if self.tokens:
            tokens, true = self.token_mean(self.token_head(hidden)), shots.targets[self.tokens]
            columns |= prior_columns(self.prior, tokens, true, self.token_mean, shots.ids)
            columns |= {"regressed": self.token_mean.cosines(tokens, true)} if self.contrastive else {}
        if self.latent:
            drawn, true = self._picture(hidden, stem), shots.targets[self.latent]
            columns |= {
                "latent": self.latent_mean.cosines(drawn, true),
                "drawn": drawn[:N_PICTURES],
                "shown": true[:N_PICTURES],
            }
        return columns

    def summarise(self, columns: Columns) -> dict[str, float]:
        names = {"regressed": "regressed", "latent": self.latent}
        cosines = {str(name): columns[key] for key, name in names.items() if key in columns}
        return scored_with_prior(cosines, columns, str(self.tokens))

    def pictures(self, columns: Columns) -> dict[str, tuple[Tensor, Tensor]]:
        return {self.latent: (columns["shown"][:N_PICTURES], columns["drawn"][:N_PICTURES])} if self.latent else {}

    def _trunk(self, vectors: Tensor) -> tuple[Tensor, Tensor | None]:
        hidden = self.mlp(vectors)
        return hidden, None if self.stem is None else self.stem(hidden)

    def _picture(self, hidden: Tensor, stem: Tensor | None) -> Tensor:
        return self.latent_mean(self.latent_head(hidden if self.is_linear else stem))

    def _decode(self, vectors: Tensor, seeds: list[int]) -> dict[str, Tensor]:
        hidden, stem = self._trunk(vectors)
        decoded = {}
        if self.tokens:
            regressed = self.token_mean(self.token_head(hidden))
            decoded[self.tokens] = self.prior.sample(regressed, seeds) if self.output == "sampled" else regressed
        if self.latent:
            decoded[self.latent] = self._picture(hidden, stem)
        return decoded
