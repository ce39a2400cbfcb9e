"""`decode-cli experiment`, through the real command and its worker processes."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
import torch
import yaml
from commands import call, cli, refused
from PIL import Image

import fmri_decode
from fmri_decode.evaluation.tables.published import published_tables

IDEA = Path(__file__).parents[2] / "examples/segmenter/my_idea.py"
CUTS_ONLY = {
    "model.tasks.caption": None,
    "model.renderer": "cards",
    "trainer.max_steps": 4,
    "trainer.log_every_n_steps": 1,
}


def write(folder, **experiment):
    (path := folder / "experiment.yaml").write_text(
        yaml.safe_dump(json.loads(json.dumps(experiment, default=str)), sort_keys=False)
    )
    return path


def cells_of(out):
    return pd.read_csv(out / "cells.csv").set_index(["method", "seed"])


def n_steps(log):
    return log.count("] done in ") + log.count("] FAILED")


@pytest.fixture(scope="module")
def study(tiny, runs, tmp_path_factory):
    """An experiment with a method of each sort, and the log of its first run."""
    folder = tmp_path_factory.mktemp("experiment")
    shutil.copy(IDEA, folder)
    network = {"config": tiny.mindshot, "options": CUTS_ONLY}
    methods = {
        "=ridge_1 & co": {"config": tiny.ridge, "options": {"model.renderer": "none"}},
        "net": network,
        "jitter": network
        | {"config": [*tiny.mindshot, "ablations/jitter-1"], "predict": {"options": {"model.renderer": None}}},
        "idea": network
        | {
            "options": CUTS_ONLY | {"model.tasks.boundary.segmenter": {"name": "conv"}},
            "per_subject": True,
            "stages": [{}, {}],
        },
        "broken": network | {"options": CUTS_ONLY | {"model.encoder.width": -1}},
    }
    metrics = ["shots", {"name": "captions", "embedder": {"model": tiny.text}}]
    tables = {"main": {"scores": {"boundary_f1": "F1", "caption_accuracy": "Right"}}, "each": {"by_subject": True}}
    file = write(
        folder,
        plugins=["my_idea.py"],
        data={"lab": runs},
        methods=methods,
        seeds=[0, 1],
        metrics=metrics,
        tables=tables,
    )
    status, _, log = call(["experiment", file, "--out", folder / "out", "--jobs", 1])
    assert status == 1, log
    return file, folder / "out", log


def test_each_cell_is_scored_and_a_failed_one_stops_no_other(study):
    _, out, log = study
    results, cells = pd.read_csv(out / "results.csv", dtype={"subject": str}), cells_of(out)
    assert list(results) == ["data", "method", "seed", "subject", "score", "value"]
    assert set(results.method) == {"'=ridge_1 & co", "net", "jitter", "idea"}
    assert set(results.subject) == {"all", "01", "2"}
    own = json.loads((out / cells.folder["net", 1] / "metrics.json").read_text())["subjects"]["01"]["boundary_f1"]
    assert results.query(
        "method == 'net' and seed == 1 and subject == '01' and score == 'boundary_f1'"
    ).value.item() == pytest.approx(own["value"])
    assert "broken on lab will fail" in log
    assert str(failed_log := out / cells.fits["broken", 0] / "log.txt") in log
    assert "option width" in failed_log.read_text()


def test_variants_share_their_fit_and_stages_start_from_each_other(study):
    _, out, _ = study
    fits = cells_of(out).fits
    assert fits["jitter", 0] == fits["net", 0] != fits["net", 1]
    for subject, fit in zip(["01", "2"], fits["idea", 0].split(), strict=True):
        entry = torch.load(out / fit / "checkpoints/best.ckpt")["fmri_decode"]
        assert list(entry["info"]["n_voxels"]) == [subject]
        assert entry["record"]["plug_ins"]["segmenter conv"].startswith("sha256-")
        assert "Took " in (out / fit / "log.txt").read_text()


def test_the_tables_have_spreads_dashes_and_tests(study):
    _, out, _ = study
    results = (
        pd.read_csv(out / "results.csv").query("subject == 'all' and score == 'boundary_f1'").groupby("method").value
    )
    rows = {line.split(" | ")[0][2:]: line for line in (out / "tables/main.md").read_text().splitlines() if "|" in line}
    assert f"{results.mean()['net']:.3f} ± {results.std()['net']:.3f}" in rows["net"]
    assert rows["net"].endswith("| - |"), "a model without captions has a dash, and the others keep the column"
    assert "**" in rows[results.mean().idxmax().replace("'=ridge_1 & co", "=ridge_1 \\& co")]
    assert rows["broken"] == "| broken | - | - |"
    assert r"{=ridge\_1 \& co}" in (latex := (out / "tables/main.tex").read_text())
    assert r"\toprule" in latex and r"F1 $\uparrow$" in latex and "{Floor}" in latex
    tests = (
        pd.read_csv(out / "tables/main.csv").query("score == 'boundary_f1' and subject == 'all'").set_index("method")
    )
    assert tests.difference["idea"] == pytest.approx(results.mean()["idea"] - results.mean()["'=ridge_1 & co"])
    assert "| idea | 01 |" in (out / "tables/each.md").read_text()


def test_the_figures_are_on_white_and_say_how_they_were_chosen(study):
    _, out, _ = study
    for name in ("examples-lab", "curves-lab"):
        assert (out / f"figures/{name}.pdf").read_bytes().startswith(b"%PDF")
        assert Image.open(out / f"figures/{name}.png").convert("RGB").getpixel((0, 0)) == (255, 255, 255)
    assert "drawn at random" in (out / "figures/examples-lab.txt").read_text()


def test_repeating_runs_only_what_changed(study, tmp_path):
    file, out, _ = study
    command, before = ["experiment", file, "--out", out, "--jobs", 1, "--only", "net", "idea"], cells_of(out)
    assert n_steps(call(command)[2]) == 0
    (file.parent / "my_idea.py").write_text(IDEA.read_text().replace("hidden: int = 16", "hidden: int = 8"))
    try:
        status, _, log = call([*command, "--seeds", 0])
        assert (status, n_steps(log)) == (0, 5), "two stages for each of two subjects, and their test"
        assert cells_of(out).fits["net", 0] == before.fits["net", 0]
        assert cells_of(out).fits["idea", 0] != before.fits["idea", 0]
    finally:
        shutil.copy(IDEA, file.parent)
        assert n_steps(call(command)[2]) == 0
    assert "holds real results" in refused(*command, "--rehearse")


def test_finished_cells_need_no_fits_and_no_cache(study, tmp_path):
    file, out, _ = study
    copy = shutil.copytree(out, tmp_path / "out", ignore=shutil.ignore_patterns("fits", "cache"))
    assert n_steps(call(["experiment", file, "--out", copy, "--only", "net", "idea"])[2]) == 0
    assert (copy / "results.csv").read_text() == (out / "results.csv").read_text()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": [0]}, "seed: there is no such key"),
        ({"seeds": [1, 1]}, "given twice"),
        ({"methods": {"a": {"config": "ridg"}}}, "ridg: no such file or preset"),
        ({"methods": {"a": {"grid": {"model.learning_rate": [1]}}}}, "choose_by"),
        ({"methods": {"a": {"options": {"data": {"store": "x"}}}}}, "sets data.store itself"),
        ({"methods": {"a": {"grid": {f"x{n}": [0, 1] for n in range(30)}, "choose_by": "x"}}}, "the limit is 10,000"),
        ({"tables": {"t": {"methods": ["b"]}}}, "tables.t.methods names 'b'"),
        ({"data": {"lab": "gone.h5"}}, "needs the store"),
    ],
)
def test_a_mistake_in_the_file_is_named(runs, tmp_path, change, message):
    file = write(tmp_path, **{"data": {"lab": runs}, "methods": {"a": {"config": "ridge"}}} | change)
    assert message in refused("experiment", file, "--out", tmp_path / "out")


@pytest.mark.slow
def test_a_grid_is_chosen_on_each_folds_validation_and_only_the_winner_is_tested(tiny, trials, tmp_path):
    grid = {"model.tasks.evidence.dimensions": [1, 8]}
    methods = {"tuned": {"config": ["image-small", tiny.ridge[1]], "grid": grid, "choose_by": "pixcorr"}}
    file = write(tmp_path, data={"lab": {"store": trials, "folds": 2}}, methods=methods, metrics=["pixels"])
    results = fmri_decode.experiment(file, out := tmp_path / "out")
    assert not results.failures
    assert results.scores.query("score == 'pixcorr' and subject == 'all'").value.item() > 0
    scored = [json.loads(path.read_text()) for path in out.glob("decoded/*/metrics.json")]
    assert sorted(one["split"] for one in scored) == ["test", "val", "val", "val", "val"]
    grids = pd.read_csv(out / "grids.csv")
    assert sorted(grids.validation) == pytest.approx(
        sorted(s["overall"]["pixcorr"]["value"] for s in scored if s["split"] == "val")
    )
    for (_, fold), fit in zip(grids.groupby("fold"), cells_of(out).fits.item().split(), strict=True):
        assert fold.validation[fold.won].item() == fold.validation.max()
        task = torch.load(out / fit / "checkpoints/best.ckpt")["fmri_decode"]["config"]["model"]["tasks"]["evidence"]
        assert task["fits_validation"]
        assert [task["dimensions"]] == list(json.loads(fold.options[fold.won].item()).values())


@pytest.mark.slow
def test_a_stopped_experiment_goes_on_to_the_scores_of_an_unbroken_one(tiny, runs, tmp_path):
    options = CUTS_ONLY | {"trainer.max_steps": 300, "trainer.max_epochs": 100, "data.samples_per_epoch": 400}
    file = write(
        tmp_path, data={"lab": runs}, methods={"net": {"config": tiny.mindshot, "options": options}}, metrics=["shots"]
    )
    process = subprocess.Popen(
        [sys.executable, "-m", "fmri_decode", "experiment", file, "--out", out := tmp_path / "out"]
    )
    while not any(out.glob("fits/*/run.jsonl")):
        assert process.poll() is None
        time.sleep(0.05)
    assert "--status" in refused("experiment", file, "--out", out)
    os.kill(process.pid, signal.SIGTERM)
    assert process.wait(60) == 128 + signal.SIGTERM
    for folder in (out, tmp_path / "whole"):
        cli("experiment", file, "--out", folder)
    (record,) = out.glob("fits/*/run.jsonl")
    assert [json.loads(line)["from_step"] > 0 for line in record.read_text().splitlines()] == [False, True]
    fits = [torch.load(next(folder.glob("fits/*/checkpoints/best.ckpt"))) for folder in (out, tmp_path / "whole")]
    torch.testing.assert_close(fits[0]["state_dict"], fits[1]["state_dict"], atol=0, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize(("paper", "n_tables"), [("mindshot", 14), ("synmind", 1)])
def test_a_papers_experiment_is_rehearsed_with_no_data_and_no_download(paper, n_tables, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "no-models"))
    cli("experiment", paper, "--out", "out", "--rehearse")
    tables = [path for path in tmp_path.glob("out/tables/*.md") if not path.stem.endswith("-tests")]
    assert len(tables) == n_tables
    for path in tables:
        rows = [line.replace("SPICE", "") for line in path.read_text().splitlines() if line.startswith("|")]
        # Only SPICE, the last column of Table 14, is not rehearsed.
        assert not any("| - |" in (row[:-4] if path.stem == "table-14" else row) for row in rows), path
    written = [*tmp_path.glob("out/*.csv"), *tmp_path.glob("out/tables/*"), *tmp_path.glob("out/figures/*.txt")]
    assert all("REHEARSAL" in path.read_text() for path in written)

    # With the real test sets' names on these scores, each published row finds its table.
    if paper == "synmind":
        for path in tmp_path.glob("out/decoded/*/metrics.json"):
            path.write_text(
                json.dumps(json.loads(path.read_text()) | {"test_set": {"importer": "nsd"}, "changed_protocols": []})
            )
        (tmp_path / "out/results.csv").unlink()
        cli("experiment", paper, "--out", "out", "--rehearse")
        of_pictures = [row for row in published_tables()["nsd"]["rows"].values() if "cider" not in row["scores"]]
        assert tables[0].read_text().count("(published)") == len(of_pictures) == 16
