"""Files that a release wrote must open, whole, in every later one. See docs/development.md."""

import json
import shutil

import pytest
from commands import cli, fit, predict
from lab import read_lines
from places import RELEASED

from fmri_decode.predictions import Decoded, read_predictions
from fmri_decode.store import Store

FOLDER = RELEASED / "1"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(FOLDER, tmp_path / "1")


def test_the_store(folder):
    assert json.loads(cli("inspect", folder / "store.h5", "--json")).items() >= EXPECTED["inspect"].items()
    store = Store(folder / "store.h5", "keyframe")
    run = store.recording(0)
    shown = store.stimuli[run.shots[1].stimulus]
    assert store.scans(run.subject, run.start, 1)[0].tolist() == EXPECTED["first_scan"]
    assert [shown.caption, len(store.motion(shown.motion)), list(store.picture(shown.picture).size)] == EXPECTED[
        "shown"
    ]


@pytest.mark.parametrize("name", EXPECTED["shots"])
def test_a_checkpoint_decodes_as_it_did(folder, name):
    (line,) = read_lines(
        predict(folder / f"{name}.ckpt", folder / "store.h5", folder / "out", "--model.renderer", "cards")
    )
    assert [[shot["duration"], shot["caption"]] for shot in line["shots"]] == EXPECTED["shots"][name]
    assert line.get("cut_probabilities", []) == pytest.approx(EXPECTED["cut_probabilities"][name], abs=2e-3)


def test_a_checkpoint_resumes(folder):
    assert fit(
        [],
        folder / "store.h5",
        folder / "run",
        "--ckpt_path",
        folder / "tasks.ckpt",
        "--trainer.max_epochs",
        2,
        "--trainer.max_steps",
        152,
    ).exists()


RECIPES = json.loads((FOLDER / "recipes" / "expected.json").read_text())


@pytest.mark.parametrize("suffix", [".ckpt", ""], ids=["checkpoint", "export"])
@pytest.mark.parametrize("recipe", RECIPES)
def test_a_recipe_decodes_as_it_did(folder, painters, recipe, suffix):
    # `image` names its tiny Stable Diffusion by folder. Decoding never runs it, so another one stands in.
    stand_ins = {name: {"model": painters.sd, "revision": None} for name in ("prompt", "vae") if recipe == "image"}
    options = ["--model.renderer", "cards", "--model.targets", json.dumps(stand_ins)]
    out = predict(folder / "recipes" / f"{recipe}{suffix}", folder / "recipes/phantom.h5", folder / "out", *options)
    shots = [shot for line in read_lines(out) for shot in line.get("shots", [line])]
    saved = [shot for line in read_predictions(out) for shot in Decoded.load(line.embeddings_in(out)).shots]
    for shot, decoded, expected in zip(shots, saved, RECIPES[recipe], strict=True):
        for key in ("duration", "caption", "caption_origin", "supported"):
            assert shot.get(key) == expected[key]
        assert shot["confidence"] == pytest.approx(expected["confidence"], abs=2e-3)
        for target, first_values in expected["embeddings"].items():
            assert decoded.embeddings[target].ravel()[:3].tolist() == pytest.approx(first_values, abs=1e-3)


@pytest.mark.parametrize("name", ["film.ckpt", "film"], ids=["checkpoint", "export"])
def test_a_film_of_format_2_decodes_as_it_did_alone_and_pooled(tmp_path, name):
    folder = shutil.copytree(FOLDER.with_name("2"), tmp_path / "2")
    for kind, expected in json.loads((folder / "expected.json").read_text()).items():
        out = predict(folder / name, folder / "film.h5", tmp_path / kind, *["--pool"] * (kind == "pooled"))
        shots = [shot for line in read_lines(out) for shot in line["shots"]]
        for shot, (*exact, confidence) in zip(shots, expected, strict=True):
            assert [shot[key] for key in ("duration", "caption", "caption_origin", "supported")] == exact
            assert shot["confidence"] == pytest.approx(confidence, abs=2e-3)


@pytest.mark.parametrize("preset", ["ridge", "image-small"])
@pytest.mark.parametrize("version", ["3", "4"])
def test_a_closed_form_model_of_a_later_format_decodes_as_it_did(folder, version, preset):
    released = FOLDER.with_name(version)
    out = predict(released / f"{preset}.ckpt", folder / "recipes/phantom.h5", folder / "out")
    shots = [shot for line in read_predictions(out) for shot in Decoded.load(line.embeddings_in(out)).shots]
    for shot, (caption, pixels) in zip(
        shots, json.loads((released / "expected.json").read_text())[preset], strict=True
    ):
        assert shot.caption == caption
        assert shot.embeddings["pixels"].ravel()[:3].tolist() == pytest.approx(pixels, abs=1e-3)


LATEST_RECIPES = json.loads((RELEASED / "4/recipes/expected.json").read_text())
STORES = {"sentences.h5": "4/recipes", "film.h5": "2", "phantom.h5": "1/recipes"}
CANDIDATES = ["A dog runs in snow.", "a red circle on the left", "A bus waits in town."]


@pytest.mark.parametrize(("case", "suffix"), [*((case, ".ckpt") for case in LATEST_RECIPES), ("image-small", "")])
def test_a_recipe_of_format_4_decodes_and_identifies_as_it_did(tmp_path, painters, case, suffix):
    (name, *pooled), expected = case.split(), LATEST_RECIPES[case]
    store = shutil.copy(RELEASED / STORES[expected["store"]] / expected["store"], tmp_path)
    (tmp_path / "candidates.txt").write_text("\n".join(CANDIDATES))
    stand_ins = {target: {"model": painters.sd, "revision": None} for target in ("prompt", "vae") if name == "image"}
    options = ["--model.renderer", "cards", "--model.targets", json.dumps(stand_ins), *["--pool"] * len(pooled)]
    model = RELEASED / "4/recipes" / f"{name}{suffix}"
    out = predict(model, store, tmp_path / "out", "--candidates", tmp_path / "candidates.txt", *options)
    shots = [shot for line in read_lines(out) for shot in line.get("shots", [line])]
    saved = [shot for line in read_predictions(out) for shot in Decoded.load(line.embeddings_in(out)).shots]
    for shot, decoded, was in zip(shots, saved, expected["shots"], strict=True):
        for key in ("duration", "caption", "caption_origin", "supported"):
            assert shot.get(key) == was[key]
        assert shot["confidence"] == pytest.approx(was["confidence"], abs=2e-3)
        assert shot.get("word_support") == pytest.approx(was["word_support"], abs=3e-3)
        assert [candidate["score"] for candidate in shot["candidates"]] == pytest.approx(was["candidates"], abs=1e-3)
        assert decoded.embeddings.keys() == was["embeddings"].keys()
        for target, first_values in was["embeddings"].items():
            assert decoded.embeddings[target].ravel()[:3].tolist() == pytest.approx(first_values, abs=1e-3)


def test_a_recipe_of_format_5_decodes_as_it_did(tmp_path):
    store = shutil.copy(RELEASED / "4/recipes/sentences.h5", tmp_path)
    out = predict(RELEASED / "5/sentences.ckpt", store, tmp_path / "out", "--model.renderer", "cards")
    shots = [shot for line in read_predictions(out) for shot in Decoded.load(line.embeddings_in(out)).shots]
    expected = json.loads((RELEASED / "5/expected.json").read_text())["shots"]
    for shot, (caption, pixels) in zip(shots, expected, strict=True):
        assert shot.caption == caption
        assert shot.embeddings["pixels"].ravel()[:3].tolist() == pytest.approx(pixels, abs=1e-3)


@pytest.mark.parametrize("name", ["runs.h5", "fold.h5"])
def test_a_store_of_format_2_and_its_view_read_as_they_did(name):
    store, expected = Store(RELEASED / "5" / name), json.loads((RELEASED / "5/expected.json").read_text())[name]
    for run, (*place, first_value) in zip(store.recordings(), expected, strict=True):
        assert [run.name, run.split, run.n_scans] == place
        assert store.scans("a", run.start, 1)[0, 0] == pytest.approx(first_value, abs=1e-3)
