"""`decode-cli doctor` on machines that are well, and on some that are not."""

import functools
import json
import os
import re
import shutil
import subprocess
import sys

import processes
import pytest
import tiny_presets
import torch
from commands import call, cli, fit, fit_command, refused

from fmri_decode.commands.doctor import memory, step
from fmri_decode.lightning_modules.multitask import MultiTask
from fmri_decode.store import BLANK, Store
from fmri_decode.store.excerpt import write_excerpt

CHECKS = ["devices", "bf16", "collective", "models", "model cache", "step", "memory", "run folder", "target cache"]
CPU = ["--trainer.accelerator", "cpu"]
UNITS = {"kB": 1e3, "MB": 1e6}


def command(config, store, run, *options):
    return ["doctor", *fit_command(config, store or "null", run, *CPU, *options)[1:]]


def lines_of(printed):
    """Give each check's verdict and text. Every check has exactly one line."""
    lines = re.findall(rf"^(ok|FAIL|skip) +({'|'.join(CHECKS)}) +(.*)$", printed, re.MULTILINE)
    assert [name for _, name, _ in lines] == CHECKS, printed
    return {name: (verdict, text) for verdict, name, text in lines}


def doctor(*arguments, failing=()):
    """Give each check's text, of a run in which exactly the ``failing`` ones fail."""
    status, out, err = call(command(*arguments))
    lines = lines_of(out)
    assert [name for name, (verdict, _) in lines.items() if verdict == "FAIL"] == list(failing), out + err
    assert status == bool(failing)
    assert "Traceback" not in err
    return {name: text for name, (_, text) in lines.items()}


def needed(text):
    number, unit = re.search(r"needs ([\d.]+) (\w+)", text).groups()
    return float(number) * UNITS[unit]


def test_it_leaves_nothing_behind_and_foresees_the_disk_that_a_fit_takes(tiny, phantom, tmp_path):
    store, run = shutil.copy(phantom, tmp_path / "store.h5"), tmp_path / "run"
    lines = doctor(tiny.mindshot, store, run)
    assert re.fullmatch(rf"trained [\d,]+ weights in .* on an excerpt of {store}", lines["step"])
    assert list(tmp_path.iterdir()) == [store]

    best = fit(tiny.mindshot, store, run)
    cached = sum(path.stat().st_size for path in tmp_path.glob("store.h5.cache/*/*.npy"))
    assert needed(lines["target cache"]) == pytest.approx(cached, rel=0.05)
    assert needed(lines["run folder"]) == pytest.approx(3 * best.stat().st_size, rel=0.15)

    lines = doctor(tiny.mindshot, store, run, failing=["run folder"])
    assert "--ckpt_path" in lines["run folder"]
    assert "lacks nothing" in lines["target cache"]
    before = best.read_bytes()
    assert "FAIL" not in cli("doctor", "--ckpt_path", best)
    assert best.read_bytes() == before


def test_the_step_has_a_whole_batch_and_all_the_voxels(tiny, trials, tmp_path, monkeypatch):
    batches, training_step = [], MultiTask.training_step
    monkeypatch.setattr(MultiTask, "training_step", lambda m, batch: batches.append(batch) or training_step(m, batch))
    doctor(["synmind-small", tiny.mindshot[1]], trials, tmp_path, "--data.batch_size", 100)
    (batch,) = batches
    assert len(batch.scans) == 100
    assert batch.scans[0].shape[1] == Store(trials).subjects[batch.subjects[0]].n_voxels


def test_with_no_store_it_simulates_one(tiny, tmp_path):
    lines = doctor(["video-small", tiny.ridge[1]], None, tmp_path, "--trainer.precision", "bf16-mixed")
    assert "closed form" in lines["step"]
    assert "SIMULATED" in lines["step"]
    assert "bf16-mixed works" in lines["bf16"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mindshot", "glfa", "mindvideo"])
@pytest.mark.parametrize("is_simulated", [False, True])
def test_the_video_papers_take_their_step(name, is_simulated, tiny, painters, webvid, tmp_path):
    options = tiny_presets.video_options([name], tiny, painters)
    lines = doctor([name, "webvid-syn"], None if is_simulated else webvid, tmp_path, *options)
    assert lines["step"].startswith("trained")


def test_every_check_is_made_and_each_failure_names_its_remedy(tiny, trials, tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "100")
    (tmp_path / "file").touch()
    renderer = json.dumps({"name": "video", "model": str(tmp_path / "absent")})
    options = ["--trainer.accelerator", "cuda", "--trainer.devices", 99, "--model.renderer", renderer]
    options += ["--data.cache_dir", tmp_path / "file/cache"]
    remedies = {
        "devices": "--trainer.devices",
        "models": "--model.renderer none",
        "step": "a smaller mask",
        "memory": "--mem",
        "run folder": "--trainer.default_root_dir",
        "target cache": "--data.cache_dir",
    }
    lines = doctor(tiny.ridge, trials, tmp_path / "file/run", *options, failing=remedies)
    assert [name for name, remedy in remedies.items() if remedy not in lines[name]] == []


def test_the_step_waits_for_its_models(tiny, trials, tmp_path):
    (shutil.copytree(tiny.text, tmp_path / "text") / "model.safetensors").unlink()
    lines = doctor(tiny.ridge, trials, tmp_path, "--model.targets.text.model", tmp_path / "text", failing=["models"])
    assert "lacks the weights" in lines["models"]
    assert "decode-cli fetch" in lines["models"]
    assert lines["step"] == "it needs the models above"


def test_a_store_that_the_config_cannot_use_fails_the_step(tiny, trials, tmp_path):
    lines = doctor(tiny.ridge, trials, tmp_path, "--data.captions", "mimevis-75", failing=["step"])
    assert f"decode-cli annotate {trials}" in lines["step"]
    assert "--config" in refused("doctor")
    assert "--trainer.epochs" in refused("doctor", "--config", "ridge", "--trainer.epochs", 1)


def test_folders_on_one_disk_share_its_room(tiny, trials, tmp_path, monkeypatch):
    arguments = tiny.ridge, trials, tmp_path / "run", "--data.cache_dir", tmp_path / "cache"
    lines, disk_usage = doctor(*arguments), shutil.disk_usage
    room = int(needed(lines["run folder"]) + needed(lines["target cache"]) / 2)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: disk_usage(path)._replace(free=room))
    assert "Free some space" in doctor(*arguments, failing=["target cache"])["target cache"]


def test_a_gpu_that_torch_cannot_use_is_not_passed_over(tiny, trials, tmp_path, monkeypatch):
    if torch.accelerator.is_available():
        pytest.skip("torch has an accelerator here")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    monkeypatch.setenv("SLURM_GPUS_ON_NODE", "4")
    lines = doctor(tiny.ridge, trials, tmp_path, "--trainer.accelerator", "auto", failing=["devices"])
    assert "nvidia-smi" in lines["devices"]


@pytest.mark.skipif(sys.platform != "linux", reason="control groups are Linux's")
def test_a_control_groups_limit_counts(tmp_path, monkeypatch):
    monkeypatch.setattr("fmri_decode.io.memory.CONTROL_GROUPS", tmp_path)
    (tmp_path / "memory").mkdir()
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        (tmp_path / name).write_text("1000\n")
    assert memory.ram_limit() == 1000


def test_an_excerpt_cuts_a_long_run_and_keeps_what_it_shows(phantom, tmp_path):
    store = Store(phantom)
    write_excerpt(store, "runs", {"train": 1}, tmp_path / "excerpt.h5")
    excerpt = Store(tmp_path / "excerpt.h5")
    assert excerpt.subjects == store.subjects
    for subject in store.subjects:
        (cut,), whole = excerpt.recordings(subject=subject), next(store.recordings("train", "runs", subject))
        assert cut.n_scans < whole.n_scans
        assert (excerpt.scans(subject, cut.start, cut.n_scans) == store.scans(subject, whole.start, cut.n_scans)).all()
        for copied, shot in zip(cut.shots, whole.scanned_shots, strict=False):
            assert (copied.first_scan, copied.n_scans) == (shot.first_scan, shot.n_scans)
            assert excerpt.caption(copied.stimulus) == store.caption(shot.stimulus)
            if shot.stimulus != BLANK:
                pictures = excerpt.stimuli[copied.stimulus].picture, store.stimuli[shot.stimulus].picture
                assert excerpt.picture(pictures[0]) == store.picture(pictures[1])


@pytest.mark.slow
def test_two_processes_of_a_launcher_give_one_report(tiny, runs, tmp_path):
    lines = lines_of(processes.succeed(command(tiny.mindshot, runs, tmp_path), ranks=2))
    assert {verdict for verdict, _ in lines.values()} == {"ok"}
    assert re.fullmatch(r"2 processes on .* with gloo", lines["collective"][1])


@pytest.mark.slow
def test_it_starts_the_processes_of_several_devices_itself(tiny, runs, tmp_path):
    (tmp_path / "file").touch()
    arguments = command(tiny.mindshot, runs, tmp_path / "file/run", "--trainer.devices", 2)
    done = subprocess.run(
        [sys.executable, "-m", "fmri_decode", *map(str, arguments)], capture_output=True, text=True, timeout=240
    )
    lines = lines_of(done.stdout)
    assert (done.returncode, lines["step"][0], lines["run folder"][0]) == (1, "ok", "FAIL")
    assert lines["collective"][1].startswith("2 processes")


def second_lacks_memory():
    if os.environ["RANK"] == "1":
        os.environ["SLURM_MEM_PER_NODE"] = "100"


@pytest.mark.slow
def test_a_fault_of_one_process_is_laid_at_its_door(tiny, trials, tmp_path):
    statuses, printed = processes.run(command(tiny.mindshot, trials, tmp_path), second_lacks_memory, ranks=2)
    assert statuses == [1, 0]
    assert lines_of(printed)["memory"][1].startswith("in process 1 on")


def run_out_of_memory(ranks):
    def training_step(self, batch):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")

    step.PATIENCE_SECONDS = 3
    if os.environ["RANK"] in ranks:
        MultiTask.training_step = training_step


def test_when_all_run_out_of_memory_the_other_checks_follow(tiny, runs, tmp_path):
    hook = functools.partial(run_out_of_memory, "01")
    statuses, printed = processes.run(command(tiny.mindshot, runs, tmp_path), hook, ranks=2)
    assert statuses == [1, 0]
    assert "--data.batch_size" in lines_of(printed)["step"][1]


def test_when_one_runs_out_of_memory_the_others_are_not_left_waiting(tiny, runs, tmp_path):
    hook = functools.partial(run_out_of_memory, "1")
    statuses, printed = processes.run(command(tiny.mindshot, runs, tmp_path), hook, ranks=2)
    assert statuses == [1, 1]
    assert re.search(r"FAIL +step .* in process 1: memory ran out .* --data.batch_size", printed)


def second_never_starts():
    from fmri_decode.commands.doctor import checks

    checks.CONNECT_SECONDS = 2
    if os.environ["RANK"] == "1":
        sys.exit(0)


def test_processes_that_never_meet_are_reported(tiny, trials, tmp_path):
    statuses, printed = processes.run(command(tiny.ridge, trials, tmp_path), second_never_starts, ranks=2)
    assert statuses == [1, 0]
    assert re.search(r"FAIL +collective .* did not meet .* NCCL_SOCKET_IFNAME", printed)
