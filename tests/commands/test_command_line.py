"""The table of commands, how errors are shown, and how a config is resolved."""

import subprocess
import sys
from collections.abc import Callable

import pytest
import torch
import yaml
from commands import call, cli, fit, fit_command, predict, refused
from lab import read_lines
from lightning import Trainer
from places import RELEASED

from fmri_decode import registry
from fmri_decode.checkpoints.checkpoint import Checkpoint
from fmri_decode.cli import COMMANDS
from fmri_decode.configs import ROLES, presets
from fmri_decode.datamodules.published import NsdDataModule
from fmri_decode.datamodules.store_data import StoreDataModule
from fmri_decode.workflows.training.resolution import resolve

ON_LIGHTNING = {"fit", "adapt", "validate", "test", "predict"}


def test_help_imports_nothing_slow():
    light = [[], ["prepare", "nsd"], *([name] for name in COMMANDS if name not in ON_LIGHTNING)]
    code = f"""
import sys
from fmri_decode.cli import main
assert not any(main([*words, "--help"]) for words in {light})
assert not sys.modules.keys() & {{"torch", "h5py", "lightning"}}
"""
    finished = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help(name):
    assert f"usage: decode-cli {name}" in cli(name, "--help")


@pytest.mark.parametrize("arguments", [[], ["fti"], ["--debgu"], ["--", "fit"]])
def test_what_is_no_command_is_refused(arguments):
    assert "decode-cli --help" in refused(*arguments)


@pytest.mark.parametrize("place", [0, 2])
def test_debug_adds_the_traceback(tmp_path, place):
    arguments = ["inspect", tmp_path / "gone.h5"]
    message = refused(*arguments)
    arguments.insert(place, "--debug")
    status, _, err = call(arguments)
    assert status == 1
    assert "Traceback" in err
    assert err.endswith(message)


def test_a_runtime_error_of_lightning_during_a_fit_is_not_blamed_on_the_user(tiny, trials, tmp_path):
    stopping = "{class_path: lightning.pytorch.callbacks.EarlyStopping, init_args: {monitor: val/never_logged}}"
    with pytest.raises(RuntimeError, match="val/never_logged"):
        call(fit_command(tiny.ridge, trials, tmp_path, "--trainer.callbacks+", stopping))


def test_every_preset_says_what_it_is():
    assert {yaml.safe_load(path.read_text()).get("role") for path in presets().values()} == set(ROLES)


def test_a_users_config_may_say_what_it_is(tmp_path):
    mine = tmp_path / "mine.yaml"
    mine.write_text("role: method\nmodel: {encoder: mlp}")
    assert "other order" in refused("fit", "--config", "nsd", "--config", mine)
    mine.write_text("role: recipe")
    assert "role is 'recipe'" in refused("fit", "--config", mine)


def test_a_datamodules_settings_go_over_the_method_and_under_all_else():
    def data(*arguments):
        return resolve("fit", ["--config", "mindshot-small", *arguments]).config["data"]

    ablation = ["--config", "ablations/data-balanced"]
    assert data(*ablation, "--data.name", "cc2017-syn") == data("--config", "cc2017-syn", *ablation) | {
        "name": "cc2017-syn"
    }
    assert "no datamodule named 'os.system'" in refused("fit", "--data.name", "os.system")


def test_a_named_datamodule_is_built_and_its_checkpoint_names_it(tiny, trials, tmp_path, monkeypatch):
    best = fit(tiny.ridge, trials, tmp_path / "run", "--data.name", "nsd", "--data.batch_size", 5)
    data = Checkpoint.read(best).config["data"]
    assert (data["name"], data["prefer"], data["batch_size"]) == ("nsd", "trials", 5)
    assert read_lines(predict(best, trials, tmp_path / "out"))
    assert "data.name 'nsd', not None" in refused("fit", "--ckpt_path", best, "--data.name", "store")

    used = []
    monkeypatch.setattr(Trainer, "validate", lambda _, model, datamodule, verbose: used.append(datamodule))
    cli("validate", "--ckpt_path", best)
    assert isinstance(used[0], NsdDataModule)


def test_a_users_own_method_and_its_datamodule_keep_their_settings(tmp_path):
    method = {"model": {"encoder": "none", "tasks": {"labels": {}}}, "data": {"average_repeats": False}}
    (path := tmp_path / "mine.yaml").write_text(yaml.safe_dump(method))
    assert resolve("fit", ["--config", str(path), "--data.name", "cc2017"]).config["data"]["average_repeats"]
    method["data"]["name"] = "cc2017"
    path.write_text(yaml.safe_dump(method))
    assert not resolve("fit", ["--config", str(path)]).config["data"]["average_repeats"]


def test_an_abbreviated_option_is_refused(trials):
    assert "--ckpt" in refused("fit", "--config", "ridge", "--data.store", trials, "--ckpt", "nothing.ckpt")


class Transforming(StoreDataModule):
    def __init__(self, store: str | None = None, transform: Callable | None = None, **options):
        super().__init__(store, **options)


def test_a_checkpoint_cannot_have_a_plug_in_datamodule_import_a_module(tmp_path, monkeypatch):
    lookup = registry.lookup
    monkeypatch.setattr(registry, "lookup", lambda kind, name: Transforming if name == "mine" else lookup(kind, name))
    content = torch.load(RELEASED / "4/ridge.ckpt")
    content["fmri_decode"]["config"]["data"] |= {"name": "mine", "transform": "this.s"}
    torch.save(content, tmp_path / "model.ckpt")
    assert "data.transform is no plain value" in refused("validate", "--ckpt_path", tmp_path / "model.ckpt")
    assert "this" not in sys.modules
