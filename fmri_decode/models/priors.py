"""Define diffusion priors, which turn tokens regressed on the brain into a sample of the target (SynMind eq. 5)."""

import math
from collections.abc import Sequence

import torch
from diffusers import DDIMScheduler
from diffusers.models.embeddings import Timesteps
from diffusers.utils.torch_utils import randn_tensor
from pydantic import PositiveInt
from torch import Tensor, nn

from fmri_decode.errors import UserError
from fmri_decode.models.encoders import Probability
from fmri_decode.models.prior_layers import PriorTransformer


class Prior(nn.Module):
    """A prior turns tokens that were regressed on the brain into a sample of the target's tokens.

    A subclass is a plug-in of the kind `prior`. It is constructed with the target's `n_tokens` and `width` and then its
    options as keywords, and implements `loss` and `sample`.
    """

    def loss(self, condition: Tensor, target: Tensor) -> Tensor:
        """Give the scalar training loss for a ``target`` and the brain's ``condition``, both (n, n_tokens, width)."""
        raise NotImplementedError

    def seeded_loss(self, condition: Tensor, target: Tensor, seeds: Sequence[int]) -> Tensor:
        """Give `loss`, with one of the ``seeds`` for each row. By default they are ignored.

        An override that draws each row's noise from its seed trains alike on any number of devices.
        """
        return self.loss(condition, target)

    def sample(self, condition: Tensor, seeds: Sequence[int]) -> Tensor:
        """Draw a target for each row, which must depend on that row and its seed alone.

        Args:
            condition: The brain's (n, n_tokens, width) tokens.
            seeds: A seed for each row.

        Returns:
            The (n, n_tokens, width) samples.
        """
        raise NotImplementedError


class TransformerPrior(Prior):
    """Sample by diffusion: a transformer predicts the clean target from the brain's tokens and the noisy one.

    Args:
        depth: Transformer layers.
        heads: Query heads.
        head_width: Size of each.
        ratio: Width of the feed-forward layers over the tokens'.
        causal: Whether a token sees only those before it. The brain's tokens come first.
        positions: Whether learned positions are added to the noisy tokens.
        residual: Whether it models only what the brain's tokens leave of the target. Otherwise it must first learn
            to copy them through attention, which passes only `heads` weighted means of `head_width` values a layer.
        dropout: How often the brain's tokens and, separately, the noisy ones are swapped for learned nulls.
        timesteps: Steps of the cosine noise schedule.
        sampling_steps: DDIM steps, with eta 1.
    """

    def __init__(
        self,
        n_tokens: int,
        width: int,
        *,
        depth: PositiveInt = 4,
        heads: PositiveInt = 8,
        head_width: PositiveInt = 64,
        ratio: PositiveInt = 4,
        causal: bool = False,
        positions: bool = False,
        residual: bool = False,
        dropout: Probability = 0.0,
        timesteps: PositiveInt = 1000,
        sampling_steps: PositiveInt = 50,
    ) -> None:
        super().__init__()
        if sampling_steps > timesteps:
            raise UserError(f"the prior cannot sample in {sampling_steps} of {timesteps} steps. Lower sampling_steps.")
        self.dropout, self.residual = dropout, residual
        self.time = nn.Sequential(
            Timesteps(width, flip_sin_to_cos=False, downscale_freq_shift=1),
            nn.Linear(width, 2 * width),
            nn.SiLU(),
            nn.Linear(2 * width, 2 * width),
            nn.SiLU(),
            nn.Linear(2 * width, width),
        )
        self.positions = nn.Parameter(torch.randn(n_tokens, width) * width**-0.5) if positions else None
        self.nulls = nn.Parameter(torch.randn(2, n_tokens, width)) if dropout else None
        self.transformer = PriorTransformer(width, depth, heads, head_width, ratio, causal)
        if residual:  # so that the samples start as the brain's tokens
            nn.init.zeros_(self.transformer.get_parameter("out.1.weight"))
        with torch.device("cpu"):  # the schedule needs values even when the layers are built without any
            self.scheduler = DDIMScheduler(
                timesteps,
                beta_schedule="squaredcos_cap_v2",
                prediction_type="sample",
                clip_sample=False,
                timestep_spacing="trailing",
            )
            self.scheduler.set_timesteps(sampling_steps)

    def forward(self, condition: Tensor, noisy: Tensor, timesteps: Tensor) -> Tensor:
        """Predict the clean target from two (n, n_tokens, width) tensors and (n,) steps of the schedule."""
        if self.nulls is not None and self.training:
            dropped = torch.rand(2, len(noisy), 1, 1, device=noisy.device) < self.dropout
            condition = torch.where(dropped[0], self.nulls[0], condition)
            noisy = torch.where(dropped[1], self.nulls[1], noisy)
        if self.positions is not None:
            noisy = noisy + self.positions
        tokens = torch.cat([condition.float(), self.time(timesteps)[:, None].float(), noisy], dim=1)
        return self.transformer(tokens, noisy.shape[1]).float()

    def loss(self, condition: Tensor, target: Tensor) -> Tensor:
        timesteps = torch.randint(len(self.scheduler), (len(target),), device=target.device)
        return self._denoising_loss(condition, target, torch.randn_like(target), timesteps)

    def seeded_loss(self, condition: Tensor, target: Tensor, seeds: Sequence[int]) -> Tensor:
        noise, steps = torch.empty_like(target), []
        for row, seed in zip(noise, seeds, strict=True):
            generator = torch.Generator(target.device).manual_seed(seed)
            steps.append(torch.randint(len(self.scheduler), (), generator=generator, device=target.device))
            row.normal_(generator=generator)
        return self._denoising_loss(condition, target, noise, torch.stack(steps))

    def _denoising_loss(self, condition: Tensor, target: Tensor, noise: Tensor, timesteps: Tensor) -> Tensor:
        if self.residual:
            target = target - condition.detach()
        noisy = self.scheduler.add_noise(target, noise, timesteps)
        return nn.functional.mse_loss(self(condition, noisy, timesteps), target)

    @torch.no_grad()
    def sample(self, condition: Tensor, seeds: Sequence[int]) -> Tensor:
        generators = [torch.Generator().manual_seed(seed) for seed in seeds]
        noisy = clean = randn_tensor(condition.shape, generators, condition.device, torch.float32)
        for timestep in self.scheduler.timesteps.tolist():
            clean = self(condition, noisy, torch.full((len(noisy),), timestep, device=noisy.device))
            noise = randn_tensor(condition.shape, generators, condition.device, torch.float32)
            noisy = self._step_back(clean, noisy, noise, timestep)
        return condition + clean if self.residual else clean

    def _step_back(self, clean: Tensor, noisy: Tensor, noise: Tensor, timestep: int) -> Tensor:
        """Take DDIM's step with eta 1, written as a draw from the forward process's posterior.

        The scheduler's own form takes the root of a difference, which rounds below zero in a long first step.
        """
        earlier = timestep - len(self.scheduler) // self.scheduler.num_inference_steps
        signal = float(self.scheduler.alphas_cumprod[timestep])
        earlier_signal = float(self.scheduler.alphas_cumprod[earlier]) if earlier >= 0 else 1.0
        kept = signal / earlier_signal
        clean_weight = math.sqrt(earlier_signal) * (1 - kept) / (1 - signal)
        noisy_weight = math.sqrt(kept) * (1 - earlier_signal) / (1 - signal)
        variance = (1 - kept) * (1 - earlier_signal) / (1 - signal)
        return clean_weight * clean + noisy_weight * noisy + math.sqrt(variance) * noise
