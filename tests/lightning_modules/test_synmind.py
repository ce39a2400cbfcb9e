"""The SynMind presets through the command line, with tiny frozen models."""

import shutil

import lab
import numpy as np
import pytest
import tiny_presets
import torch
from commands import cli, evaluate, fit, fit_command, predict, predict_command, refused
from gradients import parameters_that_cannot_learn
from lab import read_lines
from PIL import Image

from fmri_decode.batch import DataInfo
from fmri_decode.checkpoints.checkpoint import Checkpoint
from fmri_decode.configs import read_config
from fmri_decode.datamodules.store_data import StoreDataModule
from fmri_decode.lightning_modules.multitask import MultiTask
from fmri_decode.pretrained import hub
from fmri_decode.renderers.diffusion import DiffusionRenderer


@pytest.fixture(scope="module")
def presets(painters, tiny, tmp_path_factory):
    return tiny_presets.synmind(tmp_path_factory.mktemp("overlays"), tiny, painters)


@pytest.fixture(scope="module")
def semantic(presets, trials, tmp_path_factory):
    return fit(presets["synmind-semantic"], trials, tmp_path_factory.mktemp("semantic"))


def pictures(folder):
    return np.stack([np.asarray(Image.open(folder / line["image"]), int) for line in read_lines(folder)])


@pytest.mark.parametrize("name", ["synmind", "synmind-semantic"])
def test_the_paper_presets_build_at_full_size(name, monkeypatch):
    monkeypatch.setattr(hub, "pinned", lambda spec: spec)
    shapes = {"prompt": (77, 768), "bigg": (256, 1664), "vae": (4, 64, 64), "convnext": (49, 3072)}
    config = read_config(name)["model"]
    targets = {key: shapes[key] for key in config["targets"]}
    with torch.device("meta"):
        model = MultiTask(**config)
        model.build(DataInfo("trials", {"1": 15724, "2": 14278}, 2, targets, "a", list(map(str, range(80)))))
        x = torch.zeros(2, 4096)
        assert model.tasks.semantic.mlp(x).shape == (2, 77 * 768)
        if name == "synmind":
            visual = model.tasks.visual
            assert visual.latent_head(visual.stem(x)).shape == (2, 4, 64, 64)
            assert visual.prior(*[torch.zeros(2, 256, 1664)] * 2, torch.zeros(2)).shape == (2, 256, 1664)
            assert visual.token_head.weight.numel() == pytest.approx(1.7e9, rel=0.03)
            assert (len(visual.mlp.layers), visual.prior.transformer.causal) == (8, True)
    found = {key: tuple(value.shape) for key, value in model.named_parameters()}
    assert found["encoder.subjects.layers.subject-1.weight"] == (4096, 15724)
    assert found["tasks.labels.classifier.weight"] == (80, 4096)
    assert found["tasks.semantic.prior.transformer.attentions.3.query.weight"] == (8 * 64, 768)


@pytest.mark.parametrize("name", ["synmind", "synmind-small"])
def test_every_parameter_learns_and_pictures_come_out(presets, trials, tmp_path, name):
    best = fit(presets[name], trials, tmp_path / "run", "--trainer.max_steps", 2)
    checkpoint = Checkpoint.read(best)
    assert not parameters_that_cannot_learn(checkpoint, StoreDataModule(str(trials)))
    out = predict(best, trials, tmp_path / "out")
    assert {line["origin"] for line in read_lines(out)} == {"generated" if name == "synmind" else "drawn"}
    assert len({picture.tobytes() for picture in pictures(out)}) == 6


def test_bf16_on_a_cpu(presets, trials, tmp_path):
    precision = ["--trainer.precision", "bf16-mixed", "--trainer.accelerator", "cpu"]
    best = fit(presets["synmind"], trials, tmp_path / "run", *precision)
    assert pictures(predict(best, trials, tmp_path / "out", "--model.renderer.start", "vae", *precision)).std() > 1


@pytest.mark.parametrize("columns", [("caption", "labels"), ()])
@pytest.mark.slow
def test_synmind_small_draws_the_planted_colours_with_or_without_words(presets, tiny, tmp_path, columns):
    manifest = lab.write_trials(tmp_path)
    dropped = {"caption", "labels"} - set(columns)
    lab.write_table(manifest, [{k: v for k, v in row.items() if k not in dropped} for row in lab.read_table(manifest)])
    cli("prepare", "trials", manifest, "--out", store := tmp_path / "store.h5")
    best = fit(presets["synmind-small"], store, tmp_path / "run", "--trainer.max_steps", 100)
    out = predict(best, store, tmp_path / "out")
    score = evaluate(out, store, tiny.text)["overall"]["pixcorr"]
    assert score["value"] > 0.9 > 0.3 > score["floor"]
    assert (out / "grid.png").exists()
    first = read_lines(out)[0]
    assert (first.get("caption"), first.get("labels")) == (("a red square", ["red"]) if columns else (None, None))


def test_pictures_depend_on_the_stimulus_and_seed_but_not_on_batches(semantic, trials, tmp_path):
    plain = pictures(predict(semantic, trials, tmp_path / "a"))
    regrouped = pictures(
        predict(semantic, trials, tmp_path / "b", "--data.batch_size", 5, "--model.renderer.batch_size", 2)
    )
    np.testing.assert_allclose(regrouped, plain, atol=1)
    assert np.abs(pictures(predict(semantic, trials, tmp_path / "c", "--model.decoding_seed", 1)) - plain).max() > 10


def test_an_interrupted_prediction_resumes_unless_its_options_change(semantic, trials, tmp_path, monkeypatch):
    whole = predict(semantic, trials, tmp_path / "whole")
    generate, sizes = DiffusionRenderer.pictures, []

    def counted(self, shots):
        sizes.append(len(shots))
        if sizes == [4, 2]:
            raise OSError("No space left on device")
        return generate(self, shots)

    monkeypatch.setattr(DiffusionRenderer, "pictures", counted)
    out = tmp_path / "out"
    assert "No space" in refused(*predict_command(semantic, trials, out))
    assert not (out / "predictions.jsonl").exists()
    with next(out.rglob("*predictions.jsonl")).open("a") as file:
        file.write('{"subject": "01", "sti')
    other = shutil.copytree(out, tmp_path / "other")
    predict(semantic, trials, out)
    assert sizes == [4, 2, 2]
    assert read_lines(out) == read_lines(whole)
    np.testing.assert_allclose(pictures(out), pictures(whole), atol=1)
    assert sorted(path.name for path in out.iterdir()) == ["01", "model.json", "predictions.jsonl"]
    predict(semantic, trials, other, "--model.renderer.guidance", 2)
    assert sizes[3:] == [4, 2]


def test_a_missing_generator_is_never_replaced_silently(presets, trials, tmp_path):
    best = fit(presets["synmind"], trials, tmp_path / "run")
    command = predict_command(best, trials, tmp_path / "out")
    assert "gone.ckpt" in refused(*command, "--model.renderer.unclip", tmp_path / "gone.ckpt")
    assert "cannot start from" in refused(*command, "--model.renderer.start", "nothing")


def test_image_tasks_work_on_runs(presets, phantom, tmp_path):
    best = fit(presets["synmind-small"], phantom, tmp_path / "run", "--data.prefer", "runs", "--trainer.max_steps", 2)
    assert read_lines(predict(best, phantom, tmp_path / "out"))[0]["video"].endswith(".mp4")


def test_the_paper_presets_ask_for_mimevis_captions(trials, tmp_path):
    assert "decode-cli annotate" in refused(*fit_command(["synmind"], trials, tmp_path))


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("g++"), reason="torch.compile needs a C++ compiler")
def test_compiled_blocks_train_the_same_weights(presets, trials, tmp_path):
    short = ["--trainer.max_steps", 2, "--data.batch_size", 12, "--trainer.limit_val_batches", 1]
    plain, compiled = (
        Checkpoint.read(
            fit(presets["synmind-semantic"], trials, tmp_path / own, *short, "--model.compile_blocks", own)
        ).weights
        for own in ("false", "true")
    )
    assert compiled.keys() == plain.keys()
    assert all(torch.allclose(compiled[k], v, atol=5e-5) for k, v in plain.items() if torch.is_tensor(v))
