"""`fit`, `validate` and `test` through the command line, with tiny frozen models."""

import json
import re
import shutil
import sys
from importlib import metadata

import pytest
import torch
import yaml
from commands import cli, fit, fit_command, predict, refused
from gradients import parameters_that_cannot_learn
from lab import read_lines
from lightning import Trainer
from pickled import Payload
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from fmri_decode import registry
from fmri_decode.checkpoints.checkpoint import Checkpoint
from fmri_decode.checkpoints.migrations import KEY
from fmri_decode.datamodules.store_data import StoreDataModule
from fmri_decode.datamodules.streams import WindowStream
from fmri_decode.store import Store

TASKS = ("boundary", "caption", "align")


def logs(run):
    return EventAccumulator(str(run / "logs" / "version_0")).Reload()


def weights(path):
    return {name: value for name, value in Checkpoint.read(path).weights.items() if torch.is_tensor(value)}


def test_the_logs_hold_losses_weights_and_sample_captions(trained):
    events = logs(trained.parents[1])
    for loss in ("boundary/bce", "caption/nll"):  # alignment starts from ridge, which solves these runs
        values = [event.value for event in events.Scalars(f"train/{loss}")]
        assert sum(values[-5:]) < sum(values[:5])
    assert {event.value for event in events.Scalars("weight/boundary/bce")} == {1}
    assert events.Scalars("weight/caption/nll")[-1].value != 1
    assert events.Scalars("val/boundary/n_decoys")[-1].value > 0
    assert b"face  ->" in events.Tensors("val/caption/text_summary")[-1].tensor_proto.string_val[0]


def test_a_checkpoint_holds_no_frozen_weights_and_pins_its_models(trained):
    checkpoint = Checkpoint.read(trained)
    assert not [key for key in checkpoint.weights if "llm" in key or "network" in key]
    assert checkpoint.config["model"]["tasks"]["caption"]["revision"].startswith("sha256-")


def test_validate_and_test_need_only_the_checkpoint(trained, runs):
    assert "val/caption/exact" in cli("validate", "--ckpt_path", trained, "--data.store", runs)
    assert "test/boundary/f1" in cli("test", "--ckpt_path", trained, "--data.store", runs)


@pytest.mark.slow
def test_a_test_pays_for_wrong_cuts_unless_it_is_given_the_true_ones(trained, runs):
    def exact(*options):
        printed = cli("test", "--ckpt_path", trained, "--data.store", runs, *options)
        return float(re.search(r"test/caption/exact\D+([\d.]+)", printed)[1])

    no_cuts = ["--model.tasks.boundary.threshold", 0.9999999]
    assert exact(*no_cuts) < 0.6 < exact()
    assert exact(*no_cuts, "--model.test_on_true_shots", "true") > 0.8


@pytest.mark.parametrize(
    "names", [["ablations/no-boundary", "mindshot"], ["cc2017-syn", "ridge"], ["ablations/data-real", "cc2017-syn"]]
)
def test_presets_in_an_order_that_would_undo_one(runs, tmp_path, names):
    assert "other order" in refused(*fit_command(names, runs, tmp_path))


def test_every_trainable_parameter_gets_a_gradient(tiny, phantom, tmp_path):
    checkpoint = Checkpoint.read(fit(tiny.mindshot, phantom, tmp_path, "--model.encoder.depth", 2))
    assert not parameters_that_cannot_learn(checkpoint, StoreDataModule(str(phantom)))


@pytest.mark.parametrize("task", TASKS)
def test_a_task_trains_and_predicts_as_the_only_one(tiny, phantom, tmp_path, task):
    others = [part for other in TASKS if other != task for part in (f"--model.tasks.{other}", "null")]
    best = fit(tiny.mindshot, phantom, tmp_path / "run", *others, "--model.renderer", "cards")
    assert {key.split(".")[1] for key in weights(best) if key.startswith("tasks.")} == {task}
    shots = read_lines(predict(best, phantom, tmp_path / "out"))[0]["shots"]
    assert ("caption" in shots[0]) == (task == "caption")


@pytest.mark.parametrize("name", [*TASKS, "ridge"])
def test_a_task_trains_under_a_plain_trainer(tiny, runs, name):
    data = StoreDataModule(str(runs), batch_size=8, samples_per_epoch=16)
    data.load_targets({"text": registry.build("embedder", {"name": "text", "model": tiny.text})}, "fit")
    encoder = registry.build("encoder", {"name": "mlp", "width": 16}, data.info())
    spec = {"name": name, "model": tiny.llm} if name == "caption" else name
    task = registry.build("task", spec, data.info(), encoder).alone(encoder)
    before = [parameter.clone() for parameter in encoder.parameters()]
    trainer = Trainer(max_epochs=1, accelerator="cpu", logger=False, enable_checkpointing=False)
    trainer.fit(task, data)
    assert "val/score" in trainer.callback_metrics
    assert name == "ridge" or not any(map(torch.equal, before, encoder.parameters()))


def test_a_fit_can_be_watched(tiny, trials, tmp_path):
    options = ["--trainer.max_steps", 2, "--trainer.log_every_n_steps", 1]
    events = logs(fit(["synmind-small", tiny.mindshot[1]], trials, tmp_path, *options).parents[1])
    for name in ("learning_rate", "gradient_norm", "samples_per_second", "share_waiting_for_data", "ram_gb"):
        assert events.Scalars(f"watch/{name}")[-1].value > 0
    assert events.Scalars("val_loss/visual/latent")[-1].value > 0
    assert events.Images("val/true_above_decoded/pixels")[-1].height == 2 * 48
    assert b"model.learning_rate" in events.SummaryMetadata("_hparams_/session_start_info").plugin_data.content


def test_a_task_with_loss_weights_can_be_left_out_but_a_mistyped_weight_cannot(tiny, trials, tmp_path):
    options = ["--model.tasks.visual", "null", "--model.renderer", "none", "--trainer.max_steps", 1]
    best = fit(presets := ["synmind-small", tiny.mindshot[1]], trials, tmp_path / "a", *options)
    assert cli("validate", "--ckpt_path", best, "--data.store", trials)
    mistyped = ["--model.loss_weights", "{semantics/mse: 1}"]
    assert "'semantics/mse'" in refused(*fit_command(presets, trials, tmp_path / "b", *options, *mistyped))


def test_monitor_chooses_the_checkpoint(tiny, runs, tmp_path):
    def fitted(name, monitor):
        options = ["--trainer.max_epochs", 3, "--model.tasks.caption", "null", f"--model.monitor={monitor}"]
        return fit_command(tiny.mindshot, runs, tmp_path / name, *options)

    for name, monitor in {"lowest": "-boundary/auc", "last": "last"}.items():
        cli(*fitted(name, monitor))
    aucs = logs(tmp_path / "lowest").Scalars("val/boundary/auc")
    steps = {name: torch.load(tmp_path / name / "checkpoints/best.ckpt")["global_step"] for name in ("lowest", "last")}
    assert steps == {"lowest": min(aucs, key=lambda event: event.value).step + 1, "last": 12}
    assert steps["lowest"] < 12
    assert "boundary/auc" in refused(*fitted("unknown", "auc"))


@pytest.mark.parametrize("preset", ["mindshot", "glfa"])
def test_forgetting_the_published_weights_is_refused(runs, tmp_path, preset):
    assert "--model.encoder.weights" in refused(*fit_command([preset], runs, tmp_path))


def test_bf16_on_a_cpu(tiny, runs, tmp_path):
    precision = ["--trainer.precision", "bf16-mixed", "--trainer.accelerator", "cpu"]
    best = fit(tiny.mindshot, runs, tmp_path / "run", *precision)
    assert all(value.dtype == torch.float32 and value.isfinite().all() for value in weights(best).values())
    assert len(read_lines(predict(best, runs, tmp_path / "out", *precision))) == 2


def test_the_seed_decides_the_weights_and_workers_do_not(tiny, runs, tmp_path):
    plain, workers, other = (
        weights(fit(tiny.mindshot, runs, tmp_path / str(index), *options))
        for index, options in enumerate([[], ["--data.num_workers", 2], ["--seed_everything", 1]])
    )
    torch.testing.assert_close(workers, plain, rtol=0, atol=0)
    assert not any(torch.equal(other[key], plain[key]) for key in plain if plain[key].ndim > 1)


def test_each_epoch_has_new_samples(tiny, runs, tmp_path, monkeypatch):
    read, seen = WindowStream.__getitem__, []
    monkeypatch.setattr(WindowStream, "__getitem__", lambda self, index: seen.append(index) or read(self, index))
    fit(tiny.mindshot, runs, tmp_path, "--trainer.max_epochs", 3, "--data.synthesis.share", 0)
    assert seen == list(range(3 * 32))


@pytest.mark.slow
def test_targets_computed_on_the_fly_train_the_same_weights(tiny, phantom, tmp_path):
    cached = fit(tiny.mindshot, phantom, tmp_path / "a")
    options = ["--data.cache_targets", "false", "--data.cache_dir", tmp_path / "cache", "--data.num_workers", 1]
    torch.testing.assert_close(
        weights(fit(tiny.mindshot, phantom, tmp_path / "b", *options)), weights(cached), atol=1e-3, rtol=0
    )
    assert not (tmp_path / "cache").exists()


def test_a_run_records_what_it_was(trained, runs, tiny):
    (record,) = map(json.loads, (trained.parents[1] / "run.jsonl").read_text().splitlines())
    assert (record["seed"], record["global_batch"], record["from_step"]) == (0, 8, 0)
    assert record["store_fingerprint"] == Store(runs).fingerprint
    assert record["versions"]["torch"] == metadata.version("torch")
    assert record["models"][tiny.llm].startswith("sha256-")
    assert record["config"] == Checkpoint.read(trained).config


def test_a_fit_stopped_in_mid_epoch_still_validates_and_saves(tiny, runs, tmp_path):
    best = fit(tiny.mindshot, runs, tmp_path, "--trainer.max_steps", 2)
    assert torch.load(best, weights_only=True)["global_step"] == 2
    assert len(logs(tmp_path).Scalars("val/score")) == 1


def test_resuming_needs_no_config_but_the_same_store(tiny, runs, phantom, tmp_path):
    last = fit(tiny.mindshot, runs, tmp_path).with_name("last.ckpt")
    more = ["--ckpt_path", last, "--trainer.max_epochs", 2]
    assert "not the store" in refused(*fit_command([], phantom, tmp_path, *more))
    fit([], runs, tmp_path, *more)
    assert torch.load(last, weights_only=True)["global_step"] == 8


def test_resuming_stays_in_its_run_and_refuses_other_options(tiny, runs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    last = fit(tiny.mindshot, runs, tmp_path / "mine").with_name("last.ckpt")
    assert "has finished" in refused("fit", "--ckpt_path", last)
    more = ["fit", "--ckpt_path", last, "--trainer.max_epochs", 2]
    assert "model.learning_rate 0.003, not 0.1" in refused(*more, "--model.learning_rate", 0.1)
    assert "seed_everything 0, not 1" in refused(*more, "--seed_everything", 1)
    assert "trainer.gradient_clip_val 1.0, not 2" in refused(*more, "--trainer.gradient_clip_val", 2)
    cli(*more)
    assert torch.load(last, weights_only=True)["global_step"] == 8
    fit(tiny.mindshot, runs, tmp_path / "mine", "--ckpt_path", last, "--trainer.max_epochs", 3)
    assert [path.name for path in tmp_path.iterdir()] == ["mine"]


def test_resuming_over_another_run_brings_its_own_best(tiny, runs, tmp_path):
    best, other = fit(tiny.mindshot, runs, tmp_path / "a"), fit(tiny.ridge, runs, tmp_path / "b")
    content = torch.load(best, weights_only=True)
    content["callbacks"]["RunCheckpoints"]["best_score"] = 2.0
    torch.save(content, last := best.with_name("last.ckpt"))
    fit([], runs, tmp_path / "b", "--ckpt_path", last, "--trainer.max_epochs", 2, "--overwrite")
    assert other.read_bytes() == best.read_bytes()


def test_a_trial_run_saves_nothing(tiny, runs, tmp_path):
    assert not fit(tiny.mindshot, runs, tmp_path, "--trainer.fast_dev_run", "true").exists()


def test_init_from_takes_only_the_weights(tiny, trained, runs, tmp_path):
    best = fit(tiny.mindshot, runs, tmp_path, "--init_from", trained, "--model.learning_rate", 1e-9)
    torch.testing.assert_close(weights(best), weights(trained), atol=1e-6, rtol=0)
    assert torch.load(best, weights_only=True)["global_step"] == 4


def test_a_run_folder_is_not_overwritten_unasked(tiny, runs, tmp_path):
    best = fit(tiny.ridge, runs, tmp_path)
    kept = best.read_bytes()
    assert "already holds a run" in refused(*fit_command(tiny.mindshot, runs, tmp_path))
    assert best.read_bytes() == kept
    fit(tiny.mindshot, runs, tmp_path, "--overwrite")
    assert "caption" in Checkpoint.read(best).config["model"]["tasks"]


def test_print_config_opens_nothing_and_can_be_run(tiny, runs, tmp_path):
    printed = cli(*fit_command(["mindshot-small"], "no.h5", tmp_path / "no", "--print_config"))
    assert yaml.safe_load(printed)["model"]["tasks"]["align"]["loss"] == "infonce"
    assert not list(tmp_path.iterdir())
    (tmp_path / "printed.yaml").write_text(printed)
    assert fit([tmp_path / "printed.yaml", *tiny.mindshot[1:]], runs, tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--config", "mindshot-tiny"], "no such file or preset"),
        (["--model.encoder.widht", 3], "has no option 'widht'"),
        (["--model.encoder.width", -3], "greater than 0"),
        (["--model.tasks.extra.name", "os.system"], "no task named"),
        (["--model.loss_weights", "{nll: 2}"], "caption/nll"),
        (["--model.tasks.caption.model", "./no/such/folder"], "not a folder"),
        (["--model.learning_rate", 1e30], "not finite"),
        (["--data.windwo", 3], "windwo"),
        (["--data.synthesis.share", 2], "proportions"),
        (["--data.store", "gone.h5"], "no such store"),
        (["--trainer.max_epochs", "many"], "max_epochs"),
        (["--trainer.accelerator", "gup"], "gup"),
        (["--trainer.val_check_interval", 500], "val_check_interval"),
    ],
)
def test_a_wrong_option_is_named(tiny, runs, tmp_path, options, cause):
    assert cause in refused(*fit_command(tiny.mindshot, runs, tmp_path, *options))


def test_a_key_given_twice_is_refused(runs, tmp_path):
    (tmp_path / "twice.yaml").write_text("data: {window: 4}\ndata: {batch_size: 2}\n")
    assert "given twice" in refused(*fit_command([tmp_path / "twice.yaml"], runs, tmp_path))


def test_a_bad_checkpoint_is_refused_and_runs_no_code(trained, runs, tmp_path):
    path = shutil.copy(trained, tmp_path / "bad.ckpt")
    command = ["validate", "--ckpt_path", path, "--data.store", runs]
    content = torch.load(path, weights_only=True)
    path.write_bytes(path.read_bytes()[:5000])
    assert "damaged" in refused(*command)
    torch.save(content | {"extra": Payload(tmp_path / "ran")}, path)
    assert "damaged" in refused(*command)
    assert not (tmp_path / "ran").exists()
    planted = {"class_path": "this.Payload"}
    for section, key, value in [("model", "encoder", planted), ("data", "subjects", '{"class\\u005fpath": "this.X"}')]:
        config = content[KEY]["config"]
        torch.save(content | {KEY: content[KEY] | {"config": config | {section: config[section] | {key: value}}}}, path)
        assert "damaged" in refused(*command)
    content[KEY]["config"]["trainer"]["callbacks"] = [planted]
    torch.save(content, path)
    cli(
        "fit",
        "--ckpt_path",
        path,
        "--trainer.max_epochs",
        3,
        "--trainer.max_steps",
        301,
        "--trainer.default_root_dir",
        tmp_path,
    )
    assert "this" not in sys.modules
    content[KEY]["version"] = 99
    torch.save(content, path)
    assert "Upgrade" in refused(*command)


def test_modules_lists_plug_ins_and_presets():
    listed = {line.split()[0] for line in cli("modules").splitlines()}
    assert {*TASKS, "mlp", "bilstm", "gallery", "mindshot-small", "ridge"} <= listed
