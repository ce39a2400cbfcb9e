"""Groups, runs, the user's folds, folds by subject and cross-decoding, and the copies that could defeat them."""

import shutil

import lab
import null_designs
import numpy as np
import pandas as pd
import pytest
from commands import cli, refused
from film_lab import plan_folds, write_viewings
from hypothesis import given, settings
from hypothesis import strategies as st
from null_designs import N_VOXELS, balanced, trials
from PIL import Image, ImageDraw
from places import RELEASED
from scipy import interpolate, signal

from fmri_decode.datamodules.store_data import StoreDataModule
from fmri_decode.errors import UserError
from fmri_decode.splitting.overlap import own_overlap
from fmri_decode.store import Recording, Stimulus, Store, StoredShot, VoxelLayout, create_store
from fmri_decode.store.views import write_view
from fmri_decode.workflows.sources import Source


def imported(frame, folder, seed=0, **options):
    return Source(frame, options).open(folder / "store.h5", seed, for_folds=False)


def class_trials(n_trials=120, n_classes=4, **columns):
    rng = np.random.default_rng(0)
    return trials(rng, balanced(rng, n_trials, n_classes), rng.normal(size=(n_trials, N_VOXELS)), 1, **columns)


def splits_by(field, recordings):
    return pd.DataFrame(map(vars, recordings)).groupby(field).split.agg(set)


@settings(max_examples=10, deadline=None)
@given(st.sampled_from(["group", "run", "session"]), st.integers(5, 12), st.integers(0, 99))
def test_rows_that_share_a_group_run_or_session_share_a_split(tmp_path_factory, column, n_values, seed):
    values = np.random.default_rng(seed).permutation(120) % n_values
    store = imported(class_trials(**{column: values}), tmp_path_factory.mktemp("groups"), seed)
    for recordings in (list(store.recordings()), *plan_folds(store, "trials", 3).folds):
        splits = splits_by(column, recordings)
        assert (splits.map(len) == 1).all()
        assert set.union(*splits) == {"train", "val", "test"}


def test_a_group_that_is_declared_in_two_splits_is_refused(tmp_path):
    with pytest.raises(UserError, match="line 62: the group 0 is in two splits"):
        imported(class_trials(group=np.arange(120) % 6, split=np.repeat(["train", "test"], 60)), tmp_path)


def test_a_group_of_runs_is_never_cut_in_time(tmp_path):
    rows = [row | {"group": int(row["run"]) % 3} for row in write_viewings(tmp_path, n_scans=[60] * 6)]
    cli("prepare", "runs", lab.write_table(tmp_path / "runs.tsv", rows), "--out", tmp_path / "s.h5")
    for fold in plan_folds(Store(tmp_path / "s.h5"), "runs", 3).folds:
        assert (splits_by("group", fold).map(len) == 1).all()
    with pytest.raises(UserError, match="only 3 stimuli, runs or groups"):
        plan_folds(Store(tmp_path / "s.h5"), "runs", 4)


def test_the_users_own_folds_are_kept(tmp_path):
    store = imported(class_trials(fold=np.arange(120) % 3 + 9), tmp_path)
    assert {trial.fold for trial in store.recordings("test")} == {"9"}
    folds = plan_folds(store, "trials", None).folds
    assert [[t.fold for t in fold if t.split == "test"] for fold in folds] == [
        [name] * 40 for name in ("9", "10", "11")
    ]
    with pytest.raises(UserError, match="the column `fold` names 3"):
        plan_folds(store, "trials", 4)


@pytest.mark.parametrize("seed", range(4))
def test_a_drawn_test_has_each_class_in_proportion(tmp_path, seed):
    store = imported(class_trials(80, 4), tmp_path, seed)
    assert sorted(store.caption(t.shots[0].stimulus) for t in store.recordings("test")) == sorted(
        2 * null_designs.CLASSES[:4]
    )


def test_alike_neighbours_are_held_out_as_whole_blocks(tmp_path):
    store = imported(null_designs.correlated_blocks(np.random.default_rng(0), 0)[0], tmp_path)
    rows = [trial.start for trial in store.recordings("test")]
    assert rows == list(range(rows[0], rows[0] + len(rows)))
    assert rows[0] % 6 == len(rows) % 6 == 0


def test_a_picture_saved_twice_stays_in_one_split(tmp_path):
    frame = null_designs.pictures_saved_twice(np.random.default_rng(0), 0)[0].sort_index()
    store = imported(frame, tmp_path)
    for recordings in (list(store.recordings()), *plan_folds(store, "trials", 3).folds):
        splits = [trial.split for trial in recordings]
        assert splits[::2] == splits[1::2]
        assert splits.count("test") >= 20
    declared = frame.assign(split=["train", "test"] * 100)
    with pytest.raises(UserError, match="is in two splits"):
        imported(declared, tmp_path)
    assert imported(declared, tmp_path, true_repeats=True).select("test")


def test_pictures_that_differ_a_little_are_no_copies(tmp_path):
    pictures = [Image.new("RGB", (64, 64), "grey") for _ in range(48)]
    for number, picture in enumerate(pictures):
        picture.paste(["red", "green", "blue"][number % 3], (x := 3 * (number // 3), 20, x + 8, 28))
    store = imported(class_trials(48).assign(image=pictures), tmp_path)
    assert not any("look like copies" in note for note in store.notes)


def test_words_on_a_large_screen_are_no_copies_but_a_smaller_jpeg_is(tmp_path):
    pictures = [Image.new("RGB", (1024, 768), "grey") for _ in range(7)]
    for word, picture in zip(null_designs.CLASSES[:7], pictures, strict=True):
        ImageDraw.Draw(picture).text((512, 384), word, "black", anchor="mm", font_size=40)
    pictures[0].resize((640, 480)).save(tmp_path / "copy.jpg")
    store = imported(class_trials(8).assign(image=[*pictures, tmp_path / "copy.jpg"]), tmp_path)
    assert [note[-3:] for note in store.notes if "look like copies" in note] == [": 1"]


@pytest.mark.parametrize("tr", [1.0, 1.2, 2.0, 3.0])
@pytest.mark.parametrize("method", ["linear", "cubic", "fourier"])
def test_a_run_resampled_to_another_tr_is_no_test(tmp_path, tr, method):
    rows = [row | {"split": "train"} for row in write_viewings(tmp_path, ["a"], [200] * 3)]
    bold = 100 + null_designs.drifting(np.random.default_rng(0), 200, 0.4)
    for run in (2, 3):
        np.save(tmp_path / f"a{run}.npy", 100 + null_designs.drifting(np.random.default_rng(run), 200, 0.4))
    np.save(tmp_path / "a1.npy", bold)
    times = np.arange(200) * 1.5
    if method == "fourier":
        copy = signal.resample(bold, round(300 / tr))
    else:
        copy = interpolate.interp1d(times, bold, method, axis=0)(np.arange(0, times[-1], tr))
    np.save(tmp_path / "copy.npy", copy)
    rows.append(rows[0] | {"run": "9", "bold": "copy.npy", "tr": tr, "split": "test"})
    assert "is in two splits" in refused(
        "prepare", "runs", lab.write_table(tmp_path / "r.tsv", rows), "--out", tmp_path / "s.h5"
    )


def test_a_plug_ins_store_is_searched_for_copies_too(tmp_path):
    betas = np.random.default_rng(0).normal(size=(12, N_VOXELS))
    betas[[8, 11]] = 2 * betas[:2] + 1
    with create_store(tmp_path / "s.h5", {"importer": "theirs"}) as writer:
        writer.add_subject("a", VoxelLayout((N_VOXELS,), np.arange(N_VOXELS)))
        writer.add_scans("a", betas)
        writer.stimuli.append(Stimulus("cat", ("cat",)))
        for row, split in enumerate(["train"] * 7 + ["val"] * 2 + ["test"] * 3):
            shots = (StoredShot(0, 0, 0, 1, 0),)
            writer.recordings.append(Recording("a", str(row), split, row, 1, None, shots))
    assert own_overlap(Store(tmp_path / "s.h5"), "trials").recordings == {("a", "11")}
    assert [sample.name for sample in StoreDataModule(str(tmp_path / "s.h5")).held_out("val")] == ["7"]


def test_folds_by_subject_test_each_person_whole_and_train_on_the_others(tmp_path):
    frame = pd.concat([class_trials(20, subject=name, stimulus=np.arange(20)) for name in "abc"])
    frame["betas"] = list(np.random.default_rng(1).normal(size=(60, N_VOXELS)))
    for name, fold in zip(
        "abc", plan_folds(imported(frame, tmp_path), "trials", None, by_subject=True).folds, strict=True
    ):
        assert dict(splits_by("subject", fold)) == {s: {"test"} if s == name else {"train", "val"} for s in "abc"}


def test_cross_decoding_may_test_the_stimuli_of_training_but_not_its_scans(tmp_path):
    frame = class_trials(40, stimulus=np.arange(40) % 20, split=np.repeat(["train", "test"], 20))
    with pytest.raises(UserError, match="the stimulus 0 is in two splits"):
        imported(frame, tmp_path)
    assert len(imported(frame, tmp_path, cross_decode=True).select("test")) == 20
    with pytest.raises(UserError, match="the recording, or a copy"):
        imported(frame.assign(betas=[*frame.betas[:39], 2 * frame.betas[0]]), tmp_path, cross_decode=True)


def test_folds_take_no_room_and_follow_their_store(tmp_path):
    (folder := tmp_path / "a").mkdir()
    rows = write_viewings(folder, ["a"], [400])
    np.save(folder / "a1.npy", 100 + np.random.default_rng(0).normal(size=(400, 2000)))
    cli("prepare", "runs", lab.write_table(folder / "runs.tsv", rows), "--out", folder / "s.h5")
    store = Store(folder / "s.h5")
    folds = plan_folds(store, "runs", 10).folds
    assert (
        sum(run.n_scans for fold in folds for run in fold if run.split == "test") == store.whole_recordings()[0].n_scans
    )
    for number, fold in enumerate(folds):
        write_view(store, folder / f"folds/{number}.h5", fold, [])
    assert sum(path.stat().st_size for path in folder.glob("folds/*")) < store.path.stat().st_size / 5
    moved = shutil.move(folder, tmp_path / "b")
    assert list(Store(f"{moved}/folds/3.h5").recordings()) == folds[3]
    (tmp_path / "b/s.h5").unlink()
    assert "which is gone" in refused("inspect", tmp_path / "b/folds/3.h5")


@pytest.mark.parametrize("path", ["2/film.h5", "1/recipes/phantom.h5"])
def test_a_released_store_gives_folds_that_keep_their_scans_apart(path):
    store = Store(RELEASED / path)
    assert store.version == 1
    assert all(run.signal == run.keys[0] for run in store.recordings())
    tested = [r for fold in plan_folds(store, "runs", 3).folds for r in fold if r.split == "test"]
    assert sum(run.n_scans for run in tested) == sum(run.n_scans for run in store.recordings(kind="runs"))
