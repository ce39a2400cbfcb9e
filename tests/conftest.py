import os
import uuid
from pathlib import Path
from types import SimpleNamespace

import lab
import mini_films
import preset_cases
import pytest
import tiny_models
import tiny_presets
import yaml
from commands import cli, fit
from hypothesis import settings

from fmri_decode.pretrained.stand_ins import models as stand_ins
from fmri_decode.pretrained.stand_ins import unclip as tiny_unclip

collect_ignore = ["cluster"]  # it needs root; `make test-cluster` names it

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def _state_of_the_session(tmp_path_factory):
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(autouse=True)
def _state_of_the_test(tmp_path_factory, monkeypatch):
    """A test finds no embeddings in the caches of other tests, or in the user's."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.getbasetemp() / "state" / uuid.uuid4().hex))


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("FMRI_DECODE_DATA")
    if not folder:
        pytest.skip("set FMRI_DECODE_DATA to the folder of real data (see docs/development.md)")
    assert Path(folder).is_dir(), f"FMRI_DECODE_DATA names {folder}, which does not exist"
    return Path(folder)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Tiny pretrained models, and the presets with overlays that use them."""
    folder = tmp_path_factory.mktemp("models")
    found = SimpleNamespace(
        llm=stand_ins.chat_model(folder / "llama"),
        qwen=stand_ins.chat_model(folder / "qwen", "Qwen3"),
        text=stand_ins.text_encoder(folder / "bert"),
        image=stand_ins.image_encoder(folder / "dinov2"),
    )
    targets = {"targets": tiny_presets.feature_spaces(found)}
    small = {
        "model": {"tasks": {"caption": {"model": found.llm, "hidden": 64, "n_tokens": 8}}},
        "data": {"batch_size": 8, "samples_per_epoch": 32},
        "trainer": {"max_epochs": 1},
    }
    (folder / "targets.yaml").write_text(yaml.safe_dump({"model": targets}))
    (folder / "small.yaml").write_text(yaml.safe_dump(small))
    found.ridge = ["ridge", folder / "targets.yaml"]
    found.mindshot = ["mindshot-small", folder / "targets.yaml", folder / "small.yaml"]
    return found


@pytest.fixture
def manifest(tmp_path):
    """A manifest of runs that a test may spoil."""
    return lab.write_runs(tmp_path / "lab")


@pytest.fixture(scope="session")
def runs(tmp_path_factory):
    """A store of runs, of two subjects."""
    folder = tmp_path_factory.mktemp("runs")
    cli("prepare", "runs", lab.write_runs(folder, subjects=("01", "2")), "--out", folder / "runs.h5")
    return folder / "runs.h5"


@pytest.fixture(scope="session")
def trials(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trials")
    cli("prepare", "trials", lab.write_trials(folder), "--out", folder / "trials.h5")
    return folder / "trials.h5"


@pytest.fixture(scope="session")
def phantom(tmp_path_factory):
    path = tmp_path_factory.mktemp("phantom") / "phantom.h5"
    cli("prepare", "phantom", "--out", path, "--runs", 4, "--pictures", 30, "--voxels", 40)
    return path


@pytest.fixture(scope="session")
def webvid(tmp_path_factory):
    folder = tmp_path_factory.mktemp("webvid")
    cli("prepare", "webvid", mini_films.write_webvid(folder), "--out", folder / "store.h5")
    return folder / "store.h5"


@pytest.fixture(scope="session")
def trained(tiny, runs, tmp_path_factory):
    """`mindshot-small` with tiny frozen models, trained on `runs` for long enough to decode them."""
    longer = ["--data.samples_per_epoch", 1200, "--trainer.max_epochs", 2]
    # The runs have no pictures, so only caption cards give `predict` videos to write.
    return fit(tiny.mindshot, runs, tmp_path_factory.mktemp("trained"), *longer, "--model.renderer", "cards")


@pytest.fixture(scope="session")
def painters(tmp_path_factory):
    """Tiny generators and the embedders that go with them."""
    folder = tmp_path_factory.mktemp("painters")
    unet, vae = tiny_unclip.write(folder / "unclip.ckpt")
    return SimpleNamespace(
        sd=stand_ins.stable_diffusion(folder / "sd"),
        vit=stand_ins.open_clip_model(folder / "vit"),
        convnext=stand_ins.open_clip_model(folder / "convnext", convnext=True),
        blip=tiny_models.blip2(folder / "blip2"),
        video=stand_ins.text_to_video(folder / "modelscope"),
        vlm=tiny_models.qwen2_vl(folder / "qwen2-vl"),
        unclip=SimpleNamespace(path=str(folder / "unclip.ckpt"), unet=unet, vae=vae),
    )


@pytest.fixture(scope="session")
def cases(tmp_path_factory, tiny, painters, runs, trials, webvid):
    """A short fit of each preset with tiny models, by the preset's name."""
    return preset_cases.cases(tmp_path_factory.mktemp("overlays"), tiny, painters, runs, trials, webvid)
