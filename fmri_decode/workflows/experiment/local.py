"""Run an experiment's steps in worker processes, so that one that crashes takes no other with it."""

import contextlib
import gc
import logging
import os
import pickle
import queue
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from subprocess import PIPE
from typing import Any

import joblib
from filelock import FileLock

from fmri_decode.distributed import failures
from fmri_decode.distributed.launch import is_first
from fmri_decode.errors import UserError, first_line
from fmri_decode.io.progress import log_to_stderr, stage
from fmri_decode.registry.files import PlugInFile
from fmri_decode.workflows.experiment.steps import FAILED_FILE, LOG_FILE, Step

log = logging.getLogger(__name__)

STEP_ENDED = b"the step has ended\n"


def attempt(step: Step, home: Path, plug_ins: Sequence[PlugInFile]) -> None:
    """Run a step in this process, with all output in its log. A failure is recorded, and raised again."""
    os.chdir(home)
    failures.exit_on_stop_signals()
    if step.record or not all(needed.record for needed in step.needs):
        return
    step.folder.mkdir(parents=True, exist_ok=True)
    (step.folder / FAILED_FILE).unlink(missing_ok=True)
    with _output_in(step.folder / LOG_FILE) if is_first() else contextlib.nullcontext():
        print(f"== {time.strftime('%Y-%m-%d %H:%M:%S')} {step.name}", flush=True)
        log_to_stderr()
        try:
            for file in plug_ins:
                file.register()
            step.run()
        except Exception as error:
            is_expected = isinstance(error, UserError)
            cause = (
                str(error).rpartition("UserError: ")[2]
                if is_expected
                else f"{type(error).__name__}: {first_line(error)}"
            )
            print(cause if is_expected else traceback.format_exc(), file=sys.stderr)
            (step.folder / FAILED_FILE).write_text(cause, encoding="utf-8")
            raise


def run_waves(
    waves: Sequence[Sequence[Step]], home: Path, plug_ins: Sequence[PlugInFile], n_jobs: int, gpus: Sequence[str]
) -> None:
    """Run each wave's steps, ``n_jobs`` at a time, on the ``gpus`` in turn."""
    threads = {"OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", str(max(1, joblib.cpu_count(True) // n_jobs)))}
    devices = [{"CUDA_VISIBLE_DEVICES": gpus[number % len(gpus)]} if gpus else {} for number in range(n_jobs)]
    workers, idle = [_Worker(threads | device) for device in devices], queue.SimpleQueue[_Worker]()
    for worker in workers:
        idle.put(worker)

    def on_idle_worker(step: Step) -> str:
        if not all(needed.record for needed in step.needs):
            return f"skipped {step.name}, which needs a step that failed"
        worker = idle.get()
        try:
            with stage(step.name):
                worker.run(step, home, plug_ins)
        finally:
            idle.put(worker)
        if record := step.record:
            return f"done in {record['seconds']:.0f} s: {step.name}"
        return f"FAILED: {step.name}: {step.failure or 'it was stopped.'} See {step.folder / LOG_FILE}"

    n_steps, n_ended, pool = sum(map(len, waves)), 0, ThreadPoolExecutor(n_jobs)
    try:
        for wave in waves:
            for ended in as_completed([pool.submit(on_idle_worker, step) for step in wave]):
                log.info("[%d/%d] %s", n_ended := n_ended + 1, n_steps, ended.result())
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        for worker in workers:
            worker.stop()
        pool.shutdown()


class _Worker:
    """This is one process with this ``environment``. It serves many steps, as starting takes seconds.

    It is no pool's: a crash must cost one step only, and a user's script may lack the guard that spawning needs.
    """

    def __init__(self, environment: dict[str, str]) -> None:
        self._environment = os.environ | environment | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        self._process: Any = None
        self._is_stopped = False

    def run(self, step: Step, home: Path, plug_ins: Sequence[PlugInFile]) -> None:
        if self._is_stopped:
            return
        if not self._process or self._process.poll() is not None:
            command = [sys.executable, "-P", "-u", "-c", f"import {__name__} as worker; worker.serve()"]
            self._process = subprocess.Popen(command, stdin=PIPE, stdout=PIPE, env=self._environment)
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(pickle.dumps((step, home, plug_ins)))
            self._process.stdin.flush()
        if STEP_ENDED not in iter(self._process.stdout.readline, b""):
            status = self._process.wait()
            if not (step.failure or self._is_stopped):
                step.folder.mkdir(parents=True, exist_ok=True)
                hint = ", as when memory runs out" if status == -9 else ""
                cause = f"its process ended with the status {status}{hint}."
                (step.folder / FAILED_FILE).write_text(cause, encoding="utf-8")

    def stop(self) -> None:
        """End the process. A fit that is under way first saves a checkpoint to go on from."""
        self._is_stopped = True
        if self._process:
            self._process.terminate()
            self._process.wait()


def serve() -> None:
    """Attempt each step that comes on the standard input. After a fault that nobody foresaw, the process ends."""
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the parent too, which then stops this
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            step, home, plug_ins = pickle.load(sys.stdin.buffer)
            try:
                # The worker of a command that was killed may still be at this step.
                with FileLock(step.folder / ".working"):
                    attempt(step, home, plug_ins)
            except UserError:
                pass
            except Exception:
                sys.exit(1)
            gc.collect()  # a model and its trainer refer to each other
            os.write(1, STEP_ENDED)


@contextlib.contextmanager
def _output_in(path: Path) -> Iterator[None]:
    """Append all that this process prints to a file, including what C libraries and its children print."""
    kept = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    with path.open("ab") as file:
        for descriptor in kept:
            os.dup2(file.fileno(), descriptor)
    try:
        yield
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        for descriptor, original in kept.items():
            os.dup2(original, descriptor)
            os.close(original)
