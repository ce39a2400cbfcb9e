"""After `fetch`, every preset trains, renders and is scored with no network. A stand-in serves tiny models."""

import json
import re
import shutil
from types import SimpleNamespace

import pytest
import tiny_presets
import tiny_repositories
from command_server import commands_under
from commands import predict_command
from lab import read_lines
from stand_in_hub import serving

from fmri_decode.configs import presets, read_config
from fmri_decode.pretrained.stand_ins import models as stand_ins
from fmri_decode.pretrained.stand_ins import unclip as tiny_unclip

pytestmark = pytest.mark.slow
METHODS = [name for name in presets() if "/" not in name and "model" in read_config(name)]
METRICS = ["--metrics", "identification", "shots", "captions", "clip_text", "clip"]
FILMING = ["--model.renderer", "video"]
SMALL_VIDEO = tiny_presets.SIZE | {"steps": 2}
SEMANTIC = {
    "encoder": {"width": 16},
    "tasks": {"semantic": {"prior": tiny_presets.NARROW_PRIOR}},
    "renderer": {"steps": 2},
}
VISUAL = {
    "targets": {"vae": {"size": 16}},
    "tasks": {"visual": {"prior": tiny_presets.NARROW_PRIOR, "channels": [4, 4], "projector_width": 8}},
    "renderer": {"unclip_unet": tiny_unclip.UNET_SIZES, "unclip_vae": stand_ins.VAE_SIZES},
}
SMALLER = {
    "image": [{"targets": {"vae": {"size": 16}}, "renderer": {"steps": 2}}],
    "video": [{"renderer": SMALL_VIDEO}],
    "synmind-semantic": [SEMANTIC],
    "synmind": [SEMANTIC, VISUAL],
}
"""Overlays of sizes alone. The presets' own names of models are what is fetched."""


@pytest.fixture(scope="module")
def machines(tiny, painters, tmp_path_factory):
    """A login node that reaches the stand-in, and a compute node that is offline. They share a cache."""
    folder, sent = tmp_path_factory.mktemp("hub"), []
    cache = folder / "cache"
    with serving(tiny_repositories.write(folder / "repositories", tiny, painters), sent) as address:
        shared = {"HF_ENDPOINT": address, "HF_HOME": cache, "HF_HUB_CACHE": cache / "hub", "TORCH_HOME": cache}
        with (
            commands_under(HF_HUB_OFFLINE=0, **shared) as online,
            commands_under(HF_HUB_OFFLINE=1, **shared) as offline,
        ):
            yield SimpleNamespace(online=online, offline=offline, cache=cache, sent=sent)


@pytest.fixture
def cluster(machines):
    """The same with an empty cache, so that no test lives on what another fetched."""
    shutil.rmtree(machines.cache, ignore_errors=True)
    machines.sent.clear()
    return machines


@pytest.fixture
def commands_of(trials, webvid, tmp_path):
    def commands_of(name):
        """Give the preset's store, its options for `fetch`, and its `fit`."""
        preset, configs = read_config(name), ["--config", name]
        store = trials if preset["data"].get("prefer") == "trials" or name == "ridge" else webvid
        overlays, options = SMALLER.get(name, []), ["--trainer.max_steps", 2, "--data.captions", "null"]
        if store == webvid:
            configs += ["--config", "webvid-syn"]
            options += tiny_presets.SYNTHETIC
        if "video_latent" in preset["model"]["targets"]:
            unnamed = SimpleNamespace(qwen=None, video=None, vit=None)
            _, overlay, *options = tiny_presets.video_options([name], unnamed, unnamed)
            overlays = [without_models(json.loads(overlay))]
        configs += [part for overlay in overlays for part in ("--model", json.dumps(overlay))]
        places = ["--data.store", store, "--data.cache_dir", tmp_path / "targets"]
        return store, configs, ["fit", *configs, *options, *places, "--trainer.default_root_dir", tmp_path / "run"]

    return commands_of


def without_models(spec):
    return {k: without_models(v) if isinstance(v, dict) else v for k, v in spec.items() if k != "model"}


def succeed(machine, *arguments):
    status, printed = machine(*arguments)
    assert status == 0, printed[-3000:]
    return printed


@pytest.mark.parametrize("name", METHODS)
def test_after_fetch_a_preset_needs_no_network(name, cluster, commands_of, tmp_path):
    store, configs, fit = commands_of(name)
    succeed(cluster.online, "fetch", *configs, *METRICS)
    fetched = [path for path in cluster.cache.glob("hub/*/snapshots/**/*") if path.is_file()]
    assert fetched
    assert [path for path in fetched if path.read_bytes() == tiny_repositories.SPARE] == []

    cluster.sent.clear()
    out = tmp_path / "decoded"
    succeed(cluster.offline, *fit)
    succeed(cluster.offline, *predict_command(tmp_path / "run/checkpoints/best.ckpt", store, out))
    succeed(cluster.offline, "evaluate", out, "--store", store, *METRICS)
    assert cluster.sent == []
    assert {(out / (line.get("image") or line["video"])).is_file() for line in read_lines(out)} == {True}
    scores = json.loads((out / "metrics.json").read_text())
    assert scores["overall"]
    assert scores["not_computed"] == {}


def test_a_fit_stops_at_once_where_it_could_not_render(cluster, commands_of, tmp_path):
    _, configs, fit = commands_of("ridge")
    succeed(cluster.online, "fetch", *configs)
    fit += FILMING
    status, printed = cluster.offline(*fit)
    assert status == 1
    for words in ("text-to-video-ms-1.7b", "HF_HUB_OFFLINE", "decode-cli fetch", "--model.renderer none"):
        assert words in printed
    assert not (tmp_path / "targets").exists()

    succeed(cluster.online, "fetch", *configs, *FILMING)
    next(cluster.cache.glob("hub/*text-to-video*/snapshots/*/unet/*.safetensors")).unlink()
    status, printed = cluster.offline(*fit)
    assert (status, "lacks the weights of unet" in printed) == (1, True)
    succeed(cluster.offline, *fit, "--model.renderer", "none")


def test_online_a_fit_asks_for_the_renderers_model_without_downloading_it(cluster, commands_of):
    fit = commands_of("ridge")[2] + FILMING
    status, printed = cluster.online(*fit, "--model.renderer.model", "lab/misspelt")
    assert (status, "lab/misspelt is no folder, and cannot be reached" in printed) == (1, True)
    succeed(cluster.online, *fit)
    assert any("MiniLM" in path for path in cluster.sent)
    assert not any("text-to-video" in path for path in cluster.sent)


def test_doctor_tells_what_is_still_to_be_fetched(cluster, commands_of):
    _, configs, (_, *options) = commands_of("synmind")
    status, printed = cluster.offline("doctor", *options)
    assert status == 1
    assert re.search(r"FAIL +models .*stable-diffusion-v1-4.*mindeyev2.*decode-cli fetch", printed)

    assert re.search(r"ok +models .*mindeyev2: [\d.]+ .B to download", succeed(cluster.online, "doctor", *options))
    assert not any("unclip" in path or "/unet/" in path for path in cluster.sent)

    succeed(cluster.online, "fetch", *configs)
    assert re.search(r"ok +models .*: on this machine", succeed(cluster.offline, "doctor", *options))
