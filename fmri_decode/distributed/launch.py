"""Find where this process stands among those that srun or torchrun started. This module imports no torch."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

_ALONE = ContextVar("alone", default=False)


@dataclass(frozen=True)
class Launch:
    """This is a process's place in its job: its ``rank`` among all, and its ``local_rank`` on its node."""

    rank: int = 0
    local_rank: int = 0
    n_processes: int = 1
    n_nodes: int = 1
    by_srun: bool = False


def launch() -> Launch:
    """Say where this process stands. One that is `working_alone` keeps only its place on the node, for its GPU."""
    return Launch(local_rank=_launched().local_rank) if is_working_alone() else _launched()


def _launched() -> Launch:
    """Read the launcher's environment variables.

    Only a Slurm step's count: a batch script's own shell has SLURM_NTASKS too, but is one process.
    """
    env = os.environ
    if "TORCHELASTIC_RUN_ID" in env:
        size = int(env["WORLD_SIZE"])
        return Launch(int(env["RANK"]), int(env["LOCAL_RANK"]), size, size // int(env["LOCAL_WORLD_SIZE"]))
    if (size := int(env.get("SLURM_STEP_NUM_TASKS", 1))) > 1:
        return Launch(int(env["SLURM_PROCID"]), int(env["SLURM_LOCALID"]), size, int(env["SLURM_STEP_NUM_NODES"]), True)
    return Launch()


def is_first() -> bool:
    """Say whether this is the first process, also of those that `--trainer.devices` starts with no launcher."""
    return not (launch().rank or int(os.environ.get("LOCAL_RANK", 0)))


@contextmanager
def working_alone() -> Iterator[None]:
    """Let this process act as if no launcher had started it, on work that is all its own."""
    token = _ALONE.set(True)
    try:
        yield
    finally:
        _ALONE.reset(token)


def is_working_alone() -> bool:
    """Say whether this code runs inside `working_alone`."""
    return _ALONE.get()


def job_id() -> str | None:
    """Give the Slurm job's cluster and number, which it keeps when it is requeued, or None outside of Slurm."""
    job = os.environ.get("SLURM_JOB_ID")
    return job and f"{os.environ.get('SLURM_CLUSTER_NAME', '')}:{job}"


def is_requeued() -> bool:
    """Say whether Slurm has started this job before."""
    return int(os.environ.get("SLURM_RESTART_COUNT", 0)) > 0
