"""Keep frozen embeddings on the disk, written in parts by however many processes and jobs need them."""

import logging
import math
import shutil
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import platformdirs
from filelock import FileLock, Timeout

from fmri_decode.distributed import collectives
from fmri_decode.errors import UserError, first_line
from fmri_decode.io.files import atomic, remove_partial
from fmri_decode.io.hashing import content_key
from fmri_decode.io.memory import size
from fmri_decode.io.progress import note_saved_work, progress

log = logging.getLogger(__name__)

BATCH_SIZE = 16
MIN_PART_ROWS = 64
MAX_PARTS = 256
MIN_ANNOUNCED_BYTES = 10**8


class CachedRows:
    """This caches ``n_rows`` rows in ``folder``, of which ``compute`` gives any range.

    Missing parts are computed on construction, and a killed job loses one at most. With no ``compute``, it only reads.
    """

    def __init__(
        self, folder: Path, n_rows: int, compute: Callable[[range], np.ndarray] | None = None, what: str = ""
    ) -> None:
        self._folder, self._n_rows = folder, n_rows
        self._part_rows = max(MIN_PART_ROWS, BATCH_SIZE * math.ceil(n_rows / MAX_PARTS / BATCH_SIZE))
        try:
            if compute:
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
                # The last two of the first ten bytes of a .npy file give the length of the rest of its header.
                first_byte = 10 + int.from_bytes(file.read(10)[8:], "little")
                for index in np.flatnonzero(parts == part).tolist():
                    row = values[index].reshape(-1)
                    file.seek(first_byte + int(places[index]) * row.nbytes)
                    if file.readinto(row.data) != row.nbytes:
                        raise self._damaged()
        return values

    def verified(self, rows: np.ndarray) -> np.ndarray:
        """Do as `read`, and refuse rows that are not as they were written."""
        values = self.read(rows)
        parts, places = np.divmod(rows, self._part_rows)
        for part in np.unique(parts).tolist():
            written, in_part = np.fromfile(self._path(part).with_suffix(".crc"), "<u4"), parts == part
            if len(written) != len(self._rows_of(part)) or any(written[places[in_part]] != _checksums(values[in_part])):
                raise self._damaged()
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
        remove_partial(self._path(part), older_than=3600)
        values = np.ascontiguousarray(compute(self._rows_of(part)))
        _checksums(values).tofile(self._path(part).with_suffix(".crc"))
        with atomic(self._path(part)) as scratch, scratch.open("wb") as file:
            np.lib.format.write_array(file, values, version=(1, 0))

    def _check_space(self, n_bytes: int, what: str) -> None:
        if n_bytes > shutil.disk_usage(self._folder).free:
            raise OSError(f"the targets of {self._n_rows} {what} need {size(n_bytes)} more")
        if n_bytes >= MIN_ANNOUNCED_BYTES:
            log.info("Caching %s of targets for %d %s in %s.", size(n_bytes), self._n_rows, what, self._folder.parent)

    def _path(self, part: int) -> Path:
        return self._folder / f"{part}.npy"

    def _rows_of(self, part: int) -> range:
        return range(self._n_rows)[part * self._part_rows : (part + 1) * self._part_rows]

    def _damaged(self) -> UserError:
        return UserError(f"{self._folder} is damaged. Delete it, and it will be computed again.")


def _checksums(rows: np.ndarray) -> np.ndarray:
    return np.array([zlib.crc32(row.tobytes()) for row in rows], "<u4")


class _Index(NamedTuple):
    """This says where each cached item lies. ``hashes`` are sorted, and the two other arrays are in their order."""

    tables: list[tuple[Path, int]]
    """Each table's folder and number of rows."""
    hashes: np.ndarray
    table_numbers: np.ndarray
    rows: np.ndarray


class EarlierRows:
    """This finds what one embedder has cached for other tables, so that another fold or analysis embeds nothing again.

    A finished table lists its items' hashes in a file named after the embedder's ``identity``. It looks in the
    ``cache`` and, if it ``is_shared``, in all that this user has filled. The user's state folder holds a link to each
    of those, and no embedding, so a cache that is deleted is gone.
    """

    def __init__(self, cache: Path | None, identity: str, is_shared: bool) -> None:
        self._cache, self._file_name = cache, f"{identity}.items"
        self._links = platformdirs.user_state_path("fmri-decode") / "caches" if is_shared else None

    def find(self, items: Sequence[int]) -> dict[int, np.ndarray]:
        """Give the rows that it has of the items with these hashes, by each one's index in ``items``."""
        index = self._index
        if not len(index.hashes):
            return {}
        wanted = np.array(items, "<u8")
        entries = np.searchsorted(index.hashes, wanted).clip(max=len(index.hashes) - 1)
        table_of_item = np.where(index.hashes[entries] == wanted, index.table_numbers[entries], -1)
        found: dict[int, np.ndarray] = {}
        for number in np.unique(table_of_item[table_of_item >= 0]).tolist():
            its_items = np.flatnonzero(table_of_item == number)
            with suppress(OSError, UserError):  # another analysis's cache may be damaged, or deleted at any time
                values = CachedRows(*index.tables[number]).verified(index.rows[entries[its_items]])
                found |= zip(its_items.tolist(), values, strict=True)
        return found

    def add(self, table: Path, items: Sequence[int]) -> None:
        """List a finished table's items, and link to its cache. Where nothing can be written, it does without."""
        with suppress(OSError):
            if not (table / self._file_name).exists():
                with atomic(table / self._file_name) as scratch:
                    np.array(items, "<u8").tofile(scratch)
            if self._links:
                self._links.mkdir(parents=True, exist_ok=True)
                cache = table.parent.resolve()
                (self._links / f"{content_key(bytes(cache)) % 2**64:016x}").symlink_to(cache)
                for link in self._links.iterdir():
                    if not link.exists():
                        link.unlink()

    @cached_property
    def _index(self) -> _Index:
        caches = [self._cache] if self._cache else []
        with suppress(OSError):
            caches += sorted(self._links.iterdir()) if self._links else []
        listings: dict[str, tuple[Path, np.ndarray]] = {}
        for cache in caches:
            with suppress(OSError):
                for listing in sorted(cache.glob(f"*/{self._file_name}")):
                    if listing.parent.name not in listings:  # tables of one name have the same items
                        listings[listing.parent.name] = listing.parent, np.fromfile(listing, "<u8")
        tables = [(folder, len(listed)) for folder, listed in listings.values()]
        hashes = np.concatenate([np.zeros(0, "<u8"), *(listed for _, listed in listings.values())])
        known, firsts = np.unique(hashes, return_index=True)
        starts = np.cumsum([0, *(length for _, length in tables)])
        table_numbers = np.searchsorted(starts, firsts, side="right") - 1
        return _Index(tables, known, table_numbers, firsts - starts[table_numbers])
