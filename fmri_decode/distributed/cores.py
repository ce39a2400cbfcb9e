"""Share independent jobs among the cores of one machine.

A closed-form fit is many small steps, of which few can use several threads. So whole jobs go to processes of their own.
Those start afresh, since a fork would inherit the locks of OpenMP's and FFmpeg's threads without the threads.
"""

import logging
import math
import os
import queue
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from logging.handlers import QueueHandler
from typing import Any, TypeVar

import loky
import psutil
import torch
from loky.backend.context import LokyContext

from fmri_decode.distributed.failures import is_one_of_several
from fmri_decode.errors import first_line
from fmri_decode.io.memory import ram_limit
from fmri_decode.io.progress import stage, time_left
from fmri_decode.registry.files import PlugInFile, registered_files

log = logging.getLogger(__name__)
T = TypeVar("T")

MIN_SECONDS_SAVED = 20
"""A new process imports the libraries again, which jobs must make up for."""
THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def side_by_side(work: Callable[[Any], T], jobs: Mapping[str, Any], may_share: bool = True) -> list[T]:
    """Give the result of ``work`` for each of the ``jobs``, which must do no harm if they are killed and repeated.

    The first job, which should be the largest, is done alone. That fills the caches, and shows how much time and memory
    one needs. Each job's messages are logged together and in the jobs' order.
    The keys of ``jobs`` name them in the lines of progress. Unless they ``may_share`` the cores, all are done in turn.
    """
    results: list[T] = []
    names, in_order = list(jobs), list(jobs.values())
    began, n_at_once = time.monotonic(), 1

    def describe() -> str:
        at_work = names[len(results) :][:n_at_once]
        others = f" and {len(at_work) - 1} more" if len(at_work) > 1 else ""
        return "".join([*at_work[:1], others, time_left(began, len(results), len(jobs))])

    with stage(describe):
        results += map(work, in_order[:1])
        if may_share and (n_at_once := _n_processes(len(jobs) - 1, time.monotonic() - began)) > 1:
            try:
                results += _in_processes(work, in_order[1:], n_at_once)
            except Exception as error:  # such as a lack of memory. A fault of the job's own shows again below.
                log.warning("A process failed (%s). The rest is done one at a time.", first_line(error))
        n_at_once = 1
        results += map(work, in_order[len(results) :])
    return results


def _n_cores() -> int:
    return min(torch.get_num_threads(), loky.cpu_count())


def _n_processes(n_jobs: int, seconds_each: float) -> int:
    """Count the processes that are worth starting, if each needs as much memory as this one has at its peak."""
    # A GPU's memory is not measured here, and a launcher has shared out the cores already.
    if sys.platform != "linux" or torch.accelerator.is_available() or is_one_of_several():
        return 1
    import resource  # which Windows lacks

    peak_bytes = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    free_bytes = min(psutil.virtual_memory().available, ram_limit() - psutil.Process().memory_info().rss)
    n_processes = max(1, min(n_jobs, _n_cores(), free_bytes // peak_bytes))
    seconds_saved = seconds_each * (n_jobs - math.ceil(n_jobs / n_processes))
    return n_processes if seconds_saved >= MIN_SECONDS_SAVED else 1


def _in_processes(work: Callable[[Any], T], jobs: Sequence[Any], n_processes: int) -> Iterator[T]:
    threads = dict.fromkeys(THREAD_VARIABLES, str(max(1, _n_cores() // n_processes)))
    # joblib has a copy of loky, whose context has the same name.
    pool = loky.ProcessPoolExecutor(
        n_processes, context=LokyContext(), initializer=_begin, initargs=(os.getpid(), registered_files()), env=threads
    )
    try:
        for future in [pool.submit(_do, work, job) for job in jobs]:
            result, messages = future.result()
            for message in messages:
                if (logger := logging.getLogger(message.name)).isEnabledFor(message.levelno):
                    logger.handle(message)
            yield result
    finally:
        pool.shutdown(kill_workers=True)


def _begin(parent: int, plug_ins: Sequence[PlugInFile]) -> None:
    """Set a new process up."""

    def end_with_the_parent() -> None:
        """End even if the parent is killed outright, or a restart would find this process still writing."""
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=end_with_the_parent, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the parent too, which ends this process
    sys.stderr = open(os.devnull, "w")  # noqa: SIM115 - several bars on one terminal could not be read
    for file in plug_ins:
        file.register()


def _do(work: Callable[[Any], T], job: Any) -> tuple[T, list[logging.LogRecord]]:
    """Give a job's result, and the messages and warnings that it would have printed."""
    messages: queue.Queue[logging.LogRecord] = queue.Queue()
    logging.captureWarnings(True)
    for logger in map(logging.getLogger, ("fmri_decode", "py.warnings")):
        logger.handlers, logger.propagate = [QueueHandler(messages)], False
        logger.setLevel(logging.INFO)
    return work(job), list(messages.queue)
