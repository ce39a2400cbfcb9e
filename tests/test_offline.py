"""After `fetch`, the presets with generators train and render with no network. A stand-in serves tiny models."""

import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest
import tiny_presets
from commands import fit_command
from lab import read_lines
from stand_in_hub import serving

pytestmark = pytest.mark.slow
SCORER = "sentence-transformers/all-MiniLM-L6-v2"


def succeed(arguments, **environment):
    command = [sys.executable, "-m", "fmri_decode", *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]


def rendered_offline(folders, config, options, store, folder):
    """Fetch from a hub with these ``folders``, shut it, and then fit and predict."""
    cache = {"HF_HOME": str(folder / "models"), "HF_HUB_CACHE": str(folder / "models/hub")}
    configs = [part for name in config for part in ("--config", name)]
    with serving(folders) as address:
        succeed(["fetch", *configs, *options[:2]], HF_ENDPOINT=address, HF_HUB_OFFLINE="0", **cache)
    offline = {"HF_ENDPOINT": address, "HF_HUB_OFFLINE": "1", **cache}
    succeed(fit_command(config, store, folder / "run", *options, "--data.cache_dir", folder / "cache"), **offline)
    succeed(["predict", "--ckpt_path", folder / "run/checkpoints/best.ckpt", "--out", folder / "decoded"], **offline)
    return read_lines(folder / "decoded")


def test_stable_diffusion_draws_offline(tiny, painters, trials, tmp_path):
    pipeline = shutil.copytree(painters.sd, tmp_path / "sd")
    # diffusers asks for all that lies below a scheduler's folder, even a stray file.
    (pipeline / "scheduler/.ipynb_checkpoints").mkdir()
    (pipeline / "scheduler/.ipynb_checkpoints/scheduler_config-checkpoint.json").write_text("{}")
    named = SimpleNamespace(**vars(painters) | {"sd": "lab/sd"})
    config = tiny_presets.synmind(tmp_path, tiny, named)["synmind-semantic"]
    folders = {"lab/sd": pipeline, SCORER: tiny.text}
    lines = rendered_offline(folders, config, [], trials, tmp_path)
    assert lines
    assert all((tmp_path / "decoded" / line["image"]).is_file() for line in lines)


def test_mindshot_films_offline(tiny, painters, webvid, tmp_path):
    folders = {"lab/qwen": tiny.qwen, "lab/video": painters.video, "lab/vit": painters.vit, SCORER: tiny.text}
    named = SimpleNamespace(qwen="lab/qwen", video="lab/video", vit="lab/vit")
    options = tiny_presets.video_options(["mindshot"], named, named)
    lines = rendered_offline(folders, ["mindshot", "webvid-syn"], options, webvid, tmp_path)
    assert lines
    assert all((tmp_path / "decoded" / line["video"]).is_file() for line in lines)
