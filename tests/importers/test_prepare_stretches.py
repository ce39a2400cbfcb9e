"""Splits in time through the command line: declared stretches, gaps, leaks, and validation that is cut by itself."""

import film_lab
import lab
import numpy as np
import pytest
from commands import cli, refused
from film_lab import TR, in_stretches, places, scans_of, write_viewings
from PIL import Image

from fmri_decode.datamodules.store_data import StoreDataModule
from fmri_decode.io.scans.volumes import Series
from fmri_decode.renderers.video import stills, write_video
from fmri_decode.splitting.overlap import own_overlap
from fmri_decode.store import Store

THREE_SPLITS = (("", 180, "train"), (180, 240, "val"), (240, "", "test"))


def prepare(folder, rows, lag=0, name="store.h5"):
    manifest = lab.write_table(folder / "runs.tsv", rows)
    cli("prepare", "runs", manifest, "--out", folder / name, "--lag", lag, "--overwrite")
    return Store(folder / name)


def refusal(folder, rows):
    return refused("prepare", "runs", lab.write_table(folder / "runs.tsv", rows), "--out", folder / "store.h5")


@pytest.mark.parametrize("lag", [0, 3, 4, 20])
def test_each_stretch_is_cleaned_alone_and_the_test_is_never_shortened(tmp_path, lag):
    store = prepare(tmp_path, in_stretches(write_viewings(tmp_path), *THREE_SPLITS), lag)
    film_lab.assert_splits_are_apart(store)
    assert places(store, "a") == places(store, "b")
    assert places(store, "a", "test") == [("1", 160, 200 - int(np.ceil(lag / TR)))]
    assert [run.name for run in store.recordings(subject="b")] == ["1@0s", "1@180s", "1@240s"]
    assert any(note.startswith("scans left out") for note in store.notes)
    raw = np.load(tmp_path / "a1.npy")
    for run in store.recordings(subject="a"):
        times = (run.source_offset + np.arange(run.n_scans)) * TR + lag
        shifted = np.stack([np.interp(times, np.arange(200) * TR, voxel) for voxel in raw.T], axis=1)
        np.testing.assert_allclose(scans_of(store, run), lab.cleaned(shifted), atol=1e-4)


def test_shots_count_from_the_start_of_their_stretch_and_a_straddling_one_leaves_training(tmp_path):
    rows = write_viewings(tmp_path, ["a"])
    events = [(0, 60, "one"), (60, 60, "two"), (120, 120, "long"), (240, 60, "last")]
    lab.write_table(
        tmp_path / "film1.tsv", [dict(zip(("onset", "duration", "caption"), e, strict=True)) for e in events]
    )
    store = prepare(tmp_path, in_stretches(rows, ("", 45, "val"), (45, 210, "train"), (210, "", "test")))
    assert places(store, "a") == [("1", 0, 30), ("1", 40, 80), ("1", 140, 200)]
    shots = [(store.caption(s.stimulus), s.onset, s.duration, s.first_scan) for s in store.recording(2).shots]
    assert shots == [("long", 0, 30, 0), ("last", 30, 60, 20)]


def test_nothing_in_one_stretch_touches_another_and_the_file_is_read_once(tmp_path, monkeypatch):
    rows = in_stretches(write_viewings(tmp_path, ["a"]), *THREE_SPLITS)
    before = prepare(tmp_path, rows, lag=4, name="before.h5")
    raw = np.load(tmp_path / "a1.npy")
    raw[162:] *= 3
    raw[180, 2] = np.nan
    np.save(tmp_path / "a1.npy", raw)
    reads, read = [], Series.read
    monkeypatch.setattr(Series, "read", lambda series: reads.append(series.path) or read(series))
    after = prepare(tmp_path, rows, lag=4)
    assert len(reads) == 1
    for index in (0, 1):
        np.testing.assert_allclose(*(scans_of(store, store.recording(index)) for store in (before, after)), atol=1e-4)


def test_stretches_keep_names_of_their_own(tmp_path):
    rows = [row | {"run": row["split"]} for row in in_stretches(write_viewings(tmp_path, ["a"]), *THREE_SPLITS)]
    store = prepare(tmp_path, rows)
    assert [(r.name, r.source_run, r.source_offset) for r in store.recordings("test")] == [("test", "test", 160)]


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ({"start": 170}, "overlaps the one on line 2"),
        ({"start": -1}, "negative"),
        ({"stop": 60}, "not after the start"),
        ({"start": "3:00"}, "not a number"),
        ({"start": 235}, "nothing is left"),
        ({"start": 239}, "fewer than 3 scans"),
        ({"bold": "b1.npy"}, "already has a run"),
    ],
)
def test_a_bad_stretch_is_named(tmp_path, cells, cause):
    rows = in_stretches(write_viewings(tmp_path)[:1], *THREE_SPLITS)
    rows[1] |= cells
    message = refusal(tmp_path, rows)
    assert cause in message
    assert "line 3" in message


def test_a_stop_past_the_end_of_the_file(tmp_path):
    assert "ends at 300 s" in refusal(tmp_path, in_stretches(write_viewings(tmp_path), (0, 300_000, "train")))


def test_a_trimmed_copy_of_training_time_cannot_be_tested(tmp_path):
    rows = in_stretches(write_viewings(tmp_path, ["a"]), *THREE_SPLITS[:2])
    np.save(tmp_path / "copy.npy", np.load(tmp_path / "a1.npy")[50:90])
    rows.append(rows[0] | {"run": "2", "bold": "copy.npy", "events": "", "stop": "", "split": "test"})
    assert "is in two splits" in refusal(tmp_path, rows)


def test_one_video_may_be_in_two_splits_at_different_times_or_scored_apart(tmp_path):
    colours = np.random.default_rng(0).integers(0, 255, (6, 3)).tolist()
    write_video(tmp_path / "film.mp4", stills([Image.new("RGB", (16, 16), tuple(c)) for c in colours], [5] * 6))
    a, b = (row | {"video": "film.mp4"} for row in write_viewings(tmp_path, n_scans=[20]))
    rows = in_stretches([a], ("", 15, "train")) + in_stretches([b], (15, "", "test"))
    assert len(prepare(tmp_path, rows, name="apart.h5").select()) == 2
    assert "the video film.mp4" in refusal(tmp_path, [rows[0] | {"stop": ""}, rows[1] | {"split": "val"}])
    store = prepare(tmp_path, [rows[0] | {"stop": ""}, rows[1]])
    assert own_overlap(store, "runs").seconds == {("b", "1"): [(0, 15)]}


def test_a_model_knows_which_stretches_it_has_met(tmp_path):
    rows = write_viewings(tmp_path, ["a"])
    store = prepare(tmp_path, in_stretches(rows, *THREE_SPLITS), lag=4)
    provenance = StoreDataModule(str(store.path)).provenance
    assert not provenance.overlap(store, "test").recordings
    earlier = prepare(tmp_path, in_stretches(rows, (100, 130, "test")), lag=4, name="earlier.h5")
    assert provenance.overlap(earlier, "test").recordings == {("a", "1")}
    assert provenance.overlap(
        prepare(tmp_path, in_stretches(rows, ("", "", "test")), name="whole.h5"), "test"
    ).recordings


@pytest.mark.parametrize("n_scans", [(300,), (160, 140)])
def test_validation_is_cut_from_the_end_of_one_or_two_training_runs(tmp_path, n_scans):
    store = prepare(tmp_path, [row | {"split": "train"} for row in write_viewings(tmp_path, n_scans=n_scans)])
    film_lab.assert_splits_are_apart(store)
    assert places(store, "a") == places(store, "b")
    ((run, first, stop),) = places(store, "a", "val")
    assert (run, stop) == (str(len(n_scans)), n_scans[-1])
    assert abs(stop - first - 30) <= 4


def test_a_film_under_other_names_and_after_another_lead_is_cut_at_the_same_shot(tmp_path):
    a, b = (row | {"split": "train"} for row in write_viewings(tmp_path, n_scans=[220]))
    film_lab.write_events(tmp_path / "film1.tsv", 200)
    film_lab.write_events(tmp_path / "late.tsv", 200, lead=20)
    np.save(tmp_path / "a1.npy", np.load(tmp_path / "a1.npy")[:200])
    store = prepare(tmp_path, [a, b | {"run": "other", "events": "late.tsv"}])
    film_lab.assert_splits_are_apart(store)
    assert places(store, "b", "val")[0][1] - places(store, "a", "val")[0][1] == 20


@pytest.mark.parametrize(("n_scans", "n_tested"), [((300,), 60), ((150, 150), 150)])
def test_one_or_two_runs_with_no_split_column(tmp_path, n_scans, n_tested):
    store = prepare(tmp_path, write_viewings(tmp_path, n_scans=n_scans))
    film_lab.assert_splits_are_apart(store)
    assert [run.split for run in store.recordings(subject="a")].count("val") == 1
    ((_, first, stop),) = places(store, "a", "test")
    assert stop == n_scans[0]
    assert abs(stop - first - n_tested) <= 4


def test_three_training_runs_give_a_whole_one_to_validation(tmp_path):
    store = prepare(tmp_path, [row | {"split": "train"} for row in write_viewings(tmp_path, n_scans=[60] * 3)])
    assert places(store, "a") == [("1", 0, 60), ("2", 0, 60), ("3", 0, 60)]
    assert len(store.select("val", subject="a")) == 1


def test_a_run_too_short_to_cut_is_kept_whole_with_a_note(tmp_path):
    store = prepare(tmp_path, [row | {"split": "train"} for row in write_viewings(tmp_path, ["a"], [24])])
    assert places(store, "a") == [("1", 0, 24)]
    assert any("too short to cut" in note for note in store.notes)


def test_only_a_new_viewer_may_train_without_labels(tmp_path):
    a, b = write_viewings(tmp_path)
    rows = in_stretches([a], ("", 240, "train"), (240, "", "test"))
    store = prepare(tmp_path, rows + in_stretches([b | {"events": ""}], (30, 240, "train")), name="new.h5")
    assert [(r.name, r.split, r.source_offset, r.n_scans) for r in store.recordings(subject="b")] == [
        ("1@30s", "train", 20, 140)
    ]
    assert any("`adapt`" in note and note.endswith(": b") for note in store.notes)
    unlabelled = rows[0] | {"run": "2", "bold": "b1.npy", "events": ""}
    assert "nothing says what was shown" in refusal(tmp_path, [*rows, unlabelled])
