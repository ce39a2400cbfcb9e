"""A store is built in a work folder, which lets a killed import go on where it stopped."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from fmri_decode.errors import UserError
from fmri_decode.io.files import atomic, exclusive
from fmri_decode.version import __version__

Arrays = Mapping[str, np.ndarray]


class WorkFolder:
    """A work folder keeps the result of each slow step, and the list of the files that the import has read."""

    def __init__(self, path: Path) -> None:
        self.path, self.store_file = path, path / "store"
        self._sources: dict[Path, int] = {}

    def add_sources(self, *files: Path) -> None:
        """Record that the import has read these files."""
        self._sources |= {Path(os.path.abspath(file)): file.stat().st_size for file in files}

    def list_sources(self) -> dict[str, int]:
        """Return the size in bytes of each file that was read.

        Files are named from the folder that holds them all, so that a shared store gives no home folder away.
        """
        root = os.path.commonpath([file.parent for file in self._sources] or [Path()])
        return {file.relative_to(root).as_posix(): size for file, size in sorted(self._sources.items())}

    def once(self, files: Sequence[Path], settings: Sequence[Any], compute: Callable[[], Arrays]) -> Arrays:
        """Call ``compute``, or return what it gave before for these very ``files`` and ``settings`` (JSON values)."""
        self.add_sources(*files)
        states = [(str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        name = hashlib.sha256(json.dumps([__version__, states, settings]).encode()).hexdigest()[:32]
        path = self.path / f"{name}.npz"
        if path.exists():
            with np.load(path) as saved:
                return dict(saved)
        arrays = compute()
        with atomic(path) as scratch, scratch.open("wb") as file:
            np.savez(file, allow_pickle=False, **arrays)
        return arrays


@contextmanager
def working_on(store: Path, keep_on_fault: bool) -> Iterator[WorkFolder]:
    """Hold the work folder beside ``store``. It is removed at the end, unless it has steps worth resuming."""
    work = WorkFolder(store.with_name(f".{store.name}.partial"))
    with exclusive(work.path / "lock", f"another import is writing {store}. Choose another --out."):
        keep = False
        try:
            yield work
        except BaseException as error:
            keep = (keep_on_fault or not isinstance(error, UserError)) and any(work.path.glob("*.npz"))
            raise
        finally:
            work.store_file.unlink(missing_ok=True)
            if not keep:
                shutil.rmtree(work.path, ignore_errors=True)
