"""End every process of a job soon after one has failed or been told to stop.

This module imports no torch until the processes connect.

Under NCCL a process waits for a lost peer inside C code, where no signal handler of Python's runs, and destroying its
process group at exit can wait too. So a thread watches a key in the job's store, and exits without either.
"""

import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

from fmri_decode.errors import STOP_SIGNALS, first_line

POLL_SECONDS = 0.5
GRACE_SECONDS = 15
"""A process is given this long to remove half-written files and to exit by itself."""


class _Watchdog(threading.Thread):
    """This ends the process `GRACE_SECONDS` after any process announces its end, or the job's store is lost."""

    def __init__(self) -> None:
        from torch import distributed as dist

        super().__init__(name="watchdog", daemon=True)
        self.rank = dist.get_rank()
        # torchrun keeps its store when it starts the processes again.
        self._key = f"fmri-decode/ended/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}"
        self._store: Any = dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
        self.dismissed, self._end_is_announced = threading.Event(), False

    def announce(self, status: int, cause: str) -> None:
        """Tell all processes the exit ``status`` and why, unless one has done so before."""
        if not self._end_is_announced:
            self._end_is_announced = True
            with suppress(RuntimeError):  # the first process, which holds the store, may be gone
                self._store.compare_set(self._key, "", f"{status} process {self.rank} {cause}")

    def run(self) -> None:
        try:
            while not self._store.check([self._key]):
                if self.dismissed.wait(POLL_SECONDS):
                    return
            status, _, cause = self._store.get(self._key).decode().partition(" ")
        except RuntimeError:
            status, cause = "1", "the first process has ended"
        self._end_is_announced = True
        if not self.dismissed.wait(GRACE_SECONDS):
            print(f"decode-cli: process {self.rank} gives up, because {cause}.", file=sys.stderr)
            _exit_now(int(status))


_watchdog: _Watchdog | None = None
_deadline: threading.Timer | None = None
_unanswered_signal = 0


def watch() -> None:
    """Start to watch the other processes, once all have connected."""
    global _watchdog
    if _watchdog is None:
        _watchdog = _Watchdog()
        _watchdog.start()


def is_one_of_several() -> bool:
    """Say whether this process has connected with others, and is watching them."""
    return _watchdog is not None


def announce(error: BaseException) -> None:
    """Tell the other processes that this one is ending with ``error``."""
    if _watchdog and isinstance(error, SystemExit):
        _watchdog.announce(error.code if isinstance(error.code, int) else 1, "was stopped")
    elif _watchdog:
        _watchdog.announce(1, f"failed ({first_line(error)})")


@contextmanager
def deadline(seconds: float, cause: str) -> Iterator[None]:
    """End the process if the block outlasts ``seconds``. A connection that waits cannot be interrupted."""

    def give_up() -> None:
        print(f"decode-cli: {cause}", file=sys.stderr)
        _exit_now(1)

    timer = threading.Timer(seconds, give_up)
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def exit_on_stop_signals() -> None:
    """Turn a scheduler's request to stop into `SystemExit`, which removes half-written files on its way out."""
    for number in STOP_SIGNALS:
        signal.signal(number, _stop)


def remember_stop_signal(number: int) -> None:
    """Remember a stop signal that came too late to stop a fit, for a command that would go on to other work."""
    global _unanswered_signal
    _unanswered_signal = number


def stop_if_asked() -> None:
    """Exit now if `remember_stop_signal` has remembered a stop signal."""
    if _unanswered_signal:
        sys.exit(128 + _unanswered_signal)


def leave(status: int) -> int:
    """Return the exit ``status`` or, in one of several processes that has not succeeded, exit with it."""
    global _unanswered_signal
    _unanswered_signal = 0
    if _deadline:
        _deadline.cancel()
    if _watchdog:
        _watchdog.dismissed.set()
        if status:
            time.sleep(2 * POLL_SECONDS)  # for the others to read why, while the store is still there
            _exit_now(status)
        _watchdog.join()
        from torch import distributed as dist

        dist.destroy_process_group()  # gloo's threads can abort an interpreter that shuts down around them
    return status


def _stop(number: int, _: object) -> NoReturn:
    # An exception is lost if it is raised in a destructor or caught by a library.
    global _deadline
    if _deadline is None or _deadline.finished.is_set():
        _deadline = threading.Timer(GRACE_SECONDS, _exit_now, [128 + number])
        _deadline.daemon = True
        _deadline.start()
    stop = SystemExit(128 + number)
    announce(stop)
    raise stop


def _exit_now(status: int) -> NoReturn:
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)
