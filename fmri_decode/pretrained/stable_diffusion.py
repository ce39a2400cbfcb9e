"""Use a Stable Diffusion pipeline: its text encoder and VAE as embedders, and its sampler for pictures."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from diffusers import AutoencoderKL, StableDiffusionImg2ImgPipeline, StableDiffusionPipeline
from PIL import Image
from pydantic import PositiveInt
from transformers import CLIPTextModel, CLIPTokenizer

from fmri_decode.pretrained import hub
from fmri_decode.pretrained.declarations import Options, PretrainedModel, named_in
from fmri_decode.pretrained.embedders import Drawable, PretrainedEmbedder, pictures_of, pixels_of
from fmri_decode.pretrained.transformers_embedders import count_longer

SD_1_4 = "CompVis/stable-diffusion-v1-4"


def load_vae(model: str, revision: str | None) -> Any:
    """Load the frozen variational autoencoder (VAE) of a diffusers pipeline."""
    return hub.load_frozen(AutoencoderKL, model, revision, subfolder="vae")


class PromptEmbedder(PretrainedEmbedder):
    """Use the tokens that a Stable Diffusion pipeline is conditioned on for a caption: 77 x 768 for version 1.

    Args:
        model: A diffusers pipeline, by hub name or folder.
        revision: Its hub commit. A fit records the one that it used.
    """

    modality = "text"

    def __init__(self, *, model: str = SD_1_4, revision: str | None = None) -> None:
        super().__init__(model, revision)

    @classmethod
    def needed_models(cls, options: Options, config: Options) -> list[PretrainedModel]:
        return named_in(options, parts=("text_encoder", "tokenizer"))

    @cached_property
    def _tokenizer(self) -> Any:
        # Offline, AutoTokenizer fails for want of a config.json, which a pipeline does not have.
        return hub.load(CLIPTokenizer, self.model, self.revision, subfolder="tokenizer")

    @cached_property
    def _network(self) -> Any:
        return hub.load_frozen(CLIPTextModel, self.model, self.revision, subfolder="text_encoder")

    @torch.no_grad()
    def embed(self, items: Sequence[str]) -> np.ndarray:
        ids = self._tokenizer(list(items), padding="max_length", truncation=True, return_tensors="pt")["input_ids"]
        # With no attention mask: the UNet was trained on what the encoder makes of the padding too.
        return self._network.to(self.device)(ids.to(self.device)).last_hidden_state.cpu().numpy()

    def n_truncated(self, items: Sequence[str]) -> int:
        return count_longer(self._tokenizer, items, self._tokenizer.model_max_length)


class VaeEmbedder(PretrainedEmbedder, Drawable):
    """Use the scaled mode of a Stable Diffusion pipeline's VAE: 4 x 64 x 64 for a picture stretched to 512.

    Args:
        model: A diffusers pipeline, by hub name or folder.
        revision: Its hub commit. A fit records the one that it used.
        size: The picture is stretched to this many pixels a side.
    """

    def __init__(self, *, model: str = SD_1_4, revision: str | None = None, size: PositiveInt = 512) -> None:
        super().__init__(model, revision, size=size)
        self._size = size

    @classmethod
    def needed_models(cls, options: Options, config: Options) -> list[PretrainedModel]:
        return named_in(options, parts=("vae",))

    @cached_property
    def _vae(self) -> Any:
        return load_vae(self.model, self.revision)

    @torch.no_grad()
    def embed(self, items: Sequence[Image.Image]) -> np.ndarray:
        pixels = 2 * pixels_of(items, self._size, Image.Resampling.BICUBIC).to(self.device) - 1
        vae = self._vae.to(self.device)
        return (vae.encode(pixels).latent_dist.mode() * vae.config.scaling_factor).cpu().numpy()

    @torch.no_grad()
    def draw(self, values: np.ndarray) -> list[Image.Image]:
        vae = self._vae.to(self.device)
        latents = torch.from_numpy(values).to(self.device) / vae.config.scaling_factor
        return pictures_of(vae.decode(latents).sample / 2 + 0.5)


class StableDiffusion:
    """This generates pictures from text tokens in place of a prompt."""

    def __init__(self, model: str, revision: str | None, device: torch.device) -> None:
        # The safety checker would put black pictures among the results, to be scored as if they were decoded.
        unchecked = {"safety_checker": None, "feature_extractor": None, "requires_safety_checker": False}
        self._alone = hub.load(StableDiffusionPipeline, model, revision, dtype=torch.float32, **unchecked).to(device)
        self._refiner = StableDiffusionImg2ImgPipeline(**self._alone.components, requires_safety_checker=False)
        for pipeline in (self._alone, self._refiner):
            pipeline.set_progress_bar_config(disable=True)
        self._device = device
        self._size = self._alone.unet.config.sample_size * self._alone.vae_scale_factor

    def generate(
        self,
        tokens: np.ndarray,
        seeds: Sequence[int],
        starts: Sequence[Image.Image] | None,
        *,
        steps: int,
        guidance: float,
        strength: float,
        negative_prompt: str,
    ) -> list[Image.Image]:
        """Generate a picture per row of (n, n_tokens, width), from noise or from ``starts`` noised by ``strength``."""
        options = {
            "prompt_embeds": torch.from_numpy(tokens).to(self._device),
            "negative_prompt": [negative_prompt] * len(tokens),
            "generator": [torch.Generator().manual_seed(seed) for seed in seeds],
            "num_inference_steps": steps,
            "guidance_scale": guidance,
        }
        with torch.autocast(self._device.type, enabled=self._device.type == "cuda"):
            if starts is None:
                return self._alone(**options).images
            resized = [start.resize((self._size, self._size), Image.Resampling.BICUBIC) for start in starts]
            return self._refiner(image=resized, strength=strength, **options).images
