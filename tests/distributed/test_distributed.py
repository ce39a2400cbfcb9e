"""Two gloo processes against one."""

import copy
import itertools
import json
import re
import shutil
import subprocess
import sys

import lab
import numpy as np
import processes
import pytest
import tiny_presets
import torch
from commands import cli, fit, fit_command, predict, predict_command, refused
from PIL import Image
from processes import CLIPPING, ENGINES, gradients, items, no_dropout, record, succeed

from fmri_decode.checkpoints.checkpoint import Checkpoint
from fmri_decode.distributed.strategies import placement
from fmri_decode.errors import UserError
from fmri_decode.lightning_modules import memory
from fmri_decode.models.optimiser import FusedAdamW
from fmri_decode.store import Store

CPU = ["--trainer.accelerator", "cpu"]
# Two batches of three, in which a process may lack a subject, and one of one, in which it has nothing.
UNEVEN = [
    "--data.batch_size",
    3,
    "--data.samples_per_epoch",
    7,
    "--trainer.max_steps",
    3,
    "--trainer.limit_val_batches",
    1,
]
PLAIN_VOXELS = ["--model.encoder", "{voxel_dropout: 0, scan_noise: 0, sample_noise: 0}"]


@pytest.fixture(scope="module")
def commands(tiny, painters, phantom, webvid, tmp_path_factory):
    """By name: the configs, the store and the options of a fit."""
    synmind = tiny_presets.synmind(tmp_path_factory.mktemp("overlays"), tiny, painters)
    no_lstm_dropout = ["--model.tasks.boundary.segmenter.dropout", 0, "--model.tasks.caption.tokens_per_step", 60]
    found = {
        "mindshot-small": (tiny.mindshot, phantom, [*PLAIN_VOXELS, *no_lstm_dropout]),
        "synmind": (synmind["synmind"], phantom, ["--model.tasks.visual.prior.dropout", 0]),
    }
    for names in (["mindshot"], ["glfa-sbp"], ["mindvideo", "stages/mindvideo-1"]):
        found[names[0]] = [*names, "webvid-syn"], webvid, tiny_presets.video_options(names, tiny, painters)
    return found


@pytest.mark.parametrize(
    "name",
    [
        "mindshot-small",
        "synmind",
        *(pytest.param(n, marks=pytest.mark.slow) for n in ("mindshot", "glfa-sbp", "mindvideo")),
    ],
)
def test_two_processes_give_the_gradients_of_one(commands, tmp_path, name):
    configs, store, options = commands[name]
    for ranks, engine in ((1, "1"), (2, "ddp"), (2, "fsdp")):
        # The rate is tiny because Adam would turn rounding errors in gradients near 0 into whole steps.
        command = fit_command(
            [*configs, *ENGINES.get(engine, [])],
            store,
            tmp_path / f"run-{engine}",
            *options,
            *UNEVEN,
            *CPU,
            "--model.learning_rate",
            1e-9,
        )
        succeed(command, no_dropout, record(CLIPPING, tmp_path / engine, gradients), ranks=ranks)
    for step in range(3):
        alone = torch.load(tmp_path / f"1/0-{step}.pt")
        assert sum(gradient is not None and bool(gradient.any()) for gradient in alone.values()) > 10
        for engine, rank in itertools.product(ENGINES, range(2)):
            torch.testing.assert_close(torch.load(tmp_path / f"{engine}/{rank}-{step}.pt"), alone, atol=1e-5, rtol=1e-5)


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    """A store with seven test stimuli."""
    manifest = lab.write_trials(tmp_path_factory.mktemp("odd"))
    for row in (12, 13):
        lab.edit_table(manifest, row, split="test")
    cli("prepare", "trials", manifest, "--out", manifest.with_suffix(".h5"))
    return manifest.with_suffix(".h5")


@pytest.mark.parametrize("batch_size", [3, 8])
@pytest.mark.slow
def test_two_processes_score_and_write_each_of_seven_trials_once(tiny, odd, tmp_path, batch_size):
    best = fit(["synmind-small", tiny.mindshot[1]], odd, tmp_path / "run", "--trainer.max_steps", 5)
    options = ["--data.batch_size", batch_size, *CPU]
    test = ["test", "--ckpt_path", best, "--data.store", odd, *options, "--metrics", "pixels", "ngrams"]
    alone, both = (
        re.findall(r"(test/\S+|pixcorr|cider)\W+?(-?\d+\.\d{3})", printed)
        for printed in (cli(*test), succeed(test, ranks=2))
    )
    assert both == alone
    assert len(alone) == 11
    one, two = predict(best, odd, tmp_path / "one", *options), tmp_path / "two"
    hook = record("fmri_decode.renderers.direct:DirectRenderer.pictures", tmp_path / "drawn", items)
    succeed(predict_command(best, odd, two, *options), hook, ranks=2)
    assert lab.read_lines(two) == lab.read_lines(one)
    assert len(list((tmp_path / "drawn").iterdir())) == len(lab.read_lines(two)) == 7
    assert len(list((tmp_path / "drawn").glob("1-*"))) == (3 if batch_size == 3 else 0)
    succeed(["render", two, "--ckpt_path", best, "--out", tmp_path / "again"], ranks=2)
    for line in lab.read_lines(one):
        for folder in (two, tmp_path / "again"):
            np.testing.assert_array_equal(Image.open(folder / line["image"]), Image.open(one / line["image"]))


def test_two_processes_validate_runs_as_one_does(trained, runs):
    command = ["validate", "--ckpt_path", trained, "--data.store", runs, *CPU]
    alone, both = (
        re.findall(r"(val/\S+)\W+?(\d+\.\d+)", printed) for printed in (cli(*command), succeed(command, ranks=2))
    )
    assert both == alone
    assert len(alone) > 5


@pytest.mark.slow
def test_the_devices_option_starts_its_own_processes(tiny, trials, tmp_path):
    command = fit_command(tiny.ridge, trials, tmp_path, "--trainer.devices", 2, "--trainer.strategy", "ddp", *CPU)
    subprocess.run([sys.executable, "-m", "fmri_decode", *map(str, command)], check=True, timeout=180)
    assert json.loads((tmp_path / "run.jsonl").read_text())["processes"] == 2
    assert "needs a launcher" in refused(*fit_command(tiny.ridge, trials, tmp_path, "--trainer.num_nodes", 2))


@pytest.mark.slow
def test_a_sharded_optimiser_gives_the_same_weights_and_resumes_in_one_process(tiny, trials, tmp_path):
    configs = ["synmind-small", tiny.mindshot[1]]
    short = ["--data.samples_per_epoch", 64, "--trainer.max_epochs", 2, "--checkpoint_minutes", 0, *CPU]
    succeed(fit_command(configs, trials, tmp_path / "plain", *short), ranks=2)
    sharded = fit_command([*configs, "cluster/sharded"], trials, tmp_path / "sharded", *short)
    stop = processes.signal_at("fmri_decode.lightning_modules.multitask:MultiTask.training_step", 3, 10, rank=1)
    assert processes.run(sharded, stop, ranks=2)[0] == [138, 138]
    last = tmp_path / "sharded/checkpoints/last.ckpt"
    succeed([*sharded, "--ckpt_path", last], ranks=2)
    expected, found = (torch.load(tmp_path / run / "checkpoints/last.ckpt") for run in ("plain", "sharded"))
    assert max(value["exp_avg"].numel() for value in found["optimizer_states"][0]["state"].values()) > 1 << 16
    torch.testing.assert_close(
        found["optimizer_states"][0]["state"], expected["optimizer_states"][0]["state"], atol=1e-6, rtol=1e-4
    )
    for name, value in expected["state_dict"].items():
        assert not torch.is_tensor(value) or torch.allclose(found["state_dict"][name], value, atol=1e-5), name
    cli("fit", "--ckpt_path", last, "--trainer.max_epochs", 3)
    assert Checkpoint.read(last).record["processes"] == 1


def test_the_fused_step_with_clipping_is_torchs_own():
    torch.manual_seed(0)
    ours, theirs = (layer := torch.nn.Linear(50, 7)), copy.deepcopy(layer)
    optimizers = FusedAdamW([{"params": list(ours.parameters())}], 0.01), torch.optim.AdamW(theirs.parameters(), 0.01)
    for scale in (100, 0.001, 1):
        x = scale * torch.randn(4, 50)
        for network, optimizer in zip((ours, theirs), optimizers, strict=True):
            optimizer.zero_grad()
            (scale * network(x).square().mean()).backward()
        optimizers[0].clip(0.5)
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 0.5)
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize("engine", ["ddp", pytest.param("fsdp", marks=pytest.mark.slow)])
def test_a_loss_that_is_not_finite_stops_both_processes_and_names_the_task(tiny, runs, tmp_path, engine):
    statuses, printed = processes.run(
        fit_command([*tiny.mindshot, *ENGINES[engine]], runs, tmp_path, "--model.learning_rate", 1e30, *CPU), ranks=2
    )
    assert statuses == [1, 1]
    assert re.search(r"losses \[.*caption/nll.*\] are not finite", printed)
    assert "Traceback" not in printed


@pytest.mark.slow
def test_two_jobs_share_one_cache_beside_a_store_that_they_do_not_write(tiny, tmp_path):
    cli("prepare", "phantom", "--out", store := tmp_path / "data/s.h5", "--runs", 4, "--pictures", 300, "--voxels", 20)
    before, jobs = store.read_bytes(), []
    for job in "ab":
        options = ["--data.prefer", "trials", "--data.cache_dir", tmp_path / "cache", *CPU]
        hook = record("fmri_decode.pretrained.embedders:PixelEmbedder.embed", tmp_path / "calls" / job, items)
        jobs.append(
            processes.start(fit_command(tiny.ridge, store, tmp_path / job, *options), hook, ranks=1 + (job == "a"))
        )
    assert [processes.finish(job)[0] for job in jobs] == [[0, 0], [0]]
    n_pictures = sum(len(Store(store).pictures_in(split, "trials")) for split in ("train", "val"))
    # Each process that finds parts missing embeds one more picture, to learn the size.
    assert n_pictures <= sum(map(torch.load, (tmp_path / "calls").glob("*/*"))) <= n_pictures + 6
    a, b = (
        Checkpoint.read(tmp_path / job / "checkpoints/best.ckpt").weights["tasks.ridge._extra_state"] for job in "ab"
    )
    torch.testing.assert_close(a["solutions"], b["solutions"])
    assert ([*store.parent.iterdir()], store.read_bytes()) == ([store], before)


def test_annotation_is_shared_out(painters, trials, tmp_path):
    stores = [shutil.copy(trials, tmp_path / name) for name in ("one.h5", "two.h5")]
    options = ["--method", "keyframe", "--model", painters.blip, "--batch_size", 7]
    cli("annotate", stores[0], *options)
    hook = record("fmri_decode.annotation.annotate:append_lines", tmp_path / "calls", items)
    succeed(["annotate", stores[1], *options], hook, ranks=2)
    assert Store(stores[1], "keyframe").stimuli == Store(stores[0], "keyframe").stimuli
    assert [sum(map(torch.load, (tmp_path / "calls").glob(f"{rank}-*"))) for rank in "01"] == [16, 14]


def test_a_task_that_sees_only_its_own_gpu_takes_that_one(monkeypatch):
    step = {
        "STEP_NUM_TASKS": 8,
        "NTASKS": 8,
        "NTASKS_PER_NODE": 4,
        "STEP_NUM_NODES": 2,
        "PROCID": 6,
        "LOCALID": 2,
        "NODEID": 1,
    }
    for name, value in step.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)  # as under --gpus-per-task=1
    options = placement()
    (environment,) = options["plugins"]
    assert (options["devices"], options["num_nodes"]) == (1, 8)
    assert (environment.local_rank(), environment.global_rank(), environment.world_size()) == (0, 6, 8)


def test_a_sharded_layer_must_fit_while_it_is_gathered(monkeypatch):
    model = torch.nn.Sequential(torch.nn.Linear(1000, 1000, bias=False))
    model.always_run = lambda: [model[0]]
    monkeypatch.setattr(memory, "ram_limit", lambda: 15e6)
    memory.check_training_memory(model, torch.device("cpu"), n_shards=8)
    with pytest.raises(UserError, match="more or larger devices"):
        memory.check_training_memory(model, torch.device("cpu"), n_shards=4)
