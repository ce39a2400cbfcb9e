"""Any rows of a store are read as they were written, and damage to them is refused."""

import os

import h5py
import numpy as np
import pytest

from fmri_decode.errors import UserError
from fmri_decode.store import Recording, Stimulus, Store, StoredShot, VoxelLayout, create_store


def write(path, n_voxels):
    scans = np.random.default_rng(0).standard_normal((23, n_voxels), np.float32)
    with create_store(path, {}, simulated=True) as writer:
        writer.add_subject("1", VoxelLayout((n_voxels,), np.arange(n_voxels)))
        writer.add_scans("1", scans)
        writer.stimuli.append(Stimulus("a", ("a cat",)))
        for row in range(len(scans)):
            writer.recordings.append(Recording("1", "a", "train", row, 1, None, (StoredShot(0, 0, 0, 1, 0),), (row,)))
    return scans


def chunks_of(path):
    with h5py.File(path) as file:
        scans = file["subjects/0/scans"].id
        return [scans.get_chunk_info(index) for index in range(scans.get_num_chunks())]


# A chunk holds several rows of the first size, and one of the second.
@pytest.mark.parametrize("n_voxels", [4000, 20_000])
def test_any_rows_are_read_in_the_order_asked_for(tmp_path, n_voxels):
    scans, store = write(tmp_path / "a.h5", n_voxels), Store(tmp_path / "a.h5")
    for rows in ([22], [5, 5, 4, 6], [], range(3, 18), np.random.default_rng(0).permutation(23)):
        np.testing.assert_array_equal(store.gather("1", np.array(rows, int)), scans[list(rows)], strict=True)
    for outside in (-1, 23):
        with pytest.raises(UserError):
            store.gather("1", np.array([outside]))


@pytest.mark.parametrize("n_voxels", [4000, 20_000])
def test_one_wrong_bit_is_refused(tmp_path, n_voxels):
    write(path := tmp_path / "a.h5", n_voxels)
    intact, chunks, rng = np.fromfile(path, np.uint8), chunks_of(path), np.random.default_rng(1)
    for number in range(10):
        content, chunk = intact.copy(), chunks[rng.integers(len(chunks))]
        content[chunk.byte_offset + rng.integers(chunk.size)] ^= 1 << int(rng.integers(8))
        content.tofile(damaged := tmp_path / f"{number}.h5")
        with pytest.raises(UserError, match="damaged"):
            Store(damaged).gather("1", rng.permutation(23))


def test_a_file_that_is_cut_short_while_open_is_refused(tmp_path):
    write(path := tmp_path / "a.h5", 20_000)
    store, chunks = Store(path), chunks_of(path)
    store.scans("1", 0, 1)
    os.truncate(path, chunks[10].byte_offset + 100)
    for row in (10, 20):
        with pytest.raises(UserError, match="damaged"):
            store.scans("1", row, 1)
