"""Cross-validation: each scan is tested once, and nothing of a fold's test part reaches its training."""

from collections import Counter

import film_lab
import lab
import numpy as np
import pytest
import studies
from commands import cli
from film_lab import in_stretches, places, plan_folds, scans_of, write_viewings
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from fmri_decode.datamodules.store_data import StoreDataModule
from fmri_decode.errors import UserError
from fmri_decode.importers.manifest.runs import prepare_runs
from fmri_decode.renderers.video import stills, write_video
from fmri_decode.store import OWN_CAPTIONS, Store
from fmri_decode.store.annotations import Annotation, annotation_file
from fmri_decode.store.views import write_view


def whole_store(folder, rows, lag=0, name="whole.h5"):
    prepare_runs(lab.write_table(folder / "runs.tsv", rows), folder / name, lag=lag, for_folds=True)
    return Store(folder / name)


def fold_stores(store, folder, n_folds, scheme, kind="runs"):
    plan = plan_folds(store, kind, n_folds)
    assert (plan.scheme, len(plan.folds)) == (scheme, n_folds)
    paths = [folder / f"{store.path.stem}-{fold}.h5" for fold in range(n_folds)]
    for fold, path in enumerate(paths):
        write_view(store, path, plan.folds[fold], [])
    return list(map(Store, paths))


def count_scans(runs):
    return Counter((r.subject, r.source_run, r.source_offset + scan) for r in runs for scan in range(r.n_scans))


def assert_each_is_tested_once(store, folds, kind="runs"):
    tested = [run for fold in folds for run in fold.recordings("test")]
    assert count_scans(tested) == count_scans(store.recordings(kind=kind))
    names = [name for fold in folds for name in {run.name for run in fold.recordings("test")}]
    assert len(names) == len(set(names))
    assert all(fold.select("val") and fold.select("train") for fold in folds)


@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(
    n_scans=st.lists(st.integers(140, 260), min_size=1, max_size=2),
    n_folds=st.integers(3, 6),
    lag=st.sampled_from([0, 4]),
    is_divided=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_folds_in_time(tmp_path_factory, n_scans, n_folds, lag, is_divided, seed):
    folder = tmp_path_factory.mktemp("folds")
    rows = write_viewings(folder, n_scans=n_scans, seed=seed)
    if is_divided:
        rows = in_stretches(rows, ("", 90, "train"), (105, "", "test"))
    store = whole_store(folder, rows, lag)
    assert {run.split for run in store.recordings()} == {"train"}
    folds = fold_stores(store, folder, n_folds, "time")
    assert_each_is_tested_once(store, folds)
    share = sum(run.n_scans for run in store.recordings()) / n_folds
    for fold in folds:
        film_lab.assert_splits_are_apart(fold)
        assert places(fold, "a") == places(fold, "b")
        assert abs(sum(run.n_scans for run in fold.recordings("test")) - share) <= 2 * 16
        for run in fold.recordings(subject="a") if lag == 0 else ():
            raw = np.load(folder / f"a{run.source_run}.npy")[run.source_offset :][: run.n_scans]
            np.testing.assert_allclose(scans_of(fold, run), lab.cleaned(raw), atol=1e-3)


def test_test_time_does_not_influence_training_values(tmp_path):
    rows = write_viewings(tmp_path, ["a"])
    before = fold_stores(whole_store(tmp_path, rows, lag=4), tmp_path, 3, "time")[1]
    ((_, first, stop),) = places(before, "a", "test")
    raw = np.load(tmp_path / "a1.npy")
    raw[first : stop + 3] += 20 * np.random.default_rng(1).random(raw[first : stop + 3].shape)
    np.save(tmp_path / "a1.npy", raw)
    after = fold_stores(whole_store(tmp_path, rows, lag=4, name="changed.h5"), tmp_path, 3, "time")[1]
    for index in before.select("train") + before.select("val"):
        np.testing.assert_allclose(*(scans_of(fold, fold.recording(index)) for fold in (before, after)), atol=1e-4)


def test_a_model_of_one_fold_has_met_the_other_folds_only(tmp_path):
    store = whole_store(tmp_path, write_viewings(tmp_path), lag=4)
    folds = fold_stores(store, tmp_path, 3, "time")
    provenance = StoreDataModule(str(folds[0].path)).provenance
    assert [bool(provenance.overlap(fold, "test").recordings) for fold in folds] == [False, True, True]
    assert provenance.overlap(store, "train").recordings


def test_a_localiser_in_one_fixed_order_is_divided_by_run(tmp_path):
    rows = [row | {"events": "blocks.tsv"} for row in write_viewings(tmp_path, n_scans=[80] * 6)]
    lab.write_table(tmp_path / "blocks.tsv", [{"onset": 15 * i, "duration": 9, "caption": i} for i in range(8)])
    store = whole_store(tmp_path, rows)
    folds = fold_stores(store, tmp_path, 3, "run")
    assert_each_is_tested_once(store, folds)
    assert all(Counter(r.split for r in f.recordings(subject="b")) == {"train": 3, "val": 1, "test": 2} for f in folds)


def test_two_folds_of_two_runs_cut_their_validation(tmp_path):
    store = whole_store(tmp_path, write_viewings(tmp_path, n_scans=[120, 120]))
    folds = fold_stores(store, tmp_path, 2, "run")
    assert_each_is_tested_once(store, folds)
    for fold in folds:
        film_lab.assert_splits_are_apart(fold)


def test_one_film_under_many_names_is_divided_in_time(tmp_path):
    rows = [row | {"run": f"film-{row['subject']}"} for row in write_viewings(tmp_path, "abc")]
    for fold in fold_stores(whole_store(tmp_path, rows), tmp_path, 3, "time"):
        film_lab.assert_splits_are_apart(fold)
        assert len({run.name for run in fold.recordings("test")}) == 1


def test_adjoining_stretches_under_their_own_names_are_not_independent_runs(tmp_path):
    rows = in_stretches(write_viewings(tmp_path), ("", 150, "x"), (150, "", "y"))
    store = whole_store(tmp_path, [row | {"run": row["split"]} for row in rows])
    assert plan_folds(store, "runs", 2).scheme == "time"


def test_a_picture_that_recurs_leaves_the_training_time(tmp_path):
    rows = write_viewings(tmp_path, ["a"])
    Image.new("RGB", (8, 8), "red").save(tmp_path / "red.png")
    for shot in (2, 25):
        lab.edit_table(tmp_path / "film1.tsv", shot, stim_file="red.png")
    store = whole_store(tmp_path, rows)
    folds = fold_stores(store, tmp_path, 4, "time")
    assert_each_is_tested_once(store, folds)
    assert folds[0].pictures_in("test") == [0]
    assert all(sum(bool(fold.pictures_in(split)) for split in ("train", "val", "test")) == 1 for fold in folds)


def test_repeats_of_a_video_are_cut_alike_and_keep_its_frames(tmp_path):
    colours = np.random.default_rng(0).integers(0, 255, (10, 3)).tolist()
    write_video(tmp_path / "film.mp4", stills([Image.new("RGB", (16, 16), tuple(c)) for c in colours], [12] * 10))
    rows = [row | {"events": "shots.tsv", "video": "film.mp4"} for row in write_viewings(tmp_path, "a", [80, 80])]
    lab.write_table(tmp_path / "shots.tsv", [{"onset": 12 * i, "duration": 12, "caption": i} for i in range(10)])
    store = whole_store(tmp_path, rows)
    folds = fold_stores(store, tmp_path, 5, "time")
    assert_each_is_tested_once(store, folds)
    assert places(folds[1], "a", "test") == [("1", 16, 32), ("2", 16, 32)]
    assert folds[1].motion(3)[0].tobytes() == store.motion(3)[0].tobytes()


def test_trials_are_divided_by_stimulus_and_keep_what_was_shown(tmp_path):
    cli("prepare", "trials", lab.write_trials(tmp_path), "--out", path := tmp_path / "trials.h5")
    labels = {"given": "", "captions": {"keyframe": "a square"}, "model": "m", "revision": "r"}
    lines = [Annotation(stimulus="", picture_key=key, **labels) for key in Store(path).picture_keys.tolist()]
    annotation_file(path, "keyframe").parent.mkdir()
    annotation_file(path, "keyframe").write_text("".join(f"{line.model_dump_json()}\n" for line in lines))
    store = Store(path, "keyframe")
    folds = fold_stores(store, tmp_path, 5, "stimulus", "trials")
    assert_each_is_tested_once(store, folds, "trials")
    assert [len(fold.select("test")) for fold in folds] == [12] * 5
    assert folds[0].stimuli == Store(path, OWN_CAPTIONS).stimuli
    assert Store(folds[0].path, "keyframe").stimuli == store.stimuli
    assert folds[0].picture(7).tobytes() == store.picture(7).tobytes()


@pytest.mark.parametrize(
    ("kind", "n_folds", "scheme"), [("runs", 2, "run"), ("runs", 5, "time"), ("trials", 3, "stimulus")]
)
def test_folds_of_the_phantom(phantom, tmp_path, kind, n_folds, scheme):
    folds = fold_stores(Store(phantom), tmp_path, n_folds, scheme, kind)
    assert_each_is_tested_once(Store(phantom), folds, kind)
    assert folds[0].simulated


def test_a_region_keeps_the_splits_and_the_places_of_its_voxels(runs, tmp_path):
    store, columns = Store(runs), np.array([1, 4, 9])
    write_view(store, tmp_path / "region.h5", list(store.recordings()), [], dict.fromkeys(store.subjects, columns))
    region = Store(tmp_path / "region.h5")
    assert list(region.recordings()) == list(store.recordings())
    np.testing.assert_array_equal(region.voxels("2").indices, store.voxels("2").indices[columns])
    np.testing.assert_array_equal(region.scans("2", 0, 99), store.scans("2", 0, 99)[:, columns])


@pytest.mark.parametrize(("n_folds", "remedy"), [(1, "Give 2 or more"), (40, "Give fewer folds")])
def test_too_few_or_too_many_folds(tmp_path, n_folds, remedy):
    with pytest.raises(UserError, match=remedy):
        plan_folds(whole_store(tmp_path, write_viewings(tmp_path)), "runs", n_folds)


def write_clip_run(folder, name, clips):
    """The row of a run that shows these numbered clips, for 8 s each."""
    for clip in clips:
        studies.write_stimulus(folder / f"{clip}.mp4", str(clip))
    events = [{"onset": 8 * place, "duration": 8, "stim_file": f"{clip}.mp4"} for place, clip in enumerate(clips)]
    lab.write_table(folder / f"{name}.tsv", events)
    np.save(folder / f"{name}.npy", 100 + np.random.default_rng(list(name.encode())).normal(size=(4 * len(clips), 7)))
    return {"subject": "a", "run": name, "bold": f"{name}.npy", "events": f"{name}.tsv", "tr": 2}


def test_a_model_of_one_fold_knows_its_clips_in_another_store(tmp_path):
    store = whole_store(tmp_path, [write_clip_run(tmp_path, "1", range(36))])
    provenance = StoreDataModule(str(fold_stores(store, tmp_path, 3, "time")[0].path)).provenance
    rows = [write_clip_run(tmp_path, "trained", [20, 17, 22]), write_clip_run(tmp_path, "tested", [5, 2, 7])]
    assert provenance.overlap(whole_store(tmp_path, rows, name="other.h5"), "train").recordings == {("a", "trained")}


def test_runs_that_share_a_clip_do_not_share_a_clock(tmp_path):
    rows = [write_clip_run(tmp_path, str(run), [*range(1 + 7 * run, 8 + 7 * run), 0]) for run in range(8)]
    store = whole_store(tmp_path, rows)
    folds = fold_stores(store, tmp_path, 4, "time")
    assert_each_is_tested_once(store, folds)
    assert all(set(fold.shown("test")).isdisjoint(fold.shown("train")) for fold in folds)


@pytest.mark.parametrize("onsets", [{"a": 0, "b": 60}, {"a": 80, "b": 20}, {"a": 20, "b": 20}])
def test_viewers_whose_video_starts_at_different_times_are_cut_at_the_same_film_time(tmp_path, onsets):
    rng, rows = np.random.default_rng(0), []
    frames = [Image.fromarray(rng.integers(0, 256, (4, 4, 3), np.uint8)).resize((16, 16)) for _ in range(240)]
    write_video(tmp_path / "film.mp4", stills(frames, [1] * 240))
    # Their events divide the film differently, so few of their shots have the same middle frame.
    for (subject, onset), step in zip(onsets.items(), (6, 10), strict=True):
        np.save(tmp_path / f"{subject}.npy", 100 + rng.normal(size=((240 + onset) // 2, 7)))
        events = [{"onset": onset + t, "duration": step, "caption": f"{subject} {t}"} for t in range(0, 240, step)]
        lab.write_table(tmp_path / f"{subject}.tsv", events)
        files = {"bold": f"{subject}.npy", "events": f"{subject}.tsv", "video": "film.mp4"}
        rows.append({"subject": subject, "run": "1", "tr": 2, "video_onset": onset, **files})
    store = whole_store(tmp_path, rows)
    folds = fold_stores(store, tmp_path, 3, "time")
    assert_each_is_tested_once(store, folds)
    for fold in folds:
        seconds = {"train": set(), "val": set(), "test": set()}
        for run in fold.recordings():
            start = 2 * run.source_offset - onsets[run.subject]
            seconds[run.split] |= set(range(max(start, 0), start + 2 * run.n_scans))
        assert seconds["test"].isdisjoint(seconds["train"] | seconds["val"])
        assert all(len(repeats) == 1 for subject in onsets for repeats in fold.repeats("runs", subject))
