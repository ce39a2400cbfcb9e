"""Run ModelScope's text-to-video model from its UNet, VAE and scheduler, since diffusers deprecated its pipeline."""

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any, Literal

import numpy as np
import torch
from diffusers import DDIMScheduler, DPMSolverMultistepScheduler, UNet3DConditionModel
from PIL import Image, ImageOps
from pydantic import PositiveInt
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from fmri_decode.models.precision import full_precision, place_frozen
from fmri_decode.pretrained import hub
from fmri_decode.pretrained.declarations import Options, PretrainedModel, named_in
from fmri_decode.pretrained.embedders import PretrainedEmbedder, pictures_of
from fmri_decode.pretrained.stable_diffusion import PromptEmbedder, load_vae

MODELSCOPE = "ali-vilab/text-to-video-ms-1.7b"
Sampler = Literal["ddim", "dpm"]


class VideoLatentEmbedder(PretrainedEmbedder):
    """Encode a shot's central frames with a pipeline's VAE, as (4, n_frames, height / 8, width / 8).

    Frames are 1/3 s apart. Those of a shorter shot, or a still picture, are repeated.

    Args:
        model: A diffusers pipeline, by hub name or folder.
        revision: Its hub commit. A fit records the one that it used.
        n_frames: Frames per shot.
        width: What the frames are cropped and scaled to, in pixels.
        height: Likewise.
    """

    modality = "video"

    def __init__(
        self,
        *,
        model: str = MODELSCOPE,
        revision: str | None = None,
        n_frames: PositiveInt = 6,
        width: PositiveInt = 576,
        height: PositiveInt = 320,
    ) -> None:
        super().__init__(model, revision, n_frames=n_frames, size=[width, height])
        self._n_frames, self._size = n_frames, (width, height)

    @classmethod
    def needed_models(cls, options: Options, config: Options) -> list[PretrainedModel]:
        return named_in(options, parts=("vae",))

    @cached_property
    def _vae(self) -> Any:
        return load_vae(self.model, self.revision)

    @torch.no_grad()
    def embed(self, items: Sequence[Sequence[Image.Image]]) -> np.ndarray:
        vae, shots = self._vae.to(self.device), []
        for frames in items:
            central = frames[max(0, len(frames) - self._n_frames) // 2 :][: self._n_frames]
            latents = _latents_of(vae, central, self._size)
            shots.append(latents[torch.arange(self._n_frames) * len(central) // self._n_frames].transpose(0, 1))
        return torch.stack(shots).cpu().numpy()


def _latents_of(vae: Any, frames: Sequence[Image.Image], size: tuple[int, int]) -> Tensor:
    """Encode frames that are fitted to (width, height) as scaled (n_frames, 4, height / 8, width / 8) latents."""
    pixels = torch.from_numpy(np.stack([np.asarray(ImageOps.fit(frame, size)) for frame in frames]))
    return (
        vae.encode(pixels.to(vae.device).permute(0, 3, 1, 2) / 127.5 - 1).latent_dist.mode() * vae.config.scaling_factor
    )


class VideoDiffusion:
    """This is a frozen video diffusion model, which gives a training loss and generates frames.

    The UNet is loaded at once, and the parts that only rendering needs when they are first used.
    """

    def __init__(self, model: str, revision: str | None) -> None:
        self._source = model, revision
        self.unet = hub.load_frozen(UNet3DConditionModel, model, revision, subfolder="unet")
        with torch.device("cpu"):
            self._schedule = hub.load(DDIMScheduler, model, revision, subfolder="scheduler")
        self.prompts = PromptEmbedder(model=model, revision=revision)

    @cached_property
    def _vae(self) -> Any:
        return load_vae(*self._source)

    def noise_errors(self, tokens: Tensor, latents: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """Give the UNet's (n,) mean squared errors in denoising each shot at a random step.

        ``tokens`` is (n, n_tokens, width), and ``latents`` is (n, 4, n_frames, height, width). The error is against the
        added noise, or against the velocity for a model that predicts that.
        """
        device = latents.device
        steps = torch.randint(len(self._schedule), (len(latents),), generator=generator).to(device)
        noise = torch.randn(latents.shape, generator=generator).to(device)
        is_velocity = self._schedule.config.prediction_type == "v_prediction"
        true = self._schedule.get_velocity(latents, noise, steps) if is_velocity else noise
        # bf16 is emulated on most CPUs, at a cost that makes a UNet unusable.
        precision: AbstractContextManager = full_precision(latents) if latents.is_cpu else nullcontext()
        noisy = self._schedule.add_noise(latents, noise, steps)
        with precision:
            unet = place_frozen(self.unet, device)
            # At full size one shot's activations take tens of GB, so each is computed again in the backward pass.
            shots = zip(noisy.split(1), steps.split(1), tokens.float().split(1), strict=True)
            predicted = torch.cat(
                [checkpoint(unet, *shot, return_dict=False, use_reentrant=False)[0] for shot in shots]
            )
        return (predicted.float() - true).square().flatten(1).mean(dim=1)

    @torch.no_grad()
    def generate(
        self,
        tokens: Tensor,
        negative: Tensor,
        seed: int,
        *,
        n_frames: int,
        size: tuple[int, int],
        steps: int,
        guidance: float,
        sampler: Sampler,
        window: int,
        start: Image.Image | None = None,
        strength: float = 1,
    ) -> Iterator[Image.Image]:
        """Generate one shot's frames from (n_tokens, width) tokens, on their device. ``size`` is (width, height).

        More frames than ``window`` are denoised together, through half-overlapping windows whose predictions are
        averaged, so that a long shot stays one shot. With a ``start``, all frames begin as that picture, and only the
        last ``strength`` of the steps are taken, as in SDEdit (Meng et al. 2022).
        """
        device = tokens.device
        unet, vae = self.unet.to(device), self._vae.to(device)
        scheduler_class = DDIMScheduler if sampler == "ddim" else DPMSolverMultistepScheduler
        scheduler = scheduler_class.from_config(self._schedule.config)
        scheduler.set_timesteps(steps, device)
        vae_scale = 2 ** (len(vae.config.block_out_channels) - 1)
        shape = (1, unet.config.in_channels, n_frames, size[1] // vae_scale, size[0] // vae_scale)
        latents = torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(device)
        timesteps = scheduler.timesteps
        if start is not None:
            timesteps = timesteps[-math.ceil(strength * len(timesteps)) :]
            latents = scheduler.add_noise(_latents_of(vae, [start], size).transpose(0, 1)[None], latents, timesteps[:1])
        last_start = max(0, n_frames - window)
        starts = sorted({*range(0, last_start, max(1, window // 2)), last_start})
        windows = [slice(first, first + window) for first in starts]
        for step in timesteps:
            total, count = torch.zeros_like(latents), latents.new_zeros(n_frames, 1, 1)
            for frames in windows:
                with torch.autocast(device.type, enabled=device.type == "cuda"):
                    both = unet(latents[:, :, frames].repeat(2, 1, 1, 1, 1), step, torch.stack([negative, tokens]))
                unconditional, conditional = both.sample.float().chunk(2)
                total[:, :, frames] += unconditional + guidance * (conditional - unconditional)
                count[frames] += 1
            latents = scheduler.step(total / count, step, latents).prev_sample
        for frame in latents.unbind(dim=2):
            yield from pictures_of(vae.decode(frame / vae.config.scaling_factor).sample / 2 + 0.5)
