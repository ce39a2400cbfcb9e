"""Kills, schedulers' signals and full disks."""

import os
import shutil
import signal

import lab
import pytest
import torch
from commands import cli, fit, fit_command, predict, predict_command, refused
from processes import ENGINES, full_disk, kill_while_saving, run, signal_at, succeed

from fmri_decode.checkpoints.checkpoint import Checkpoint
from fmri_decode.store import Store

MODEL = "fmri_decode.lightning_modules.multitask:MultiTask."
STEP, VALIDATION = MODEL + "training_step", MODEL + "validation_step"
EVERY_STEP = ["--checkpoint_minutes", 0, "--trainer.accelerator", "cpu"]


def job(number, restarts):
    return {"SLURM_JOB_ID": number, "SLURM_RESTART_COUNT": restarts}


def assert_same_run(found, expected):
    for name in ("last.ckpt", "best.ckpt"):
        a, b = (torch.load(folder / "checkpoints" / name) for folder in (found, expected))
        assert a["global_step"] == b["global_step"]
        torch.testing.assert_close(a["state_dict"], b["state_dict"], atol=0, rtol=0)
    assert sorted(path.name for path in (found / "checkpoints").glob("*ckpt*")) == ["best.ckpt", "last.ckpt"]


@pytest.mark.parametrize(
    "options",
    [
        ["--trainer.max_epochs", 3],
        ["--trainer.max_epochs", 3, "--data.num_workers", 2],
        [
            "--trainer.max_epochs",
            9,
            "--trainer.max_steps",
            7,
            "--trainer.accumulate_grad_batches",
            2,
            "--trainer.val_check_interval",
            3,
        ],
    ],
    ids=["plain", "workers", "accumulating"],
)
@pytest.mark.slow
def test_a_fit_killed_again_and_again_ends_as_an_unbroken_one(tiny, runs, tmp_path, options):
    """Epochs have four batches. Synthesis, augmentation, dropout, MixCo and learned weights are all on."""
    succeed(fit_command(tiny.mindshot, runs, tmp_path / "whole", *options, *EVERY_STEP))
    command = fit_command(tiny.mindshot, runs, tmp_path / "broken", *options, *EVERY_STEP)
    kills = [
        signal_at(STEP, 3),
        signal_at(VALIDATION, 2),
        kill_while_saving(3),
        signal_at(STEP, 3),
        kill_while_saving(4),
    ]
    for restarts, kill in enumerate(kills):
        statuses, printed = run(command, kill, env=job(7, restarts))
        assert statuses == [-signal.SIGKILL], printed
    succeed(command, env=job(7, 5))
    assert_same_run(tmp_path / "broken", tmp_path / "whole")
    succeed(command, env=job(7, 6))  # killed after its last checkpoint, it has nothing left to do
    assert_same_run(tmp_path / "broken", tmp_path / "whole")


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.slow
def test_two_processes_that_are_killed_and_stopped_end_as_unbroken_ones(tiny, runs, tmp_path, engine):
    configs = [*tiny.mindshot, *ENGINES[engine]]
    options = ["--trainer.max_epochs", 3, "--trainer.accumulate_grad_batches", 2, *EVERY_STEP]
    succeed(fit_command(configs, runs, tmp_path / "whole", *options), ranks=2)
    command = fit_command(configs, runs, tmp_path / "broken", *options)
    assert run(command, signal_at(STEP, 4, rank=1), ranks=2, env=job(7, 0))[0] == [1, -signal.SIGKILL]
    assert run(command, signal_at(STEP, 3, signal.SIGUSR1, rank=1), ranks=2, env=job(7, 1))[0] == [138, 138]
    assert run(command, signal_at(VALIDATION, 1), ranks=2, env=job(7, 2))[0] == [-signal.SIGKILL, 1]
    succeed(command, ranks=2, env=job(7, 3))
    assert_same_run(tmp_path / "broken", tmp_path / "whole")


@pytest.mark.slow
def test_a_signal_saves_between_steps_and_only_the_same_job_goes_on(tiny, runs, tmp_path):
    options = ["--trainer.max_epochs", 2, "--trainer.accelerator", "cpu"]
    succeed(fit_command(tiny.mindshot, runs, tmp_path / "whole", *options))
    command = fit_command(tiny.mindshot, runs, tmp_path / "broken", *options)
    last = tmp_path / "broken/checkpoints/last.ckpt"
    assert run(command, signal_at(STEP, 2, signal.SIGTERM), env=job(7, 0))[0] == [143]
    assert torch.load(last)["global_step"] == 2
    assert "already holds a run" in run(command, env=job(8, 1))[1]
    assert "data.batch_size 8, not 4" in run([*command, "--data.batch_size", 4], env=job(7, 1))[1]
    # A new job that is pointed at the run, and then requeued, goes on from its own progress.
    command += ["--ckpt_path", shutil.copy(last, last.with_name("kept.pt"))]
    assert run(command, signal_at(STEP, 3, signal.SIGUSR1), env=job(8, 0))[0] == [138]
    assert torch.load(last)["global_step"] == 5
    succeed(command, signal_at(STEP, 4), env=job(8, 1))
    assert_same_run(tmp_path / "broken", tmp_path / "whole")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1, signal.SIGINT])
def test_a_signal_to_the_loaders_workers_too_still_saves(tiny, runs, tmp_path, number):
    options = [
        "--data.num_workers",
        1,
        "--trainer.gradient_clip_algorithm",
        "value",
        "--trainer.precision",
        "bf16-mixed",
    ]
    statuses, printed = run(
        fit_command(tiny.mindshot, runs, tmp_path, *options), os.setsid, signal_at(STEP, 1, number, group=True)
    )
    assert statuses == [128 + number], printed
    kept = Checkpoint.read(tmp_path / "checkpoints/last.ckpt").config["trainer"]
    assert (kept["precision"], kept["gradient_clip_algorithm"]) == ("bf16-mixed", "value")


def test_a_signal_in_a_folds_last_validation_stops_run_after_that_fit(tiny, trials, tmp_path):
    command = ["run", trials, "--out", tmp_path, "--folds", 3, *(f"--config={name}" for name in tiny.ridge)]
    assert run(command, signal_at(VALIDATION, 1, signal.SIGTERM))[0] == [143]
    assert [path.parent.name for path in tmp_path.glob("*/.fitted")] == ["fold-1"]


def test_a_stray_checkpoint_of_lightnings_requeue_is_not_loaded(tiny, runs, trained, tmp_path, monkeypatch):
    shutil.copy(trained, tmp_path / "hpc_ckpt_1.ckpt")
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    assert "another program's" in refused(*fit_command(tiny.mindshot, runs, tmp_path))


def test_a_full_disk_leaves_the_last_checkpoint_whole(tiny, runs, tmp_path):
    last = fit(tiny.mindshot, runs, tmp_path).with_name("last.ckpt")
    before = last.read_bytes()
    statuses, printed = run(
        ["fit", "--ckpt_path", last, "--trainer.max_epochs", 2, "--trainer.accelerator", "cpu"],
        full_disk(len(before) // 2),
        ranks=2,
    )
    assert (statuses, "Traceback" in printed, "free space" in printed) == ([1, 1], False, True)
    assert last.read_bytes() == before
    assert Checkpoint.read(last.with_name("best.ckpt"))


def test_changed_annotations_are_refused_on_resume(tiny, painters, trials, tmp_path):
    store = shutil.copy(trials, tmp_path / "s.h5")
    cli("annotate", store, "--method", "keyframe", "--model", painters.blip, "--batch_size", 30)
    last = fit(tiny.mindshot, store, tmp_path / "run", "--data.captions", "keyframe").with_name("last.ckpt")
    path = tmp_path / "s.h5.annotations/keyframe.jsonl"
    path.write_text(path.read_text().replace('"keyframe": "', '"keyframe": "new '))
    assert "captions have changed" in refused("fit", "--ckpt_path", last, "--trainer.max_epochs", 2)


def survives(command, breakdown):
    statuses, printed = run(command, breakdown)
    assert statuses in ([1], [-signal.SIGKILL]), printed
    assert "Traceback" not in printed


@pytest.mark.parametrize("kind", ["runs", "trials"])
def test_prepare(tmp_path, kind):
    manifest = getattr(lab, f"write_{kind}")(tmp_path / "lab")
    cli("prepare", kind, manifest, "--out", tmp_path / "whole.h5")
    cli("prepare", kind, manifest, "--out", out := tmp_path / "s.h5", "--seed", 1)
    earlier, command = out.read_bytes(), ["prepare", kind, manifest, "--out", out, "--overwrite"]
    kill = signal_at("fmri_decode.store.writer:write_index", 2)
    for breakdown in (full_disk(3000), kill, full_disk(len(earlier) // 2), full_disk(len(earlier) - 100)):
        survives(command, breakdown)
        assert out.read_bytes() == earlier
    cli(*command)
    assert Store(out).fingerprint == Store(tmp_path / "whole.h5").fingerprint
    assert sorted(path.name for path in tmp_path.iterdir()) == ["lab", "s.h5", "whole.h5"]


def test_annotate(painters, trials, tmp_path):
    whole, broken = (shutil.copy(trials, tmp_path / name) for name in ("whole", "broken"))
    options = ["--method", "keyframe", "--model", painters.blip, "--batch_size", 6]
    cli("annotate", whole, *options)
    expected, path = (
        (tmp_path / "whole.annotations/keyframe.jsonl").read_bytes(),
        tmp_path / "broken.annotations/keyframe.jsonl",
    )
    survives(["annotate", broken, *options], signal_at("fmri_decode.annotation.methods:write_captions", 2))
    assert path.read_bytes().count(b"\n") == 6
    survives(["annotate", broken, *options], full_disk(len(expected) - 10))
    cli("annotate", broken, *options)
    assert path.read_bytes().count(b"\n") == 30
    assert Store(broken, "keyframe").stimuli == Store(whole, "keyframe").stimuli


def test_predict(trained, runs, tmp_path):
    def files(folder):
        return {path.relative_to(folder): path.suffix == ".npz" or path.read_bytes() for path in folder.rglob("*.*")}

    expected = files(predict(trained, runs, tmp_path / "whole"))
    command = predict_command(trained, runs, tmp_path / "out")
    second_video = signal_at("fmri_decode.renderers.renderer:write_video", 2)
    for breakdown in (full_disk(20_000), second_video, signal_at("pathlib:Path.replace", 5)):
        survives(command, breakdown)
        assert not (tmp_path / "out/predictions.jsonl").exists()
    assert "Resuming after the 2" in succeed(command)
    assert files(tmp_path / "out") == expected


def test_a_killed_cache_keeps_its_finished_parts(tiny, tmp_path):
    cli("prepare", "phantom", "--out", store := tmp_path / "s.h5", "--runs", 4, "--pictures", 200, "--voxels", 20)
    command = fit_command(tiny.ridge, store, tmp_path / "run", "--data.prefer", "trials")
    survives(command, signal_at("fmri_decode.pretrained.embedders:PixelEmbedder.embed", 8))
    kept = {path: path.stat().st_mtime_ns for path in tmp_path.glob("s.h5.cache/*/*.npy")}
    assert max(path.stat().st_size for path in kept) > 64 * 48 * 48 * 3 * 4
    cli(*command)
    assert kept == {path: path.stat().st_mtime_ns for path in kept}
