"""The report prints one line for each check, on which all the job's processes agree."""

import logging
import os
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NoReturn

from fmri_decode.distributed import collectives
from fmri_decode.errors import UserError, first_line

log = logging.getLogger(__name__)

Check = Callable[[], str]
"""It says what it found, or raises a `UserError` that names the cause and the remedy."""


@dataclass(frozen=True)
class Finding:
    passed: bool
    text: str


def attempt(check: Check) -> Finding:
    """Make a check in this process. No error stops the checks that follow."""
    try:
        return Finding(True, check())
    except UserError as error:
        # A loader worker's error arrives wrapped in its traceback.
        return Finding(False, str(error).rpartition("UserError: ")[2])
    except Exception as error:
        log.exception("A check met an error that it did not expect.")
        remedy = "See the traceback above, and reinstall the library that it ends in, or report it."
        return Finding(False, f"{type(error).__name__}: {first_line(error)}. {remedy}")


class Report:
    """Lines are printed as they come, so that a job that is killed has still said how far it got."""

    def __init__(self) -> None:
        self.failed: list[str] = []

    def check(self, name: str, check: Check) -> bool:
        """Make a check in every process, and say whether it passed in all."""
        return self.add(name, attempt(check))

    def add(self, name: str, finding: Finding) -> bool:
        """Print the first failure among the processes' findings, or else the first process's finding."""
        findings = collectives.all_gather_object((socket.gethostname(), finding))
        failures = [(rank, host, theirs) for rank, (host, theirs) in enumerate(findings) if not theirs.passed]
        text = finding.text
        if failures:
            self.failed.append(name)
            rank, host, failure = failures[0]
            text = failure.text if len(failures) == len(findings) else f"in process {rank} on {host}: {failure.text}"
        if not collectives.rank():
            _print("FAIL" if failures else "ok", name, text)
        return not failures

    def skip(self, name: str, reason: str) -> None:
        if not collectives.rank():
            _print("skip", name, reason)


def abandon(name: str, text: str) -> NoReturn:
    """Report a failure from a process that cannot reach the others, and end it, which ends the job."""
    _print("FAIL", name, f"on {socket.gethostname()}: {text}")
    os._exit(1)  # an orderly exit would wait for the others too


@contextmanager
def deadline(seconds: float, name: str, text: str) -> Iterator[None]:
    """Abandon the job if the block outlasts ``seconds``. A collective that waits cannot be interrupted."""
    timer = threading.Timer(seconds, abandon, (name, text))
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def _print(verdict: str, name: str, text: str) -> None:
    print(f"{verdict:<5} {name:<13} {' '.join(text.split())}", flush=True)
