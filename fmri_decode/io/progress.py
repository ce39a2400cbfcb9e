"""Show that a long command is at work, and on what."""

import logging
import math
import operator
import os
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")
# A call into BLAS may hold the line back for a few seconds more.
MAX_SILENCE_SECONDS = 6
MAX_SECONDS_BETWEEN_LINES = 30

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
    """Yield the ``items`` in a `stage` that counts them, with a bar unless the package's messages go to a job's log."""
    from tqdm import tqdm

    is_logged = bool(logging.getLogger("fmri_decode").handlers) and not sys.stderr.isatty()
    n_done, n_all, began = 0, operator.length_hint(items), time.monotonic()

    def describe() -> str:
        place = f", {unit} {n_done + 1} of {n_all}{time_left(began, n_done, n_all)}" if n_all > 1 else ""
        return what[0].lower() + what[1:] + place

    with stage(describe):
        for item in tqdm(items, desc=what, unit=unit, delay=1, disable=is_logged):
            yield item
            n_done += 1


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
    """Print the present stages once no message has been logged for `MAX_SILENCE_SECONDS`, and then ever more rarely."""
    heartbeat, logger = _Heartbeat(command), logging.getLogger("fmri_decode")
    thread = threading.Thread(target=heartbeat.beat, name="heartbeat", daemon=True)
    logger.addHandler(heartbeat)
    thread.start()
    try:
        yield
    finally:
        logger.removeHandler(heartbeat)
        heartbeat.done.set()
        thread.join()


class _Heartbeat(logging.Handler):
    """This prints the stages after a silence. It is a handler only so that it learns when a message is logged."""

    def __init__(self, command: str) -> None:
        super().__init__()
        self._command, self._began = command, time.monotonic()
        self._last_line = self._began
        self._patience: float = MAX_SILENCE_SECONDS
        self.done = threading.Event()

    def emit(self, record: logging.LogRecord) -> None:
        self._last_line = time.monotonic()

    def beat(self) -> None:
        while not self.done.wait(MAX_SILENCE_SECONDS / 8):
            if time.monotonic() - self._last_line >= self._patience:
                self._show()
                self._last_line = time.monotonic()
                self._patience = min(2 * self._patience, MAX_SECONDS_BETWEEN_LINES)

    def _show(self) -> None:
        from tqdm import tqdm

        minutes, seconds = divmod(round(time.monotonic() - self._began), 60)
        stages = ", ".join(filter(None, (describe() for describe in [*_stages.values()])))
        # This puts the line above any bar.
        tqdm.write(f"[{minutes}:{seconds:02d}] {self._command}: {stages or 'still at work'}", file=sys.stderr)
