"""This module writes files so that an interruption loses nothing, and turns users' names into safe file names."""

import glob
import hashlib
import json
import os
import re
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from fmri_decode.errors import UserError


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path beside ``path``, and move it into place only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield scratch
        move_into_place(scratch, path)
    finally:
        scratch.unlink(missing_ok=True)


def remove_partial(path: Path, older_than: float = 0) -> None:
    """Remove what killed processes left of `atomic` writes to ``path``, if untouched for ``older_than`` seconds."""
    for scratch in path.parent.glob(f".{glob.escape(path.name)}.*.partial"):
        with suppress(FileNotFoundError):
            if not older_than or time.time() - scratch.stat().st_mtime > older_than:
                scratch.unlink()


def write_json(path: Path, content: Any, indent: int | None = 2) -> None:
    """Write a JSON file atomically. NaN and infinity are refused, since JSON has neither."""
    with atomic(path) as scratch:
        scratch.write_text(json.dumps(content, indent=indent, allow_nan=False) + "\n", encoding="utf-8")


def move_into_place(scratch: Path, path: Path) -> None:
    """Flush ``scratch`` to the disk, and then rename it to ``path`` in one step."""
    with scratch.open("r+b") as file:
        os.fsync(file.fileno())
    scratch.replace(path)


@contextmanager
def exclusive(lock: Path, if_taken: str) -> Iterator[None]:
    """Hold ``lock`` against other processes, or refuse at once with the message ``if_taken``."""
    lock.parent.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(lock).acquire(blocking=False)
    except Timeout as error:
        raise UserError(if_taken) from error
    with held:
        yield


def safe_name(name: str) -> str:
    """Turn ``name`` into one harmless path component. Plain names are kept; others gain a hash, to stay apart."""
    if re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", name):
        return name
    stem = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")[:40] or "x"
    return f"{stem}+{hashlib.sha256(name.encode()).hexdigest()[:10]}"


def file_digest(path: Path) -> bytes:
    """Compute the SHA-256 digest of a file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def append_lines(path: Path, lines: Iterable[Any]) -> None:
    """Add JSON lines to a log of finished work, and wait until they are on the disk."""
    with path.open("a", encoding="utf-8") as file:
        file.writelines(f"{json.dumps(line)}\n" for line in lines)
        file.flush()
        os.fsync(file.fileno())


def whole_lines(path: Path) -> list[bytes]:
    """Read the lines of a log, without a last one that a kill cut short. A missing log is empty."""
    return path.read_bytes().split(b"\n")[:-1] if path.exists() else []


def drop_torn_line(path: Path) -> None:
    """Cut an unfinished last line from a log, so that more can be added. No other process may be writing to it."""
    if path.exists() and (size := path.stat().st_size):
        with path.open("rb") as file:
            file.seek(size - 1)
            if file.read() != b"\n":
                os.truncate(path, path.read_bytes().rfind(b"\n") + 1)


def recover_lines(path: Path) -> list[Any]:
    """Cut an unfinished last line from a log, and return the JSON values of the others."""
    drop_torn_line(path)
    return list(map(json.loads, whole_lines(path)))
