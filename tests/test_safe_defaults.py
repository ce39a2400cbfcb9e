"""Inputs and failures that would otherwise end in a wrong number, or block the retry."""

import json
import shutil
import unicodedata
from concurrent.futures import ThreadPoolExecutor

import lab
import numpy as np
import pytest
import torch
from commands import cli, fit, fit_command, predict, predict_command, refused, score
from scipy import stats

from fmri_decode import Decoder, configs
from fmri_decode.checkpoints import export_format
from fmri_decode.evaluation import statistics
from fmri_decode.evaluation.tables.published import published_rows
from fmri_decode.models.onednn import use_onednn
from fmri_decode.store import Store
from fmri_decode.workflows.evaluate import evaluate


@pytest.fixture(scope="module")
def ridge(tiny, runs, tmp_path_factory):
    return fit(tiny.ridge, runs, tmp_path_factory.mktemp("ridge"))


@pytest.mark.parametrize("session", ["later", ""])
def test_a_new_scan_session_is_centred_on_itself_or_else_unsupported(tmp_path, tiny, session):
    rng, classes = np.random.default_rng(0), np.arange(130) % 3
    betas = rng.normal(size=(3, 30))[classes] + 0.3 * rng.normal(size=(130, 30))
    betas[90:] += 3 * rng.normal(size=30)
    np.save(tmp_path / "betas.npy", betas)
    places = [("train", "first")] * 75 + [("val", "first")] * 15 + [("test", session)] * 37 + [("test", "brief")] * 3
    rows = [
        {
            "subject": "a",
            "betas": "betas.npy",
            "row": row,
            "caption": lab.CAPTIONS[classes[row]],
            "split": split,
            "session": own,
        }
        for row, (split, own) in enumerate(places)
    ]
    cli("prepare", "trials", lab.write_table(tmp_path / "trials.tsv", rows), "--out", tmp_path / "s.h5")
    model, true = fit(tiny.ridge, tmp_path / "s.h5", tmp_path / "run"), [row["caption"] for row in rows[90:127]]
    lines = lab.read_lines(predict(model, tmp_path / "s.h5", tmp_path / "out", "--model.renderer", "none"))
    assert [line["caption"] for line in lines[:37]] == true
    assert [(line.get("supported"), line.get("confidence")) for line in lines] == [(None, None)] * 37 + [(False, 0)] * 3
    decoder = Decoder.load(model)
    assert [shot.caption for shot in decoder.decode(betas[90:127], session=session, pictures=False)] == true
    assert {shot.supported for shot in decoder.decode(betas[90:93], session=session, pictures=False)} == {False}


def test_damage_inside_a_tensor_is_found(ridge, tmp_path):
    cli("export", "--ckpt_path", ridge, "--out", tmp_path / "export")
    shutil.copy(ridge, tmp_path / "a.ckpt")
    largest = max(
        (t for t in export_format.load_file(tmp_path / "export/model.safetensors").values() if t.is_floating_point()),
        key=torch.numel,
    )
    values = largest.flatten()[:16].numpy().tobytes()
    for source, file in ((tmp_path / "a.ckpt",) * 2, (tmp_path / "export", tmp_path / "export/model.safetensors")):
        content = file.read_bytes()
        assert values[:4] in content
        file.write_bytes(content.replace(values[:4], b"\1\2\3\4", 1))
        assert "damaged" in refused("export", "--ckpt_path", source, "--out", tmp_path / "again")


def test_a_store_with_another_lag_or_tr_is_refused(ridge, manifest, tmp_path):
    store = tmp_path / "other.h5"
    cli("prepare", "runs", manifest, "--out", store, "--lag", 0)
    assert "Prepare it with --lag 4" in refused(*predict_command(ridge, store, tmp_path / "out"))
    cli("prepare", "runs", lab.edit_table(manifest, 4, tr=2.5), "--out", store, "--overwrite")
    assert "a TR of 2.5 s" in refused(*predict_command(ridge, store, tmp_path / "out"))


def test_second_order_and_functional_gradients_are_torchs_own():
    def gradients(is_fast):
        torch.manual_seed(0)
        network = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.Tanh(), torch.nn.Linear(256, 128))
        if is_fast:
            use_onednn(network)
        x = torch.randn(64, 256, requires_grad=True)
        (slope,) = torch.autograd.grad(network(x).square().sum(), x, create_graph=True)
        slope.square().sum().backward()
        return [*(parameter.grad for parameter in network.parameters()), torch.func.jvp(network, (x,), (x,))[1]]

    torch.testing.assert_close(gradients(True), gradients(False), rtol=1e-3, atol=1e-3)


def test_single_options_go_on_top_wherever_they_stand():
    assert configs.gather(["--model.learning_rate", "0.5", "--config", "glfa-sbp"])[0]["model"]["learning_rate"] == 0.5


def test_subjects_names_stay_text(tmp_path, tiny, runs):
    (tmp_path / "a.yaml").write_text("data: {subjects: [01, 010]}")
    for arguments in (
        ["--data.subjects", "01,010"],
        ["--data.subjects=[01, 010]"],
        ["--config", str(tmp_path / "a.yaml")],
    ):
        assert configs.gather(arguments)[0]["data"]["subjects"] == ["01", "010"]
    parent = fit(tiny.ridge, runs, tmp_path / "run", "--data.subjects", "2")
    adapt = "adapt", "--ckpt_path", parent, "--data.store", runs, "--trainer.default_root_dir", tmp_path / "new"
    assert "no subject '012'" in refused(*adapt, "--data.subjects", "012")
    cli(*adapt, "--data.subjects", "01")
    assert set(Decoder.load(tmp_path / "new").subjects) == {"01", "2"}


def test_a_model_that_could_render_nothing_is_refused_before_it_trains(runs, tmp_path):
    presets = ["mindshot", "ablations/no-caption", "ablations/no-align", "ablations/no-noise"]
    assert "no task decodes" in refused(*fit_command(presets, runs, tmp_path, "--model.encoder.weights", "random"))


def test_a_published_row_needs_our_test_set_and_protocol():
    def rows(name, frames="576 x 320", changed=(), **test_set):
        overall = {"frame_ssim": {"protocol": f"SSIM at {frames} pixels"}}
        results = {"test_set": test_set, "changed_protocols": changed, "overall": overall, "left_out": {}}
        return published_rows(name, [results], ["ssim", "clip", "frame_ssim", "frame_2way"])

    nsd = rows("nsd", changed=["ssim"], importer="nsd")
    assert nsd["rows"]["MindEye2"] == {"clip": 0.93}
    assert any("1,000" in note for note in nsd["notes"])
    films = rows("cc2017", importer="cc2017", synthetic=False, clip_seconds=2)["rows"]
    assert {name for name, row in films.items() if "frame_ssim" in row} == {"GLFA"}
    assert "MindShot" not in films


@pytest.mark.parametrize("n_right", [0, 1, 10, 30])
def test_the_interval_of_a_count_is_clopper_and_pearsons(n_right):
    units = np.column_stack([np.arange(30) < n_right, np.ones(30)])
    assert statistics.interval(units, "ratio") == pytest.approx(stats.binomtest(n_right, 30).proportion_ci(), abs=0.03)


@pytest.mark.parametrize("rate", [0.03, 0.9, 0.98])
def test_intervals_of_extreme_rates_cover_the_truth(rate):
    """Each of 20 blocks has its own size, and its own rate about the true one."""
    rng, n_covered = np.random.default_rng(0), 0
    for _ in range(100):
        sizes = rng.integers(5, 30, 20)
        units = np.column_stack([rng.binomial(sizes, rng.beta(2 * rate, 2 * (1 - rate), 20)), sizes]).astype(float)
        low, high = statistics.interval(units, "ratio", is_rate=True)
        n_covered += low <= rate <= high
    assert n_covered >= 92


def test_accents_score_alike_however_they_are_composed(tmp_path):
    captions = {"1": "un café près de l'église", "2": "a naïve dog by a piñata"}
    (tmp_path / "true.json").write_text(json.dumps(captions))
    (tmp_path / "given.json").write_text(json.dumps({k: unicodedata.normalize("NFD", v) for k, v in captions.items()}))
    assert score("captions", tmp_path / "given.json", tmp_path / "true.json", "ngrams")["bleu4"] == pytest.approx(100)


def test_a_failed_command_does_not_block_its_retry(ridge, runs, tiny, tmp_path):
    (tmp_path / "export/.partial/new").mkdir(parents=True)
    (tmp_path / "export/.partial/new/model.safetensors").write_text("what a killed export left")
    cli("export", "--ckpt_path", ridge, "--out", tmp_path / "export")
    assert sorted(path.name for path in (tmp_path / "export").iterdir()) == [
        "README.md",
        "config.json",
        "model.safetensors",
    ]
    for name in ("a", "b", "true"):
        lab.write_trials(tmp_path / name, 3)
    (tmp_path / "b/2.png").write_text("no picture")
    make = "study", "make", tmp_path / "a", tmp_path / "b", "--true", tmp_path / "true", "--out", tmp_path / "study"
    assert "2.png" in refused(*make)
    shutil.copy(tmp_path / "a/2.png", tmp_path / "b")
    cli(*make)
    (tmp_path / "run/checkpoints").mkdir(parents=True)
    shutil.copy(ridge, tmp_path / "run/checkpoints")
    assert "best.ckpt, or" in refused(*fit_command(tiny.ridge, runs, tmp_path / "run"))
    assert "prepare bids" in refused("prepare", "runs", tmp_path, "--out", tmp_path / "s.h5")


def test_two_evaluations_at_once_take_turns(ridge, runs, tmp_path):
    out = predict(ridge, runs, tmp_path / "out", "--model.renderer", "none")
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: evaluate(out, Store(runs), ["shots"]).metrics, range(4)))
    assert results == [json.loads((out / "metrics.json").read_text())] * 4
