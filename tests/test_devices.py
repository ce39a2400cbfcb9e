"""The presets run through the command line on a pretend GPU, which refuses what a real one would."""

import json
import shutil

import lab
import numpy as np
import preset_cases
import pytest
from commands import cli, evaluate, score
from lab import read_lines
from PIL import Image
from pretend_device import pretend

from fmri_decode import Decoder
from fmri_decode.pretrained.stand_ins import models as stand_ins
from fmri_decode.renderers.video import write_video
from fmri_decode.store import Store

pytestmark = pytest.mark.slow


def fit_and_predict(case, kind, folder):
    """The accelerator is left to `auto`, as a user leaves it."""
    with pretend(kind) as operators:
        cli(*case.fit(folder / "run"))
        cli(*case.predict(folder / "run", folder / "out"))
    assert "addmm" in operators
    assert json.loads((folder / "run/run.jsonl").read_text())["device"] != "cpu"
    assert read_lines(folder / "out")


@pytest.mark.parametrize("name", preset_cases.SMALL)
def test_the_small_presets_need_nothing_that_mps_lacks(cases, tiny, tmp_path, name):
    case = cases[name]
    fit_and_predict(case, "mps", tmp_path)
    with pretend("mps"):
        assert evaluate(tmp_path / "out", case.store, tiny.text)["n_scored"]
        test = ["test", "--ckpt_path", tmp_path / "run/checkpoints/best.ckpt", "--data.store", case.store]
        assert "test/score" in cli(*test, "--metrics", "ngrams")


# The other three add no part: `glfa` and `mindvideo-sbp` differ from their partners only in the boundary task, and
# `video` is `video-small` with MindShot's renderer.
@pytest.mark.parametrize("name", ["image", "synmind", "synmind-semantic", "mindshot", "glfa-sbp", "mindvideo"])
def test_the_full_presets_keep_their_tensors_on_one_device(cases, tmp_path, name):
    fit_and_predict(cases[name], "cuda", tmp_path)


@pytest.mark.parametrize("name", ["ridge", "mindshot-small"])
def test_a_trained_model_is_used_in_every_other_way_on_mps(cases, tmp_path, name):
    case, run, best = cases[name], tmp_path / "run", tmp_path / "run/checkpoints/best.ckpt"
    manifest = lab.write_runs(tmp_path / "lab", subjects=("new",), seed=5)
    cli("prepare", "runs", manifest, "--out", newcomer := tmp_path / "new.h5")
    (tmp_path / "candidates.txt").write_text("a cat\na dog")
    is_neural = name == "mindshot-small"
    with pretend("mps"):
        cli(*case.fit(run))
        if is_neural:
            cli(*case.fit(run, "--ckpt_path", run / "checkpoints/last.ckpt", "--trainer.max_steps", 3))
        cli(*case.predict(run, tmp_path / "out", "--candidates", tmp_path / "candidates.txt"))
        cli(*case.predict(run, tmp_path / "ceiling", "--control", "ceiling"))
        steps = ["--lora_rank", 2, *preset_cases.TWO_STEPS] if is_neural else []
        cli(
            "adapt",
            "--ckpt_path",
            best,
            "--data.store",
            newcomer,
            "--trainer.default_root_dir",
            tmp_path / "new",
            *steps,
        )
    assert len(read_lines(tmp_path / "out")[0]["shots"][0]["candidates"]) == 2
    assert len(read_lines(tmp_path / "ceiling")) == 2

    def answers(device):
        decoder, rng = Decoder.load(tmp_path / "new", device=device), np.random.default_rng(0)
        scans = {subject: rng.normal(size=(20, n_voxels)) for subject, n_voxels in decoder.subjects.items()}
        shots = decoder.decode(scans.pop("new"), "new")
        return [shot.caption for shot in shots], decoder.identify(scans["01"], ["a cat", "a dog"], [(0, 8)], "01")

    with pretend("mps"):
        captions, scores = answers("mps")
    expected_captions, expected_scores = answers("cpu")
    assert captions == expected_captions
    np.testing.assert_allclose(scores, expected_scores, atol=1e-4)


def test_evaluate_scores_on_a_gpu_as_on_a_cpu(cases, tiny, painters, tmp_path):
    case, out = cases["synmind-small"], tmp_path / "out"
    cli(*case.fit(tmp_path / "run"))
    cli(*case.predict(tmp_path / "run", out))
    networks = [
        {"name": "clip", "weights": painters.vit},
        {"name": "clip_text", "embedder": {"name": "open_clip_text", "model": painters.vit}},
    ]
    metrics = ["identification", "retrieval", "ngrams", *map(json.dumps, networks)]
    with pretend("cuda") as operators:
        found = evaluate(out, case.store, tiny.text, *metrics)
    assert "convolution" in operators
    assert {"clip", "rank_accuracy", "image_retrieval"} <= found["overall"].keys()
    assert found["overall"] == evaluate(out, case.store, tiny.text, *metrics)["overall"]


def test_videos_are_classified_on_a_gpu(tmp_path):
    (folder := tmp_path / "videos").mkdir()
    for colour in ("red", "blue"):
        write_video(folder / f"{colour}.mp4", [Image.new("RGB", (64, 64), colour)] * 4)
    metrics = [
        {"name": name, "model": stand_ins.classifier(tmp_path / name, of_clips=name == "video_n_way")}
        for name in ("frame_n_way", "video_n_way")
    ]
    with pretend("cuda") as operators:
        found = score("videos", folder, folder, "frames", *metrics)
    assert "convolution" in operators
    assert found["frame_2way"] == found["video_2way"] == pytest.approx(1)


def test_the_annotator_keeps_its_tensors_on_one_device(painters, trials, tmp_path, monkeypatch):
    monkeypatch.setattr("fmri_decode.annotation.mimevis.FIRST_ROUND_TOKENS", 3)
    store = shutil.copy(trials, tmp_path / "store.h5")
    with pretend("cuda") as operators:
        cli("annotate", store, "--method", "mimevis", "--model", painters.vlm, "--words", 3, "--batch_size", 30)
        cli("annotate", store, "--method", "keyframe", "--model", painters.blip, "--batch_size", 30)
    assert "convolution" in operators
    assert all(stimulus.caption for name in ("mimevis-3", "keyframe") for stimulus in Store(store, name).stimuli)
