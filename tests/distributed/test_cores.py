"""Jobs that share a machine's cores give what they give one at a time, and never outlive their command."""

import json
import logging
import os
import signal
import subprocess
import sys
import time

import lab
import psutil
import pytest
import torch
from commands import cli

from fmri_decode.distributed import cores
from fmri_decode.errors import UserError

pytestmark = pytest.mark.skipif(sys.platform != "linux" or torch.accelerator.is_available(), reason="one at a time")
PARENT = os.getpid()
NOTING_RENDERER = """
import os
from fmri_decode.renderers.cards import CardRenderer

class NotingRenderer(CardRenderer):
    def render(self, samples, paths):
        for sample in samples:
            sample.shots[0].notes["process"] = os.getpid()
        super().render(samples, paths)
"""


def jobs(count):
    return {f"job {number}": number for number in range(count)}


@pytest.fixture
def two_processes(monkeypatch):
    monkeypatch.setattr(cores, "MIN_SECONDS_SAVED", 0)
    monkeypatch.setattr(cores, "_n_cores", lambda: 2)


def test_results_and_messages_come_in_the_jobs_order(two_processes, monkeypatch):
    messages = []
    monkeypatch.setattr(handler := logging.Handler(), "emit", lambda record: messages.append(record.getMessage()))
    monkeypatch.setattr(logging.getLogger("fmri_decode"), "handlers", [handler])

    def work(job):
        time.sleep(0.3 * (job == 1))
        logging.getLogger("fmri_decode.test").warning("job %d", job)
        return job, os.getpid()

    numbers, processes = zip(*cores.side_by_side(work, jobs(5)), strict=True)
    assert numbers == tuple(range(5))
    assert messages == [f"job {job}" for job in range(5)]
    assert processes[0] == os.getpid() not in processes[1:]


def test_a_refusal_ends_the_other_jobs(two_processes):
    def work(job):
        if job == 1:
            raise UserError("no good")
        time.sleep(60 * job)

    began = time.monotonic()
    with pytest.raises(UserError, match="no good"):
        cores.side_by_side(work, jobs(4))
    assert time.monotonic() - began < 50


def test_the_jobs_of_a_killed_process_are_done_again(two_processes):
    def work(job):
        if job == 2 and os.getpid() != PARENT:
            os.kill(os.getpid(), signal.SIGKILL)
        return job

    assert cores.side_by_side(work, jobs(5)) == list(range(5))


@pytest.mark.parametrize("is_short_of", ["memory", "work"])
def test_no_process_starts_that_would_not_fit_or_not_pay(two_processes, monkeypatch, is_short_of):
    if is_short_of == "memory":
        monkeypatch.setattr(cores, "ram_limit", lambda: 2 * psutil.Process().memory_info().rss)
    else:
        monkeypatch.setattr(cores, "MIN_SECONDS_SAVED", 1)
    assert set(cores.side_by_side(lambda _: os.getpid(), jobs(4))) == {os.getpid()}


def test_no_process_outlives_a_command_that_is_killed_outright():
    program = (
        "import time; from fmri_decode.distributed import cores; cores._n_processes = lambda *_: 2; "
        "cores.side_by_side(lambda job: job and (print(flush=True), time.sleep(100)), dict(a=0, b=1, c=2))"
    )
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as command:
        assert command.stdout.readline() and command.stdout.readline()
        command.kill()
        # The pipe ends only when every process that holds it has.
        assert command.communicate(timeout=20)[0] == b""


@pytest.mark.slow
def test_folds_side_by_side_score_as_they_do_in_turn(tiny, runs, tmp_path, request):
    (plug_in := tmp_path / "mine.py").write_text(NOTING_RENDERER)

    def scores(out):
        method = ["--config", "video-small", "--config", tiny.ridge[1], "--model.renderer", "noting"]
        cli("run", runs, "--out", out, "--folds", 3, "--plugin", plug_in, *method)
        return {name: s["value"] for name, s in json.loads((out / "metrics.json").read_text())["overall"].items()}

    in_turn = scores(tmp_path / "one")
    request.getfixturevalue("two_processes")
    assert scores(tmp_path / "two") == in_turn
    lines = [lab.read_lines(tmp_path / f"two/fold-{fold}/decoded")[0] for fold in (1, 2, 3)]
    assert [line["shots"][0]["process"] == os.getpid() for line in lines] == [True, False, False]
