"""MATLAB and HDF5 arrays, and arrays that have a row for each voxel."""

import film_lab
import h5py
import lab
import numpy as np
import pytest
import scipy.io
from commands import cli, refused

from fmri_decode.io.scans.volumes import open_given
from fmri_decode.store import Store

N_SCANS, N_VOXELS = 200, 48
BOLD = np.random.default_rng(0).normal(size=(N_SCANS, N_VOXELS))


def save(path, **arrays):
    if path.suffix == ".npy":
        np.save(path, arrays["rdata"])
    elif path.stem == "v73":
        with h5py.File(path, "w", userblock_size=512) as file:
            for name, array in arrays.items():
                file[name] = array.T
            file["title"] = np.full((5, 2), 97, np.uint16)
            file["title"].attrs["MATLAB_class"] = np.bytes_("char")
        with path.open("r+b") as file:
            file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    elif path.suffix == ".mat":
        scipy.io.savemat(path, arrays | {"title": "a film"}, do_compression=True)
    else:
        with h5py.File(path, "w") as file:
            file.update({f"data/{name}": array for name, array in arrays.items()})


def command(folder, *cells, kind="runs"):
    rows = [{"subject": "a", "run": 1, "tr": film_lab.TR, "split": "test"} | row for row in cells]
    if kind == "trials":
        rows = [{"subject": "a"} | row for row in cells]
    manifest = lab.write_table(folder / "manifest.tsv", rows)
    return ["prepare", kind, manifest, "--out", folder / "store.h5", "--overwrite", *["--lag", 0] * (kind == "runs")]


def prepare(folder, *cells, kind="runs"):
    cli(*command(folder, *cells, kind=kind))
    return Store(folder / "store.h5")


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("name", ["v5.mat", "v73.mat", "plain.h5", "plain.npy"])
def test_events_settle_which_way_round_an_array_is(tmp_path, name, transposed):
    matrix = BOLD.T if transposed else BOLD
    save(tmp_path / name, rdata=matrix, keptvox=np.ones((N_VOXELS, 1)))
    film_lab.write_events(tmp_path / "events.tsv", N_SCANS)
    store = prepare(tmp_path, {"bold": name, "events": "events.tsv"})
    np.testing.assert_allclose(store.scans("a", 0, N_SCANS), lab.cleaned(BOLD), atol=1e-4)
    assert any("transposed" in note for note in store.notes) == transposed
    np.testing.assert_array_equal(open_given(tmp_path / name)[1].data, matrix)


@pytest.mark.parametrize("name", ["v5.mat", "plain.npy"])
def test_events_that_fit_both_axes_go_with_the_one_that_they_fill(tmp_path, name):
    save(tmp_path / name, rdata=BOLD)
    film_lab.write_events(tmp_path / "events.tsv", N_VOXELS)
    assert prepare(tmp_path, {"bold": name, "events": "events.tsv"}).subjects["a"].n_voxels == N_SCANS


def test_events_a_little_too_long_do_not_turn_a_documented_array_round(tmp_path):
    save(tmp_path / "wide.npy", rdata=BOLD.T)
    film_lab.write_events(tmp_path / "events.tsv", N_VOXELS + 9)
    assert "passes the run's end" in refused(*command(tmp_path, {"bold": "wide.npy", "events": "events.tsv"}))


def test_a_short_unlabelled_stretch_is_not_guessed_at(tmp_path):
    save(tmp_path / "v5.mat", rdata=BOLD.T, keptvox=np.ones((N_VOXELS, 1)))
    row = {"bold": "v5.mat", "stop": 69}
    assert "a column named voxels" in refused(*command(tmp_path, row))
    assert "voxels is 49" in refused(*command(tmp_path, row | {"voxels": 49}))
    np.save(tmp_path / "mask.npy", np.ones(N_VOXELS))
    for evidence in ({"voxels": N_VOXELS}, {"mask": "mask.npy"}, {"stop": 200}):
        assert prepare(tmp_path, row | evidence).subjects["a"].n_voxels == N_VOXELS


def test_other_files_of_the_subject_settle_it(tmp_path):
    save(tmp_path / "v5.mat", rdata=BOLD.T)
    save(tmp_path / "other.npy", rdata=2 * BOLD)
    known = {"bold": "other.npy", "stop": 290, "run": 2}
    assert prepare(tmp_path, {"bold": "v5.mat", "stop": 60}, known).subjects["a"].n_voxels == N_VOXELS


@pytest.mark.parametrize(("name", "group"), [("v5.mat", ""), ("v73.mat", ""), ("plain.hdf5", "data/")])
def test_one_of_several_matrices_must_be_named(tmp_path, name, group):
    save(tmp_path / name, rdata=BOLD, motion=np.ones((N_SCANS, 6)))
    assert f"{group}motion (200 x 6)" in refused(*command(tmp_path, {"bold": name}))
    assert "no numeric array 'bold'" in refused(*command(tmp_path, {"bold": f"{name}:bold"}))
    assert prepare(tmp_path, {"bold": f"{name}:{group}rdata", "voxels": N_VOXELS}).recording(0).n_scans == N_SCANS
    np.testing.assert_array_equal(open_given(f"{tmp_path / name}:{group}rdata")[1].data, BOLD)


@pytest.mark.parametrize("n_bytes", [0, 60, 3000])
@pytest.mark.parametrize("name", ["v5.mat", "v73.mat", "plain.h5"])
def test_a_truncated_file(tmp_path, name, n_bytes):
    save(tmp_path / name, rdata=BOLD)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:n_bytes])
    assert "cannot be read" in refused(*command(tmp_path, {"bold": name, "voxels": N_VOXELS}))


@pytest.mark.parametrize("n_trials", [N_VOXELS, N_SCANS])
def test_betas_in_a_matlab_file(tmp_path, n_trials):
    save(tmp_path / "v73.mat", rdata=BOLD)
    store = prepare(tmp_path, *({"betas": "v73.mat", "row": row} for row in range(n_trials)), kind="trials")
    np.testing.assert_allclose(store.scans("a", 0, n_trials), BOLD if n_trials == N_SCANS else BOLD.T, atol=1e-6)
