"""Training a tiny Stable Diffusion pipeline, from nothing, on a phantom's training pictures."""

from pathlib import Path

import diffusers
import torch
import transformers
from PIL import Image
from torch.nn.functional import mse_loss

from fmri_decode.pretrained.embedders import pixels_of
from fmri_decode.store import BLANK, Store

SIZE, N_TOKENS, WIDTH = 32, 8, 32
VAE_STEPS, UNET_STEPS = 800, 2500


def word_tokenizer(captions: list[str]) -> transformers.CLIPTokenizer:
    """CLIP's tokenizer, with the merges that make each word of the captions one token."""
    tokens, merges = ["<|startoftext|>", "<|endoftext|>"], []
    # From the end of each word, where only that word's ending can match.
    for word in sorted({word for caption in captions for word in caption.split()}):
        tokens += [*word, tail := f"{word[-1]}</w>"]
        for letter in reversed(word[:-1]):
            merges.append((letter, tail))
            tokens.append(tail := letter + tail)
    vocabulary = {token: index for index, token in enumerate(dict.fromkeys(tokens))}
    return transformers.CLIPTokenizer(vocabulary, list(dict.fromkeys(merges)), model_max_length=N_TOKENS)


def train(network: torch.nn.Module, loss, n_steps: int) -> None:
    parameters = list(network.parameters())
    optimizer = torch.optim.AdamW(parameters, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, n_steps, pct_start=0.1)
    for _ in range(n_steps):
        optimizer.zero_grad()
        loss().backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()
        schedule.step()


def train_vae(pixels: torch.Tensor) -> diffusers.AutoencoderKL:
    vae = diffusers.AutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * 3,
        up_block_types=("UpDecoderBlock2D",) * 3,
        block_out_channels=(8, 16, 16),
        norm_num_groups=2,
        mid_block_add_attention=False,
    )

    def loss() -> torch.Tensor:
        some = pixels[torch.randint(len(pixels), (16,))]
        posterior = vae.encode(some).latent_dist
        latents = posterior.mean + 0.05 * torch.randn_like(posterior.mean)
        # The pipeline samples from the posterior, so it is trained to be narrow.
        regular = 1e-4 * posterior.mean.square().mean() + 1e-3 * (posterior.logvar + 8).square().mean()
        return mse_loss(vae.decode(latents).sample, some) + regular

    train(vae, loss, VAE_STEPS)
    with torch.no_grad():
        vae.register_to_config(scaling_factor=1 / vae.encode(pixels).latent_dist.mode().std().item())
    return vae.requires_grad_(False)


def train_generator(store: Store, folder: Path) -> None:
    torch.manual_seed(0)
    stimuli = [store.stimuli[index] for index in store.shown("train") if index != BLANK]
    captions = [stimulus.caption for stimulus in stimuli]
    pixels = 2 * pixels_of([store.picture(stimulus.picture) for stimulus in stimuli], SIZE, Image.Resampling.BOX) - 1
    vae, words = train_vae(pixels), word_tokenizer(captions)
    latents = vae.encode(pixels).latent_dist.mode() * vae.config.scaling_factor
    ids = words(["", *captions], padding="max_length", return_tensors="pt")["input_ids"]
    sizes = {"hidden_size": WIDTH, "intermediate_size": 2 * WIDTH, "num_hidden_layers": 1, "num_attention_heads": 2}
    text = transformers.CLIPTextModel(
        transformers.CLIPTextConfig(vocab_size=len(words), bos_token_id=0, eos_token_id=1, **sizes)
    )
    # Left as it was drawn: one that is trained with the UNet keeps the colour and forgets the other words.
    tokens = text.requires_grad_(False).eval()(ids).last_hidden_state
    unet = diffusers.UNet2DConditionModel(
        sample_size=SIZE // 4,
        block_out_channels=(32, 48),
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        layers_per_block=1,
        attention_head_dim=4,
        cross_attention_dim=WIDTH,
        norm_num_groups=4,
    )
    scheduler = diffusers.DDIMScheduler(
        beta_schedule="squaredcos_cap_v2",
        prediction_type="v_prediction",
        clip_sample=False,
        timestep_spacing="trailing",
        steps_offset=1,
    )

    def loss() -> torch.Tensor:
        # Mostly high noise, where the caption decides the layout.
        rows, times = torch.randint(len(latents), (32,)), (1000 * torch.rand(32).sqrt()).long()
        # One caption in ten is left empty, for classifier-free guidance.
        prompts = tokens[(rows + 1) * (torch.rand(32) > 0.1)]
        noise = torch.randn_like(latents[rows])
        predicted = unet(scheduler.add_noise(latents[rows], noise, times), times, prompts).sample
        return mse_loss(predicted, scheduler.get_velocity(latents[rows], noise, times))

    train(unet, loss, UNET_STEPS)
    diffusers.StableDiffusionPipeline(vae, text, words, unet, scheduler, None, None, None, False).save_pretrained(
        folder
    )
