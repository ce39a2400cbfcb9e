"""Run MindEye2's SDXL unCLIP, which draws a picture from its 256 x 1664 bigG tokens."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from diffusers import AutoencoderKL, EulerDiscreteScheduler, UNet2DConditionModel
from diffusers.loaders.single_file_utils import convert_ldm_unet_checkpoint, convert_ldm_vae_checkpoint
from diffusers.utils.torch_utils import randn_tensor
from PIL import Image

from fmri_decode.errors import UserError
from fmri_decode.io.pickles import load_torch
from fmri_decode.pretrained import availability
from fmri_decode.pretrained.declarations import PretrainedModel
from fmri_decode.pretrained.embedders import pictures_of

FILE = "unclip6_epoch0_step110000.ckpt"
PUBLISHED = PretrainedModel("pscotti/mindeyev2", file=FILE, repo_type="dataset")
UNET = {
    "sample_size": 96,
    "block_out_channels": (320, 640, 1280),
    "down_block_types": ("DownBlock2D", "CrossAttnDownBlock2D", "CrossAttnDownBlock2D"),
    "up_block_types": ("CrossAttnUpBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"),
    "layers_per_block": 2,
    "transformer_layers_per_block": (1, 2, 10),
    "attention_head_dim": (5, 10, 20),
    "use_linear_projection": True,
    "cross_attention_dim": 1664,
    "addition_embed_type": "text_time",
    "addition_time_embed_dim": 256,
    "projection_class_embeddings_input_dim": 1024,
}
VAE = {
    "block_out_channels": (128, 256, 512, 512),
    "down_block_types": ("DownEncoderBlock2D",) * 4,
    "up_block_types": ("UpDecoderBlock2D",) * 4,
    "layers_per_block": 2,
    "scaling_factor": 0.13025,
}
SIZE_AND_CROP = (768.0, 768.0, 0.0, 0.0)
STEPS = 38
GUIDANCE = 5.0
OFFSET_NOISE = 0.04


class UnClip:
    """This generates pictures from CLIP image tokens, with MindEye2's unCLIP model.

    ``checkpoint`` is the published file, downloaded if None. ``unet`` and ``vae`` override its layer sizes.
    """

    def __init__(self, checkpoint: str | None, unet: dict[str, Any], vae: dict[str, Any], device: torch.device) -> None:
        path = Path(checkpoint) if checkpoint else availability.download(PUBLISHED)
        content = load_torch(path.expanduser())
        try:
            weights = content["state_dict"]
            self.unet = _filled(UNet2DConditionModel, UNET | unet, convert_ldm_unet_checkpoint, weights).to(device)
            self.vae = _filled(AutoencoderKL, VAE | vae, convert_ldm_vae_checkpoint, weights).to(device)
        except (LookupError, RuntimeError, TypeError, AttributeError) as error:
            cause = re.sub(r"\s+", " ", str(error))[:200]
            raise UserError(f"{path} is not an SDXL unCLIP checkpoint ({cause}). Name MindEye2's {FILE}.") from error

    @torch.no_grad()
    def generate(self, tokens: np.ndarray, seeds: Sequence[int]) -> list[Image.Image]:
        """Generate one picture per row of (n, n_tokens, width), sampled as MindEye2 does."""
        device, n, side = self.unet.device, len(tokens), self.unet.config.sample_size
        generators = [torch.Generator().manual_seed(seed) for seed in seeds]
        scheduler = EulerDiscreteScheduler(1000, 0.00085, 0.012, "scaled_linear", timestep_spacing="trailing")
        scheduler.set_timesteps(STEPS, device)

        def noise(*shape: int) -> torch.Tensor:
            return randn_tensor((n, *shape), generators, device)

        sigma = float(scheduler.sigmas[0])
        latents = (1 + sigma**2) ** 0.5 * noise(4, side, side) + sigma * OFFSET_NOISE * noise(1, 1, 1)
        # Guidance leads away from Gaussian noise, which stands for no picture in particular.
        conditions = torch.cat([noise(*tokens.shape[1:]), torch.from_numpy(tokens).to(device)])
        added = {"text_embeds": latents.new_zeros(2 * n, 0), "time_ids": latents.new_tensor([SIZE_AND_CROP] * 2 * n)}
        for timestep in scheduler.timesteps:
            scaled = scheduler.scale_model_input(latents, timestep).repeat(2, 1, 1, 1)
            with torch.autocast(device.type, enabled=device.type == "cuda"):
                predicted = self.unet(scaled, timestep, conditions, added_cond_kwargs=added).sample.float()
            unconditional, conditional = predicted.chunk(2)
            guided = unconditional + GUIDANCE * (conditional - unconditional)
            latents = scheduler.step(guided, timestep, latents).prev_sample
        return pictures_of(0.8 * self.vae.decode(latents / self.vae.config.scaling_factor).sample + 0.2)


def _filled(network_class: Any, config: dict[str, Any], convert: Any, weights: dict[str, torch.Tensor]) -> Any:
    with torch.device("meta"):
        network = network_class(**config)
    network.load_state_dict({k: v.float() for k, v in convert(weights, config).items()}, strict=True, assign=True)
    return network.eval().requires_grad_(False)
