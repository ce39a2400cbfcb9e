import json
import shutil
import subprocess
import sys

import lab
import mini_nsd as nsd
import numpy as np
import pytest
from commands import cli, evaluate, fit, predict, refused
from planted import colour_correlation

from fmri_decode.datamodules.published import NsdDataModule
from fmri_decode.importers.datasets.nsd import native
from fmri_decode.store import Store


@pytest.fixture
def root(tmp_path):
    return nsd.write_native(tmp_path / "nsd")


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return prepare(nsd.write_native(tmp_path_factory.mktemp("nsd") / "nsd"))


def command(root, *options):
    return "prepare", "nsd", root, "--out", root.with_suffix(".h5"), "--overwrite", *options


def prepare(root, *options):
    cli(*command(root, *options))
    return Store(root.with_suffix(".h5"))


def names(store, split, subject=None):
    return {trial.name for trial in store.recordings(split, subject=subject)}


def nsd_names(images):
    return {f"nsd-{image:05d}" for image in images}


def test_each_trial_has_its_own_voxels_scale_and_image(store):
    trials = [trial for trial in store.recordings(subject="subj02") if trial.session == "2"]
    assert [trial.name for trial in trials] == [f"nsd-{image:05d}" for image in nsd.images_of(2, 2)]
    expected = nsd.betas(2, 2)[nsd.ROI > 0].T / 300
    np.testing.assert_allclose(store.scans("subj02", trials[0].start, len(trials)), expected, rtol=1e-6)
    assert min(colour_correlation(store.path, subject) for subject in store.subjects) > 0.95


def test_captions_labels_and_pictures_are_joined_and_stored_once(store):
    assert store.classes == ["person", "stop sign", "toothbrush"]
    assert len(store.stimuli) == len(store.picture_keys) == len(np.unique(nsd.SLOTS))
    for stimulus in store.stimuli:
        image = int(stimulus.name[4:])
        assert stimulus.captions == tuple(f"image {image}, caption {k}" for k in range(5))
        assert stimulus.labels == ("person",) * (image % 3 == 0) + ("toothbrush",)
        np.testing.assert_array_equal(store.picture(stimulus.picture), nsd.pictures()[image])


def test_nifti_and_hdf5_give_the_same_store(store, tmp_path):
    assert prepare(nsd.write_native(tmp_path / "nsd", ".hdf5")).fingerprint == store.fingerprint


def test_splits_do_not_depend_on_who_is_present(store, root):
    assert names(store, "test") == nsd_names(nsd.SHARED)
    alone = prepare(root, "--subjects", 2)
    assert list(alone.subjects) == ["subj02"]
    assert names(alone, "val") == names(store, "val", "subj02") != set()


def test_the_early_test_set_leaves_late_shared_images_out_of_every_split(root, monkeypatch):
    monkeypatch.setattr(native, "EARLY_TRIALS", nsd.N_TRIALS)
    early = nsd_names(np.intersect1d(nsd.images_of(1, 1), nsd.SHARED))
    found = prepare(root)
    assert names(found, "test") == names(found, None) & nsd_names(nsd.SHARED) == early < nsd_names(nsd.SHARED)
    assert names(prepare(root, "--test", "shared1000"), "test") == nsd_names(nsd.SHARED)


def test_the_first_sessions_train_and_all_of_them_test(store, root):
    found = prepare(root, "--sessions", 1)
    assert {trial.session for split in ("train", "val") for trial in found.recordings(split)} == {"1"}
    assert len(found.select("test")) == len(store.select("test"))
    batch = next(iter(NsdDataModule(str(found.path)).predict_dataloader()))
    assert abs(np.mean(batch.scans)) < 0.3  # each later session is one percent higher, which must not remain


def test_a_missing_session_shifts_nothing(root):
    nsd.session_file(root, 1, 2).unlink()
    assert colour_correlation(prepare(root).path, "subj01") > 0.95


def test_any_roi(root):
    lab.write_nifti(root / "subj01-mine.nii", nsd.ROI)
    found = prepare(root, "--subjects", 1, "--roi", root / "{subject}-mine.nii", "--roi_labels", 2)
    assert found.subjects["subj01"].n_voxels == (nsd.ROI == 2).sum()


def test_an_incomplete_download_names_every_missing_file_and_its_source(root):
    for pattern in ("nsd_stimuli.hdf5", "captions_val2017.json", "subj02/func1pt8mm/roi/*"):
        next(root.rglob(pattern)).unlink()
    message = refused(*command(root, "--subjects", 1, 2, 5))
    expected = [
        "nsd_stimuli.hdf5",
        "captions_val2017",
        "subj02/func1pt8mm/roi",
        "subj05",
        "natural-scenes",
        "cocodataset",
    ]
    assert all(part in message for part in expected)
    assert list(root.parent.iterdir()) == [root]


@pytest.mark.parametrize(
    "name", ["nsd_expdesign.mat", "nsd_stimuli.hdf5", "instances_val2017.json", "betas_session03*"]
)
def test_a_truncated_file_is_named(root, name):
    path = next(root.rglob(name))
    path.write_bytes(path.read_bytes()[:700])
    assert path.name in refused(*command(root))
    assert not root.with_suffix(".h5").exists()


def test_a_design_that_disagrees_with_the_log(root):
    lab.edit_table(root / "nsddata/ppdata/subj01/behav/responses.tsv", 3, **{"73KID": 999})
    assert "responses.tsv" in refused(*command(root))


KILLED = """
import os, signal, sys
from fmri_decode import cli
from fmri_decode.importers.datasets.nsd import native
read = native._read_betas
native._read_betas = lambda p, *rest: os.kill(os.getpid(), signal.SIGKILL) if "subj02" in str(p) else read(p, *rest)
cli.main(sys.argv[1:])
"""


def test_a_killed_import_resumes_and_rereads_only_what_is_new_or_changed(store, root, monkeypatch):
    assert subprocess.run([sys.executable, "-c", KILLED, *map(str, command(root))]).returncode == -9
    assert not root.with_suffix(".h5").exists()
    nsd.session_file(root, 1, 3).touch()
    read, files = native._read_betas, []
    monkeypatch.setattr(native, "_read_betas", lambda path, *rest: files.append(path) or read(path, *rest))
    assert prepare(root).fingerprint == store.fingerprint
    assert files == [nsd.session_file(root, *which) for which in [(1, 3), (2, 1), (2, 2), (2, 3)]]
    assert sorted(path.name for path in root.parent.iterdir()) == ["nsd", "nsd.h5"]


def test_inspect(store):
    summary = json.loads(cli("inspect", store.path, "--json"))
    assert summary["settings"]["test"] == "shared982"
    assert "nsddata/experiments/nsd/nsd_expdesign.mat" in summary["sources"]
    assert summary["split_overlap"]["train/test"] == {"pictures": 0, "captions": 0}
    assert summary["subjects"]["subj01"]["repeat_reliability"]["trials"]["n_scans"] == nsd.N_SLOTS


def test_mindeye2s_packaging(store, tmp_path):
    root = nsd.write_mindeye2(tmp_path / "mindeye2")
    found = prepare(root)
    assert (found.settings["packaging"], names(found, "test")) == ("mindeye2", nsd_names(nsd.SHARED[:6]))
    assert names(found, "val") == names(store, "val", "subj01")
    assert found.stimuli[0].captions == (f"image {int(found.stimuli[0].name[4:])}", "more")
    assert colour_correlation(found.path, "subj01") > 0.95
    nsd.write_tables(root / "nsd_stim_info_merged.csv", root / "coco")
    found = prepare(root, "--test", "shared1000", "--coco", root / "coco")
    assert (len(found.classes), names(found, "test")) == (3, nsd_names(nsd.SHARED))
    tar = root / "wds/subj01/train/1.tar"
    tar.write_bytes(tar.read_bytes()[: 2 * (1024 + 3072)])
    assert "1.tar is truncated" in refused(*command(root))
    shutil.rmtree(root / "wds")
    assert "pscotti/mindeyev2" in refused(*command(root))


@pytest.mark.slow
def test_from_the_download_to_scores(store, tiny, tmp_path):
    assert NsdDataModule(str(store.path)).training_stream().one_pass == len(store.select("train"))
    out = predict(fit([*tiny.ridge, "nsd"], store.path, tmp_path / "run"), store.path, tmp_path / "out")
    results = evaluate(out, store.path, tiny.text)
    assert (results["n_scored"], results["overall"]["pixcorr"]["value"] > 0.9) == (2 * nsd.N_SHARED, True)
