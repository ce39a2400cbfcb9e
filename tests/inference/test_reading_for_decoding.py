"""`Decoder` masks a file as it reads it, and gets what masking the whole would give."""

import gzip
import tracemalloc
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
import torch
from places import RELEASED

from fmri_decode.checkpoints.checkpoint import Checkpoint
from fmri_decode.errors import UserError
from fmri_decode.inference.scans import read_run, read_trials

RECIPES = RELEASED / "1" / "recipes"
GRID, N_SCANS, SCANS_PER_BLOCK = (32, 30, 28), 120, 4
N_PLACES = int(np.prod(GRID))


def trained_on(recipe, grid):
    """Give a recipe's provenance with its first subject's voxels scattered over `grid`, that subject, and the mask."""
    known = Checkpoint.read(RECIPES / recipe).provenance
    subject, n_voxels = next(iter(known.n_voxels.items()))
    indices = np.sort(np.random.default_rng(0).choice(N_PLACES, n_voxels, replace=False))
    voxels = {subject: {"grid": grid, "indices": torch.from_numpy(indices)}}
    return replace(known, voxels=voxels, affines={subject: np.eye(4).tolist()}), subject, indices


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr("fmri_decode.io.scans.volumes.BLOCK_VALUES", SCANS_PER_BLOCK * N_PLACES)


@pytest.fixture(scope="module")
def volumes():
    return np.random.default_rng(1).normal(100, 5, (*GRID, N_SCANS)).astype(np.float32)


@pytest.mark.parametrize("as_image", [False, True], ids=["file", "image"])
@pytest.mark.parametrize(("name", "dtype"), [("run.nii", np.int16), ("run.nii.gz", np.float32)])
def test_a_run_is_never_whole_in_memory_and_is_unpacked_once(tmp_path, monkeypatch, volumes, name, dtype, as_image):
    known, subject, indices = trained_on("video-small", GRID)
    nib.save(nib.Nifti1Image(volumes, np.eye(4), dtype=dtype), path := tmp_path / name)
    masked = np.asarray(nib.load(path).dataobj).reshape(N_PLACES, N_SCANS)[indices].T
    (expected,) = read_run(known, masked, subject, None, None).samples

    unpacked, unpack = [], gzip._GzipReader.read

    def counted(reader, size=-1):
        unpacked.append(len(content := unpack(reader, size)))
        return content

    monkeypatch.setattr(gzip._GzipReader, "read", counted)
    tracemalloc.start()
    try:
        (run,) = read_run(known, nib.load(path) if as_image else path, subject, None, None).samples
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert torch.equal(run, expected)
    assert peak < volumes.nbytes / 3
    assert sum(unpacked) / volumes.nbytes == pytest.approx(1 if name.endswith(".gz") else 0, abs=0.05)


def test_a_damaged_run_is_refused_as_a_file_and_as_an_image(tmp_path, volumes):
    known, subject, _ = trained_on("video-small", GRID)
    nib.save(nib.Nifti1Image(volumes[..., :20], np.eye(4)), path := tmp_path / "run.nii.gz")
    content = bytearray(path.read_bytes())
    content[-6] ^= 1  # in gzip's checksum
    path.write_bytes(content)
    for scans in (path, nib.load(path)):
        with pytest.raises(UserError, match="truncated, damaged"):
            read_run(known, scans, subject, None, None)


def test_every_form_of_a_trial_gives_the_same_row_and_stays_unchanged(tmp_path):
    known, subject, indices = trained_on("image-small", GRID)
    flat = replace(known, voxels=trained_on("image-small", (N_PLACES,))[0].voxels)
    volume = np.random.default_rng(2).normal(size=GRID).astype(np.float32)
    volume.flat[indices[0]] = np.inf
    row = volume.ravel()[indices]
    np.save(tmp_path / "transposed.npy", row[:, None])
    forms = [
        (known, row),
        (known, volume),
        (known, volume[..., None]),
        (known, nib.Nifti1Image(volume, np.eye(4))),
        (flat, volume.ravel()),
        (flat, volume.reshape(1, -1)),
        (flat, tmp_path / "transposed.npy"),
    ]
    first, *others = (read_trials(model, scans, subject, "", True).samples[0] for model, scans in forms)
    assert first.isfinite().all() and first.std() > 0
    assert all(torch.equal(first, other) for other in others)
    assert row[0] == volume.flat[indices[0]] == np.inf
