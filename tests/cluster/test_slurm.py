"""The shipped job script on a real Slurm of two nodes, which share this machine. Run it with `make test-cluster`."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
import yaml
from commands import call as decode_cli
from commands import fit_command
from processes import ENGINES

from fmri_decode.configs import PRESETS

CONFIG = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort=16817
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=5
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
ReturnToService=2
KillWait=10
MailProg=/bin/true
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
SlurmctldLogFile={folder}/controller.log
SlurmdLogFile={folder}/%n.log
NodeName=n1 NodeHostname={host} NodeAddr=127.0.0.1 Port=17001 CPUs=1
NodeName=n2 NodeHostname={host} NodeAddr=127.0.0.1 Port=17002 CPUs=1
PartitionName=all Nodes=n[1-2] Default=YES State=UP
"""
TWO_CPU_NODES = ["--nodes=2", "--ntasks-per-node=1", "--cpus-per-task=1", "--gres=none"]


def call(*command):
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def wait_until(condition, log, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, log.exists() and log.read_text()[-3000:]
        time.sleep(0.2)


@pytest.fixture
def slurm(tmp_path_factory, monkeypatch):
    # torch's rendezvous listens on every interface, so there must be none but the loopback.
    assert not any(link["ifname"] != "lo" and "UP" in link["flags"] for link in json.loads(call("ip", "-j", "link"))), (
        "run this in a network namespace of its own, as `make test-cluster` does"
    )
    call("ip", "link", "set", "lo", "up")
    call("ip", "address", "replace", "127.0.0.2/8", "dev", "lo")  # without a second address, Slurm resolves none
    folder = tmp_path_factory.mktemp("slurm")
    for name in ("state", "n1", "n2"):
        (folder / name).mkdir()
    (folder / "slurm.conf").write_text(CONFIG.format(folder=folder, host=socket.gethostname().partition(".")[0]))
    monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    call("mungekey", "--create", "--keyfile", folder / "munge.key")
    files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "log", "seed")]
    daemons = [subprocess.Popen(["munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files])]
    try:
        wait_until((folder / "munge.socket").exists, folder / "munge.log", 20)
        daemons += map(
            subprocess.Popen, [["slurmctld", "-D"], ["slurmd", "-D", "-N", "n1"], ["slurmd", "-D", "-N", "n2"]]
        )
        wait_until(lambda: call("sinfo", "-h", "-o", "%D %T") == "2 idle", folder / "controller.log", 60)
        yield
        call("scancel", "--partition", "all")
    finally:
        for daemon in reversed(daemons):
            daemon.terminate()
            daemon.wait(30)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_requeued_job_ends_with_the_weights_of_an_unbroken_one(slurm, tiny, runs, tmp_path, engine):
    def submit(name):
        command = fit_command(
            [*tiny.mindshot, *ENGINES[engine]],
            runs,
            tmp_path / name,
            "--data.samples_per_epoch",
            600,
            "--trainer.max_epochs",
            2,
            "--data.num_workers",
            1,
        )
        options = ["--parsable", "--chdir", tmp_path, "--output", tmp_path / f"{name}.log", *TWO_CPU_NODES]
        return call("sbatch", *options, PRESETS / "cluster/job.sbatch", *command)

    def finish(job, name):
        wait_until(lambda: not call("squeue", "-h", "-j", job), tmp_path / f"{name}.log")
        assert "JobState=COMPLETED" in call("scontrol", "show", "job", job), (tmp_path / f"{name}.log").read_text()

    finish(submit("whole"), "whole")
    job, record = submit("broken"), tmp_path / "broken/run.jsonl"
    wait_until(record.exists, tmp_path / "broken.log")
    time.sleep(1)
    call("scancel", "--batch", "--signal=USR1", job)  # what Slurm sends before the time limit
    finish(job, "broken")
    starts = [json.loads(line) for line in record.read_text().splitlines()]
    assert [start["processes"] for start in starts] == [2, 2]
    assert starts[1]["from_step"] % 75, "it should have been stopped in mid-epoch"
    for name in ("last.ckpt", "best.ckpt"):
        found, expected = (torch.load(tmp_path / run / "checkpoints" / name) for run in ("broken", "whole"))
        assert found["global_step"] == expected["global_step"]
        torch.testing.assert_close(found["state_dict"], expected["state_dict"], atol=0, rtol=0)


def test_a_job_that_saved_no_work_is_not_requeued(slurm, tmp_path, monkeypatch):
    (stuck := tmp_path / "decode-cli").write_text("#!/bin/sh\ntouch started\nexec sleep 600\n")
    stuck.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    options = ["--parsable", "--chdir", tmp_path, "--output", log := tmp_path / "log", *TWO_CPU_NODES]
    job = call("sbatch", *options, PRESETS / "cluster/job.sbatch")
    wait_until((tmp_path / "started").exists, log)
    call("scancel", "--batch", "--signal=USR1", job)
    wait_until(lambda: not call("squeue", "-h", "-j", job), log)
    assert "Restarts=0" in call("scontrol", "show", "job", job)
    assert "not requeued" in log.read_text()


def test_an_experiment_survives_a_requeue_and_a_killed_cell(slurm, tiny, runs, tmp_path):
    options = {"model.tasks.caption": None, "model.renderer": "none", "data.samples_per_epoch": 2400}
    network = {"config": list(map(str, tiny.mindshot)), "options": options}
    experiment = {
        "data": {"lab": str(runs)},
        "methods": {
            "requeued": network | {"slurm": {"nodes": 2}},
            "killed": network | {"stages": [{"options": {"model.warmup": 0}}]},
        },
        "metrics": ["shots"],
        "slurm": {"ntasks_per_node": 1, "cpus_per_task": 1},
    }
    (file := tmp_path / "experiment.yaml").write_text(yaml.safe_dump(experiment, sort_keys=False))
    out, log = tmp_path / "out", tmp_path / "none"
    command = ["experiment", file, "--out", out, "--slurm"]

    def once_training(method):
        """Wait for a method's fit to be under way, and give its job and its folder."""

        def folders():
            return [
                p.parent for p in out.glob("fits/*/run.jsonl") if f"fit {method}" in p.with_name("log.txt").read_text()
            ]

        wait_until(folders, log)
        time.sleep(0.5)
        jobs = json.loads((out / "slurm/jobs.json").read_text())
        return next(job for job, name in jobs.items() if name.startswith(f"fit {method}")), folders()[0]

    def finished():
        wait_until(lambda: not call("squeue", "-h"), log)
        return {line.split(",")[1] for line in (out / "results.csv").read_text().splitlines()[1:]}

    assert not decode_cli(command)[0]
    assert "Submitted" not in (again := decode_cli(command)[2]) and "write the tables" in again
    job, requeued = once_training("requeued")
    call("scancel", "--signal=USR2", job)  # what Slurm sends before the time limit
    call("scancel", "--full", "--signal=KILL", once_training("killed")[0])
    assert finished() == {"requeued"}
    starts = [json.loads(line) for line in (requeued / "run.jsonl").read_text().splitlines()]
    assert [(start["processes"], start["from_step"] > 0) for start in starts] == [(2, False), (2, True)]
    assert "requeued on" not in decode_cli(command)[2]
    assert finished() == {"requeued", "killed"}
