"""A job ends soon when one of its processes does, even if the others wait as they would under NCCL."""

import contextlib
import functools
import os
import signal
import time

import processes
import pytest
from commands import fit_command, predict_command
from processes import raise_at, signal_at, stuck_at

from fmri_decode.distributed import failures, strategies

CPU = ["--trainer.accelerator", "cpu"]
STEP = "fmri_decode.lightning_modules.multitask:MultiTask.training_step"
DECODING = "fmri_decode.lightning_modules.multitask:MultiTask.predict_step"
CACHING = "fmri_decode.datamodules.target_cache:CachedRows._fill"


def hurry():
    failures.GRACE_SECONDS = 2


def run(command, *hooks, ranks=2):
    start = time.monotonic()
    statuses, printed = processes.run([*command, *CPU], *hooks, ranks=ranks)
    assert time.monotonic() - start < 60
    return statuses, printed


@pytest.mark.slow
def test_an_error_in_one_process_ends_a_waiting_one_within_a_minute(tiny, runs, tmp_path):
    statuses, printed = run(fit_command(tiny.mindshot, runs, tmp_path), raise_at(STEP, 1), stuck_at(STEP, 0))
    assert statuses == [1, 1]
    assert "process 0 gives up, because process 1 failed (out of memory)" in printed


@pytest.mark.slow
def test_the_death_of_the_first_process_ends_a_waiting_one(tiny, runs, tmp_path):
    statuses, printed = run(fit_command(tiny.mindshot, runs, tmp_path), hurry, signal_at(STEP, 1), stuck_at(STEP, 1))
    assert statuses == [-signal.SIGKILL, 1]
    assert "the first process has ended" in printed


@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGTERM])
@pytest.mark.slow
def test_a_stop_signal_to_one_process_in_caching_or_predict_is_the_status_of_all(tiny, runs, trained, tmp_path, number):
    fit = fit_command(tiny.mindshot, runs, tmp_path / "run", "--data.cache_dir", tmp_path / "cache")
    for command, target in ((fit, CACHING), (predict_command(trained, runs, tmp_path / "out"), DECODING)):
        statuses, printed = run(command, hurry, signal_at(target, 1, number, rank=1), stuck_at(target, 0))
        assert statuses == [128 + number] * 2, printed


def wait_briefly_for_a_third():
    os.environ.update(WORLD_SIZE="3", LOCAL_WORLD_SIZE="3")
    strategies.CONNECT_SECONDS = 2


def test_a_process_that_meets_no_other_gives_up(tiny, runs, tmp_path):
    statuses, printed = run(fit_command(tiny.mindshot, runs, tmp_path), wait_briefly_for_a_third)
    assert statuses == [1, 1]
    assert "did not meet in 2 s" in printed


def swallow_a_signal(target):
    def careless(*_):
        with contextlib.suppress(BaseException):
            os.kill(os.getpid(), signal.SIGUSR1)
            time.sleep(1)
        time.sleep(600)

    processes._wrap(target, careless)


def test_a_stop_signal_that_a_library_swallows_still_ends_the_command(tiny, runs, tmp_path):
    command = fit_command(tiny.mindshot, runs, tmp_path)
    assert run(command, hurry, functools.partial(swallow_a_signal, CACHING), ranks=1)[0] == [138]
