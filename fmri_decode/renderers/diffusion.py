"""Generate pictures as SynMind's semantic-aware renderer does."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from PIL import Image
from pydantic import Field, NonNegativeFloat, PositiveInt

from fmri_decode import registry
from fmri_decode.errors import UserError
from fmri_decode.predictions import DecodedShot, embeddings_of
from fmri_decode.pretrained.declarations import Options, PretrainedModel, models_of, named_in, used_targets
from fmri_decode.pretrained.embedders import Drawable
from fmri_decode.pretrained.stable_diffusion import PromptEmbedder, StableDiffusion
from fmri_decode.pretrained.unclip import PUBLISHED, UnClip
from fmri_decode.renderers.auto import Guidance
from fmri_decode.renderers.renderer import RenderContext, StillRenderer


class DiffusionRenderer(StillRenderer):
    """Generate with Stable Diffusion from decoded tokens or a caption, starting at noise or at a decoded picture.

    Args:
        target: A name under `model.targets`, whose embedder is `prompt`. Its pipeline is the generator.
        conditioning: `fmri` is the decoded tokens of that target, and `text` the decoded caption.
        start: The target that gives the first picture: `pixels` or a `vae` latent are drawn, and image tokens go
            through MindEye2's unCLIP model. With null there is none, as in SynMind*.
        retrieve: Whether the nearest known picture takes the place of a drawn `start`, where the model finds it better.
        samples: Pictures generated for each shot. The one that agrees best with the decoded features is kept.
        steps: Denoising steps.
        guidance: Classifier-free guidance scale.
        strength: How much of the first picture is noised away.
        negative_prompt: What guidance leads away from.
        batch_size: Pictures generated together. Each has its own seed, so this changes no result.
        unclip: The path of MindEye2's unCLIP checkpoint. With null it is downloaded.
        unclip_unet: Overrides of its UNet's diffusers config, for a checkpoint of other sizes.
        unclip_vae: The same for its VAE.
    """

    origin = "generated"

    def __init__(
        self,
        context: RenderContext,
        *,
        target: str = "prompt",
        conditioning: Literal["fmri", "text"] = "fmri",
        start: str | None = None,
        retrieve: bool = False,
        samples: PositiveInt = 1,
        steps: Annotated[int, Field(gt=0, lt=1000)] = 50,
        guidance: NonNegativeFloat = 7.5,
        strength: Annotated[float, Field(gt=0, le=1)] = 0.75,
        negative_prompt: str = "",
        batch_size: PositiveInt = 4,
        unclip: str | None = None,
        unclip_unet: dict[str, Any] | None = None,
        unclip_vae: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(context)
        known = f"The model's targets are {list(context.embedders)}."
        if not isinstance(prompt := context.embedders.get(target), PromptEmbedder):
            raise UserError(f"the renderer's target {target!r} must come from the embedder `prompt`. {known}")
        if start is not None and start not in context.embedders:
            raise UserError(f"the renderer cannot start from {start!r}. {known}")
        if start is not None and steps * strength < 1:
            raise UserError("the renderer's steps times its strength must be at least 1. Raise one of them.")
        self.batch_size, self._target, self._start = batch_size, target, start
        self._prompt, self._conditioning = prompt, conditioning
        self._options: dict[str, Any] = {
            "steps": steps,
            "guidance": guidance,
            "strength": strength,
            "negative_prompt": negative_prompt,
        }
        self._first: Drawable | UnClip | None = None
        if start is not None:
            embedder = context.embedders[start]
            is_drawn = isinstance(embedder, Drawable)
            self._first = embedder if is_drawn else UnClip(unclip, unclip_unet or {}, unclip_vae or {}, context.device)  # type: ignore[assignment]
        is_guided = retrieve and isinstance(self._first, Drawable)
        self._guidance, self._is_guided = Guidance(context, start if is_guided else None, samples), is_guided
        self._generator = StableDiffusion(prompt.model, prompt.revision, context.device)

    @classmethod
    def needed_targets(cls, options: Mapping[str, Any]) -> list[str]:
        return [options["target"]] if options["conditioning"] == "fmri" else []

    @classmethod
    def needed_models(cls, options: Options, config: Options) -> list[PretrainedModel]:
        targets = used_targets(config)
        models = named_in(targets.get(options["target"], {}))
        if (start := targets.get(options["start"])) is None:
            return models
        if issubclass(registry.lookup("embedder", start["name"]), Drawable):
            return models + models_of("embedder", start, config)
        unclip = options["unclip"]
        return [*models, PretrainedModel(str(Path(unclip).expanduser().absolute())) if unclip else PUBLISHED]

    def pictures(self, shots: Sequence[DecodedShot]) -> Sequence[Image.Image]:
        tokens, starts = self._tokens(shots), self._starts(shots)
        by_sample = [
            self._generator.generate(tokens, [shot.seed + number for shot in shots], starts, **self._options)
            for number in range(self._guidance.n_samples)
        ]
        return [
            samples[self._guidance.best(shot, [[sample] for sample in samples])]
            for shot, samples in zip(shots, zip(*by_sample, strict=True), strict=True)
        ]

    def _starts(self, shots: Sequence[DecodedShot]) -> list[Image.Image] | None:
        if self._is_guided:
            return list(filter(None, map(self._guidance.start, shots))) or None
        if not (self._first and self._start):
            return None
        values = embeddings_of(shots, self._start)
        if isinstance(self._first, Drawable):
            return self._first.draw(values)
        return self._first.generate(values, [shot.seed for shot in shots])

    def _tokens(self, shots: Sequence[DecodedShot]) -> np.ndarray:
        if self._conditioning == "fmri":
            return embeddings_of(shots, self._target)
        if any(shot.caption is None for shot in shots):
            raise UserError("the model decodes no captions to generate from. Set the renderer's conditioning to fmri.")
        return self._prompt.embed([shot.caption for shot in shots if shot.caption is not None])
