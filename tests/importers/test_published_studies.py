"""Six published studies' own events and sidecars, with a planted signal, imported by the manual's commands."""

import re
import shlex

import numpy as np
import pytest
import studies
from commands import cli, refused
from event_related import closeness
from nilearn.interfaces.fmriprep import load_confounds_strategy
from PIL import Image
from places import ROOT

from fmri_decode.preprocessing.confounds import read_confounds
from fmri_decode.renderers.video import stills, write_video
from fmri_decode.store import BLANK, Store

MANUAL = (ROOT / "docs" / "bids.md").read_text(encoding="utf-8").replace("\\\n", " ")


@pytest.fixture
def study(real_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda name, accession: studies.copy_of(real_data / "studies" / name, tmp_path / accession)


def imported(root, *more):
    (command,) = re.findall(rf"^decode-cli (prepare bids {root.name} .*)$", MANUAL, re.MULTILINE)
    arguments = shlex.split(command)
    cli(*arguments, *more, "--overwrite")
    return Store(arguments[arguments.index("--out") + 1])


def names_in(root, column, **only):
    tables = [studies.read_events(file) for file in root.glob("sub-*/**/*_events.tsv")]
    rows = (row for table in tables for row in table.dropna(subset=column).to_dict("records"))
    return {row[column] for row in rows if all(row[key] in values for key, values in only.items())}


def shown(store, split):
    return {store.stimuli[index].name for index in store.shown(split)}


def assert_trials_are_right(store, min_closeness):
    (subject,) = store.subjects
    assert closeness(*studies.planted_and_stored(store, subject)) > min_closeness
    train, val, test = (shown(store, split) for split in ("train", "val", "test"))
    assert all((train, val, test))
    assert len(train | val | test) == len(train) + len(val) + len(test)
    assert not any(stimulus.captions for stimulus in store.stimuli)


def test_haxby(study):
    root = study("haxby", "ds000105")
    studies.preprocess(root, "trial_type", 2.5, noise=0.1)
    store = imported(root)
    runs = list(store.recordings())
    assert ({run.tr for run in runs}, len(runs), store.subjects["1"].n_voxels) == ({2.5}, 12, studies.N_VOXELS - 4)
    classes = sorted(names_in(root, "trial_type"))
    patterns = np.array([studies.pattern_of(name)[4:] for name in classes])
    for run in store.recordings("test"):
        blocks = [shot for shot in run.scanned_shots if shot.stimulus != BLANK]
        assert {shot.n_scans for shot in blocks} <= {9, 10}
        means = np.array([store.scans("1", run.start + shot.first_scan, shot.n_scans).mean(axis=0) for shot in blocks])
        best = ((means - means.mean(axis=0)) @ (patterns - patterns.mean(axis=0)).T).argmax(axis=1)
        assert [classes[index] for index in best] == [store.caption(shot.stimulus) for shot in blocks]


@pytest.mark.slow
def test_bold5000(study):
    root = study("bold5000", "ds001499")
    studies.preprocess(root, "stim_file", 2, is_old=True)
    for name in names_in(root, "stim_file"):
        studies.write_stimulus(root / "stimuli/Scene_Stimuli/Presented_Stimuli" / name[:2] / name, name)
    store = imported(root)
    assert len(store.select(kind="trials")) == 740
    assert_trials_are_right(store, 0.85)
    assert closeness(*studies.planted_and_stored(imported(root, "--confounds", "none"), "CSI1")) < 0.4


@pytest.mark.slow
def test_things(study):
    root = study("things", "ds004192")
    studies.preprocess(root, "file_path", 1.5, start_time=0.7)
    for name in names_in(root, "file_path", trial_type=("exp", "test")):
        studies.write_stimulus(root.parent / "THINGS" / "images" / name, name)
    assert "--stimulus_column file_path" in refused("prepare", "bids", root, "--out", "plain.h5")
    store = imported(root)
    assert shown(store, "test") == names_in(root, "file_path", trial_type=["test"])
    assert len(store.select("test")) == 200
    assert len(store.select("train")) > 900
    assert_trials_are_right(store, 0.85)


def test_generic_object_decoding(study):
    root, scanner = study("generic-object-decoding", "ds001246"), studies.Scanner(0)
    for file in root.glob("sub-*/**/*_events.tsv"):
        bold = scanner.scan(studies.read_events(file), "stimulus_name", 3, n_scans=178)
        name = file.name.replace("events.tsv", "bold_preproc.nii.gz")
        studies.write_volumes(root / "derivatives/preproc-spm/output" / file.parent.relative_to(root) / name, bold)
    for name in names_in(root, "stimulus_name"):
        studies.write_stimulus(root.parent / "images" / "all" / f"{name}.JPEG", name)
    assert "preproc-spm" in refused("prepare", "bids", root, "--out", "plain.h5")
    store = imported(root)
    assert (len(shown(store, "test")), len(store.select("test")), len(store.select())) == (50, 550, 1100)
    assert_trials_are_right(store, 0.85)


@pytest.mark.slow
def test_bold_moments(study):
    root = study("bold-moments", "ds005165")
    studies.preprocess(root, "stim_file", 1.75, "derivatives/versionB/fmriprep")
    for name in names_in(root, "stim_file"):
        studies.write_stimulus(root / "stimuli" / name, name)
    store = imported(root)
    assert shown(store, "test") == names_in(root, "stim_file", trial_type=["test"])
    assert len(store.select()) == 1005
    assert_trials_are_right(store, 0.8)


@pytest.mark.slow
def test_budapest(study):
    root = study("budapest", "ds003017")
    (root.parent / "films").mkdir()
    onsets = {}
    for part, file in enumerate(sorted(root.glob("sub-*/func/*_events.tsv")), 1):
        events = studies.read_events(file)
        n_shots, rest = divmod(events.duration.sum(), 20)
        durations = [20] * int(n_shots - 1) + [20 + rest]
        colours = [((50 * part, 250 * (shot % 2), 6 * shot)) for shot in range(len(durations))]
        write_video(
            root.parent / "films" / f"part{part}.mp4",
            stills([Image.new("RGB", (16, 16), c) for c in colours], durations),
        )
        onsets[f"task-movie_run-{part}"] = events.onset.iloc[-1]
        shots = {
            "onset": 10 + 20 * np.arange(len(durations)),
            "duration": durations,
            "green": [str(c[1]) for c in colours],
        }
        bold = studies.Scanner(part, peaks=(4, 5)).scan(
            studies.pd.DataFrame(shots), "green", 1, int(events.duration.sum()) + 20
        )
        name = file.name.replace("events.tsv", "space-T1w_desc-preproc_bold.nii.gz")
        studies.write_volumes(root / "derivatives/fmriprep" / file.parent.relative_to(root) / name, bold, tr=2)
    store = imported(root)
    assert {run.split for run in store.recordings()} == {"train", "val", "test"}
    for run in store.recordings():
        shots = [shot for shot in run.scanned_shots if shot.stimulus != BLANK]
        assert run.source_offset + shots[0].first_scan == onsets[run.source_run]
        assert {(run.source_offset + shot.first_scan) % 20 for shot in shots[1:]} == {10}
        is_green = [store.picture(store.stimuli[shot.stimulus].picture).getpixel((8, 8))[1] > 128 for shot in shots]
        contrast = studies.pattern_of("250") - studies.pattern_of("0")
        responses = [
            store.scans(run.subject, run.start + s.first_scan, s.n_scans).mean(axis=0) @ contrast for s in shots
        ]
        assert (np.array(responses[1:]) > 0).tolist() == is_green[1:]


@pytest.mark.parametrize("strategy", ["simple", "scrubbing", "compcor"])
def test_strategies_choose_what_nilearn_does_from_real_confounds(real_data, tmp_path, strategy):
    (table,) = (real_data / "studies" / "bold-moments").rglob("*confounds_timeseries.tsv")
    for file in (table, table.with_suffix(".json")):
        (tmp_path / file.name).write_bytes(file.read_bytes())
    bold = tmp_path / table.name.replace("desc-confounds_timeseries.tsv", "space-T1w_desc-preproc_bold.nii.gz")
    expected, kept = load_confounds_strategy(str(bold), strategy, demean=False)
    confounds = read_confounds(table, strategy, 238)
    assert set(confounds.names) == {name for name in expected if not name.startswith("cosine")}
    np.testing.assert_allclose(confounds.regressors, expected[confounds.names], rtol=1e-4, atol=1e-9)
    assert np.flatnonzero(~np.any(list(confounds.left_out.values()), axis=0)).tolist() == kept.tolist()


def test_real_confounds_under_the_older_names(real_data):
    (table,) = (real_data / "studies" / "bold5000").rglob("*confounds.tsv")
    confounds, expected = read_confounds(table, "simple+gsr", 194), studies.pd.read_csv(table, sep="\t")
    assert len(confounds.names) == 27
    np.testing.assert_allclose(confounds.regressors[:, confounds.names.index("rot_y")], expected.RotY)
    assert np.flatnonzero(confounds.left_out["not in a steady state"]).tolist() == [0]
