"""Text-to-video against diffusers' own pipelines, on tiny weights."""

from types import SimpleNamespace

import diffusers
import numpy as np
import pytest
import torch
from PIL import Image

from fmri_decode import registry
from fmri_decode.io.media import timed_frames
from fmri_decode.predictions import CONDITION, NEGATIVE, Decoded, DecodedShot
from fmri_decode.pretrained.video_diffusion import VideoDiffusion, VideoLatentEmbedder
from fmri_decode.renderers.renderer import RenderContext

SIZE = {"width": 24, "height": 16}


def renderer(name, model, **options):
    context = RenderContext(SimpleNamespace(), {}, {}, None, None, False, torch.device("cpu"))
    return registry.build("renderer", {"name": name, "model": model, **SIZE, **options}, context)


def theirs(pipeline, seed, **options):
    frames = pipeline(generator=torch.Generator().manual_seed(seed), output_type="pil", **SIZE, **options).frames[0]
    return np.array(frames, int)


@pytest.fixture(scope="module")
def pipeline(painters):
    return diffusers.TextToVideoSDPipeline.from_pretrained(painters.video)


def test_sampling_equals_the_modelscope_pipeline(painters, pipeline):
    ours = np.array(list(renderer("video", painters.video).frames(DecodedShot(1, "a cat", seed=5), 4)))
    options = {"num_frames": 4, "num_inference_steps": 30, "guidance_scale": 6}
    np.testing.assert_allclose(ours, theirs(pipeline, 5, prompt="a cat", **options), atol=1)
    assert np.abs(ours - theirs(pipeline, 5, prompt="two dogs", **options)).max() > 5


@pytest.mark.parametrize(("conditioning", "share"), [("fmri", 1), ("both", 0.5)])
def test_fmri_and_dual_conditioning(painters, pipeline, conditioning, share):
    fmri = torch.randn(2, 12, 32, generator=torch.Generator().manual_seed(0))
    shot = DecodedShot(1, "a cat", {CONDITION: fmri[0].numpy(), NEGATIVE: fmri[1].numpy()}, seed=5)
    ours = list(renderer("video", painters.video, conditioning=conditioning, steps=3).frames(shot, 2))
    mixed = share * fmri + (1 - share) * torch.cat(pipeline.encode_prompt("a cat", "cpu", 1, True)).detach()
    options = {"prompt_embeds": mixed[:1], "negative_prompt_embeds": mixed[1:], "num_inference_steps": 3}
    np.testing.assert_allclose(np.array(ours), theirs(pipeline, 5, num_frames=2, guidance_scale=6, **options), atol=1)


def test_a_long_shot_never_shows_the_unet_more_than_a_window(painters):
    ours, seen = renderer("video", painters.video, steps=1, window=4, sampler="dpm"), []
    ours._generator.unet.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].shape[2]))
    frames = np.array(list(ours.frames(DecodedShot(1, "a cat"), 9)))
    assert (seen, len(frames)) == ([4] * 4, 9)
    assert frames.std(axis=(1, 2, 3)).min() > 1


@pytest.mark.parametrize(("name", "counts"), [("run", [5, 2, 5]), ("synthetic-0001", [10, 4, 10])])
def test_shots_are_joined_by_duration(painters, tmp_path, name, counts):
    shots = [DecodedShot(2, "a cat"), DecodedShot(1, ""), DecodedShot(2, "a dog")]
    renderer("video", painters.video, steps=1).render([Decoded("a", name, 0.8, shots)], [tmp_path / "a.mp4"])
    times, frames = zip(*timed_frames(tmp_path / "a.mp4"), strict=True)
    is_grey = [frame.to_ndarray(format="rgb24").std() < 2 for frame in frames]
    assert is_grey == np.repeat([False, True, False], counts).tolist()
    assert times[-1] + times[1] == pytest.approx(4)


def test_any_text_to_video_pipeline(painters, tmp_path):
    adapter = diffusers.MotionAdapter((8, 16), 1, motion_norm_num_groups=4, motion_num_attention_heads=2)
    image = diffusers.StableDiffusionPipeline.from_pretrained(painters.sd)
    animate = diffusers.AnimateDiffPipeline(
        image.vae, image.text_encoder, image.tokenizer, image.unet, adapter, image.scheduler
    )
    animate.save_pretrained(tmp_path)
    options = {"num_frames": 3, "num_inference_steps": 2}
    ours = renderer("pipeline", str(tmp_path), options=options | SIZE).frames(DecodedShot(1, "a cat", seed=5), 7)
    ours, animate = np.array(list(ours)), diffusers.DiffusionPipeline.from_pretrained(tmp_path)
    assert len(ours) == 7
    np.testing.assert_allclose(ours[:3], theirs(animate, 5, prompt="a cat", **options), atol=1)
    assert np.abs(ours[3:6].astype(int) - ours[:3]).max() > 5


@torch.no_grad()
def test_the_noise_loss_is_the_unets_error_on_noised_latents(painters, pipeline):
    frames = [Image.new("RGB", (24, 16), (30 * number, 0, 0)) for number in range(6)]
    latents = torch.from_numpy(VideoLatentEmbedder(model=painters.video, n_frames=2, **SIZE).embed([frames]))
    middle = pipeline.vae.encode(pipeline.video_processor.preprocess(frames[2:4])).latent_dist.mean
    torch.testing.assert_close(latents[0], 0.18215 * middle.transpose(0, 1), atol=1e-4, rtol=0)
    tokens, generator = torch.randn(1, 12, 32), torch.Generator().manual_seed(3)
    step, noise = torch.randint(1000, (1,), generator=generator), torch.randn(latents.shape, generator=generator)
    kept = np.cumprod(1 - np.linspace(0.00085**0.5, 0.012**0.5, 1000) ** 2)[step.item()]
    expected = (
        (pipeline.unet(kept**0.5 * latents + (1 - kept) ** 0.5 * noise, step, tokens).sample - noise).square().mean()
    )
    found = VideoDiffusion(painters.video, None).noise_errors(tokens, latents, torch.Generator().manual_seed(3))
    assert found.item() == pytest.approx(expected.item(), abs=1e-4)


def test_starting_from_a_picture_is_the_video_to_video_pipelines(painters):
    start = Image.fromarray(np.random.default_rng(0).integers(0, 256, (16, 24, 3), np.uint8))
    generator = renderer("video", painters.video)._generator
    pipeline = diffusers.VideoToVideoSDPipeline.from_pretrained(painters.video)
    tokens, negative = (x[0].detach() for x in pipeline.encode_prompt("a cat", "cpu", 1, True))
    options = {"n_frames": 3, "size": start.size, "steps": 4, "guidance": 6, "sampler": "ddim", "window": 24}
    ours = np.array(list(generator.generate(tokens, negative, 5, start=start, strength=0.5, **options)), int)
    pixels = torch.from_numpy(np.array(start)).permute(2, 0, 1)[None] / 127.5 - 1
    latent = pipeline.vae.encode(pixels).latent_dist.mode().detach() * pipeline.vae.config.scaling_factor
    # The pipeline samples the VAE and lays out its noise otherwise, so it is handed the noisy latents.
    pipeline.scheduler.set_timesteps(4)
    noise = torch.randn((1, 4, 3, *latent.shape[2:]), generator=torch.Generator().manual_seed(5))
    latents = pipeline.scheduler.add_noise(latent[:, :, None], noise, pipeline.scheduler.timesteps[2:3])
    pipeline.prepare_latents = lambda *_: latents
    frames = pipeline("a cat", [start] * 3, 0.5, num_inference_steps=4, guidance_scale=6, output_type="pil").frames[0]
    np.testing.assert_allclose(ours, np.array(frames, int), atol=1)


def test_the_video_that_is_kept_is_the_one_most_like_what_was_decoded(painters):
    pixels = registry.build("embedder", {"name": "pixels", "size": 8})
    alone = [list(renderer("video", painters.video, steps=2).frames(DecodedShot(1, "a", seed=s), 2)) for s in (5, 6, 7)]
    features = np.stack([pixels.embed(frames).mean(axis=0) for frames in alone])
    centres = {"pixels": torch.from_numpy(features.mean(axis=0).ravel())}
    context = RenderContext(SimpleNamespace(), {"pixels": pixels}, {}, None, None, False, torch.device("cpu"), centres)
    options = {"name": "video", "model": painters.video, "steps": 2, "samples": 3, **SIZE}
    for frames, decoded in zip(alone, features, strict=True):
        kept = registry.build("renderer", options, context).frames(DecodedShot(1, "a", {"pixels": decoded}, seed=5), 2)
        np.testing.assert_array_equal(list(kept), frames)
