"""These run the command line on one real GPU, with tiny models."""

import json
import shutil
import signal

import hardware
import preset_cases
import processes
import pytest
import torch
from commands import cli, evaluate
from hardware import ACCELERATOR, FP32, ON_DEVICE
from lab import read_lines

from fmri_decode.models.precision import gpu_has_bf16
from fmri_decode.pretrained.vlm import VisionLanguageModel
from fmri_decode.store import Store

pytestmark = hardware.needs_gpus(1)


@pytest.fixture(autouse=True)
def new_interpreters(monkeypatch):
    hardware.use_new_interpreters(monkeypatch)


@pytest.mark.parametrize("name", preset_cases.SMALL + preset_cases.FULL)
def test_each_preset_fits_and_predicts_in_bf16(cases, tiny, tmp_path, name):
    case, options = cases[name], [*ON_DEVICE, "--trainer.precision", "bf16-mixed"]
    cli(*case.fit(run := tmp_path / "run", *options))
    device = json.loads((run / "run.jsonl").read_text())["device"]
    assert device == (torch.cuda.get_device_name(0) if ACCELERATOR == "cuda" else "cpu")
    cli(*case.predict(run, out := tmp_path / "out", *options))
    assert evaluate(out, case.store, tiny.text)["n_scored"] == len(read_lines(out)) > 0


# SynMind is left out: its priors draw their noise on the device, and CUDA's numbers are not the CPU's.
@pytest.mark.parametrize("name", ["mindshot-small", "mindshot", "mindvideo-sbp"])
def test_fp32_gradients_are_close_to_the_cpus(cases, tmp_path, name):
    (expected,) = hardware.record_gradients(cases[name], name, tmp_path / "reference", "--trainer.accelerator", "cpu")
    (found,) = hardware.record_gradients(cases[name], name, tmp_path / "device", *ON_DEVICE)
    for step in range(hardware.N_STEPS):
        hardware.assert_close(found[step], expected[step])


def test_a_killed_fit_resumes_and_its_checkpoint_decodes_on_a_cpu(cases, tmp_path):
    """Dropout and augmentation are on, so the moments agree only if the resumed steps draw the same numbers."""
    case, whole, broken = cases["mindshot-small"], tmp_path / "whole", tmp_path / "broken"
    options = [*ON_DEVICE, *FP32, "--trainer.max_steps", 6, "--checkpoint_minutes", 0]
    cli(*case.fit(whole, *options))
    statuses, printed = processes.run(case.fit(broken, *options), processes.signal_at(hardware.TRAINING_STEP, 4))
    assert statuses == [-signal.SIGKILL], printed
    cli(*case.fit(broken, *options, "--ckpt_path", broken / "checkpoints/last.ckpt"))
    moments = []
    for run in (broken, whole):
        saved = torch.load(run / "checkpoints/last.ckpt", map_location="cpu")
        assert saved["global_step"] == 6
        moments.append({index: state["exp_avg"] for index, state in saved["optimizer_states"][0]["state"].items()})
    hardware.assert_close(*moments, tolerance=0.02)
    cli(*case.predict(broken, tmp_path / "out", "--trainer.accelerator", "cpu"))
    assert read_lines(tmp_path / "out")


@pytest.mark.parametrize(("method", "captions"), [("keyframe", "keyframe"), ("mimevis", "mimevis-5")])
def test_the_annotator_runs_on_the_gpu_with_exact_rotary_frequencies(
    painters, trials, tmp_path, monkeypatch, method, captions
):
    build, networks = VisionLanguageModel.__init__, []

    def recorded(self, *arguments):
        build(self, *arguments)
        networks.append(self._network)

    monkeypatch.setattr(VisionLanguageModel, "__init__", recorded)
    monkeypatch.setattr("fmri_decode.annotation.mimevis.FIRST_ROUND_TOKENS", 6)
    store = shutil.copy(trials, tmp_path / "store.h5")
    model = ["--model", painters.vlm, "--words", 5] if method == "mimevis" else ["--model", painters.blip]
    cli("annotate", store, "--method", method, *model, "--batch_size", 30)
    assert all(stimulus.caption for stimulus in Store(store, captions).stimuli)
    (network,) = networks
    # `annotate` has no option for its device: it takes a GPU where there is one.
    assert network.device.type == ("cuda" if torch.cuda.is_available() else "cpu")
    assert network.dtype == (torch.bfloat16 if gpu_has_bf16() else torch.float32)
    frequencies = {buffer.dtype for name, buffer in network.named_buffers() if name.endswith("inv_freq")}
    assert frequencies == ({torch.float32} if method == "mimevis" else set())
