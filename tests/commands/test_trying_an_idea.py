"""Plug-ins from a file, the optimiser's options, the validation split, and MindShot's ablations."""

import json
import shutil
from pathlib import Path

import lab
import pytest
import torch
from commands import call, cli, evaluate, fit, predict, predict_command, refused
from hypothesis import given
from hypothesis import strategies as st

from fmri_decode.models.segmenters import jittered
from fmri_decode.store import Store

IDEA = Path(__file__).parents[2] / "examples/segmenter/my_idea.py"
SHORT = ["--model.tasks.caption", "null", "--model.renderer", "none", "--trainer.max_steps", 2]


def test_a_files_plug_in_is_named_recorded_and_noticed_when_edited(tiny, runs, tmp_path):
    idea = Path(shutil.copy(IDEA, tmp_path))
    assert "hidden: 16" in cli("modules", "conv", "--plugin", idea)
    configs = [part for name in tiny.mindshot for part in ("--config", name)]
    command = ["run", runs, "--out", tmp_path / "out", *configs, *SHORT, "--metrics", "shots", f"--plugin={idea}"]
    command += ["--model.tasks.boundary.segmenter", "{name: conv}"]
    cli(*command)
    decode = predict_command(tmp_path / "out", runs, tmp_path / "decoded")
    assert "--plugin" in refused(*decode)
    idea.write_text(idea.read_text().replace("nn.GELU", "nn.ReLU"))
    assert "other plug-ins" in refused(*command)
    assert "segmenter conv has changed" in call([*decode, "--plugin", idea])[2]
    idea.write_text("import torch\nundefined\n")
    assert "line 2: NameError" in refused("modules", "--plugin", idea)


def test_each_part_has_its_own_rate_under_any_optimizer(tiny, runs, tmp_path):
    def weights(name, *options):
        saved = torch.load(fit(tiny.mindshot, runs, tmp_path / name, *SHORT, "--model.optimizer", "sgd", *options))
        assert "momentum" in saved["optimizer_states"][0]["param_groups"][0]
        return {name: value for name, value in saved["state_dict"].items() if torch.is_tensor(value)}

    still = ["--model.learning_rates", "{encoder: 0}"]
    slow, fast = weights("a", *still), weights("b", *still, "--model.learning_rates.tasks.boundary", "1e-1")
    differing = {".".join(name.split(".")[:2]) for name in slow if not torch.equal(slow[name], fast[name])}
    assert "tasks.boundary" in differing
    assert not any(name.startswith("encoder") for name in differing)
    command = ["fit", *(p for c in tiny.mindshot for p in ("--config", c)), "--data.store", runs, *SHORT]
    assert "'tasks.boundary'" in refused(
        *command, "--trainer.default_root_dir", tmp_path / "c", "--model.learning_rates.boundary", 1
    )


def test_the_validation_split_is_decoded_and_scored_unless_it_was_fitted(tiny, trials, tmp_path):
    recipe = ["image-small", tiny.ridge[1]]
    decode = predict_command(fit(recipe, trials, tmp_path / "all"), trials, tmp_path / "no", "--split", "val")
    assert "fits_validation" in refused(*decode)
    spared = fit(recipe, trials, tmp_path / "spared", "--model.tasks.evidence.fits_validation", "false")
    results = evaluate(out := predict(spared, trials, tmp_path / "val", "--split", "val"), trials, tiny.text)
    names = {(trial.subject, trial.name) for trial in Store(trials).recordings("val")}
    assert {(line["subject"], line["stimulus"]) for line in lab.read_lines(out)} == names
    assert (results["split"], results["n_scored"], results["left_out"]) == ("val", len(names), {})
    assert "They are no test" in (out / "report.html").read_text()


def test_a_model_without_captions_gets_a_clip_score_and_the_mean_of_its_segmentation(tiny, runs, tmp_path):
    configs = [*tiny.mindshot, "ablations/no-caption"]
    checkpoint = fit(configs, runs, tmp_path / "run", "--data.samples_per_epoch", 1200)
    clip_text = json.dumps({"name": "clip_text", "embedder": {"name": "text", "model": tiny.text}})
    scores = evaluate(predict(checkpoint, runs, tmp_path / "out"), runs, tiny.text, clip_text)["overall"]
    assert scores["clip_text"]["value"] > scores["clip_text"]["floor"]
    three = [scores[f"segmentation_{name}"]["value"] for name in ("acc", "ari", "nmi")]
    assert scores["segmentation_mean"]["value"] == pytest.approx(sum(three) / 3)


@given(st.integers(2, 9), st.integers(1, 2), st.integers(0, 99), st.data())
def test_jitter_moves_a_cut_by_its_whole_shift_or_loses_it(n_scans, shift, seed, data):
    cut = data.draw(st.integers(1, n_scans - 1))
    places = {place for place in (cut - shift, cut + shift) if 0 < place < n_scans}
    moved = jittered(torch.tensor([cut]), n_scans, shift, seed).tolist()
    assert set(moved) <= places
    assert len(moved) == bool(places)
