"""Reading a subject's scans without HDF5's cost for each call."""

import h5py
import numpy as np


class RowReader:
    """A chunk is first read through HDF5, which verifies its checksum, and from then on from the mapped ``file``."""

    def __init__(self, dataset: h5py.Dataset, file: np.ndarray) -> None:
        self._dataset, self._chunk_rows, self._row_bytes = dataset, (dataset.chunks or (1,))[0], 4 * dataset.shape[1]
        self._rows_at = np.lib.stride_tricks.sliding_window_view(file, min(self._row_bytes, len(file)))
        self._offsets = np.zeros(-(-len(dataset) // self._chunk_rows), np.int64)
        self._verified = np.zeros(len(self._offsets), bool)
        # Another program may have compressed the store or laid it out anew.
        is_raw = not (dataset.compression or dataset.shuffle or dataset.scaleoffset) and dataset.dtype == "<f4"
        if is_raw and dataset.chunks and dataset.chunks[1] == dataset.shape[1]:
            dataset.id.chunk_iter(self._note_chunk)

    def read(self, rows: np.ndarray) -> np.ndarray:
        """(len(rows), n_voxels) float32."""
        chunks, within = np.divmod(rows, self._chunk_rows)
        if self._verified[chunks].all():
            return self._rows_at[self._offsets[chunks] + within * self._row_bytes].view("<f4")
        runs = np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1)
        values = np.concatenate([self._dataset[run[0] : run[-1] + 1] for run in runs], dtype=np.float32)
        self._verified[chunks] = self._offsets[chunks] > 0
        return values

    def _note_chunk(self, chunk: h5py.h5d.StoreInfo) -> None:
        self._offsets[chunk.chunk_offset[0] // self._chunk_rows] = chunk.byte_offset
