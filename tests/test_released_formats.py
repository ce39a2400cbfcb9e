"""Files that a release wrote must open, whole, in every later one. See docs/development.md."""

import json
import shutil
from pathlib import Path

import pytest
from commands import cli, fit, predict
from lab import read_lines

from fmri_decode.store import Store

FOLDER = Path(__file__).parent / "released" / "1"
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
