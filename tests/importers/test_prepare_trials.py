import shutil

import lab
import numpy as np
import pytest
from commands import cli, refused

from fmri_decode.datamodules.store_data import StoreDataModule
from fmri_decode.store import Store


@pytest.fixture
def manifest(tmp_path):
    return lab.write_trials(tmp_path)


def command(manifest):
    return "prepare", "trials", manifest, "--out", manifest.parent / "store.h5"


def decoder_input(manifest):
    cli(*command(manifest))
    data = StoreDataModule(str(manifest.parent / "store.h5"))
    return np.concatenate([scans for batch in data.predict_dataloader() for scans in batch.scans])


def test_trials_are_z_scored_on_training_trials_and_repeats_averaged(manifest):
    betas = np.load(manifest.parent / "betas.npy")
    expected = ((betas[:12] - betas[24:].mean(0)) / betas[24:].std(0)).reshape(6, 2, -1).mean(1)
    np.testing.assert_allclose(decoder_input(manifest), expected, atol=1e-4)


def test_each_session_has_its_own_statistics(manifest):
    betas = np.load(manifest.parent / "betas.npy")
    betas[1::2] = 50 + 3 * betas[1::2]
    np.save(manifest.parent / "betas.npy", betas)
    lab.write_table(manifest, [row | {"session": int(row["row"]) % 2} for row in lab.read_table(manifest)])
    each = [(own[:6] - own[12:].mean(0)) / own[12:].std(0) for own in (betas[::2], betas[1::2])]
    np.testing.assert_allclose(decoder_input(manifest), np.mean(each, axis=0), atol=1e-4)


def test_nan_and_constant_voxels_read_as_zero(manifest):
    betas = np.load(manifest.parent / "betas.npy")
    betas[:, 0], betas[12:, 1], betas[:2, 2] = np.nan, 7, np.inf
    np.save(manifest.parent / "betas.npy", betas)
    scans = decoder_input(manifest)
    assert np.isfinite(scans).all()
    assert not scans[:, :2].any()
    assert scans[0, 2] == 0 != scans[1, 2]


def test_a_4d_nifti_gives_the_same_store_as_an_array(manifest, trials):
    betas = np.load(manifest.parent / "betas.npy")
    lab.write_nifti(manifest.parent / "betas.nii", betas.T.reshape(5, 2, 2, -1))
    lab.write_table(manifest, [row | {"betas": "betas.nii"} for row in lab.read_table(manifest)])
    cli(*command(manifest))
    assert Store(manifest.parent / "store.h5").fingerprint == Store(trials).fingerprint


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ({"row": 60}, "Count from 0"),
        ({"row": 1.5}, "Count from 0"),
        ({"row": 59}, "cannot count twice"),
        ({"split": "train"}, "is in two splits"),
        ({"image": "betas.npy"}, "cannot be read as a picture"),
        ({"stimulus": "29.png"}, "has another image"),
    ],
)
def test_a_bad_row_is_named(manifest, cells, cause):
    message = refused(*command(lab.edit_table(manifest, 0, **cells)))
    assert cause in message
    assert "trials.tsv, line" in message
    assert not list(manifest.parent.glob("*store*"))


def test_one_picture_under_two_names_cannot_be_in_two_splits(manifest):
    shutil.copy(manifest.parent / "0.png", manifest.parent / "29.png")
    assert "is in two splits" in refused(*command(manifest))


def test_a_pickled_array_is_not_loaded(manifest):
    np.save(manifest.parent / "betas.npy", np.array([{"a": 1}], object))
    assert "cannot be read" in refused(*command(manifest))
