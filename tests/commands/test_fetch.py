"""The models that plug-ins declare, and the files that are needed of them."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from commands import cli, fit_command, refused

from fmri_decode import registry
from fmri_decode.inference.model_config import complete_plug_ins
from fmri_decode.pretrained.declarations import PretrainedModel, merged, rendering_models
from fmri_decode.pretrained.model_files import lacking_in, wanted_files
from fmri_decode.renderers.renderer import Renderer


@pytest.fixture
def fetched(monkeypatch):
    """Gives what a `fetch` with these options would download."""

    def fetched(*options):
        models = []
        monkeypatch.setattr("fmri_decode.pretrained.availability.download", models.append)
        cli("fetch", *options)
        return models

    return fetched


@pytest.mark.slow
def test_after_fetch_a_fit_needs_no_network(trials, tmp_path):
    env = {"HF_HOME": str(tmp_path / "models"), "HF_HUB_CACHE": str(tmp_path / "models/hub")}
    decode = [sys.executable, "-m", "fmri_decode"]
    subprocess.run([*decode, "fetch", "--config", "ridge"], env=os.environ | env, check=True)
    offline = os.environ | env | {"HF_HUB_OFFLINE": "1"}
    command = fit_command(["ridge"], trials, tmp_path / "run", "--data.cache_dir", tmp_path / "cache")
    subprocess.run([*decode, *map(str, command)], env=offline, check=True)
    assert [path.name for path in (tmp_path / "models").rglob("*.safetensors")] == ["model.safetensors"]


def test_fetch_names_every_model_of_a_paper(fetched):
    models = fetched("--config", "synmind", "--annotate", "mimevis", "--metrics", "swav", "clip_text")
    assert [model.name.split("/")[-1] for model in models] == [
        "stable-diffusion-v1-4",
        "CLIP-ViT-bigG-14-laion2B-39B-b160k",
        "CLIP-convnext_xxlarge-laion2B-s34B-b82K-augreg",
        "mindeyev2",
        "Qwen2-VL-2B-Instruct",
        "swav_800ep_pretrain.pth.tar",
        "vit_base_patch32_clip_224.openai",
    ]


def test_without_a_renderer_only_the_parts_that_embed_are_fetched(fetched):
    fetches = (fetched("--config", "image", *more) for more in ([], ["--model.renderer", "none"]))
    parts = [model.parts for models in fetches for model in models if "stable-diffusion" in model.name]
    assert parts == [(), ("text_encoder", "tokenizer", "vae")]


class PlainRenderer(Renderer):
    def __init__(self, context, *, model: str = "lab/painter", revision: str | None = None):
        pass


class UpscalingRenderer(PlainRenderer):
    @classmethod
    def needed_models(cls, options, config):
        return [PretrainedModel(options["model"]), PretrainedModel("lab/upscaler", file="x4.pth")]


@pytest.mark.parametrize(
    ("plug_in", "names"), [(PlainRenderer, ["lab/painter"]), (UpscalingRenderer, ["lab/painter", "lab/upscaler"])]
)
def test_another_packages_plug_in_is_fetched_for(plug_in, names, fetched, monkeypatch):
    lookup = registry.lookup
    monkeypatch.setattr(registry, "lookup", lambda kind, name: plug_in if name == "theirs" else lookup(kind, name))
    assert [model.name for model in fetched("--model.renderer", "theirs", "--metrics", "shots")] == names


def test_the_video_renderer_takes_the_generator_that_a_task_tunes():
    def needed(**config):
        return [model.name for model in rendering_models(complete_plug_ins({"renderer": "video"} | config))]

    tuned = {"tasks": {"tuning": {"name": "noise", "model": "lab/tuned"}}, "targets": {"video_latent": {}}}
    assert needed() == ["ali-vilab/text-to-video-ms-1.7b"]
    assert needed(**tuned) == ["lab/tuned"]
    assert needed(**tuned, renderer={"name": "video", "model": "lab/own"}) == ["lab/own"]


def test_revisions_of_one_model_stay_apart():
    models = [PretrainedModel("a/b", "1", ("vae",)), PretrainedModel("a/b", "2")]
    assert merged(models * 2) == models


def test_fetch_takes_one_copy_of_each_network():
    kept = ["model_index.json", "unet/config.json", "unet/m.safetensors", "vae/m.bin", "tokenizer/merges.txt"]
    kept += ["scheduler/.old/config.json"]
    spare = ["v1.safetensors", "unet/m.bin", "unet/m.fp16.safetensors", "unet/m.non_ema.safetensors", "README.md"]
    assert wanted_files(kept + spare, PretrainedModel("a/b")) == kept
    assert wanted_files(kept + spare, PretrainedModel("a/b", parts=("vae",))) == ["model_index.json", "vae/m.bin"]
    both = ["model.safetensors", "open_clip_pytorch_model.bin"]
    assert wanted_files(both, PretrainedModel("a/b", open_clip=True)) == both[1:]


def test_every_shard_of_the_weights_must_be_there(tmp_path):
    (tmp_path / "model-00001-of-00002.safetensors").touch()
    assert lacking_in(tmp_path, PretrainedModel("a/b")) == "the weights model-00002-of-00002.safetensors"
    (tmp_path / "model-00002-of-00002.safetensors").touch()
    assert lacking_in(tmp_path, PretrainedModel("a/b")) is None


@pytest.mark.parametrize(
    ("removed", "cause"),
    [
        ("unet/diffusion_pytorch_model.safetensors", "the weights of unet"),
        ("scheduler/scheduler_config.json", "the settings of scheduler"),
        ("tokenizer/tokenizer.json", "the vocabulary of tokenizer"),
    ],
)
def test_a_fit_refuses_a_folder_that_it_could_not_render_with(removed, cause, tiny, painters, trials, tmp_path):
    (shutil.copytree(painters.video, tmp_path / "video") / removed).unlink()
    renderer = json.dumps({"name": "video", "model": str(tmp_path / "video")})
    options = ["--model.renderer", renderer, "--data.cache_dir", tmp_path / "targets"]
    message = refused(*fit_command(tiny.ridge, trials, tmp_path / "run", *options))
    assert f"lacks {cause}" in message
    assert "--model.renderer none" in message
    assert not (tmp_path / "targets").exists()
