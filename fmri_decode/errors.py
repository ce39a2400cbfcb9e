"""Define the exception that the command line shows without a traceback, and the signals that end a command."""

import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

STOP_SIGNALS = [int(getattr(signal, name)) for name in ("SIGTERM", "SIGUSR1") if hasattr(signal, name)]
"""A scheduler asks a job to stop with one of these. The process then exits with 128 plus the signal's number."""
MAX_NAMED = 8


class UserError(Exception):
    """A mistake in the user's files or options raises this. Its message names the file, the cause and the remedy."""


@contextmanager
def located(place: object) -> Iterator[None]:
    """Put ``place`` (a file, a line, a config key) in front of any `UserError` raised inside."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{place}: {error}") from error


def first_line(error: BaseException) -> str:
    """Cut a library's error down to its first line, to fit inside one of our messages."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")


def some_of(names: Sequence[object]) -> str:
    """List the first few ``names`` for a message, and count the rest."""
    more = f" and {len(names) - MAX_NAMED} more" if len(names) > MAX_NAMED else ""
    return ", ".join(map(str, names[:MAX_NAMED])) + more
