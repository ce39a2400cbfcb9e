"""Lightning's own strategies, plug-ins, loggers and callbacks, from the command line and from Python."""

import csv
import functools
import json
import os
import re
import sys

import lightning
import processes
import pytest
import torch
from commands import cli, fit, fit_command, refused
from processes import CLIPPING, ENGINES, record, succeed
from torch.distributed.tensor import DTensor

from fmri_decode import registry
from fmri_decode.checkpoints.checkpoint import Checkpoint
from fmri_decode.configs import gather
from fmri_decode.datamodules.store_data import StoreDataModule
from fmri_decode.errors import UserError
from fmri_decode.lightning_modules.align import AlignTask
from fmri_decode.lightning_modules.boundary import BoundaryTask
from fmri_decode.lightning_modules.multitask import MultiTask
from fmri_decode.models.encoders import MlpEncoder

CPU = ["--trainer.accelerator", "cpu"]
PLAIN = {"accelerator": "cpu", "logger": False, "enable_checkpointing": False, "enable_progress_bar": False}


def of_class(path, **options):
    return json.dumps({"class_path": f"lightning.pytorch.{path}", "init_args": options}, default=str)


def engine_in_use(model, optimizer, *_):
    """The wrapper's class, and the share of the largest weight and of its moment that this process holds."""
    largest = max(model.parameters(), key=torch.numel)
    tensors = (largest, optimizer.state.get(largest, {}).get("exp_avg", largest))
    held = [tensor.to_local() if isinstance(tensor, DTensor) else tensor for tensor in tensors]
    return type(model.trainer.strategy.model).__name__, [part.numel() / largest.numel() for part in held]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], ("DistributedDataParallel", [1, 1])),
        (["--config", "cluster/sharded"], ("FSDPMultiTask", [0.5, 0.5])),
        (
            ["--trainer.strategy", of_class("strategies.DDPStrategy", process_group_backend="gloo")],
            ("DistributedDataParallel", [1, 1]),
        ),
    ],
)
@pytest.mark.slow
def test_torchs_own_engine_is_in_use(tiny, runs, tmp_path, options, expected):
    hook = record(CLIPPING, tmp_path / "seen", engine_in_use)
    succeed(fit_command(tiny.mindshot, runs, tmp_path / "run", *options, *CPU), hook, ranks=2)
    assert [torch.load(tmp_path / f"seen/{rank}-2.pt") for rank in range(2)] == [expected] * 2


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.slow
def test_loggers_callbacks_and_plug_ins_work_on_two_processes(tiny, runs, tmp_path, engine):
    options = [
        *("--trainer.logger", of_class("loggers.CSVLogger", save_dir=tmp_path, name="csv")),
        *("--trainer.callbacks+", of_class("callbacks.LearningRateMonitor")),
        *("--trainer.callbacks+", of_class("callbacks.EarlyStopping", monitor="val/score", min_delta=9, patience=1)),
        *("--trainer.callbacks+", of_class("callbacks.ModelCheckpoint", dirpath=tmp_path / "own", filename="own")),
        *("--trainer.plugins+", of_class("plugins.environments.TorchElasticEnvironment")),
        *("--trainer.plugins+", of_class("plugins.MixedPrecision", precision="bf16-mixed", device="cpu")),
        *("--trainer.max_epochs", 9, "--trainer.log_every_n_steps", 1, "--trainer.num_sanity_val_steps", 1, *CPU),
    ]
    succeed(fit_command([*tiny.mindshot, *ENGINES[engine]], runs, tmp_path / "run", *options), ranks=2)
    with (tmp_path / "csv/version_0/metrics.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert sum(bool(row["val/score"]) for row in rows) == 2
    assert any(name.startswith("lr-") for name in rows[0])
    ours, theirs = (Checkpoint.read(tmp_path / path) for path in ("run/checkpoints/last.ckpt", "own/own.ckpt"))
    assert ours.config["trainer"]["precision"] == "bf16-mixed"
    torch.testing.assert_close(theirs.weights, ours.weights, atol=0, rtol=0)


def test_what_could_not_be_resumed_exactly_is_refused(tiny, runs, tmp_path):
    for cause, options in {
        "resumed exactly": ["--trainer.strategy", "ddp_spawn"],
        "cluster/sharded": ["--trainer.strategy", "fsdp"],
        "auto_requeue": ["--trainer.plugins", of_class("plugins.environments.SLURMEnvironment")],
        "CheckpointIO": ["--trainer.plugins", of_class("plugins.io.TorchCheckpointIO")],
        "bf16-true is not supported": ["--trainer.plugins", of_class("plugins.HalfPrecision", precision="bf16-true")],
    }.items():
        assert cause in refused(*fit_command(tiny.mindshot, runs, tmp_path, *options))


def fit_tasks_alone(store, text_model, out):
    """With the `Trainer` that the manual shows, and one plain step, so that the weights show the gradients."""
    processes.no_dropout()
    results = {}
    for task_class, options in ((BoundaryTask, {}), (AlignTask, {"mixco": 1.0, "learn_temperature": True})):
        data = StoreDataModule(str(store), batch_size=3, samples_per_epoch=4)
        data.load_targets({"text": registry.build("embedder", {"name": "text", "model": text_model})}, "fit")
        torch.manual_seed(0)
        encoder = MlpEncoder(data.info(), width=8)
        if task_class is BoundaryTask:
            options = {"segmenter": {"name": "bilstm", "dropout": 0}}
        task = task_class(data.info(), encoder, **options).alone(encoder)
        task.configure_optimizers = lambda task=task: torch.optim.SGD(task.parameters(), 0.1, weight_decay=0.1)
        trainer = lightning.Trainer(max_epochs=1, devices=n_processes(), **PLAIN)
        trainer.fit(task, data)
        results[task_class.__name__] = task.state_dict(), dict(trainer.callback_metrics)
    torch.save(results, out / f"{n_processes()}-{os.environ.get('RANK', 0)}.pt")
    sys.exit(0)


def n_processes():
    return int(os.environ.get("WORLD_SIZE", 1))


@pytest.mark.slow
def test_a_task_alone_trains_on_two_processes_as_on_one(tiny, runs, tmp_path):
    for ranks in (1, 2):
        succeed([], functools.partial(fit_tasks_alone, runs, tiny.text, tmp_path), ranks=ranks)
    for rank in range(2):
        torch.testing.assert_close(torch.load(tmp_path / f"2-{rank}.pt"), torch.load(tmp_path / "1-0.pt"))


def test_load_from_checkpoint_gives_the_model_that_validate_scores(trained, runs):
    model = MultiTask.load_from_checkpoint(trained, decoding_seed=3)
    assert model.decoding_seed == 3
    torch.testing.assert_close(model.state_dict(), Checkpoint.read(trained).weights, atol=0, rtol=0)
    (scores,) = lightning.Trainer(**PLAIN).validate(model, StoreDataModule(str(runs)), verbose=False)
    printed = re.findall(r"(val/\S+)\W+?(\d+\.\d+)", cli("validate", "--ckpt_path", trained, "--data.store", runs))
    assert scores == pytest.approx({name: float(value) for name, value in printed})


def test_a_loaded_model_is_not_trained_on_another_store(trained, trials):
    model = MultiTask.load_from_checkpoint(trained)
    with pytest.raises(UserError, match="is not the store that this model was trained on"):
        lightning.Trainer(max_steps=1, **PLAIN).fit(model, StoreDataModule(str(trials)))


def test_a_subclass_that_passes_its_options_on_is_loaded_with_those_of_training(trained):
    class Mine(MultiTask):
        def __init__(self, **options):
            super().__init__(**options)

    assert Mine.load_from_checkpoint(trained, learning_rate=0.123).learning_rate == 0.123


def test_a_plain_trainers_checkpoint_loads(tiny, runs, tmp_path):
    model = MultiTask(**gather([part for name in tiny.mindshot for part in ("--config", str(name))])[0]["model"])
    trainer = lightning.Trainer(max_steps=2, limit_val_batches=0, **PLAIN)
    trainer.fit(model, StoreDataModule(str(runs), batch_size=2))
    trainer.save_checkpoint(tmp_path / "plain.ckpt")
    loaded = MultiTask.load_from_checkpoint(tmp_path / "plain.ckpt")
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), atol=0, rtol=0)
    assert loaded.learning_rate == model.learning_rate
    assert "plain Trainer" in refused("validate", "--ckpt_path", tmp_path / "plain.ckpt", "--data.store", runs)


@pytest.mark.slow
def test_adapters_are_trained_when_sharded(tiny, runs, tmp_path):
    """A language model's lie outside the module tree. Those of `adapt` are among frozen weights."""
    options = ["--model.tasks.caption.lora_rank", 2, "--model.tasks.caption.every_layer", "false", *CPU]
    parent = fit(tiny.mindshot, runs, tmp_path / "parent", "--data.subjects", "01", *options)
    adapt = ["adapt", "--ckpt_path", parent, "--data.store", runs, "--lora_rank", 2, *CPU]
    for name, command in {"fit": fit_command(tiny.mindshot, runs, tmp_path, *options), "adapt": adapt}.items():
        for engine, configs in ENGINES.items():
            out = ["--trainer.default_root_dir", tmp_path / name / engine, *(f"--config={c}" for c in configs)]
            succeed([*command, *out], ranks=2)
        plain, sharded = (Checkpoint.read(tmp_path / name / engine).weights for engine in ENGINES)
        assert any(value.any() for key, value in sharded.items() if "lora_B" in key)
        torch.testing.assert_close(sharded, plain, atol=1e-4, rtol=1e-3)
