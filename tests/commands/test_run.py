"""`decode-cli run`: folds, regions and resuming."""

import json
from collections import Counter

import cinema
import lab
import numpy as np
import processes
import pytest
import torch
from commands import cli, refused

from fmri_decode.store import Store
from fmri_decode.workflows.training import lightning_cli


def command(source, out, tiny, *options):
    return ["run", source, "--out", out, "--config", tiny.mindshot[1], "--metrics", "identification", *options]


def results(folder):
    return json.loads((folder / "metrics.json").read_text())


@pytest.mark.slow
def test_folds_in_time_test_each_scan_once_and_resume(tiny, tmp_path, monkeypatch):
    cinema.write_film(tmp_path, tiny.text, viewers="ab")
    manifest = cinema.write_manifest(tmp_path / "runs.tsv", "ab", {"train": (0, cinema.N_SCANS)})
    arguments, fits = command(manifest, out := tmp_path / "out", tiny, "--lag", 0, "--folds", 3), []

    def stopped_at_the_second_fit(step, options, run=lightning_cli.run):
        fits.extend([options.merged()["data"]["store"]] * (step.name == "fit"))
        if step.name == "fit" and len(fits) == 2:
            raise OSError("the disk is full")
        run(step, options)

    monkeypatch.setattr(lightning_cli, "run", stopped_at_the_second_fit)
    assert "disk is full" in refused(*arguments)
    assert "with other folds" in refused(*arguments[:-1], 4)
    cli(*arguments)
    assert fits == [str(out / f"fold-{number}/store.h5") for number in (1, 2, 2, 3)]
    tested = Counter(
        (line["subject"], round(line.get("start", 0) / cinema.TR) + scan)
        for line in lab.read_lines(out)
        for scan in range(len(line["cut_probabilities"]) + 1)
    )
    assert tested == {(viewer, scan): 1 for viewer in "ab" for scan in range(cinema.N_SCANS)}
    found = results(out)
    by_fold = [scores["rank_accuracy"]["value"] for scores in found["folds"]["scores"]]
    assert (found["folds"]["by"], len(by_fold), found["left_out"]) == ("time", 3, {})
    assert found["overall"]["rank_accuracy"]["value"] == pytest.approx(np.mean(by_fold), abs=0.01)
    assert results(out / "pooled")["overall"]["rank_accuracy"]["value"] > np.mean(by_fold) > 0.6
    assert not list(out.rglob("*.mp4"))

    cli("evaluate", out, "--store", out / "store.h5", "--metrics", "identification")
    assert results(out) == found
    assert 'href="pooled/report.html"' in (out / "report.html").read_text()
    assert "not cut from" in refused("evaluate", out, "--store", out / "fold-1/store.h5")
    (out / "fold-2/store.h5").replace(out / "fold-1/store.h5")
    assert "fitted on other folds" in refused(*arguments)
    lab.edit_table(tmp_path / "events.tsv", 3, caption="something else")
    assert "with other data" in refused(*arguments)


@pytest.mark.slow
def test_folds_by_stimulus_with_another_preset(trials, tiny, tmp_path):
    cli(
        "run",
        trials,
        "--out",
        tmp_path,
        "--config",
        "ridge",
        "--config",
        tiny.mindshot[1],
        "--folds",
        3,
        "--metrics",
        "pixels",
    )
    assert sorted(line["stimulus"] for line in lab.read_lines(tmp_path)) == sorted(
        s.name for s in Store(trials).stimuli
    )
    assert results(tmp_path)["folds"]["by"] == "stimulus"
    assert results(tmp_path)["overall"]["pixcorr"]["value"] > 0.9
    assert not (tmp_path / "pooled").exists()


@pytest.mark.slow
def test_a_launchers_processes_share_the_folds(trials, tiny, tmp_path):
    options = ["--config", "ridge", "--config", tiny.mindshot[1], "--folds", 3, "--metrics", "pixels"]
    cli("run", trials, "--out", tmp_path / "one", *options)
    hook = processes.record("fmri_decode.workflows.run:write_view", tmp_path / "folds", fold_number)
    printed = processes.succeed(["run", trials, "--out", tmp_path / "two", *options], hook, ranks=2)
    folds = {path.stem: torch.load(path) for path in (tmp_path / "folds").iterdir()}
    assert folds == {"0-0": 0, "1-0": 1, "0-1": 2}
    assert results(tmp_path / "two")["overall"] == results(tmp_path / "one")["overall"]
    assert printed.count("report.html") == 1
    files = [{p.relative_to(folder).parts[:3] for p in folder.glob("fold-*/*/*")} for folder in tmp_path.glob("???")]
    assert files[0] == files[1]


def fold_number(store, out, *_):
    return int(out.parent.name.removeprefix("fold-")) - 1


@pytest.mark.slow
def test_regions_are_decoded_apart_and_compared(tiny, tmp_path):
    manifest = cinema.write_film(tmp_path, tiny.text, viewers="a", noise=1)
    scans = np.load(tmp_path / "a.npy")
    scans[:, 40:] = np.random.default_rng(0).normal(100, 1, (len(scans), 20))
    np.save(tmp_path / "a.npy", scans)
    np.save(tmp_path / "atlas.npy", np.repeat([1, 0, 2], [35, 5, 20]))
    lab.write_table(tmp_path / "atlas.tsv", [{"index": 1, "name": "cortex"}, {"index": 2, "name": "../<b>skull"}])
    cli(*command(manifest, out := tmp_path / "out", tiny, "--lag", 0, "--rois", tmp_path / "atlas.npy"))
    cortex, skull = sorted((out / "regions").iterdir(), key=lambda folder: folder.name != "cortex")
    assert [Store(folder / "store.h5").subjects["a"].n_voxels for folder in (cortex, skull)] == [35, 20]
    assert results(cortex)["overall"]["rank_accuracy"]["value"] > 0.8
    assert results(skull)["overall"]["rank_accuracy"]["p"] > 0.05
    assert "Region ../&lt;b&gt;skull" in (out / "report.html").read_text()
    assert r"| rank_accuracy | ../\<b\>skull | (all voxels) | -0." in (out / "regions.md").read_text()


@pytest.mark.slow
def test_mistakes_are_refused_and_do_not_block_the_retry(manifest, runs, tiny, tmp_path):
    out = tmp_path / "out"
    mistakes = {
        "no column `bold`": [manifest.with_name("s0-1.tsv")],
        "is no BIDS folder": [manifest.parent],
        "--lag is for": [runs, "--lag", 0],
        "sets --data.store itself": [manifest, "--data.store", runs],
        "no such file or preset": [manifest, "--config", "vdieo"],
        "folds": [manifest, "--folds", 1],
        "has no option": [manifest, "--model.tasks.evidence.size", 1],
    }
    for cause, (source, *options) in mistakes.items():
        assert cause in refused(*command(source, out, tiny, *options))
    assert "not an empty folder" in refused(*command(manifest, manifest.parent, tiny))
    cli(*command(manifest, out, tiny, "--folds", 5))
    assert sorted(line["run"] for line in lab.read_lines(out)) == ["01", "02", "03", "04", "05"]
    assert results(out)["overall"]["rank_accuracy"]["value"] > 0.95
