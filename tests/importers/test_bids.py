"""`prepare bids`: finding a study's files, resuming, `run` on a study, and the page of `inspect --report`."""

import json
import shutil

import lab
import nibabel as nib
import numpy as np
import pytest
import studies
from commands import cli, refused
from event_related import closeness

from fmri_decode import Decoder
from fmri_decode.errors import UserError
from fmri_decode.io.scans.volumes import Series
from fmri_decode.preprocessing.glm.model import RunModel
from fmri_decode.store import Store


@pytest.fixture
def root(tmp_path):
    return studies.small_study(tmp_path / "study")


def command(root, *options):
    return "prepare", "bids", root, "--out", root.parent / "store.h5", "--overwrite", *options


def prepare(root, *options):
    cli(*command(root, *options))
    return Store(root.parent / "store.h5")


def preprocessed(root):
    return sorted(root.glob("derivatives/**/*preproc_bold.nii.gz"))


def test_runs_are_found_with_their_sessions_timing_confounds_and_common_mask(root):
    store = prepare(root)
    assert store.voxels("01").indices.tolist() == list(range(4, studies.N_VOXELS))
    assert {trial.session for trial in store.recordings()} == {"1", "2"}
    assert (store.settings["confounds"], store.settings["space"]) == ("motion", f"{studies.MNI}:res-2")
    assert closeness(*studies.planted_and_stored(store, "01")) > 0.85
    assert str(root) not in json.dumps(
        [store.settings, store.notes, store.sources(), list(map(vars, store.run_logs()))]
    )
    (root / "task-view_bold.json").write_text('{"RepetitionTime": 1.7}')
    assert closeness(*studies.planted_and_stored(prepare(root), "01")) < 0.5


def test_surfaces_give_the_same_trials_as_volumes(root):
    lab.write_nifti(root / "all-01.nii", np.ones(studies.GRID))
    expected = prepare(root, "--mask", root / "all-{subject}.nii").scans("01", 0, 50)
    for file in preprocessed(root):
        bold, stem = nib.load(file).get_fdata().reshape(studies.N_VOXELS, -1).T, file.name.partition("_space")[0]
        studies.write_cifti(file.with_name(f"{stem}_space-fsLR_den-91k_bold.dtseries.nii"), bold)
        for side, part in zip("LR", np.split(bold, [25], axis=1), strict=True):
            studies.write_gifti(file.with_name(f"{stem}_hemi-{side}_space-fsaverage_bold.func.gii"), part)
            studies.write_gifti(file.with_name(f"{stem}_bold_space-fsnative.{side}.func.gii"), part)
    for space in ("fsLR", "fsaverage", "fsnative"):
        np.testing.assert_allclose(prepare(root, "--space", space).scans("01", 0, 50), expected, atol=1e-4)
    assert any("--space can choose fsLR:den-91k" in note for note in prepare(root).notes)
    assert "fsaverage" in refused(*command(root, "--space", "T1w"))
    next(root.rglob("*run-3_hemi-R*")).unlink()
    assert "earlier rows" in refused(*command(root, "--space", "fsaverage"))


def test_subjects_sessions_and_tasks_are_chosen(tmp_path):
    root = studies.small_study(tmp_path / "study", subjects=("1", "10"))
    store = prepare(root, "--subjects", "sub-1", "--sessions", "02")
    assert {(trial.subject, trial.session) for trial in store.recordings()} == {("1", "2")}
    assert "It has 1, 10" in refused(*command(root, "--subjects", "2"))
    assert not any("no preprocessed" in note for note in store.notes)
    file = preprocessed(root)[0]
    for task in ("rest", "localiser"):
        shutil.copy(file, file.with_name(file.name.replace("view", task)))
    assert any(note.startswith("runs with no events, left out: 2") for note in prepare(root).notes)
    (root / "task-localiser_events.tsv").write_text("onset\tduration\ttrial_type\n4\t16\tface\n")
    assert "localiser, view. Choose" in refused(*command(root))
    assert prepare(root, "--task", "view").settings["tasks"] == ["view"]
    for file in root.glob("derivatives/fmriprep/sub-10/**/*bold.nii.gz"):
        file.unlink()
    assert any("no preprocessed BOLD in this space, left out: 4" in n for n in prepare(root, "--task", "view").notes)
    assert "no preprocessed subject '10'" in refused(*command(root, "--task", "view", "--subjects", "1", "10"))


def test_raw_bold_is_used_only_when_asked_for(root):
    for file in preprocessed(root):
        file.rename(
            root
            / file.parent.relative_to(root / "derivatives/fmriprep")
            / f"{file.name.partition('_space')[0]}_bold.nii.gz"
        )
    assert f"--derivatives {root}" in refused(*command(root))
    assert any("raw BOLD" in note for note in prepare(root, "--derivatives", root).notes)


@pytest.mark.parametrize(
    "pattern", ["*run-2*bold.nii.gz", "*run-2*mask.nii.gz", "*run-2*.tsv", "p9.png", "*run-03_events.tsv"]
)
@pytest.mark.parametrize("is_link", [True, False])
def test_a_file_that_datalad_has_not_got_is_named(root, pattern, is_link):
    (file,) = root.rglob(pattern)
    file.unlink()
    file.symlink_to("../.git/annex/objects/ab/key") if is_link else file.write_text("/annex/objects/MD5E-s1--0.gz\n")
    message = refused(*command(root))
    assert file.name in message
    assert "datalad get" in message


@pytest.mark.parametrize(("owner", "method"), [(Series, "read"), (RunModel, "estimates")])
def test_an_interrupted_import_does_no_step_twice(root, monkeypatch, owner, method):
    expected, original, calls = prepare(root).fingerprint, getattr(owner, method), []

    def interrupted(*arguments, **options):
        calls.append(method)
        if len(calls) == 3:
            raise MemoryError
        return original(*arguments, **options)

    monkeypatch.setattr(owner, method, interrupted)
    with pytest.raises(MemoryError):
        prepare(root)
    assert prepare(root).fingerprint == expected
    assert len(calls) == 4 + 1


@pytest.mark.slow
def test_run_decodes_a_study_in_folds(root, tiny):
    names = sorted(file.name for file in root.rglob("p*.png"))
    words = {name: "face" if studies.pattern_of(name)[9] > 1 else "house" for name in names}
    (root / "captions.json").write_text(json.dumps(words))
    out, configs = root.parent / "out", [part for config in tiny.ridge for part in ("--config", config)]
    cli(
        "run",
        root,
        "--out",
        out,
        "--folds",
        2,
        "--captions",
        root / "captions.json",
        "--task",
        "view",
        *configs,
        "--metrics",
        "identification",
    )
    assert sorted(line["stimulus"] for line in lab.read_lines(out)) == names
    with pytest.raises(UserError, match="`predict`"):
        Decoder.load(out / "fold-1").decode(preprocessed(root)[0])
    assert "--task is for a BIDS folder" in refused("run", out / "store.h5", "--out", out / "again", "--task", "view")


def test_the_report_shows_the_import_and_keeps_names_as_text(root, runs, tmp_path):
    events = next(root.rglob("*run-01_events.tsv"))
    lab.edit_table(events, 0, caption="<script>alert(1)</script>")
    store = prepare(root, "--test", "trial_type=test")
    cli("inspect", store.path, "--report")
    page = (tmp_path / "store.h5.html").read_text()
    assert "<script" not in page
    assert page.count("2 not in a steady state") == page.count("mean motion") == 4
    assert page.count('<rect class="test"') == 16
    assert page.count('<rect class="dropped"') == 96 - len(store.select())
    assert "The mask on slices" in page
    assert "a voxel correlates at <b>0.8" in page
    cli("inspect", runs, "--report", tmp_path / "store.h5.html")
    assert "no such page" in refused("inspect", runs, "--report", events)
