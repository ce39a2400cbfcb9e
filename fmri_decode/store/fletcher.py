"""HDF5's Fletcher-32 checksum, for many chunks at once and several times as fast as HDF5 computes it.

Of n 16-bit words w[i], the checksum holds sum(w[i]) and sum((n - i) w[i]), each modulo 65,535. With the words laid out
as a table, the second follows from the sums of the table's rows and columns, which NumPy adds with vector instructions.
"""

import numpy as np

MODULUS = 0xFFFF
N_COLUMNS = 512
# The words of one column must add up to less than 2**32.
MAX_CHUNK_BYTES = 4 * N_COLUMNS * 2**15


def fletcher32(chunks: np.ndarray) -> np.ndarray:
    """Give the (n_chunks,) checksums of (n_chunks, n_values) little-endian values of four bytes each."""
    pairs = chunks.view("<u4")
    n_words = 2 * pairs.shape[1]
    pair_rows, pair_columns = _margins(pairs)
    upper_rows, upper_columns = _margins(pairs >> 16)
    # A pair is lower + 65,536 upper, so this leaves lower + upper. That is exact although the pairs' sums wrapped.
    row_sums = (pair_rows - MODULUS * upper_rows).astype(np.int64)
    column_sums = (pair_columns - MODULUS * upper_columns).astype(np.int64)

    total = row_sums.sum(axis=1)
    by_row = (row_sums @ np.arange(row_sums.shape[1])) % MODULUS
    by_column = column_sums @ np.arange(N_COLUMNS)
    # The word in row r and column c has the index i = 2 (N_COLUMNS r + c), and one more if it is its pair's upper.
    by_index = 2 * (N_COLUMNS * by_row + by_column) + upper_rows.sum(axis=1, dtype=np.int64)
    running_total = n_words * (total % MODULUS) - by_index
    return np.where(total > 0, _as_stored(running_total) << 16 | _as_stored(total), 0)


def _margins(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Lay each chunk's uint32 values out in `N_COLUMNS`, and sum each row and each column, modulo 2**32."""
    n_chunks, n_full_rows = len(values), values.shape[1] // N_COLUMNS
    table = values[:, : n_full_rows * N_COLUMNS].reshape(n_chunks, n_full_rows, N_COLUMNS)
    last_row = values[:, n_full_rows * N_COLUMNS :]
    rows = np.empty((n_chunks, n_full_rows + 1), np.uint32)
    np.add.reduce(table, axis=2, out=rows[:, :-1])
    np.add.reduce(last_row, axis=1, out=rows[:, -1])
    columns = np.add.reduce(table, axis=1, dtype=np.uint32)
    columns[:, : last_row.shape[1]] += last_row
    return rows, columns


def _as_stored(sums: np.ndarray) -> np.ndarray:
    """Reduce sums of little-endian words to 1..65,535, as HDF5 does its sums of big-endian ones."""
    # Swapping a word's bytes multiplies it by 256, modulo 65,535.
    return (256 * sums - 1) % MODULUS + 1
