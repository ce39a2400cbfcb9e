"""`run`, `fit`, `predict` and `evaluate` from Python, and the paths that the commands must take as they are."""

import json

import nibabel as nib
import null_designs
import numpy as np
import pandas as pd
import pytest
from commands import cli, refused
from null_designs import CLASSES, N_VOXELS, balanced, trials

import fmri_decode
from fmri_decode.errors import UserError


@pytest.fixture
def options(tiny):
    metrics = [{"name": "captions", "embedder": {"model": tiny.text}}]
    return {"config": tiny.mindshot[1], "metrics": metrics}


def people(names, share_patterns=True, **columns):
    rng = np.random.default_rng(0)
    patterns = rng.normal(size=(len(CLASSES), N_VOXELS)) if share_patterns else None
    noises = rng.normal(size=(len(names), 80, N_VOXELS))
    return pd.concat(
        [
            trials(rng, balanced(rng, 80, 4), n, 1, name, patterns, **columns)
            for name, n in zip(names, noises, strict=True)
        ]
    )


def test_arrays_go_in_and_a_table_and_a_decoder_come_out(tmp_path, options):
    frame = people("a")
    results = fmri_decode.run(frame, tmp_path, folds=2, **options)
    (row,) = results.scores.query("subject == 'all' and score == 'caption_accuracy'").itertuples()
    assert (row.value > 0.95, row.floor, row.verdict) == (True, 0.25, "beats its floor")
    assert results.answer.startswith("The decoder beats chance.")
    assert results.metrics == json.loads((tmp_path / "metrics.json").read_text())
    decoded = results.decoder.decode(np.stack(frame.betas[:12]))
    assert [shot.caption for shot in decoded] == list(frame.caption[:12])
    assert fmri_decode.run(frame, tmp_path, folds=2, **options).metrics == results.metrics


def test_fit_predict_and_evaluate_give_what_run_gives_on_images_and_events(tmp_path, options):
    frame, _ = null_designs.block_runs_in_folds(np.random.default_rng(0), 1)
    frame["bold"] = [nib.Nifti1Image(bold.T.reshape(5, 4, 2, -1), np.eye(4)) for bold in frame.bold]
    fitted = fmri_decode.fit(frame, tmp_path / "model", options["config"], {"lag": 0})
    predicted = fmri_decode.predict(fitted, fitted.store, tmp_path / "decoded")
    results = fmri_decode.evaluate(predicted, metrics=options["metrics"])
    pd.testing.assert_frame_equal(results.scores, fmri_decode.run(frame, tmp_path / "run", lag=0, **options).scores)
    assert predicted.table.duration.sum() == 200
    assert {shot.caption for shot in fitted.decoder.decode(frame.bold[0], tr=2)} >= set(CLASSES[:4])


@pytest.mark.parametrize("name", ["null", "true", "[a]", "a: b #c", "12", "\N{BRAIN} é"])
def test_a_folders_name_stays_text(trials, tiny, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    cli("run", trials, "--out", name, "--config", "ridge", "--config", tiny.mindshot[1], "--metrics", "ngrams")
    assert [path.name for path in tmp_path.iterdir()] == [name]
    assert (tmp_path / name / "checkpoints/best.ckpt").exists()


def test_fit_and_predict_take_null_for_a_folder(trials, tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cli("fit", "-c", "ridge", "-c", tiny.mindshot[1], "--data.store", trials, "--trainer.default_root_dir", "null")
    cli("predict", "--ckpt_path", "null", "--data.store", trials, "--out", "1e3")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["1e3", "null"]


def test_a_kill_while_the_job_is_written_does_not_block_the_retry(tmp_path, options):
    (tmp_path / ".job.json.0123abcd.partial").write_text("{")
    assert fmri_decode.run(people("a"), tmp_path, **options).report.exists()


def test_a_subject_whom_no_fit_could_decode_is_refused_before_any(tmp_path, options, tiny):
    frame = people("abc")
    frame["split"] = np.where(frame.subject == "c", "test", "train")
    with pytest.raises(UserError, match="subject 'c' is tested, and has no training data"):
        fmri_decode.run(frame, tmp_path, ["ridge", options["config"]])
    assert not (tmp_path / "checkpoints").exists()


def test_a_newcomer_whom_the_others_cannot_decode_costs_them_nothing(tmp_path, options):
    frame = people("abc", share_patterns=False)
    frame["split"] = np.where((frame.subject == "c") | (frame.index >= 60), "test", "train")
    results = fmri_decode.run(frame, tmp_path, **options)
    assert set(results.scores.subject) == {"all", "a", "b"}
    assert "Not scored, in the test split but not predicted: c/" in results.answer


def test_folds_by_subject_decode_new_people(tmp_path, options):
    results = fmri_decode.run(people("abc"), tmp_path, fold_by="subject", **options)
    assert results.metrics["tested"]["new_subjects"] == ["a", "b", "c"]
    assert results.metrics["overall"]["caption_accuracy"]["value"] > 0.9
    assert "3 folds by subject" in results.answer


def test_cross_decoding_through_the_command(tmp_path, tiny):
    rng = np.random.default_rng(0)
    np.save(
        tmp_path / "b.npy", np.tile(rng.normal(size=(32, N_VOXELS)), (2, 1)) + 0.3 * rng.normal(size=(64, N_VOXELS))
    )
    captions = [f"{CLASSES[n % 8]} {CLASSES[n // 8]}" for n in range(32)] * 2
    frame = pd.DataFrame(
        {"row": range(64), "stimulus": captions, "caption": captions, "split": np.repeat(["train", "test"], 32)}
    )
    frame.assign(subject="a", betas="b.npy").to_csv(tmp_path / "t.csv")
    command = [
        "run",
        tmp_path / "t.csv",
        "--out",
        tmp_path / "out",
        "-c",
        "ridge",
        "-c",
        tiny.mindshot[1],
        "--metrics",
        "identification",
    ]
    assert "is in two splits" in refused(*command)
    assert "Leave out --folds" in refused(*command, "--cross_decode", "--folds", 2)
    printed = cli(*command, "--cross_decode")
    assert "The decoder beats chance" in printed
    assert "The test has 32 stimuli" in printed
