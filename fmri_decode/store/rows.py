"""Read a subject's scans straight from the file, without HDF5's cost for each call."""

import mmap
import os

import h5py
import numpy as np

from fmri_decode.store.fletcher import MAX_CHUNK_BYTES, fletcher32

CHECKSUM_BYTES = 4
# Verifying this much at a time spreads NumPy's cost for each call, and still finds it in the processor's cache.
BLOCK_BYTES = 1 << 22
# Taking statistics and then loading the scans reads a row a few times. Only training by epochs reads it more often.
READS_BEFORE_MAPPING = 6
# Runs, windows and single trials are never mapped: a closed-form fit may read one dozens of times, to splice shots.
MIN_JUMPS_FOR_MAPPING = 16


class RowReader:
    """This reads the rows of a (n_rows, n_voxels) ``dataset``, and verifies each chunk before its first use.

    Rows are copied from the file, which leaves none of its pages in the process's resident memory. Batches of
    scattered rows that are read again and again come from a mapping of the file instead, which is twice as fast.
    """

    def __init__(self, dataset: h5py.Dataset) -> None:
        self._dataset = dataset
        self._n_rows, self._n_voxels = dataset.shape
        self._chunk_rows, self._row_bytes = (dataset.chunks or (1,))[0], 4 * self._n_voxels
        self._chunk_bytes = self._chunk_rows * self._row_bytes
        self._chunks_per_block = max(1, BLOCK_BYTES // self._chunk_bytes)
        self._offsets = np.zeros(-(-self._n_rows // self._chunk_rows), np.int64)
        self._is_verified = np.zeros(len(self._offsets), bool)
        self._n_reads = np.zeros(self._n_rows, np.int32)
        self._mapped_rows: np.ndarray | None = None
        self._descriptor: int | None = None
        if self._has_our_layout():
            dataset.id.chunk_iter(self._note_chunk)
            self._descriptor = dataset.file.id.get_vfd_handle() if self._offsets.all() else None

    def read(self, rows: np.ndarray) -> np.ndarray:
        """Give (len(rows), n_voxels) float32. Damage raises an `OSError`."""
        if not len(rows):
            return np.empty((0, self._n_voxels), np.float32)
        if rows.min() < 0 or rows.max() >= self._n_rows:
            raise IndexError(f"rows {rows.min()} to {rows.max()} were asked for, of {self._n_rows} scans")
        if self._descriptor is None:
            runs = np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1)
            return np.concatenate([self._dataset[run[0] : run[-1] + 1] for run in runs], dtype=np.float32)

        chunks, within = np.divmod(rows, self._chunk_rows)
        offsets = self._offsets[chunks] + within * self._row_bytes
        if self._is_worth_mapping(rows):
            return self._mapped(self._descriptor)[offsets].view("<f4")
        values = np.empty((len(rows), self._n_voxels), "<f4")
        if self._chunk_rows == 1:
            self._read_chunks(self._descriptor, chunks, values)
        else:
            self._verify(self._descriptor, np.unique(chunks[~self._is_verified[chunks]]))
            self._read_rows(self._descriptor, offsets, values)
        self._n_reads[rows] += 1
        return values

    def _read_chunks(self, descriptor: int, chunks: np.ndarray, values: np.ndarray) -> None:
        """Fill (len(chunks), values per chunk) ``values``, and verify those chunks that have not been."""
        for start in range(0, len(chunks), self._chunks_per_block):
            block = slice(start, start + self._chunks_per_block)
            offsets = self._offsets[chunks[block]].tolist()
            checksums = np.empty((len(offsets), 1), "<u4")
            for offset, chunk, checksum in zip(offsets, values[block], checksums, strict=True):
                _fill(descriptor, offset, [chunk, checksum], self._chunk_bytes + CHECKSUM_BYTES)
            if self._is_verified[chunks[block]].all():
                continue
            damaged = chunks[block][fletcher32(values[block]) != checksums[:, 0]]
            if len(damaged):
                raise OSError(f"the scans from row {damaged[0] * self._chunk_rows} fail their checksum")
            self._is_verified[chunks[block]] = True

    def _verify(self, descriptor: int, chunks: np.ndarray) -> None:
        for start in range(0, len(chunks), self._chunks_per_block):
            block = chunks[start : start + self._chunks_per_block]
            self._read_chunks(descriptor, block, np.empty((len(block), self._chunk_rows * self._n_voxels), "<f4"))

    def _read_rows(self, descriptor: int, offsets: np.ndarray, values: np.ndarray) -> None:
        """Fill ``values`` from their rows' byte ``offsets``, with one call for rows that lie together."""
        starts = [0, *(np.flatnonzero(np.diff(offsets) != self._row_bytes) + 1).tolist()]
        for offset, start, stop in zip(offsets[starts].tolist(), starts, [*starts[1:], len(offsets)], strict=True):
            _fill(descriptor, offset, [values[start:stop]], (stop - start) * self._row_bytes)

    def _is_worth_mapping(self, rows: np.ndarray) -> bool:
        """Tell whether these are scattered rows that have often been read, and so have been verified."""
        return bool(
            len(rows) > MIN_JUMPS_FOR_MAPPING
            and np.count_nonzero(np.diff(rows) != 1) >= MIN_JUMPS_FOR_MAPPING
            and self._n_reads[rows].min() >= READS_BEFORE_MAPPING
        )

    def _mapped(self, descriptor: int) -> np.ndarray:
        """Give a view of the file whose item i holds the bytes of a row that starts at byte i."""
        if self._mapped_rows is None:
            file = np.frombuffer(mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ), np.uint8)
            self._mapped_rows = np.lib.stride_tricks.sliding_window_view(file, self._row_bytes)
        return self._mapped_rows

    def _has_our_layout(self) -> bool:
        """Tell whether chunks are whole rows and a checksum. Another program may have laid the store out anew."""
        dataset, filters = self._dataset, self._dataset.id.get_create_plist()
        return (
            hasattr(os, "preadv")
            and dataset.file.driver == "sec2"
            and not dataset.file.userblock_size
            and dataset.dtype == "<f4"
            and dataset.chunks == (self._chunk_rows, self._n_voxels)
            and self._chunk_bytes <= MAX_CHUNK_BYTES
            and dataset.fletcher32
            and filters.get_nfilters() == 1
        )

    def _note_chunk(self, chunk: h5py.h5d.StoreInfo) -> None:
        if chunk.size == self._chunk_bytes + CHECKSUM_BYTES and not chunk.filter_mask:
            self._offsets[chunk.chunk_offset[0] // self._chunk_rows] = chunk.byte_offset


def _fill(descriptor: int, offset: int, buffers: list, n_bytes: int) -> None:
    if os.preadv(descriptor, buffers, offset) != n_bytes:
        raise OSError("it ends within its scans")
