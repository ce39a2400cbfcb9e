"""A network that starts from ridge decodes as the preset `ridge` does, until it is trained."""

import numpy as np
import pytest
import torch
from commands import cli, fit, fit_command, predict
from processes import ENGINES, succeed

from fmri_decode.checkpoints.checkpoint import Checkpoint
from fmri_decode.predictions import Decoded, read_predictions

UNTRAINED = ["--trainer.max_steps", 1, "--model.ridge_rate", 0, "--model.learning_rate", 1e-12]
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


@pytest.mark.slow
@pytest.mark.parametrize("engine", ENGINES)
def test_two_processes_start_as_one(tiny, runs, by_ridge, tmp_path, engine):
    options = [*UNTRAINED, *NO_WRITER, "--trainer.accelerator", "cpu"]
    succeed(fit_command([*tiny.mindshot, *ENGINES[engine]], runs, tmp_path / "run", *options), ranks=2)
    torch.testing.assert_close(decoded(tmp_path / "run", runs, tmp_path / "out"), by_ridge, atol=1e-3, rtol=0)
    assert set(Checkpoint.read(tmp_path / "run").weights["ridge._extra_state"]) == {"text"}
