"""Jobs that share a machine's cores give what they give one at a time, and never outlive their command."""

import json
import logging
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest
import torch
from commands import cli

from fmri_decode.distributed import cores
from fmri_decode.errors import UserError

pytestmark = pytest.mark.skipif(sys.platform != "linux" or torch.accelerator.is_available(), reason="nothing is forked")
PARENT = os.getpid()


@pytest.fixture
def two_processes(monkeypatch):
    monkeypatch.setattr(cores, "_n_processes", lambda: 2)
    monkeypatch.setattr(cores, "_n_threads", lambda: 4)


def test_results_and_messages_come_in_the_jobs_order(two_processes, monkeypatch):
    messages, threads = [], torch.get_num_threads()
    monkeypatch.setattr(handler := logging.Handler(), "emit", lambda record: messages.append(record.getMessage()))
    monkeypatch.setattr(logging.getLogger("fmri_decode"), "handlers", [handler])

    def work(job):
        time.sleep(0.3 * (job == 1))
        logging.getLogger("fmri_decode.test").warning("job %d", job)
        # The first leaves OpenMP's threads running, which a careless fork would wait for without end.
        return float((job * torch.ones(500, 500)).sum()), os.getpid()

    torch.set_num_threads(2)
    try:
        totals, processes = zip(*cores.side_by_side(work, range(5), "job"), strict=True)
    finally:
        torch.set_num_threads(threads)
    assert totals == tuple(250_000 * job for job in range(5))
    assert messages == [f"job {job}" for job in range(5)]
    assert processes[0] == os.getpid() and len(set(processes)) == 3


def test_a_refusal_ends_the_other_jobs(two_processes):
    def work(job):
        if job == 1:
            raise UserError("no good")
        time.sleep(60 * job)

    began = time.monotonic()
    with pytest.raises(UserError, match="no good"):
        cores.side_by_side(work, range(4), "job")
    assert time.monotonic() - began < 20


def test_the_jobs_of_a_killed_process_are_done_again(two_processes):
    def work(job):
        if job == 2 and os.getpid() != PARENT:
            os.kill(os.getpid(), signal.SIGKILL)
        return job

    assert cores.side_by_side(work, range(5), "job") == list(range(5))


def test_no_more_processes_start_than_the_memory_holds(monkeypatch):
    monkeypatch.setattr(cores, "_n_threads", lambda: 8)
    monkeypatch.setattr(cores, "ram_limit", lambda: 2 * psutil.Process().memory_info().rss)
    assert set(cores.side_by_side(lambda _: os.getpid(), range(4), "job")) == {os.getpid()}


def test_no_process_outlives_a_command_that_is_killed_outright():
    program = (
        "import time; from fmri_decode.distributed import cores; cores._n_processes = cores._n_threads = lambda: 2; "
        "cores.side_by_side(lambda job: job and (print(flush=True), time.sleep(100)), range(3), 'job')"
    )
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as command:
        assert command.stdout.readline() and command.stdout.readline()
        command.kill()
        # The pipe ends only when every process that holds it has.
        assert command.communicate(timeout=20)[0] == b""


def test_folds_side_by_side_score_as_they_do_in_turn(tiny, runs, tmp_path, monkeypatch):
    def scores(out):
        cli("run", runs, "--out", out, "--folds", 3, "--config", "video-small", "--config", tiny.ridge[1])
        return {name: s["value"] for name, s in json.loads((out / "metrics.json").read_text())["overall"].items()}

    in_turn = scores(tmp_path / "one")
    monkeypatch.setattr(cores, "_n_processes", lambda: 2)
    monkeypatch.setattr(cores, "_n_threads", lambda: 2)
    assert scores(tmp_path / "two") == in_turn
