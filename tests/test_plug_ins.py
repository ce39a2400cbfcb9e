"""Other people's code, added as the manual says."""

import re
import subprocess
import sys

import numpy as np
import pytest
import torch
from commands import cli, fit, fit_command, predict, refused
from lab import read_lines
from places import ROOT
from processes import CLIPPING, gradients, record, succeed

from fmri_decode import Decoder
from fmri_decode.errors import UserError
from fmri_decode.evaluation.pair import Pair, Shown


@pytest.fixture(scope="module")
def example_site(tmp_path_factory):
    """A folder in which the example package is installed."""
    site = tmp_path_factory.mktemp("site")
    options = ["--no-deps", "--no-build-isolation", "--no-index", "--target", site]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, ROOT / "examples/plug-in"], check=True)
    return site


@pytest.mark.slow
def test_an_installed_package_adds_a_data_set_and_a_closed_form_method(example_site, tmp_path, monkeypatch):
    assert "invalid choice" in refused("prepare", "npz")
    monkeypatch.syspath_prepend(example_site)
    assert "SUBJECT.npz" in cli("prepare", "--help")
    rng, categories = np.random.default_rng(0), ["a face", "a house", "a chair"] * 10
    for subject, n_voxels in (("01", 20), ("02", 25)):
        betas = np.tile(rng.normal(size=(3, n_voxels)), (10, 1)) + 0.2 * rng.normal(size=(30, n_voxels))
        splits = ["train"] * 18 + ["val"] * 6 + ["test"] * 6
        np.savez(tmp_path / subject, betas=betas, category=categories, split=splits)
    store = tmp_path / "study.h5"
    cli("prepare", "npz", tmp_path, "--out", store)

    method = ["--model.encoder", "none", "--model.tasks.centroid", "{}", "--model.renderer", "none"]
    lines = read_lines(predict(fit([], store, tmp_path / "run", *method), store, tmp_path / "out"))
    decoded = {(line["subject"], line["stimulus"]): line["caption"] for line in lines}
    assert decoded == {(subject, f"trial-{n}"): categories[n] for subject in ("01", "02") for n in range(24, 30)}


@pytest.mark.slow
def test_an_installed_package_adds_an_encoder_and_a_task(example_site, tiny, runs, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(example_site)
    assert "word_count" in cli("modules")
    added = ["--model.encoder", "{name: tanh, width: 8}", "--model.tasks.word_count", "{}"]
    best = fit(tiny.mindshot, runs, tmp_path / "run", *added)
    assert "n_words" in read_lines(predict(best, runs, tmp_path / "out"))[0]["shots"][0]

    # A batch of three is divided unevenly, so that a loss with the wrong weight gives other gradients.
    short = ["--data.batch_size", 3, "--trainer.max_steps", 1, "--trainer.limit_val_batches", 1]
    short += ["--model.tasks", "{boundary: null, caption: null, align: null}", "--trainer.accelerator", "cpu"]
    for ranks in (1, 2):
        hook = record(CLIPPING, tmp_path / f"gradients-{ranks}", gradients)
        succeed(fit_command(tiny.mindshot, runs, tmp_path / str(ranks), *added, *short), hook, ranks=ranks)
    torch.testing.assert_close(*(torch.load(tmp_path / f"gradients-{ranks}/0-0.pt") for ranks in (1, 2)))


def test_the_manuals_metric():
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/plug-ins.md").read_text(), re.S)
    exec(next(code for code in blocks if "LengthMetric" in code), names := {})
    shots = [Shown("s/1", "1", 1, ("ab",), caption="a"), Shown("s/2", "2", 1, ("abcdef",), caption="abcdef")]
    found = names["LengthMetric"]()([Pair("s", shot.unit, [shot]) for shot in shots])["length_gap"]
    assert (found["value"], found["floor"]) == (0.5, 4.5)


def test_the_manuals_lines_attach_the_predictor_to_a_plain_module():
    (code,) = (
        c for c in re.findall(r"```python\n(.*?)```", (ROOT / "docs/plug-ins.md").read_text(), re.S) if "ShotBound" in c
    )
    setup, step, use = code.split("\n\n")[1:]
    torch.manual_seed(0)
    names = {"encoder": torch.nn.Linear(6, 64), "your_loss": 0}
    exec(code.split("\n\n")[0] + "\n" + setup, names)
    optimizer = torch.optim.Adam([*names["encoder"].parameters(), *names["predictor"].parameters()], 0.005)
    for _ in range(60):
        shown = torch.randint(2, (16, 3)).repeat_interleave(torch.tensor([2, 3, 3])[torch.randperm(3)], dim=1)
        names |= {"scans": shown[..., None] - 0.5 + 0.05 * torch.randn(16, 8, 6), "cuts": shown.diff() != 0}
        exec(step, names)
        optimizer.zero_grad()
        names["loss"].backward()
        optimizer.step()
    names["run"] = torch.tensor([0.5] * 3 + [-0.5] * 5)[:, None].expand(8, 6)
    exec(use, names)
    torch.testing.assert_close(torch.stack(names["shots"]), names["encoder"](names["run"][[0, 7]]))


def test_raw_scans_are_refused_where_the_importer_cleans_in_its_own_way(tiny, webvid, tmp_path):
    decoder = Decoder.load(fit(tiny.ridge, webvid, tmp_path))
    with pytest.raises(UserError, match="`prepare webvid` cleans scans in its own way"):
        decoder.decode(np.zeros((10, 4)))
