"""A network that starts from ridge decodes as the preset `ridge` does, until it is trained."""

import lab
import numpy as np
import pytest
import torch
from commands import cli, fit, fit_command, predict
from PIL import Image
from processes import ENGINES, succeed

from fmri_decode.checkpoints.checkpoint import Checkpoint
from fmri_decode.predictions import Decoded, read_predictions

UNTRAINED = ["--trainer.max_steps", 1, "--model.learning_rate", 1e-12]
NO_WRITER = ["--model.tasks.caption", "null"]


def decoded(checkpoint, store, out, target="text"):
    """Give each subject's embeddings, by scan or by trial."""
    lines, found = read_predictions(predict(checkpoint, store, out, "--model.renderer", "none")), {}
    for line in lines:
        found.setdefault(line.subject, []).append(Decoded.load(line.embeddings_in(out)).embeddings_by_scan(target))
    return {subject: np.concatenate(rows) for subject, rows in found.items()}


@pytest.fixture(scope="module")
def by_ridge(tiny, runs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ridge")
    return decoded(fit(tiny.ridge, runs, folder / "run"), runs, folder / "out")


def test_each_subject_starts_as_ridge(tiny, runs, by_ridge, tmp_path):
    start = fit(tiny.mindshot, runs, tmp_path / "run", *UNTRAINED, *NO_WRITER)
    assert len(by_ridge) == 2
    torch.testing.assert_close(decoded(start, runs, tmp_path / "out"), by_ridge, atol=1e-3, rtol=0)


@pytest.mark.parametrize("way", ["adapt", "init_from"])
def test_a_later_subject_starts_as_ridge(tiny, runs, by_ridge, tmp_path, way):
    parent = fit(tiny.mindshot, runs, tmp_path / "parent", *UNTRAINED, *NO_WRITER, "--data.subjects", "[01]")
    if way == "adapt":
        cli("adapt", "--ckpt_path", parent, "--data.store", runs, "--trainer.default_root_dir", tmp_path, *UNTRAINED)
    else:
        fit(tiny.mindshot, runs, tmp_path / "child", *UNTRAINED, *NO_WRITER, "--init_from", parent)
    child = tmp_path if way == "adapt" else tmp_path / "child"
    np.testing.assert_allclose(decoded(child, runs, tmp_path / "out")["2"], by_ridge["2"], atol=1e-3)


def test_tokens_start_as_ridge(tiny, trials, tmp_path):
    presets = ["synmind-small", tiny.mindshot[1]]
    start = fit(presets, trials, tmp_path / "run", *UNTRAINED, "--model.tasks.semantic.output", "regressed")
    tokens = ["--model.targets.text", "{output: tokens, n_tokens: 16}", "--model.tasks.ridge.targets", "[text]"]
    ridge = fit(tiny.ridge, trials, tmp_path / "ridge", *tokens, "--model.renderer", "none")
    found, expected = decoded(start, trials, tmp_path / "a"), decoded(ridge, trials, tmp_path / "b")
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("lacks", ["validation", "captions"])
def test_a_subject_with_less_data_than_the_others_is_still_decoded(tiny, tmp_path, lacks):
    rows = lab.read_table(lab.write_trials(tmp_path))
    betas = np.load(tmp_path / "betas.npy")
    np.save(tmp_path / "b.npy", betas[:, ::-1] + np.random.default_rng(0).normal(0, 0.05, betas.shape))
    others = [
        row | {"subject": "b", "betas": "b.npy"} for row in rows if lacks != "validation" or row["split"] != "val"
    ]
    if lacks == "captions":
        for row in others:
            shifted = np.array(Image.open(tmp_path / row["image"])) + np.uint8(3)
            row |= {"caption": "", "labels": "", "image": f"b{row['image']}"}
            Image.fromarray(shifted).save(tmp_path / row["image"])
    manifest = lab.write_table(tmp_path / "both.tsv", rows + others)
    cli("prepare", "trials", manifest, "--true_repeats", "--out", store := tmp_path / "s.h5")
    found = decoded(fit(tiny.mindshot, store, tmp_path / "run", *UNTRAINED, *NO_WRITER), store, tmp_path / "out")
    own, other = ((found[name] - found[name].mean(axis=0)).ravel() for name in ("01", "b"))
    assert np.corrcoef(own, other)[0, 1] > 0.7
    assert other.std() > 0.3 * own.std()


def test_a_head_that_the_parent_lacks_trains_at_the_full_rate(tiny, trials, tmp_path):
    parent = fit(tiny.mindshot, trials, tmp_path / "a", *UNTRAINED, *NO_WRITER, "--model.tasks.align.targets", "[text]")
    heads = [
        Checkpoint.read(
            fit(tiny.mindshot, trials, tmp_path / name, *NO_WRITER, "--init_from", parent, *options)
        ).weights
        for name, options in {"still": UNTRAINED, "moved": ["--trainer.max_steps", 1]}.items()
    ]
    moved = {
        t: (heads[0][k := f"tasks.align.heads.to_{t}.1.weight"] - heads[1][k]).abs().max() for t in ("text", "image")
    }
    assert moved["image"] == pytest.approx(0.003, rel=0.1)
    assert moved["text"] < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("engine", ENGINES)
def test_two_processes_start_as_one(tiny, runs, by_ridge, tmp_path, engine):
    options = [*UNTRAINED, *NO_WRITER, "--trainer.accelerator", "cpu"]
    succeed(fit_command([*tiny.mindshot, *ENGINES[engine]], runs, tmp_path / "run", *options), ranks=2)
    torch.testing.assert_close(decoded(tmp_path / "run", runs, tmp_path / "out"), by_ridge, atol=1e-3, rtol=0)
    assert set(Checkpoint.read(tmp_path / "run").weights["ridge._extra_state"]["codes"]) == {"text"}
