"""What a closed-form fit says, holds and writes when it is large. Small data stands in, under lowered limits."""

import logging
import re
import time

import numpy as np
import pytest
import torch
from commands import call, fit, fit_command, predict, refused
from pretend_device import pretend

from fmri_decode.io import progress
from fmri_decode.models import gram
from fmri_decode.predictions import Decoded, read_predictions


def decoded_pixels(checkpoint, store, out):
    lines = read_predictions(predict(checkpoint, store, out, "--model.renderer", "none"))
    return np.stack([s.embeddings["pixels"] for line in lines for s in Decoded.load(line.embeddings_in(out)).shots])


def test_a_recipe_says_what_it_needs_chose_and_scored(tiny, runs, tmp_path, caplog):
    status, out, err = call(fit_command(["video-small", tiny.ridge[1]], runs, tmp_path))
    assert not status
    assert re.search(r"needs about 1\.0 GB of memory, of \d", err)
    for subject in ("01", "2"):
        assert re.search(rf"  {subject}: penalty [\d.]+ per voxel, .*\(F1 [01]\.\d\d\), rank accuracy (0\.9|1\.0)", err)
    assert re.search(r"cross_validated_rank_accuracy [\d.]+, cross_validated_f1", err)
    assert "Trainable params" not in caplog.text
    assert "Epoch" not in out
    assert (tmp_path / "checkpoints/last.ckpt").samefile(tmp_path / "checkpoints/best.ckpt")


def test_a_network_states_its_memory_and_layers(tiny, runs, tmp_path, caplog):
    _, _, err = call(fit_command(tiny.mindshot, runs, tmp_path, "--trainer.max_steps", 1))
    assert re.search(r"Training [\d,]+ weights needs [\d.]+ GB", err)
    assert "Trainable params" in caplog.text
    assert not (tmp_path / "checkpoints/last.ckpt").samefile(tmp_path / "checkpoints/best.ckpt")


@pytest.mark.parametrize("preset", ["video-small", "ridge"])
def test_a_fit_that_cannot_have_its_memory_is_refused_before_it_reads_or_writes(runs, tmp_path, monkeypatch, preset):
    monkeypatch.setattr("fmri_decode.lightning_modules.memory.ram_limit", lambda: 10**9)
    monkeypatch.delattr("fmri_decode.store.Store.gather")
    message = refused(*fit_command([preset], runs, tmp_path / "run", "--data.cache_dir", tmp_path / "cache"))
    assert re.search(r"needs about 1\.0 GB .* scans of \d+ voxels\. Prepare the store with a smaller mask", message)
    assert not list(tmp_path.iterdir())


def test_a_large_ridge_map_is_kept_as_two_factors_and_decodes_as_the_whole_one(tiny, tmp_path, monkeypatch):
    """Twelve training pictures of a subject span fewer dimensions than the rank, so that nothing is lost."""
    monkeypatch.setattr("fmri_decode.lightning_modules.ridge.MAX_WHOLE_WEIGHTS", 0)
    store = tmp_path / "few.h5"
    call(["prepare", "phantom", "--out", store, "--runs", 4, "--pictures", 14, "--voxels", 80])
    options = ["--data.prefer", "trials", "--model.tasks.ridge.max_rank"]
    whole, factorised = (fit(tiny.ridge, store, tmp_path / rank, *options, rank) for rank in ("null", "16"))
    assert factorised.stat().st_size < whole.stat().st_size / 3
    found, expected = (decoded_pixels(path, store, path.parents[1] / "out") for path in (factorised, whole))
    np.testing.assert_allclose(found, expected, atol=1e-3)


@pytest.mark.parametrize(
    ("preset", "prefer"), [("ridge", "trials"), ("ridge", "runs"), ("video-small", "runs"), ("image-small", "trials")]
)
@pytest.mark.slow
def test_the_gram_matrices_go_to_a_gpu_and_give_the_cpus_result(tiny, tmp_path, monkeypatch, preset, prefer):
    """The trials are fewer than the voxels, and the runs' scans are more."""
    monkeypatch.setattr(gram, "MAX_DOUBLE_WORK", 0)
    call(["prepare", "phantom", "--out", store := tmp_path / "s.h5", "--runs", 4, "--pictures", 30, "--voxels", 90])
    configs, options = [preset, tiny.ridge[1]], ["--data.prefer", prefer, "--trainer.precision", "32-true"]
    on_cpu, devices = fit(configs, store, tmp_path / "cpu", *options), set()
    factor = torch.linalg.cholesky_ex
    with pretend("cuda"), monkeypatch.context() as patch:
        patch.setattr(torch.linalg, "cholesky_ex", lambda a, **how: devices.add(a.device.type) or factor(a, **how))
        on_gpu = fit(configs, store, tmp_path / "gpu", *options)
    assert "cuda" in devices
    found, expected = (decoded_pixels(path, store, path.parents[1] / "out") for path in (on_gpu, on_cpu))
    np.testing.assert_allclose(found, expected, atol=1e-2)


def test_a_silent_command_says_what_it_is_doing_and_a_talkative_one_is_left_alone(capsys, monkeypatch):
    monkeypatch.setattr(progress, "MAX_SILENCE_SECONDS", 0.5)
    progress.log_to_stderr()
    with progress.never_silent("fit"):
        for _ in range(8):
            logging.getLogger("fmri_decode.test").info("a line")
            time.sleep(0.1)
        assert capsys.readouterr().err == 8 * "a line\n"
        for subject in progress.steps("ab", "subject"):
            for run in progress.progress([1, 2, 3], "Reading", "run"):
                time.sleep(1.2 * ((subject, run) == ("b", 2)))
    assert re.fullmatch(r"(\[0:0\d\] fit: subject 2 of 2, reading, run 2 of 3\n)+", capsys.readouterr().err)


def test_a_log_gets_each_validation_and_no_bar(tiny, runs, tmp_path):
    _, out, err = call(fit_command(tiny.mindshot, runs, tmp_path, "--model.tasks.caption", "null"))
    assert re.search(r"Step 4: val/score [\d.]+", err)
    assert "\r" not in out
    assert progress.time_left(time.monotonic() - 120, 2, 7) == " (about 5 min left)"
