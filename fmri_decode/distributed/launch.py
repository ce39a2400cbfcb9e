"""Where this process stands among those that srun or torchrun started. Imports no torch."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

_ALONE = ContextVar("alone", default=False)


@dataclass(frozen=True)
class Launch:
    rank: int = 0
    local_rank: int = 0
    n_processes: int = 1
    n_nodes: int = 1
    by_srun: bool = False


def launch() -> Launch:
    """Say where this process stands. One that is `working_alone` keeps only its place on the node, for its GPU."""
    return Launch(local_rank=_launched().local_rank) if is_working_alone() else _launched()


def _launched() -> Launch:
    """A batch script's own shell has SLURM_NTASKS too, but is one process. Only a step's variables count."""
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
    return _ALONE.get()


def job_id() -> str | None:
    """Of the Slurm job, which keeps it when it is requeued."""
    job = os.environ.get("SLURM_JOB_ID")
    return job and f"{os.environ.get('SLURM_CLUSTER_NAME', '')}:{job}"


def is_requeued() -> bool:
    return int(os.environ.get("SLURM_RESTART_COUNT", 0)) > 0
