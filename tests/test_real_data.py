"""Real BOLD with real pretrained weights. The long fits are in benchmarks/."""

import pytest
from commands import cli, evaluate, fit, predict
from lab import read_lines


@pytest.fixture(scope="module")
def haxby(real_data, tmp_path_factory):
    store = tmp_path_factory.mktemp("haxby") / "haxby.h5"
    assert "530 voxels" in cli("prepare", "runs", real_data / "haxby/runs.tsv", "--lag", 0, "--out", store)
    return store


def test_ridge_on_haxby_is_well_above_the_floor(haxby, tmp_path):
    out = predict(fit(["ridge"], haxby, tmp_path / "run"), haxby, tmp_path / "out")
    accuracy = evaluate(out, haxby)["overall"]["caption_accuracy"]
    assert accuracy["floor"] == pytest.approx(0.40, abs=0.01)
    assert accuracy["value"] > 0.55


@pytest.mark.slow
def test_mindshot_small_runs_on_haxby_with_its_own_models(haxby, tmp_path):
    best = fit(["mindshot-small"], haxby, tmp_path / "run", "--trainer.max_steps", 3)
    assert best.stat().st_size < 200e6, "the frozen language model alone has 540 MB"
    lines = read_lines(predict(best, haxby, tmp_path / "out"))
    assert [line["run"] for line in lines] == ["8", "9"]
    assert sum(shot["duration"] for shot in lines[0]["shots"]) == 121 * 2.5
