"""Show that a long command is at work, and on what."""

import logging
import math
import os
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import Any, TextIO, TypeVar

T = TypeVar("T")
# A call into BLAS may hold the line back for a few seconds more.
MAX_SILENCE_SECONDS = 6
MAX_SECONDS_BETWEEN_LOG_LINES = 60

SAVED_WORK = "FMRI_DECODE_SAVED_WORK"

_stages: dict[object, Callable[[], str]] = {}


def log_to_stderr() -> None:
    """Print the package's messages on the present standard error."""
    logger = logging.getLogger("fmri_decode")
    logger.setLevel(logging.INFO)
    logger.handlers = [logging.StreamHandler()]
    logger.propagate = False


def note_saved_work() -> None:
    """Touch the file that a job script names, by which it knows that a requeue would go on from further."""
    if path := os.environ.get(SAVED_WORK):
        with suppress(OSError):  # the file may lie on another node's disk
            Path(path).touch()


def progress(items: Iterable[Any], what: str, unit: str) -> Iterable[Any]:
    """Show a bar on a terminal, and a line every few seconds in a job's log."""
    from tqdm import tqdm

    with stage(what[0].lower() + what[1:]):
        yield from tqdm(items, desc=what, unit=unit, mininterval=0.1 if sys.stderr.isatty() else 5, delay=1)


@contextmanager
def stage(what: str | Callable[[], str]) -> Iterator[None]:
    """Name the work in hand, for `never_silent` to show if it takes long. Stages nest."""
    _stages[key := object()] = what if callable(what) else lambda: what
    try:
        yield
    finally:
        del _stages[key]


def steps(items: Collection[T], what: str) -> Iterator[T]:
    """Yield each of the ``items`` in a `stage` such as "fold 2 of 6 (about 3 min left)"."""
    began = time.monotonic()
    for n_done, item in enumerate(items):
        with stage(f"{what} {n_done + 1} of {len(items)}{time_left(began, n_done, len(items))}"):
            yield item


def time_left(began: float, n_done: int, n_all: float) -> str:
    """Estimate the minutes to go, from the `time.monotonic` at which the work ``began``. Under one, it says nothing."""
    minutes = (time.monotonic() - began) / 60 * (n_all - n_done) / n_done if n_done else 0
    return f" (about {minutes:.0f} min left)" if 1 <= minutes < math.inf else ""


@contextmanager
def never_silent(command: str) -> Iterator[None]:
    """Print the present stages whenever nothing has been printed for `MAX_SILENCE_SECONDS`."""
    heartbeat = _Heartbeat(command, sys.stderr)
    heartbeat.start()
    try:
        with redirect_stdout(_Watched(sys.stdout, heartbeat)), redirect_stderr(_Watched(sys.stderr, heartbeat)):  # type: ignore[type-var]
            yield
    finally:
        heartbeat.done.set()
        heartbeat.join()
        heartbeat.note_output("")


class _Heartbeat(threading.Thread):
    """This writes its line to a log, or draws it over itself on a terminal, where the next output erases it."""

    def __init__(self, command: str, stream: TextIO) -> None:
        super().__init__(name="heartbeat", daemon=True)
        self._command, self._stream = command, stream
        self._began = self._last_output = time.monotonic()
        self._is_drawn = self._is_mid_line = False
        self._patience: float = MAX_SILENCE_SECONDS
        self.done = threading.Event()

    def note_output(self, text: str) -> None:
        if self._is_drawn:
            self._is_drawn = False
            self._stream.write("\r\x1b[K")
            self._stream.flush()
        if text:
            self._last_output, self._is_mid_line = time.monotonic(), not text.endswith("\n")
            self._patience = MAX_SILENCE_SECONDS

    def run(self) -> None:
        while not self.done.wait(MAX_SILENCE_SECONDS / 8):
            if time.monotonic() - self._last_output >= self._patience:
                self._show()

    def _show(self) -> None:
        minutes, seconds = divmod(round(time.monotonic() - self._began), 60)
        stages = ", ".join(filter(None, (describe() for describe in [*_stages.values()])))
        line = f"[{minutes}:{seconds:02d}] {self._command}: {stages or 'still at work'}"
        opening, self._is_mid_line = "\n" * self._is_mid_line, False
        if self._stream.isatty():
            # Wrapping is off meanwhile, because a line that wrapped could not be drawn over.
            self._stream.write(f"{opening}\r\x1b[K\x1b[?7l{line}\x1b[?7h")
            self._is_drawn = True
        else:
            self._stream.write(f"{opening}{line}\n")
            # A log keeps every line, so they come ever more rarely.
            self._last_output, self._patience = time.monotonic(), min(2 * self._patience, MAX_SECONDS_BETWEEN_LOG_LINES)
        self._stream.flush()


class _Watched:
    """This stands in for a ``stream``, and tells the heartbeat of all that is written to it."""

    def __init__(self, stream: TextIO, heartbeat: _Heartbeat) -> None:
        self._stream, self._heartbeat = stream, heartbeat

    def write(self, text: str) -> int:
        self._heartbeat.note_output(text)
        return self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
