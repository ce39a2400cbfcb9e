"""`adapt`, `export` and the Python API."""

import json
import re
import shutil

import lab
import nibabel as nib
import numpy as np
import pytest
import torch
from commands import cli, evaluate, fit, predict, refused
from PIL import Image
from places import ROOT
from safetensors import safe_open

from fmri_decode import Decoder
from fmri_decode.checkpoints.checkpoint import Checkpoint
from fmri_decode.errors import UserError


@pytest.fixture(scope="module")
def newcomer(tmp_path_factory):
    """A store of a third subject."""
    folder = tmp_path_factory.mktemp("newcomer")
    cli("prepare", "runs", lab.write_runs(folder, subjects=("new",), seed=5), "--out", folder / "new.h5")
    return folder / "new.h5"


def adapt(checkpoint, store, run, *options):
    cli("adapt", "--ckpt_path", checkpoint, "--data.store", store, "--trainer.default_root_dir", run, *options)
    return run / "checkpoints/best.ckpt"


def without_model(folder):
    return [line | {"model": None} for line in lab.read_lines(folder)]


@pytest.mark.parametrize("method", ["video-small", "ridge", "layer", "lora"])
@pytest.mark.slow
def test_a_new_subject_is_decoded_and_the_old_ones_are_unchanged(trained, runs, newcomer, tiny, tmp_path, method):
    is_neural = method in ("layer", "lora")
    parent = trained if is_neural else fit([method, tiny.mindshot[1]], runs, tmp_path / "parent")
    options = ["--lora_rank", 2 * (method == "lora"), *(["--trainer.max_epochs", 1] if is_neural else [])]
    child = adapt(parent, newcomer, tmp_path / "child", *options)
    before, after = (
        without_model(predict(model, runs, tmp_path / name)) for name, model in (("a", parent), ("b", child))
    )
    assert after == before
    found = evaluate(predict(child, newcomer, tmp_path / "new"), newcomer, tiny.text)
    assert found["overall"]["caption_accuracy"]["value"] > 0.8
    learned = [key for key, value in Checkpoint.read(child).weights.items() if "lora_B" in key and value.any()]
    assert bool(learned) == (method == "lora")
    assert "no new subject" in refused("adapt", "--ckpt_path", child, "--data.store", newcomer)


def test_a_newcomer_who_saw_other_classes_is_refused(runs, tiny, tmp_path, monkeypatch):
    parent = fit(["video-small", tiny.mindshot[1]], runs, tmp_path / "parent")
    monkeypatch.setattr(lab, "CAPTIONS", ("face", "shoe", "cup"))
    cli("prepare", "runs", lab.write_runs(tmp_path / "lab", ("new",), seed=7), "--out", store := tmp_path / "new.h5")
    assert "such as 'cup'" in refused(
        "adapt", "--ckpt_path", parent, "--data.store", store, "--trainer.default_root_dir", tmp_path
    )


def test_adapters_of_two_newcomers_stay_apart_and_resume(trained, newcomer, tmp_path):
    short = ["--lora_rank", 2, "--data.samples_per_epoch", 40, "--trainer.max_epochs", 1]
    first = adapt(trained, newcomer, tmp_path / "first", *short)
    cli(
        "prepare", "runs", lab.write_runs(tmp_path / "lab", ("later",), seed=6), "--out", later := tmp_path / "later.h5"
    )
    last = adapt(first, later, tmp_path / "second", *short).with_name("last.ckpt")
    cli("fit", "--ckpt_path", last, "--trainer.max_epochs", 2)
    a, b = (without_model(predict(model, newcomer, tmp_path / name)) for name, model in (("a", first), ("b", last)))
    assert a == b


@pytest.fixture(scope="module")
def study(tiny, tmp_path_factory):
    """A lab's folder, with a fit of `video-small`, its predictions and its export."""
    folder = tmp_path_factory.mktemp("study")
    cli("prepare", "runs", lab.write_runs(folder, ("a|<b>",)), "--out", folder / "s.h5")
    best = fit(["video-small", tiny.mindshot[1]], folder / "s.h5", folder / "run")
    evaluate(predict(best, folder / "s.h5", folder / "out"), folder / "s.h5", tiny.text)
    cli("export", "--ckpt_path", best, "--out", folder / "shared", "--scores", folder / "out")
    return folder


def test_the_api_gives_what_predict_does_from_any_form_of_the_scans(study):
    (line,) = lab.read_lines(study / "out")
    expected = [(s["onset"], s["duration"], s["caption"] or "", s["confidence"], s["supported"]) for s in line["shots"]]
    image = nib.load(path := study / "s0-5.nii.gz")
    masked = image.get_fdata()[nib.load(study / "mask0.nii.gz").get_fdata() > 0].T
    for source, scans in ((study / "run", path), (study / "shared", image), (str(study / "shared"), masked)):
        shots = Decoder.load(source).decode(scans)
        assert [(s.onset, s.duration, s.caption, s.confidence, s.supported) for s in shots] == expected


def test_the_api_refuses_scans_that_it_would_misread(study):
    decoder, values = Decoder.load(study / "shared"), nib.load(study / "s0-5.nii.gz").get_fdata()
    mistakes = {
        "another grid": {"scans": nib.Nifti1Image(values, np.eye(4))},
        r"Give \(n_scans, 22\)": {"scans": np.ones((22, 62))},
        "Leave out `session`": {"scans": values, "session": "x"},
        "no such file": {"scans": study / "absent.nii"},
        "TR of": {"scans": values, "tr": 1},
        "knows the subjects": {"scans": values, "subject": "x"},
    }
    for cause, arguments in mistakes.items():
        with pytest.raises(UserError, match=cause):
            decoder.decode(**arguments)


def test_the_manuals_lines_decode_trials_from_a_hub_name(tiny, tmp_path, monkeypatch):
    cli("prepare", "trials", lab.write_trials(tmp_path), "--out", store := tmp_path / "s.h5")
    best = fit(["image-small", tiny.mindshot[1]], store, tmp_path / "run")
    cli("export", "--ckpt_path", best, "--out", tmp_path / "shared")
    monkeypatch.setattr(
        "fmri_decode.pretrained.hub.snapshot", lambda name, *_: {"my-lab/decoder": tmp_path / "shared"}[name]
    )
    (shot,) = Decoder.load("my-lab/decoder").decode(np.load(tmp_path / "betas.npy")[:2], average=True)
    line = lab.read_lines(predict(tmp_path / "shared", store, tmp_path / "out"))[0]
    assert (shot.onset, shot.caption, shot.confidence) == (None, "a red square", line["confidence"])
    np.testing.assert_allclose(shot.picture, Image.open(tmp_path / "out" / line["image"]), atol=1)


def test_the_readmes_lines(study, monkeypatch, capsys):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.S)
    monkeypatch.chdir(study)
    shutil.copy("s0-5.nii.gz", "run-4_bold.nii.gz")
    exec(code, {})
    assert "house" in capsys.readouterr().out


def test_an_export_has_a_card_and_no_path_of_the_study(study, trained, runs, tmp_path):
    card = (study / "shared/README.md").read_text()
    assert r"| a\|\<b\> | 22 |" in card
    assert re.search(r"\| boundary_f1 \| [\d.]+ \|", card)
    assert str(study) not in card + (study / "shared/config.json").read_text()
    assert "not decoded by" in refused("export", "--ckpt_path", trained, "--out", tmp_path, "--scores", study / "out")
    cli("export", "--ckpt_path", trained, "--out", tmp_path / "neural")
    with safe_open(tmp_path / "neural/model.safetensors", "pt") as file:
        for name, value in Checkpoint.read(trained).weights.items():
            assert name.endswith("_extra_state") or torch.equal(file.get_tensor(name), value)
    a, b = (
        lab.read_lines(predict(model, runs, tmp_path / n)) for n, model in (("a", trained), ("b", tmp_path / "neural"))
    )
    assert a == b
    assert json.loads((tmp_path / "neural/config.json").read_text())["fmri_decode"]["version"] == 5
