"""Inputs after public studies, each of which is imported rightly or refused with what to do."""

import re
import shlex

import h5py
import lab
import nibabel as nib
import numpy as np
import pytest
import scipy.io
import studies
from commands import cli, fit, refused
from PIL import Image

from fmri_decode import Decoder
from fmri_decode.errors import UserError
from fmri_decode.store import BLANK, Store

CLASSES = ["house", "face", "chair"] * 2
BLOCKS = [{"onset": 10 + 24 * n, "duration": 12, "trial_type": name} for n, name in enumerate(CLASSES)]
FMRIPREP = "derivatives/fmriprep/sub-01/func/sub-01_task-view_run-{run}_desc-preproc_bold.nii.gz"


def write_study(folder, events=lambda run: BLOCKS, bolds=(FMRIPREP,), session=""):
    """Write three runs of noise, and give the command that imports them."""
    for run in (1, 2, 3):
        name = "_".join(filter(None, ["sub-01", session, f"task-view_run-{run}_events.tsv"]))
        (raw := folder / "sub-01" / session / "func").mkdir(parents=True, exist_ok=True)
        lab.write_table(raw / name, events(run))
        for number, bold in enumerate(bolds):
            (path := folder / bold.format(run=run)).parent.mkdir(parents=True, exist_ok=True)
            lab.write_nifti(path, np.random.default_rng([run, number]).normal(100, size=(3, 3, 2, 110)), tr=2)
    return ["prepare", "bids", folder, "--out", folder / "s.h5", "--overwrite"]


def prepare(*command):
    cli(*command)
    return Store(command[4])


def captions_of_shots(store):
    return [store.caption(s.stimulus) for run in store.recordings() for s in run.shots if s.stimulus != BLANK]


def readings(message):
    """Give the options that a refusal offers."""
    return [shlex.split(options) for options in re.findall(r"^  (--.*?)    ", message, re.MULTILINE)]


def clips_between_rests(run, rest="0", types=("2", "-2")):
    clips = [(types[0], f"item_{100 * run + n}", 8) for n in range(14)]
    rows = [row for clip in clips for row in ((types[1], rest, 4), clip)]
    onsets = np.cumsum([0, *(seconds for *_, seconds in rows)])
    return [
        {"onset": t, "duration": d, "trial_type": k, "stimID": s} for t, (k, s, d) in zip(onsets, rows, strict=False)
    ]


@pytest.mark.parametrize("rest", ["0", "-1", "n/a"])
@pytest.mark.parametrize("types", [("2", "-2"), ("clip", "pause"), ("cond1", "cond2")])
def test_one_refusal_gives_the_options_that_read_clips_between_rests(tmp_path, rest, types):
    command = write_study(tmp_path, lambda run: clips_between_rests(run, rest, types))
    for path in tmp_path.rglob("*.nii.gz"):
        path.write_bytes(path.read_bytes()[:200])
    message = refused(*command)
    assert re.search(r"stimid: 4[23] different, such as .*item_100", message)
    (single,) = [options for options in readings(message) if options[0] == "--stimulus_column"]
    said = cli(*command[:3], "--dry_run", *single)
    assert "stimid names what was shown: 42 single stimuli" in said
    assert "and 42 rows" in said
    store = prepare(*write_study(tmp_path, lambda run: clips_between_rests(run, rest, types)), *single)
    assert sorted(s.name for s in store.stimuli) == sorted(f"item_{r}{n:02}" for r in (1, 2, 3) for n in range(14))
    assert said.splitlines()[1:3] == store.notes[:2]


def test_a_value_that_fills_a_named_column_is_asked_about(tmp_path):
    command = [*write_study(tmp_path, clips_between_rests), "--stimulus_column", "stimID"]
    assert ["--stimulus_column", "stimid", "--blank=0"] in readings(refused(*command))
    assert "43 single stimuli" in cli(*command, "--keep", "stimid=*", "--dry_run")


@pytest.mark.parametrize("name", ["Image_{}".format, lambda n: "ab"[n % 2] + chr(97 + n // 2) + "x"])
def test_many_rare_names_are_not_taken_for_classes(tmp_path, name):
    def events(run):
        order = np.random.default_rng(run).permutation(48)
        return [{"onset": 6 + 3 * place, "duration": 0.5, "trial_type": name(n)} for place, n in enumerate(order)]

    command = write_study(tmp_path, events)
    assert readings(refused(*command)) == [["--stimulus_column", "trial_type"], ["--caption_column", "trial_type"]]
    store = prepare(*command, "--stimulus_column", "trial_type")
    assert store.shown("test")
    assert not set(store.shown("test")) & set(store.shown("train"))


@pytest.mark.parametrize(
    ("types", "seen", "options"),
    [
        (["target", "catch"], ["face", "face", "house"], ["--caption_column", "seen"]),
        (["grating"], [0, 22.5, 45], ["--caption_column", "seen"]),
        (["face", "off", "house", "off"], [1], ["--caption_column", "trial_type", "--blank=off"]),
        (["rest"] * 4 + [1, 1, 1, 2], [1], ["--caption_column", "trial_type", "--blank=1"]),
    ],
)
def test_every_reading_that_is_offered_is_then_accepted(tmp_path, types, seen, options):
    rows = [
        {"onset": 8 * n, "duration": 6, "trial_type": types[n % len(types)], "seen": seen[n % len(seen)]}
        for n in range(24)
    ]
    command = [*write_study(tmp_path, lambda run: rows)[:3], "--dry_run"]
    offered = readings(refused(*command))
    assert options in [own[: len(options)] for own in offered]
    assert all("names what was shown" in cli(*command, *own) for own in offered)
    assert "matches no" in refused(*command, *options[:2], "--blank", "O")


def test_a_fixation_is_no_class_unless_it_is_kept_by_name(tmp_path):
    command = write_study(tmp_path, lambda run: [*BLOCKS, {"onset": 71, "duration": 10, "trial_type": "Fixation"}])
    assert captions_of_shots(prepare(*command)) == CLASSES * 3
    kept = prepare(*command, "--keep", "trial_type=face", "trial_type=fixation")
    assert set(captions_of_shots(kept)) == {"face", "Fixation"}


def test_an_option_ends_the_search_for_misspelt_columns(tmp_path):
    command = write_study(tmp_path, lambda run: [row | {"stim1File": f"{row['onset']}.mat"} for row in BLOCKS])
    assert captions_of_shots(prepare(*command, "--caption_column", "trial_type")) == CLASSES * 3


@pytest.mark.parametrize("late", [0.06, 1])
@pytest.mark.parametrize("kind", ["runs", "trials"])
def test_an_event_that_overlaps_the_next_is_trimmed_and_counted(tmp_path, late, kind):
    rows = [{"onset": 10 + 4 * n + late * (n == 0), "duration": 4, "trial_type": CLASSES[n % 3]} for n in range(30)]
    store = prepare(*write_study(tmp_path, lambda run: rows), "--as", kind)
    assert len(captions_of_shots(store)) == 90
    assert "events that overlapped the next, ended at its onset: 3" in store.notes


def test_derivatives_with_no_func_folder_and_no_session(tmp_path):
    command = write_study(tmp_path, bolds=[FMRIPREP.replace("func/", "")], session="ses-1")
    assert captions_of_shots(prepare(*command)) == CLASSES * 3


def test_runs_that_are_passed_over_are_named(tmp_path):
    command = write_study(tmp_path, bolds=["derivatives/sub-01/func/sub-01_task-view_run-{run}_bold_smoothed.nii.gz"])
    for options in ([], ["--derivatives", tmp_path / "derivatives"]):
        assert re.search(r"run-1_bold_smoothed.*`prepare runs`", refused(*command, *options))


def test_no_version_of_a_run_is_dropped_in_silence(tmp_path):
    def command(folder, *entities):
        return write_study(tmp_path / folder, bolds=[FMRIPREP.replace("desc-", f"{e}_desc-") for e in entities])

    assert len({run.source_run for run in prepare(*command("a", "chunk-1", "chunk-2")).recordings()}) == 6
    assert "versions of one run" in refused(*command("b", "proc-a", "proc-b"))
    resolutions = command("c", "space-MNI_res-1", "space-MNI_res-2")
    assert any("can choose MNI:res-2" in note for note in prepare(*resolutions, "--space", "MNI").notes)


def test_confounds_that_a_run_lacks_are_refused(tmp_path):
    command, motion = write_study(tmp_path), np.random.default_rng(0).normal(size=(110, 6))
    tables = [
        tmp_path / FMRIPREP.format(run=run).replace("preproc_bold.nii.gz", "confounds_timeseries.tsv") for run in "123"
    ]
    for table in tables[:2]:
        studies.write_confounds(table, motion)
    assert re.search(r"run-3.*no confounds", refused(*command))
    studies.write_confounds(tables[2], motion * [1, 1, np.nan, 1, 1, 1])
    assert "trans_z has no number" in refused(*command)
    assert len(prepare(*command, "--confounds", "none").select()) == 3


def trials_command(folder, betas, n_trials=40):
    rows = [{"subject": "01", "betas": betas, "row": n, "caption": CLASSES[n % 3]} for n in range(n_trials)]
    return ["prepare", "trials", lab.write_table(folder / "trials.tsv", rows), "--out", folder / "s.h5", "--overwrite"]


@pytest.mark.parametrize("file", ["new.h5", "old.mat"])
def test_only_the_voxels_of_a_bdpy_file_are_read(tmp_path, file):
    dataset = np.random.default_rng(0).normal(size=(40, 43))
    keys, marks = ["Label", "VoxelData", "ROI_V1"], np.full((3, 43), np.nan)
    marks[0, :3] = marks[1, 3:] = marks[2, 3:9] = 1
    if file == "new.h5":
        with h5py.File(tmp_path / file, "w") as written:
            written.update({"dataset": dataset, "metadata/key": np.array(keys, "S"), "metadata/value": marks})
    else:
        described = {"key": np.array(keys, object), "value": marks}
        scipy.io.savemat(tmp_path / file, {"dataSet": dataset, "metaData": described})
    for name, columns in {file: slice(3, None), f"{file}:ROI_V1": slice(3, 9)}.items():
        stored = prepare(*trials_command(tmp_path, name)).scans("01", 0, 40)
        np.testing.assert_allclose(stored, dataset[:, columns], rtol=1e-6)
    assert "ROI_V1" in refused(*trials_command(tmp_path, f"{file}:ROI_V2"))


def test_a_column_of_labels_is_no_voxel(tmp_path):
    voxels = np.random.default_rng(0).normal(size=(40, 12))
    np.save(tmp_path / "b.npy", np.column_stack([voxels, np.zeros(40), np.arange(40) % 3]))
    assert "the columns 13," in refused(*trials_command(tmp_path, "b.npy"))
    np.save(tmp_path / "b.npy", np.round(100 * voxels))
    assert prepare(*trials_command(tmp_path, "b.npy")).subjects["01"].n_voxels == 12


@pytest.mark.parametrize(("baseline", "wild"), [(0, np.s_[7]), (1000, np.s_[7]), (0, np.s_[7:16])])
def test_a_wild_trial_is_refused_by_its_line(tmp_path, baseline, wild):
    betas = np.random.default_rng(0).normal(size=(40, 12))
    betas[wild] *= 50
    np.save(tmp_path / "b.npy", baseline * np.arange(12) + betas)
    assert re.search(r"line 9: this trial is \d\d times", refused(*trials_command(tmp_path, "b.npy")))


def test_an_array_whose_columns_the_trials_fill_is_asked_about(tmp_path):
    np.save(tmp_path / "b.npy", np.random.default_rng(0).normal(size=(50, 40)))
    assert "a column named voxels" in refused(*trials_command(tmp_path, "b.npy"))


def test_a_picture_that_would_come_out_black_is_refused(tmp_path):
    manifest = lab.write_trials(tmp_path)
    Image.fromarray(np.arange(4096, dtype=np.uint16).reshape(64, 64)).save(tmp_path / "0.png")
    assert "would be black" in refused("prepare", "trials", manifest, "--out", tmp_path / "s.h5")


def test_a_list_of_volumes_is_decoded_as_their_series_is(tiny, tmp_path):
    series = nib.load(lab.write_nifti(tmp_path / "b.nii", np.random.default_rng(0).normal(size=(3, 3, 2, 40))))
    cli(*trials_command(tmp_path, "b.nii"))
    decoder = Decoder.load(fit(tiny.ridge, tmp_path / "s.h5", tmp_path / "run"))
    volumes = nib.four_to_three(series)
    assert [shot.caption for shot in decoder.decode(volumes)] == [shot.caption for shot in decoder.decode(series)]
    with pytest.raises(UserError, match="one 4-D image"):
        decoder.decode([volumes[0], volumes[1].slicer[:2]])


def test_the_page_counts_the_events_that_keep_rejected_and_names_each_runs_split(tmp_path):
    cli("inspect", prepare(*write_study(tmp_path), "--keep", "trial_type=face").path, "--report")
    page = (tmp_path / "s.h5.html").read_text()
    assert page.count("2 of 6 events stored") == page.count("as stored: it should follow the events</small>") == 3
    assert sorted(re.findall(r"</b> \((\w+)\):", page)) == ["test", "training", "validation"]
