"""Compute HDF5's Fletcher-32 checksum for many chunks at once, several times as fast as HDF5 does.

Of n 16-bit words w[i], the checksum holds sum(w[i]) and sum((n - i) w[i]), each modulo 65,535. With the words laid out
as a table, the second follows from the sums of the table's rows and columns, which NumPy adds with vector instructions.
"""

import functools
import threading

import numpy as np

MODULUS = 0xFFFF
N_COLUMNS = 512
# The words of one column must add up to less than 2**32.
MAX_CHUNK_BYTES = 4 * N_COLUMNS * 2**15

_per_thread = threading.local()


def fletcher32(chunks: np.ndarray) -> np.ndarray:
    """Give the (n_chunks,) checksums of (n_chunks, n_values) little-endian values of four bytes each."""
    pairs = chunks.view("<u4")
    upper_margins = _margins(np.right_shift(pairs, 16, out=_scratch(pairs.size).reshape(pairs.shape)))
    # A pair of words is lower + 65,536 upper, so this leaves lower + upper: exactly, although the pairs' sums wrapped.
    margins = _margins(pairs) - MODULUS * upper_margins
    sums = margins @ _weights(pairs.shape[1])
    # The weights are those of each pair's lower word. The upper one has one less.
    sums[:, 1] -= upper_margins[:, N_COLUMNS:].sum(axis=1, dtype=np.int64)
    # HDF5 reads big-endian words, which are 256 times ours under the modulus, and writes a remainder of 0 as 65,535.
    halves = (256 * (sums % MODULUS) - 1) % MODULUS + 1
    return np.where(sums[:, 0] > 0, halves[:, 1] << 16 | halves[:, 0], 0)


def _margins(values: np.ndarray) -> np.ndarray:
    """Lay each chunk's uint32 values out in `N_COLUMNS`, and sum each column and then each row, modulo 2**32."""
    n_chunks, n_full_rows = len(values), values.shape[1] // N_COLUMNS
    table = values[:, : n_full_rows * N_COLUMNS].reshape(n_chunks, n_full_rows, N_COLUMNS)
    last_row = values[:, n_full_rows * N_COLUMNS :]
    margins = np.empty((n_chunks, N_COLUMNS + n_full_rows + 1), np.uint32)
    np.add.reduce(table, axis=1, dtype=np.uint32, out=margins[:, :N_COLUMNS])
    margins[:, : last_row.shape[1]] += last_row
    np.add.reduce(table, axis=2, dtype=np.uint32, out=margins[:, N_COLUMNS:-1])
    np.add.reduce(last_row, axis=1, dtype=np.uint32, out=margins[:, -1])
    return margins


@functools.lru_cache
def _weights(n_pairs: int) -> np.ndarray:
    """Give the (n_margins, 2) int64 weights of the `_margins` in the checksum's two sums."""
    columns, rows = np.arange(N_COLUMNS), np.arange(n_pairs // N_COLUMNS + 1)
    in_first_sum = np.concatenate([np.zeros_like(columns), np.ones_like(rows)])
    # The lower word in row r and column c has n - i = 2 (n_pairs - N_COLUMNS r) - 2 c.
    in_second_sum = np.concatenate([-2 * columns, 2 * (n_pairs - N_COLUMNS * rows)]) % MODULUS
    return np.column_stack([in_first_sum, in_second_sum])


def _scratch(n_values: int) -> np.ndarray:
    """Lend uint32 memory. Allocated afresh for each batch, its page faults can cost more than the checksums."""
    if len(getattr(_per_thread, "scratch", ())) < n_values:
        _per_thread.scratch = np.empty(n_values, np.uint32)
    return _per_thread.scratch[:n_values]
