"""Keep frozen embeddings on the disk, written in parts by however many processes and jobs need them."""

import logging
import math
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from fmri_decode.distributed import collectives
from fmri_decode.errors import UserError, first_line
from fmri_decode.io.files import atomic, remove_partial
from fmri_decode.io.progress import note_saved_work, progress

log = logging.getLogger(__name__)

BATCH_SIZE = 16
MIN_PART_ROWS, MAX_PARTS = 64, 256


class CachedRows:
    """This caches ``n_rows`` rows in ``folder``, of which ``compute`` gives any range.

    Missing parts are computed on construction. A killed job loses one part at most.
    """

    def __init__(self, folder: Path, n_rows: int, compute: Callable[[range], np.ndarray], what: str) -> None:
        self._folder, self._n_rows = folder, n_rows
        self._part_rows = max(MIN_PART_ROWS, BATCH_SIZE * math.ceil(n_rows / MAX_PARTS / BATCH_SIZE))
        try:
            self._fill(compute, what)
        except OSError as error:
            raise UserError(
                f"the target cache {folder.parent} cannot be written ({first_line(error)}). Free some space, name "
                "another folder with --data.cache_dir, or pass --data.cache_targets false."
            ) from error
        try:
            first = np.load(self._path(0), mmap_mode="r")
        except (OSError, ValueError, EOFError) as error:
            raise self._damaged() from error
        self.shape, self._dtype = first.shape[1:], first.dtype

    def read(self, rows: np.ndarray) -> np.ndarray:
        """Read (len(rows), *shape) values into new memory, since a mapped file's pages would count to the process."""
        values = np.empty((len(rows), *self.shape), self._dtype)
        parts, places = np.divmod(rows, self._part_rows)
        for part in np.unique(parts).tolist():
            with self._path(part).open("rb", buffering=0) as file:
                n_after = len(self._rows_of(part))
                for index in np.flatnonzero(parts == part).tolist():
                    row = values[index].reshape(-1)
                    try:
                        file.seek((int(places[index]) - n_after) * row.nbytes, 2)
                    except OSError as error:
                        raise self._damaged() from error
                    file.readinto(row.data)
        return values

    def _fill(self, compute: Callable[[range], np.ndarray], what: str) -> None:
        n_parts = math.ceil(self._n_rows / self._part_rows)
        if not (missing := [part for part in range(n_parts) if not self._path(part).exists()]):
            return
        self._folder.mkdir(parents=True, exist_ok=True)
        self._check_space(compute(range(1)).nbytes * sum(len(self._rows_of(part)) for part in missing), what)
        # Starting apart shares the work even where the file system's locks hold on one node only.
        first = collectives.share(len(missing)).start
        missing = missing[first:] + missing[:first]
        for wait in (False, True):
            for part in missing if wait else progress(missing, f"Embedding {self._n_rows} {what}", "part"):
                try:
                    with FileLock(self._path(part).with_suffix(".lock"), blocking=wait):
                        if not self._path(part).exists():
                            self._write(part, compute)
                            note_saved_work()
                except Timeout:
                    continue

    def _write(self, part: int, compute: Callable[[range], np.ndarray]) -> None:
        rows = self._rows_of(part)
        remove_partial(self._path(part), older_than=3600)
        with atomic(self._path(part)) as scratch, scratch.open("wb") as file:
            for start in range(0, len(rows), BATCH_SIZE):
                values = compute(rows[start : start + BATCH_SIZE])
                if start == 0:
                    header = {
                        "descr": values.dtype.str,
                        "fortran_order": False,
                        "shape": (len(rows), *values.shape[1:]),
                    }
                    np.lib.format.write_array_header_1_0(file, header)
                file.write(values.tobytes())

    def _check_space(self, n_bytes: int, what: str) -> None:
        size = f"{n_bytes / 1e9:.1f} GB" if n_bytes > 1e9 else f"{n_bytes / 1e6:.1f} MB"
        if n_bytes > shutil.disk_usage(self._folder).free:
            raise OSError(f"the targets of {self._n_rows} {what} need {size} more")
        log.info("Caching %s of targets for %d %s in %s.", size, self._n_rows, what, self._folder.parent)

    def _path(self, part: int) -> Path:
        return self._folder / f"{part}.npy"

    def _rows_of(self, part: int) -> range:
        return range(self._n_rows)[part * self._part_rows : (part + 1) * self._part_rows]

    def _damaged(self) -> UserError:
        return UserError(f"{self._folder} is damaged. Delete it, and it will be computed again.")


class EarlierRows:
    """This finds what one embedder has cached for other tables, so that another fold or split embeds nothing again.

    A finished table lists its items' hashes in a file named after the embedder's ``identity``.
    """

    def __init__(self, cache: Path, identity: str) -> None:
        self._cache, self._file_name = cache, f"{identity}.items"

    def find(self, item: int) -> np.ndarray | None:
        """Give the row of the item with this hash, or None."""
        table, row = self._places.get(item, (None, 0))
        return table.read(np.array([row]))[0] if table else None

    def add(self, table: Path, items: Sequence[int]) -> None:
        """List a finished table's items. A cache that can only be read does without."""
        if not (table / self._file_name).exists():
            with suppress(OSError, UserError), atomic(table / self._file_name) as scratch:
                np.array(items, "<u8").tofile(scratch)

    @cached_property
    def _places(self) -> dict[int, tuple[CachedRows, int]]:
        def incomplete(_: range) -> np.ndarray:
            raise UserError("a part was deleted")

        places: dict[int, tuple[CachedRows, int]] = {}
        for listing in sorted(self._cache.glob(f"*/{self._file_name}")):
            with suppress(OSError, UserError):
                items = np.fromfile(listing, "<u8").tolist()
                table = CachedRows(listing.parent, len(items), incomplete, "")
                places |= {item: (table, row) for row, item in enumerate(items)}
        return places
