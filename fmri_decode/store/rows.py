"""Reading a subject's scans without HDF5's cost for each call."""

from typing import BinaryIO

import h5py
import numpy as np


class RowReader:
    """A chunk is first read through HDF5, which verifies its checksum, and from then on straight from ``file``."""

    def __init__(self, dataset: h5py.Dataset, file: BinaryIO) -> None:
        self._dataset, self._file = dataset, file
        self._chunk_rows, self._row_bytes = (dataset.chunks or (1,))[0], 4 * dataset.shape[1]
        self._offsets = np.zeros(-(-len(dataset) // self._chunk_rows), np.int64)
        self._verified = np.zeros(len(self._offsets), bool)
        # Another program may have compressed the store or laid it out anew.
        is_raw = not (dataset.compression or dataset.shuffle or dataset.scaleoffset) and dataset.dtype == "<f4"
        if is_raw and dataset.chunks and dataset.chunks[1] == dataset.shape[1]:
            dataset.id.chunk_iter(
                lambda c: self._offsets.__setitem__(c.chunk_offset[0] // self._chunk_rows, c.byte_offset)
            )

    def read(self, start: int, out: np.ndarray) -> None:
        """Fill the contiguous (n_rows, n_voxels) float32 ``out`` from row ``start``."""
        row, stop = start, start + len(out)
        while row < stop:
            chunk, within = divmod(row, self._chunk_rows)
            end = min(stop, row - within + self._chunk_rows)
            part = out[row - start : end - start]
            if self._verified[chunk]:
                self._file.seek(self._offsets[chunk] + within * self._row_bytes)
                if self._file.readinto(part) != part.nbytes:  # type: ignore[attr-defined]
                    raise OSError("it is truncated")
            else:
                part[:] = self._dataset[row:end]
                self._verified[chunk] = self._offsets[chunk] > 0
            row = end
