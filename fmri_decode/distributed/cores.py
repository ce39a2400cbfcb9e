"""Share independent jobs among the cores of one machine, in forked processes.

A closed-form fit is many small steps, of which few can use several threads. A forked process starts at once, with the
libraries and the plug-ins that this one has loaded.
"""

import contextvars
import logging
import multiprocessing
import os
import queue
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from logging.handlers import QueueHandler
from typing import Any, TypeVar

import joblib
import psutil
import torch
from threadpoolctl import threadpool_limits

from fmri_decode.distributed.failures import is_one_of_several
from fmri_decode.io.memory import ram_limit
from fmri_decode.io.progress import stage, time_left

log = logging.getLogger(__name__)
T = TypeVar("T")

_work_of_this_process: Callable[[Any], Any]


def side_by_side(work: Callable[[Any], T], jobs: Sequence[Any], what: str, may_fork: bool = True) -> list[T]:
    """Give the result of ``work`` for each of the ``jobs``, which must do no harm if they are killed and repeated.

    The first job, which should be the largest, is done alone. That fills the caches, and shows how much memory one
    needs. Each job's messages are logged together and in the jobs' order. ``what`` is a job's name, such as "fold".
    """
    results: list[T] = []
    began, n_at_once = time.monotonic(), 1

    def describe() -> str:
        first, last = len(results) + 1, min(len(results) + n_at_once, len(jobs))
        place = f"{what} {first}" if first >= last else f"{what}s {first} to {last}"
        return f"{place} of {len(jobs)}{time_left(began, len(results), len(jobs))}"

    with stage(describe):
        results += map(work, jobs[:1])
        if may_fork and (n_at_once := min(len(jobs) - 1, _n_processes())) > 1:
            try:
                results += _in_processes(work, jobs[1:], n_at_once)
            except BrokenProcessPool:
                log.warning(
                    "A process was killed, perhaps for lack of memory. The rest is done one %s at a time.", what
                )
        n_at_once = 1
        results += map(work, jobs[len(results) :])
    return results


def _n_threads() -> int:
    return min(torch.get_num_threads(), joblib.cpu_count())


def _n_processes() -> int:
    """Count the processes that the cores and the memory allow, if each needs as much as this one has at its peak."""
    # macOS's libraries and a GPU's driver do not survive a fork, and a launcher has shared out the cores already.
    if sys.platform != "linux" or torch.accelerator.is_available() or is_one_of_several():
        return 1
    import resource  # which Windows lacks

    peak_bytes = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    free_bytes = min(psutil.virtual_memory().available, ram_limit() - psutil.Process().memory_info().rss)
    return min(_n_threads(), free_bytes // peak_bytes)


def _in_processes(work: Callable[[Any], T], jobs: Sequence[Any], n_processes: int) -> Iterator[T]:
    # The processes end when this pipe is closed, which the system does even if this process is killed outright.
    lifeline = os.pipe()
    setting = work, _n_threads() // n_processes, lifeline
    pool = ProcessPoolExecutor(n_processes, multiprocessing.get_context("fork"), _begin, setting)
    futures: list[Future[tuple[T, list[logging.LogRecord]]]] = []
    try:
        # The first job forks. A child of a thread that has used OpenMP would wait for threads that it does not have.
        submit = threading.Thread(
            target=contextvars.copy_context().run, args=[futures.extend, (pool.submit(_do, job) for job in jobs)]
        )
        submit.start()
        submit.join()
        for future in futures:
            result, messages = future.result()
            for message in messages:
                logging.getLogger(message.name).handle(message)
            yield result
    finally:
        for end in lifeline:
            os.close(end)
        pool.shutdown()


def _begin(work: Callable[[Any], Any], n_threads: int, lifeline: tuple[int, int]) -> None:
    """Set a forked process up."""
    global _work_of_this_process
    _work_of_this_process = work
    torch.set_num_threads(n_threads)
    threadpool_limits(n_threads)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the parent too, which ends this process
    sys.stderr = open(os.devnull, "w")  # noqa: SIM115 - several bars on one terminal could not be read

    def end_with_the_parent() -> None:
        os.read(lifeline[0], 1)
        os._exit(1)

    os.close(lifeline[1])
    threading.Thread(target=end_with_the_parent, daemon=True).start()


def _do(job: Any) -> tuple[Any, list[logging.LogRecord]]:
    """Give a job's result, and the messages and warnings that it would have printed."""
    messages: queue.Queue[logging.LogRecord] = queue.Queue()
    logging.captureWarnings(True)
    for logger in map(logging.getLogger, ("fmri_decode", "py.warnings")):
        logger.handlers, logger.propagate = [QueueHandler(messages)], False
    return _work_of_this_process(job), list(messages.queue)
