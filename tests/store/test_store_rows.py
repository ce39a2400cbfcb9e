"""Reading scans straight from the file gives HDF5's values, and HDF5's verdict on damage."""

import os
import re
from pathlib import Path

import h5py
import numpy as np
import pytest

from fmri_decode.store import rows as store_rows
from fmri_decode.store.fletcher import fletcher32
from fmri_decode.store.rows import READS_BEFORE_MAPPING, RowReader


def write(path, values, chunk_rows, **options):
    options = {"fletcher32": True, "chunks": (chunk_rows, values.shape[1]), **options}
    with h5py.File(path, "w") as file:
        file.create_dataset("scans", data=values, **options)
    return path


def random_scans(n_rows, n_voxels):
    return np.random.default_rng(0).standard_normal((n_rows, n_voxels), np.float32)


def is_refused(read, *arguments):
    try:
        read(*arguments)
    except OSError:
        return True
    return False


@pytest.mark.parametrize("n_values", [1, 2, 511, 512, 513, 15_724, 65_535, 2_000_000])
def test_checksums_are_those_that_hdf5_stores(tmp_path, n_values):
    bits = np.random.default_rng(0).integers(0, 2**32, (6, n_values), np.uint32)
    # The largest sums, none at all, and sums that are multiples of the modulus.
    bits[0], bits[1:4] = 2**32 - 1, 0
    bits[2, 0], bits[3, -1] = 0xFFFF, 0x0001FFFE
    with h5py.File(write(tmp_path / "a.h5", bits, 1)) as file:
        stored = [file["scans"].id.read_direct_chunk((row, 0))[1][-4:] for row in range(len(bits))]
    assert fletcher32(bits).tolist() == [int.from_bytes(checksum, "little") for checksum in stored]


@pytest.mark.parametrize("chunk_rows", [1, 4])
def test_any_rows_are_read_alike_in_every_epoch(tmp_path, monkeypatch, chunk_rows):
    monkeypatch.setattr(store_rows, "BLOCK_BYTES", 25_000)
    scans = random_scans(23, 700)
    with h5py.File(write(tmp_path / "a.h5", scans, chunk_rows)) as file:
        reader = RowReader(file["scans"])
        for _ in range(READS_BEFORE_MAPPING + 1):
            for rows in ([22], [5, 5, 4, 6], [], range(3, 18), np.random.default_rng(0).permutation(23)):
                np.testing.assert_array_equal(reader.read(np.array(rows, int)), scans[list(rows)], strict=True)
        assert reader._mapped_rows is not None
        for outside in (-1, 23):
            with pytest.raises(IndexError):
                reader.read(np.array([outside]))


@pytest.mark.parametrize("chunk_rows", [1, 4])
def test_damage_is_refused_wherever_hdf5_refuses_it(tmp_path, chunk_rows):
    path, rng = write(tmp_path / "a.h5", random_scans(12, 700), chunk_rows), np.random.default_rng(1)
    with h5py.File(path) as file:
        chunks = [file["scans"].id.get_chunk_info(index) for index in range(file["scans"].id.get_num_chunks())]
    intact = np.fromfile(path, np.uint8)
    for attempt in range(60):
        content, chunk = intact.copy(), chunks[rng.integers(len(chunks))]
        stored = content[chunk.byte_offset :][: chunk.size]
        place = 4 * rng.integers(chunk.size // 4 - 10)
        if attempt % 4 == 0:
            stored[rng.integers(chunk.size)] ^= 1 << int(rng.integers(8))
        elif attempt % 4 == 1:  # the checksum itself
            stored[-1 - rng.integers(4)] ^= 1
        elif attempt % 4 == 2:  # only the second sum sees values that changed places
            stored[place : place + 8] = np.roll(stored[place : place + 8], 4)
        else:
            stored[place : place + 40] = 0
        content.tofile(path)
        with h5py.File(path) as file:
            reader = RowReader(file["scans"])
            expected = [is_refused(file["scans"].__getitem__, row) for row in range(12)]
            assert any(expected) and not all(expected)
            for _ in range(READS_BEFORE_MAPPING + 1):
                assert [is_refused(reader.read, np.array([row])) for row in range(12)] == expected
                assert is_refused(reader.read, rng.permutation(24) % 12)


def test_a_file_that_is_cut_short_while_open_is_refused(tmp_path):
    with h5py.File(path := write(tmp_path / "a.h5", random_scans(8, 5000), 1)) as file:
        reader = RowReader(file["scans"])
        reader.read(np.arange(8))
        os.truncate(path, path.stat().st_size // 2)
        with pytest.raises(OSError, match="ends within"):
            reader.read(np.arange(8))


@pytest.mark.parametrize(
    "options", [{"compression": "gzip"}, {"shuffle": True}, {"fletcher32": False}, {"chunks": (2, 9)}, {"dtype": ">f4"}]
)
def test_a_store_that_was_laid_out_anew_is_read_through_hdf5(tmp_path, options):
    scans, rows = random_scans(9, 30), np.array([7, 8, 0, 3])
    with h5py.File(write(tmp_path / "a.h5", scans, 2, **options)) as file:
        np.testing.assert_array_equal(RowReader(file["scans"]).read(rows), scans[rows], strict=True)


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="needs Linux's count of resident pages")
@pytest.mark.parametrize("chunk_rows", [1, 4])
def test_loading_the_scans_leaves_none_of_the_file_resident(tmp_path, chunk_rows):
    def resident_file_bytes():
        counts = re.findall(r"Rss(?:File|Shmem):\s*(\d+)", Path("/proc/self/status").read_text())
        return 1024 * sum(map(int, counts))

    scans = random_scans(400, 20_000)
    with h5py.File(write(tmp_path / "a.h5", scans, chunk_rows)) as file:
        reader, before = RowReader(file["scans"]), resident_file_bytes()
        for _ in range(READS_BEFORE_MAPPING):
            reader.read(np.arange(400))
            for row in range(400):
                reader.read(np.array([row]))
        assert resident_file_bytes() - before < scans.nbytes / 8
