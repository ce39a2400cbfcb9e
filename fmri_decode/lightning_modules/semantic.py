"""Train SynMind's subject-shared semantic encoder."""

from typing import Annotated, Any, Literal

import torch
from pydantic import NonNegativeInt, PositiveFloat
from torch import Tensor, nn

from fmri_decode import registry
from fmri_decode.batch import Batch, DataInfo, Features, Labels, shot_means
from fmri_decode.datamodules.store_data import StoreDataModule
from fmri_decode.lightning_modules.shots import HeldOutShots, Share, TrainingShots
from fmri_decode.lightning_modules.task import Columns, Task, prior_columns, scored_with_prior, target_shape
from fmri_decode.models import losses
from fmri_decode.models.encoders import Encoder, Probability
from fmri_decode.models.mappers import ResidualMlp, TargetMean
from fmri_decode.predictions import DecodedShot

MAX_CAPTIONS = 10_000


class SemanticTask(Task):
    """Regress a caption's tokens on each shot, and refine them by a diffusion prior (SynMind eq. 3 to 6).

    A shot that no other task captions gets the nearest training caption, marked as retrieved.

    Args:
        target: A name under `model.targets`, whose embedder gives tokens.
        depth: Residual layers before the one that gives the tokens.
        dropout: Dropout in those layers.
        prior: The diffusion prior. With null, the regressed tokens are the output.
        output: The tokens that decoding gives. A generator needs the prior's `sampled` ones; the `regressed` ones
            identify better, because a sample adds detail that the scans do not hold. It may change after a fit.
        temperature: SoftCLIP's temperature.
        centred: Whether SoftCLIP takes its cosines about the training mean. Otherwise they depend on how near
            each caption is to that mean, which the regressed tokens must first learn to cancel.
        mixco: Proportion of shots blended with another. Their targets are blended alike, except the prior's.
        mixco_beta: The blend is drawn from Beta(mixco_beta, mixco_beta).
        mixco_until: Proportion of the fit after which nothing is blended, so that the prior ends on real pairs.
    """

    loss_names = ("softclip", "mse", "prior")
    gathers = True

    def __init__(
        self,
        info: DataInfo,
        encoder: Encoder,
        *,
        target: Annotated[str, registry.TargetName()] = "text",
        depth: NonNegativeInt = 3,
        dropout: Probability = 0.15,
        prior: Annotated[registry.Spec | None, registry.PlugIn("prior")] = "transformer",
        output: Literal["sampled", "regressed"] = "sampled",
        temperature: PositiveFloat = 0.006,
        centred: bool = False,
        mixco: Share = 0.5,
        mixco_beta: PositiveFloat = 1.0,
        mixco_until: Share = 1 / 3,
    ) -> None:
        super().__init__()
        n_tokens, width = target_shape(info, target, n_axes=2)
        self.target, self.temperature, self.mixco = target, temperature, (mixco, mixco_beta)
        self.mean = TargetMean((n_tokens, width))
        self.mlp = nn.Sequential(ResidualMlp(encoder.width, depth, dropout), nn.Linear(encoder.width, n_tokens * width))
        self.prior = prior and registry.build("prior", prior, n_tokens, width)
        self.output, self.centred, self.mixes_neighbours = output, centred, bool(mixco)
        self.mixco_until = mixco_until
        self.captions: list[str] = []
        self.caption_vectors = torch.zeros(0, width, device="cpu")

    def get_extra_state(self) -> dict[str, Any]:
        return {"captions": self.captions, "vectors": self.caption_vectors}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.captions, self.caption_vectors = state["captions"], state["vectors"]

    def prepare(self, data: StoreDataModule) -> None:
        table = data.training_targets(self.target)
        self.mean.fit(table.mean)
        rows = {c: row for stimulus, row in table.rows.items() if (c := data.store.caption(stimulus)) is not None}
        self.captions = list(rows)[:MAX_CAPTIONS]
        vectors = [table.read([rows[caption]])[0].mean(dim=0).half() for caption in self.captions]
        self.caption_vectors = torch.stack(vectors) if vectors else self.caption_vectors

    def losses(self, features: Features, batch: Batch, labels: Labels) -> dict[str, Tensor]:
        if not (shots := TrainingShots.having([self.target], features, batch, labels)):
            return {}
        shots = shots.mixed(*self.mixco) if batch.progress < self.mixco_until else shots
        tokens, true = self.mean(self.mlp(shots.vectors)), shots.blended(self.target)
        brain, unmixed = shots.gathered(tokens), shots.gathered_target(self.target)
        if self.centred:
            brain, unmixed = brain - self.mean.value, unmixed - self.mean.value
        softclip = losses.soft_clip(brain, unmixed, self.temperature, shots.mixing, False, shots.ids)
        over_rows = {"mse": nn.functional.mse_loss(tokens, true)}
        if self.prior:
            over_rows["prior"] = self.prior.seeded_loss(tokens, shots.target(self.target), shots.seeds)
        return {"softclip": softclip} | shots.means(over_rows)

    def linear_heads(self) -> dict[str, nn.Linear]:
        return {self.target: self.mlp[1]}  # type: ignore[dict-item]

    def always_run(self) -> list[nn.Module]:
        return [self.mlp]

    def decode(self, features: Features, batch: Batch, shot_lengths: Tensor, shots: list[DecodedShot]) -> None:
        tokens = regressed = self.mean(self.mlp(shot_means(features.pooled, shot_lengths)))
        if self.prior and self.output == "sampled":
            tokens = self.prior.sample(regressed, [shot.seed for shot in shots])
        for shot, shot_tokens, caption in zip(
            shots, tokens.cpu().numpy(), self._nearest_captions(regressed), strict=True
        ):
            shot.embeddings[self.target] = shot_tokens
            if shot.caption is None and caption is not None:
                shot.caption, shot.notes["caption_origin"] = caption, "retrieved"

    def centres(self, subject: str) -> dict[str, Tensor]:
        return {self.target: self.mean.value}

    def observe(self, features: Features, batch: Batch, labels: Labels) -> Columns:
        if not (shots := HeldOutShots.having([self.target], features, labels)):
            return {}
        tokens, true = self.mean(self.mlp(shots.vectors)), shots.targets[self.target]
        columns = {"regressed": self.mean.cosines(tokens, true)}
        return columns | (prior_columns(self.prior, tokens, true, self.mean, shots.ids) if self.prior else {})

    def summarise(self, columns: Columns) -> dict[str, float]:
        return scored_with_prior({"regressed": columns["regressed"]}, columns, "sampled")

    def _nearest_captions(self, tokens: Tensor) -> list[str | None]:
        if not self.captions:
            return [None] * len(tokens)
        centre = self.mean.value.mean(dim=0).cpu()
        cosines = losses.similarities(tokens.mean(dim=1).cpu() - centre, self.caption_vectors - centre)
        return [self.captions[row] for row in cosines.argmax(dim=1).tolist()]
