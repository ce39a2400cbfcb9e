"""Embedders and generators against plain use of diffusers, transformers and open_clip, on tiny weights."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import diffusers
import numpy as np
import open_clip
import pytest
import tiny_models
import torch
import transformers
from PIL import Image

from fmri_decode import registry
from fmri_decode.errors import UserError
from fmri_decode.predictions import Decoded, DecodedShot
from fmri_decode.pretrained import unclip
from fmri_decode.pretrained.stand_ins import models as stand_ins
from fmri_decode.pretrained.stand_ins import unclip as tiny_unclip
from fmri_decode.renderers.renderer import RenderContext

CPU = torch.device("cpu")
PROMPTS = ["a red cross", "two dogs and a very long caption that passes the limit"]
PICTURES = [Image.fromarray(np.random.default_rng(seed).integers(0, 256, (28, 28, 3), np.uint8)) for seed in (0, 1)]


def embedder(name, model, **options):
    return registry.build("embedder", {"name": name, "model": model, **options})


def render(painters, folder, embeddings, seeds, caption=None, centres=None, **options):
    embedders = {"prompt": embedder("prompt", painters.sd), "pixels": registry.build("embedder", "pixels")}
    context = RenderContext(SimpleNamespace(), embedders, {}, None, None, False, CPU, centres or {})
    renderer = registry.build("renderer", {"name": "diffusion", "steps": 4, **options}, context)
    shots = [DecodedShot(1, caption, {k: v[i] for k, v in embeddings.items()}, seed=s) for i, s in enumerate(seeds)]
    paths = [folder / f"{seed}.png" for seed in seeds]
    renderer.render([Decoded("a", "", None, [shot]) for shot in shots], paths)
    return [np.asarray(Image.open(path), int) for path in paths]


def test_true_tokens_give_the_pipelines_own_picture(painters, tmp_path):
    tokens = embedder("prompt", painters.sd).embed(PROMPTS)
    ours = render(painters, tmp_path, {"prompt": tokens}, [3, 4])
    pipeline = diffusers.StableDiffusionPipeline.from_pretrained(painters.sd)
    theirs = [
        np.asarray(pipeline(prompt, num_inference_steps=4, generator=torch.Generator().manual_seed(seed)).images[0])
        for prompt, seed in [(PROMPTS[0], 3), (PROMPTS[1], 4), (PROMPTS[1], 3)]
    ]
    np.testing.assert_allclose(ours, theirs[:2], atol=1)
    assert np.abs(ours[0] - theirs[2]).max() > 10
    (from_caption,) = render(painters, tmp_path, {"prompt": tokens}, [3], PROMPTS[1], conditioning="text")
    np.testing.assert_allclose(from_caption, theirs[2], atol=1)


def test_starting_from_a_picture_is_the_pipelines_img2img(painters, tmp_path):
    start = PICTURES[0].resize((16, 16))
    embeddings = {
        "prompt": embedder("prompt", painters.sd).embed(PROMPTS[:1]),
        "pixels": np.asarray(start, np.float32).transpose(2, 0, 1)[None] / 255,
    }
    (ours,) = render(painters, tmp_path, embeddings, [3], start="pixels", negative_prompt="dull")
    pipeline = diffusers.StableDiffusionImg2ImgPipeline.from_pretrained(painters.sd)
    options = {"strength": 0.75, "num_inference_steps": 4, "generator": torch.Generator().manual_seed(3)}
    np.testing.assert_allclose(ours, pipeline(PROMPTS[0], start, negative_prompt="dull", **options).images[0], atol=1)


def test_the_sample_that_is_kept_is_the_one_most_like_what_was_decoded(painters, tmp_path):
    tokens, pixels = embedder("prompt", painters.sd).embed(PROMPTS[:1] * 3), registry.build("embedder", "pixels")
    alone = render(painters, tmp_path, {"prompt": tokens}, [3, 4, 5])
    features = pixels.embed([Image.fromarray(picture.astype(np.uint8)) for picture in alone])
    centres = {"pixels": torch.from_numpy(features.mean(axis=0).ravel())}
    for picture, decoded in zip(alone, features, strict=True):
        embeddings = {"prompt": tokens, "pixels": decoded[None]}
        (kept,) = render(painters, tmp_path, embeddings, [3], centres=centres, samples=3)
        np.testing.assert_allclose(kept, picture, atol=1)


@torch.no_grad()
def test_the_unclip_checkpoint_loads_whole_and_samples_by_eulers_method(painters):
    ours = unclip.UnClip(painters.unclip.path, tiny_unclip.UNET_SIZES, stand_ins.VAE_SIZES, CPU)
    unet, vae = painters.unclip.unet, painters.unclip.vae
    torch.testing.assert_close(ours.unet.state_dict(), unet.state_dict(), rtol=0, atol=0)
    torch.testing.assert_close(ours.vae.state_dict(), vae.state_dict(), rtol=0, atol=0)
    tokens, generator = torch.randn(1, 16, 24), torch.Generator().manual_seed(7)
    noise, offset, negative = (torch.randn(s, generator=generator) for s in [(1, 4, 8, 8), (1, 1, 1, 1), tokens.shape])
    kept = np.cumprod(1 - np.linspace(0.00085**0.5, 0.012**0.5, 1000) ** 2)
    times = np.round(np.linspace(1000, 0, 38, endpoint=False)).astype(int) - 1
    sigmas = [*np.sqrt((1 - kept) / kept)[times].tolist(), 0]
    x = noise * (1 + sigmas[0] ** 2) ** 0.5 + 0.04 * sigmas[0] * offset
    added = {"text_embeds": torch.zeros(1, 0), "time_ids": torch.tensor([[768.0, 768, 0, 0]])}
    for time, sigma, following in zip(times.tolist(), sigmas, sigmas[1:], strict=False):
        free, led = (
            unet(x / (1 + sigma**2) ** 0.5, time, c, added_cond_kwargs=added).sample for c in (negative, tokens)
        )
        x = x + (following - sigma) * (free + 5 * (led - free))
    expected = (0.8 * vae.decode(x / 0.13025).sample[0] + 0.2).clamp(0, 1).permute(1, 2, 0) * 255
    np.testing.assert_allclose(ours.generate(tokens.numpy(), [7])[0], expected, atol=1.5)


def test_the_full_size_unclip_unet_has_the_published_number_of_tensors():
    with torch.device("meta"):
        assert len(diffusers.UNet2DConditionModel(**unclip.UNET).state_dict()) == 1680


def test_an_unclip_checkpoint_with_a_weight_missing_is_refused(painters, tmp_path):
    content = torch.load(painters.unclip.path, weights_only=False)
    del content["state_dict"]["model.diffusion_model.out.2.bias"]
    torch.save(content, tmp_path / "short.ckpt")
    with pytest.raises(UserError, match=r"conv_out\.bias"):
        unclip.UnClip(str(tmp_path / "short.ckpt"), tiny_unclip.UNET_SIZES, stand_ins.VAE_SIZES, CPU)


@torch.no_grad()
def test_a_transformers_clip_gives_its_own_embeddings(tmp_path):
    folder = tiny_models.clip(tmp_path)
    inputs = transformers.AutoProcessor.from_pretrained(folder)(
        text=PROMPTS, images=PICTURES, padding=True, return_tensors="pt"
    )
    expected = transformers.CLIPModel.from_pretrained(folder)(**inputs)
    np.testing.assert_allclose(embedder("text", folder).embed(PROMPTS), expected.text_embeds, atol=1e-5)
    np.testing.assert_allclose(embedder("image", folder).embed(PICTURES), expected.image_embeds, atol=1e-5)
    patches = expected.vision_model_output.last_hidden_state[:, 1:]
    np.testing.assert_allclose(embedder("image", folder, output="tokens").embed(PICTURES), patches, atol=1e-4)
    tokens = embedder("text", folder, output="tokens", n_tokens=20)
    assert (tokens.embed(PROMPTS).shape, tokens.n_truncated(PROMPTS)) == ((2, 20, 32), 1)


@torch.no_grad()
def test_open_clip_gives_its_own_embeddings(painters):
    network, _, transform = open_clip.create_model_and_transforms(f"local-dir:{painters.vit}")
    pixels, ids = torch.stack(list(map(transform, PICTURES))), open_clip.tokenize(PROMPTS)
    text, image = embedder("open_clip_text", painters.vit), embedder("open_clip_image", painters.vit)
    np.testing.assert_allclose(text.embed(PROMPTS), network.eval().encode_text(ids, True), atol=1e-5)
    np.testing.assert_allclose(image.embed(PICTURES), network.encode_image(pixels, True), atol=1e-5)
    assert text.n_truncated(["cat " * 75, "cat " * 76]) == 1
    assert embedder("open_clip_text", painters.vit, output="tokens").embed(PROMPTS).shape == (2, 77, 8)
    network.visual.output_tokens = True
    mean, std = (torch.tensor(x)[:, None, None] for x in (open_clip.OPENAI_DATASET_MEAN, open_clip.OPENAI_DATASET_STD))
    squeezed = ((pixels * std + mean + 1) / 2 - mean) / std
    found = embedder("open_clip_image", painters.vit, output="tokens", mindeye2=True).embed(PICTURES)
    np.testing.assert_allclose(found, network.visual(squeezed)[1], atol=1e-4)


@torch.no_grad()
def test_open_clip_pads_with_the_end_token_as_stable_diffusion_does(painters):
    network = open_clip.create_model(f"local-dir:{painters.vit}").eval()
    ids = torch.tensor([[49406, 320, 2368] + [49407] * 74])
    expected = network.forward_intermediates(text=ids, text_indices=1, normalize_intermediates=True)
    zeros, end = (embedder("open_clip_text", painters.vit, output="tokens", padding=p) for p in ("zeros", "end"))
    np.testing.assert_allclose(end.embed(["a cat"]), expected["text_intermediates"][0], atol=1e-5)
    assert end.identity() == zeros.identity() | {"padding": "end"}


def test_open_clip_without_weights_is_refused(painters, tmp_path):
    shutil.copy(Path(painters.vit, "open_clip_config.json"), tmp_path)
    with pytest.raises(UserError, match="cannot be loaded"):
        embedder("open_clip_image", str(tmp_path)).embed(PICTURES)


@torch.no_grad()
def test_the_vae_latent_is_the_scaled_mode_and_draws_back(painters):
    vae = diffusers.AutoencoderKL.from_pretrained(painters.sd, subfolder="vae")
    processor, ours = (
        diffusers.image_processor.VaeImageProcessor(vae_scale_factor=2),
        embedder("vae", painters.sd, size=28),
    )
    mode = vae.encode(processor.preprocess(PICTURES)).latent_dist.mean
    np.testing.assert_allclose(latents := ours.embed(PICTURES), 0.18215 * mode, atol=1e-5)
    np.testing.assert_allclose(ours.draw(latents)[0], processor.postprocess(vae.decode(mode).sample)[0], atol=1)
