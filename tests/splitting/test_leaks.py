"""Films that are watched twice and recordings that are processed twice never raise a headline score."""

import json

import lab
import nibabel as nib
import numpy as np
import pytest
from commands import cli, evaluate, fit, predict, refused
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage, signal, stats

from fmri_decode.renderers.video import stills, write_video
from fmri_decode.splitting.audit.copies import copies_in, sketch_of
from fmri_decode.splitting.groups import Candidate, assign_splits
from fmri_decode.store import Store

GRID = (6, 6, 6)
PROCESSING = {
    "scaled": lambda bold: bold * 1.001,
    "z-scored": lambda bold: stats.zscore(signal.detrend(bold, axis=0)),
    "smoothed in time": lambda bold: ndimage.gaussian_filter1d(bold, 1, axis=0),
    "averaged over three scans": lambda bold: ndimage.uniform_filter1d(bold, 3, axis=0),
    "shifted by half a scan": lambda bold: (bold[1:] + bold[:-1]) / 2,
    "Savitzky-Golay": lambda bold: signal.savgol_filter(bold, 9, 2, axis=0),
    "with its last scan but ten dropped": lambda bold: 1.001 * np.delete(bold, -10, axis=0),
    "smoothed in space": lambda b: ndimage.gaussian_filter(b.reshape(-1, *GRID), (0, 1, 1, 1)).reshape(b.shape),
    "without its global signal": lambda bold: bold - bold.mean(axis=1, keepdims=True),
}


def viewing(seed, noise=1.0, n_scans=120, scans_per_shot=5):
    """Every viewing has the same response, which changes at once with each shot."""
    response = np.random.default_rng(0).normal(size=(n_scans // scans_per_shot, 216)).repeat(scans_per_shot, axis=0)
    return 100 + response + noise * np.random.default_rng([1, seed]).normal(size=response.shape)


def write_run(folder, name, captions, lead=4, **cells):
    rng = np.random.default_rng(list(name.encode()))
    np.save(folder / f"{name}.npy", 100 + rng.normal(size=(5 * len(captions) + 12, 7)))
    events = [{"onset": lead + 10 * shot, "duration": 10, "caption": text} for shot, text in enumerate(captions)]
    lab.write_table(folder / f"{name}.tsv", events)
    return {"subject": "a", "run": name, "bold": f"{name}.npy", "events": f"{name}.tsv", "tr": 2} | cells


def prepare(folder, rows, *options, name="store.h5"):
    cli("prepare", "runs", lab.write_table(folder / "runs.tsv", rows), "--out", folder / name, "--overwrite", *options)
    return Store(folder / name)


def film(number, n_shots=6):
    return [f"scene {shot} of film {number}" for shot in range(n_shots)]


@given(st.sampled_from(list(PROCESSING)), st.integers(0, 50), st.integers(0, 999))
def test_a_processed_part_of_a_run_is_recognised(processing, first, seed):
    runs = [viewing(seed + number) for number in range(3)]
    (copy, *_) = copies_in(sketch_of(PROCESSING[processing](runs[1][first : first + 70])), list(map(sketch_of, runs)))
    assert copy.original == 1
    assert abs(copy.offset - first) <= 5


@given(st.sampled_from([0.05, 0.3, 1, 3]), st.sampled_from([5, 8, 20]), st.integers(0, 999))
def test_a_true_repeat_is_no_copy(noise, scans_per_shot, seed):
    first, second = (sketch_of(viewing(seed + number, noise, scans_per_shot=scans_per_shot)) for number in range(2))
    assert not list(copies_in(second, [first]))


def test_real_runs_are_no_copies_of_each_other_but_a_brief_overlap_is(real_data):
    rows = lab.read_table(real_data / "haxby" / "runs.tsv")
    volumes = [nib.load(real_data / "haxby" / row["bold"]).get_fdata().reshape(-1, 121).T for row in rows]
    runs = [run[:, volumes[0].std(axis=0) > 0] for run in volumes]
    band = signal.butter(5, [0.01, 0.08], "bandpass", fs=0.4, output="sos")
    for version in (runs, [signal.sosfiltfilt(band, run, axis=0) for run in runs]):
        sketches = list(map(sketch_of, version))
        assert not any(any(copies_in(sketch, sketches[:number])) for number, sketch in enumerate(sketches))
    for run in runs:
        assert any(copies_in(sketch_of(stats.zscore(run[55:])), [sketch_of(run[:65])]))


@given(
    st.lists(st.tuples(st.sampled_from("ab"), st.integers(0, 9), st.sets(st.integers(0, 30), max_size=2)), min_size=1),
    st.integers(0, 9),
)
def test_a_draw_parts_nothing_that_is_linked_and_leaves_everyone_training_data(rows, seed):
    candidates = [Candidate(who, str(name), None, dict.fromkeys(keys, ""), "") for who, name, keys in rows]
    splits = assign_splits(candidates, seed)
    owners = {}
    for candidate, split in zip(candidates, splits, strict=True):
        assert all(owners.setdefault(key, split) == split for key in (candidate.name, *candidate.exclusive))
    assert {c.subject for c, split in zip(candidates, splits, strict=True) if split == "train"} == {r[0] for r in rows}
    assert assign_splits(candidates[::-1], seed) == splits[::-1]


def test_a_processed_copy_is_refused_in_one_store_and_left_out_in_another(tmp_path, tiny):
    rows = [write_run(tmp_path, f"r{n}", film(n, 20), split=split) for n, split in enumerate(("train", "val", "test"))]
    model = fit(tiny.ridge, prepare(tmp_path, rows).path, tmp_path / "run")
    np.save(tmp_path / "copy.npy", stats.zscore(np.load(tmp_path / "r0.npy")[20:90]))
    copy = write_run(tmp_path, "r9", film(9, 10), split="test") | {"bold": "copy.npy"}
    manifest = lab.write_table(tmp_path / "both.tsv", [*rows, copy])
    assert "is in two splits" in refused("prepare", "runs", manifest, "--out", tmp_path / "both.h5")
    cli("prepare", "runs", manifest, "--out", tmp_path / "both.h5", "--true_repeats")
    other = prepare(tmp_path, [rows[2], copy], name="other.h5").path
    results = evaluate(predict(model, other, tmp_path / "out", "--model.renderer", "none"), other, tiny.text)
    assert results["left_out"] == {"used in training or validation": ["a/r9"]}


def test_a_rescaled_trial_cannot_be_in_another_split(tmp_path):
    manifest = lab.write_trials(tmp_path)
    betas = np.load(tmp_path / "betas.npy")
    betas[0] = 1.001 * betas[-1] + 3
    np.save(tmp_path / "betas.npy", betas)
    assert "is in two splits" in refused("prepare", "trials", manifest, "--out", tmp_path / "store.h5")


@pytest.mark.parametrize(("seed", "n_shots"), [(0, 6), (1, 3), (2, 2)])
def test_viewings_of_a_film_are_drawn_together_and_a_localiser_still_splits(tmp_path, seed, n_shots):
    rows = [write_run(tmp_path, f"r{run}", film(run % 4, n_shots), lead=4 + run) for run in range(8)]
    splits = [run.split for run in prepare(tmp_path, rows, "--seed", seed).recordings()]
    assert splits[:4] == splits[4:]
    assert set(splits) == {"train", "val", "test"}
    rows = [write_run(tmp_path, f"r{run}", film(0)) for run in range(7)] + [write_run(tmp_path, "r7", film(1, 9))]
    assert sorted(run.split for run in prepare(tmp_path, rows).recordings()) == ["test", *["train"] * 6, "val"]


def test_a_video_that_was_encoded_again_is_the_same_film(tmp_path):
    rows = []
    for run in range(8):
        blocks = np.random.default_rng(run % 4).integers(0, 250, (5, 2, 2, 3), np.uint8) + np.uint8(2 * (run // 4))
        frames = [
            Image.fromarray(frame).resize((32 + 16 * (run // 4),) * 2, Image.Resampling.NEAREST) for frame in blocks
        ]
        write_video(tmp_path / f"{run}.mp4", stills(frames, [3] * 5))
        rows.append(write_run(tmp_path, f"r{run}", [""]) | {"events": "", "video": f"{run}.mp4"})
    splits = [run.split for run in prepare(tmp_path, rows).recordings()]
    assert splits[:4] == splits[4:]


def test_declared_shots_that_training_showed_are_scored_apart(tmp_path, tiny):
    rows = [write_run(tmp_path, f"r{n}", film(n, 10), split=split) for n, split in enumerate(("train", "val"))]
    tests = [
        write_run(tmp_path, "mixed", film(0, 10)[2:8] + film(5), 6, split="test"),
        write_run(tmp_path, "again", film(0, 10), split="test"),
    ]
    model = fit(tiny.ridge, prepare(tmp_path, rows + tests).path, tmp_path / "run")
    for store in (tmp_path / "store.h5", prepare(tmp_path, tests, name="other.h5").path):
        out = predict(model, store, tmp_path / store.stem, "--model.renderer", "none")
        # What training showed must still be known once the folder has been rendered again.
        redrawn = tmp_path / f"{store.stem}-redrawn"
        cli("render", out, "--ckpt_path", model, "--out", redrawn, "--model.renderer", "none")
        out = redrawn
        # A decoder that is right wherever training showed the film, and nowhere else.
        lines = lab.read_lines(out)
        for line, run in zip(
            lines,
            sorted(Store(store).recordings("test"), key=lambda r: [x["run"] for x in lines].index(r.name)),
            strict=True,
        ):
            true = [(shot, Store(store).caption(shot.stimulus)) for shot in run.shots]
            line["shots"] = [
                {"onset": s.onset, "duration": s.duration, "caption": text if "film 0" in text else "no"}
                for s, text in true
            ]
        (out / "predictions.jsonl").write_text("\n".join(map(json.dumps, lines)))
        results = evaluate(out, store, tiny.text)
        assert (results["n_scored"], results["overall"]["caption_accuracy"]["value"]) == (1, 0)
        assert results["seen_in_training"]["overall"]["caption_accuracy"]["value"] == pytest.approx(80 / 90)
        assert "film that training showed" in (out / "report.html").read_text()
    assert "trained or validated on" in refused("test", "--ckpt_path", model, "--data.store", store)
    only = prepare(tmp_path, tests[1:], name="only.h5").path
    assert (
        evaluate(predict(model, only, tmp_path / "only", "--model.renderer", "none"), only, tiny.text)["overall"] == {}
    )
