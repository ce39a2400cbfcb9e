"""These run two processes over NCCL, under DDP and under FSDP2."""

import functools
import signal

import hardware
import processes
import pytest
import torch
from hardware import ACCELERATOR, ON_DEVICE

pytestmark = hardware.needs_gpus(2)
ENGINES = {engine: [f"--config={name}" for name in names] for engine, names in processes.ENGINES.items()}


@pytest.fixture(autouse=True)
def new_interpreters(monkeypatch):
    hardware.use_new_interpreters(monkeypatch)


@pytest.mark.parametrize("name", ["mindshot-small", "synmind"])
def test_two_gpus_give_the_gradients_of_one(cases, tmp_path, name):
    fit = functools.partial(hardware.record_gradients, cases[name], name)
    (alone,) = fit(tmp_path / "alone", *ON_DEVICE)
    for engine, config in ENGINES.items():
        for steps in fit(tmp_path / engine, *ON_DEVICE, *config, ranks=2):
            for found, expected in zip(steps, alone, strict=True):
                hardware.assert_close(found, expected)


def backend(*_):
    return str(torch.distributed.get_backend_config())


@pytest.mark.parametrize(("engine", "killed"), [("ddp", 0), ("ddp", 1), ("fsdp", 1)])
def test_a_killed_rank_ends_the_job_within_a_minute(cases, tmp_path, engine, killed):
    command = cases["mindshot-small"].fit(tmp_path / "run", *ON_DEVICE, *ENGINES[engine], "--trainer.max_steps", 6)
    record = processes.record(hardware.TRAINING_STEP, tmp_path / "backends", backend)
    job = processes.start(command, record, processes.signal_at(hardware.TRAINING_STEP, 3, rank=killed), ranks=2)
    victim, survivor = job[0][killed], job[0][1 - killed]
    victim.join(300)
    survivor.join(60)
    status = survivor.exitcode
    survivor.kill()
    statuses, printed = processes.finish(job)
    assert statuses[killed] == -signal.SIGKILL, printed
    assert status not in (None, 0), printed
    assert ("cuda:nccl" if ACCELERATOR == "cuda" else "cpu:gloo") in torch.load(tmp_path / "backends/0-0.pt")
