import json
import shutil
import tracemalloc

import h5py
import numpy as np
import pytest
import torch
from commands import cli, refused
from torch.utils.data import DataLoader

from fmri_decode.datamodules.store_data import StoreDataModule
from fmri_decode.errors import UserError
from fmri_decode.store import Recording, Stimulus, Store, StoredShot, VoxelLayout, create_store


@pytest.fixture
def copy(runs, tmp_path):
    return shutil.copy(runs, tmp_path / "copy.h5")


def test_a_truncated_store(copy):
    copy.write_bytes(copy.read_bytes()[:-2000])
    assert "damaged" in refused("inspect", copy)


def test_another_kind_of_hdf5_file(tmp_path):
    h5py.File(tmp_path / "other.h5", "w").close()
    assert "not a store" in refused("inspect", tmp_path / "other.h5")


def test_a_later_format(copy):
    with h5py.File(copy, "r+") as file:
        file.attrs["version"] = 99
    assert "Upgrade" in refused("inspect", copy)


def test_an_index_that_passes_the_scans(copy):
    with h5py.File(copy, "r+") as file:
        file["subjects/0/scans"].resize(10, axis=0)
    assert "does not match its scans" in refused("inspect", copy)


def test_a_flipped_bit_in_the_scans_is_noticed(copy):
    with h5py.File(copy) as file:
        offset = file["subjects/0/scans"].id.get_chunk_info(0).byte_offset
    content = bytearray(copy.read_bytes())
    content[offset + 5] ^= 1
    copy.write_bytes(content)
    with pytest.raises(UserError, match="damaged"):
        Store(copy).scans("01", 0, 1)


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_workers_read_what_the_parent_reads(runs, start):
    plain = StoreDataModule(str(runs), batch_size=4).train_dataloader()
    expected = [torch.cat([s.flatten() for s in batch.scans]) for batch in plain]
    workers = DataLoader(
        plain.dataset,
        batch_size=None,
        sampler=plain.sampler,
        num_workers=2 if start == "fork" else 1,
        multiprocessing_context=start,
    )
    found = [torch.cat([s.flatten() for s in batch.scans]) for batch in workers]
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_memory_does_not_grow_with_the_store(tmp_path):
    def peak(n_runs):
        path, scans = tmp_path / f"{n_runs}.h5", np.ones((100, 5000), np.float32)
        tracemalloc.start()
        with create_store(path, {}) as writer:
            writer.add_subject("a", VoxelLayout((5000,), np.arange(5000)))
            writer.stimuli.append(Stimulus("cat", ("cat",)))
            for run in range(n_runs):
                start, shots = writer.add_scans("a", scans), (StoredShot(0, 200, 0, 100, 0),)
                writer.recordings.append(Recording("a", str(run), "train", start, 100, 2.0, shots))
        assert sum(1 for _ in StoreDataModule(str(path), batch_size=4).train_dataloader()) > n_runs
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    peak(1)  # which imports what is needed
    assert peak(30) < 1.5 * peak(3)


def test_the_phantom_is_seeded_and_says_that_it_is_simulated(phantom, tmp_path):
    sizes = ["--runs", 4, "--pictures", 30, "--voxels", 40]
    assert "SIMULATED" in cli("prepare", "phantom", "--out", tmp_path / "same.h5", *sizes)
    cli("prepare", "phantom", "--out", tmp_path / "other.h5", "--seed", 1, *sizes)
    same, other = (Store(tmp_path / name).fingerprint for name in ("same.h5", "other.h5"))
    assert Store(phantom).fingerprint == same != other
    summary = json.loads(cli("inspect", phantom, "--json"))
    assert summary["simulated"]
    assert [subject["n_voxels"] for subject in summary["subjects"].values()] == [40, 44]
