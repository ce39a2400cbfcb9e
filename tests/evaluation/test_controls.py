"""The controls, `compare`, and scores of generated video and embeddings against a store."""

import json
import shutil

import lab
import nibabel as nib
import numpy as np
import pytest
import torch
from commands import cli, evaluate, fit, predict, predict_command, refused
from mini_films import flat
from PIL import Image

from fmri_decode.evaluation.importance import export_importance
from fmri_decode.evaluation.pair import partners
from fmri_decode.predictions import Decoded, ModelSummary
from fmri_decode.renderers.video import write_video
from fmri_decode.store import Store


@pytest.fixture(scope="module")
def ridge(tiny, trials, tmp_path_factory):
    return fit(tiny.ridge, trials, tmp_path_factory.mktemp("ridge"))


@pytest.fixture(scope="module")
def outputs(trained, runs, tiny, tmp_path_factory):
    """Evaluated folders of the plain predictions and of the shuffled control."""
    root = tmp_path_factory.mktemp("outputs")
    for name, options in (("plain", []), ("noise", ["--control", "shuffled"])):
        evaluate(predict(trained, runs, root / name, *options), runs, tiny.text)
    return root


def test_shuffled_runs_fall_to_the_floor_and_say_so(outputs):
    plain, noise = (json.loads((outputs / name / "metrics.json").read_text()) for name in ("plain", "noise"))
    accuracy = noise["overall"]["caption_accuracy"]
    assert accuracy["value"] < accuracy["floor"] + 0.1 < plain["overall"]["caption_accuracy"]["value"]
    assert (plain["control"], noise["control"]) == (None, "shuffled")
    assert "CONTROL" in (outputs / "noise/report.html").read_text()


def test_the_floors_first_shuffle_does_not_undo_the_control(ridge, trials, tmp_path):
    """A large test has that shuffle alone, and the control's floor would be the decoder's own score."""
    plain, mixed = (predict(ridge, trials, tmp_path / c, "--control", c) for c in ("null", "shuffled"))
    own, moved = ([Image.open(out / line["image"]).tobytes() for line in lab.read_lines(out)] for out in (plain, mixed))
    scans_from = [own.index(picture) for picture in moved]
    first = partners(len(own), budget=0)[0]
    assert scans_from not in (first.tolist(), first.argsort().tolist())


def test_shuffled_trials_swap_their_outputs_and_the_ceiling_draws_the_truth(ridge, trials, tiny, tmp_path):
    plain, mixed = (predict(ridge, trials, tmp_path / c, "--control", c) for c in ("null", "shuffled"))
    own, moved = ([Image.open(out / line["image"]).tobytes() for line in lab.read_lines(out)] for out in (plain, mixed))
    assert sorted(own) == sorted(moved)
    assert all(a != b for a, b in zip(own, moved, strict=True))
    top = evaluate(predict(ridge, trials, tmp_path / "top", "--control", "ceiling"), trials, tiny.text, "retrieval")
    assert [score["value"] for score in top["overall"].values()] == pytest.approx([1] * 6, abs=1e-4)


def test_retrieval_equals_a_plain_search(ridge, trials, tiny, tmp_path):
    out = predict(ridge, trials, tmp_path / "out", "--control", "shuffled")
    top = predict(ridge, trials, tmp_path / "top", "--control", "ceiling")
    decoded, true = (
        torch.tensor(
            np.stack([Decoded.load(f / x["embeddings"]).shots[0].embeddings["pixels"] for x in lab.read_lines(f)])
        )
        for f in (out, top)
    )
    cosines = torch.cosine_similarity(decoded.flatten(1)[:, None], true.flatten(1), dim=2)
    found = evaluate(out, trials, tiny.text, "{name: retrieval, target: pixels, ways: 2}")["overall"]
    assert found["brain_retrieval"]["value"] == pytest.approx((cosines < cosines.diag()[:, None]).sum() / 30)
    assert found["image_retrieval"]["value"] == pytest.approx((cosines < cosines.diag()).sum() / 30)


def test_false_cuts_on_decoys_agree_with_the_lines(trained, runs, tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("fmri_decode.datamodules.streams.N_PROBES", 10)
    out = predict(trained, runs, tmp_path / "out", "--control", "decoys")
    lines = lab.read_lines(out)
    is_cut = [x["parts"][0]["n_scans"] * lab.TR in [shot["onset"] for shot in x["shots"]] for x in lines]
    found = evaluate(out, runs, tiny.text)["overall"]
    assert found["cuts_on_changes"]["value"] == pytest.approx(np.mean(is_cut[:10]))
    assert found["false_cuts_on_decoys"]["value"] == pytest.approx(np.mean(is_cut[10:]))


def test_trials_have_no_decoys(ridge, trials, tmp_path):
    assert "no decoy" in refused(*predict_command(ridge, trials, tmp_path / "out", "--control", "decoys"))


def test_test_gives_the_scores_of_predict_and_evaluate(outputs, trained, runs):
    expected = json.loads((outputs / "plain/metrics.json").read_text())["overall"]["segmentation_ari"]["value"]
    printed = cli("test", "--ckpt_path", trained, "--data.store", runs, "--metrics", "shots")
    assert f"{expected:.3f}" == printed.partition("segmentation_ari")[2].split()[0]


def test_compare(outputs):
    folders = [outputs / "plain", outputs / "noise"]
    found = json.loads(cli("compare", *folders, "--format", "json"))["scores"]["caption_accuracy"]
    control = found["noise (shuffled control)"]
    assert control["difference"] == pytest.approx(control["value"] - found["plain"]["value"])
    assert control["difference_interval"][1] < 0
    assert control["p"] <= control["p_holm"] < 0.1
    names = ["--names", r"a|b <i> \input{x}", "c_1 & 5%"]
    assert r"| a\|b \<i\> \\input{x} |" in cli("compare", *folders, *names)
    latex = cli("compare", *folders, *names, "--format", "latex")
    assert r"\textbackslash{}input\{x\}" in latex
    assert r"c\_1 \& 5\%" in latex


def test_compare_refuses_stale_scores_and_other_items(outputs, runs, tiny, tmp_path):
    other = shutil.copytree(outputs / "noise", tmp_path / "other")
    (other / "predictions.jsonl").write_text(json.dumps(lab.read_lines(other)[0]))
    assert "have changed" in refused("compare", outputs / "plain", other)
    evaluate(other, runs, tiny.text)
    assert "same subjects, test items" in refused("compare", outputs / "plain", other)


def test_predictions_cannot_leave_out_their_hard_pictures_or_change_them_unseen(ridge, trials, tiny, tmp_path):
    evaluate(predict(ridge, trials, tmp_path), trials, tiny.text)
    lines = lab.read_lines(tmp_path)
    Image.new("RGB", (4, 4)).save(tmp_path / lines[0]["image"])
    assert "have changed" in refused("compare", tmp_path)
    del lines[0]["image"], lines[0]["caption"]
    (tmp_path / "predictions.jsonl").write_text("\n".join(map(json.dumps, lines)))
    results = evaluate(tmp_path, trials, tiny.text)
    assert "has no reconstruction" in results["not_computed"]["pixcorr"]
    assert results["overall"]["caption_accuracy"]["value"] == pytest.approx(5 / 6)
    assert results["not_applicable"] == ["shots"]


@pytest.mark.parametrize("name", ["metrics.json", "grid.png"])
def test_other_peoples_files_are_not_replaced(trials, tmp_path, name):
    (tmp_path / "predictions.jsonl").write_text('{"subject": "01", "stimulus": "0.png", "caption": "a"}')
    (tmp_path / name).write_text("{}")
    assert "Move it away" in refused("evaluate", tmp_path, "--store", trials, "--metrics", "ngrams")
    (tmp_path / name).rename(kept := tmp_path / "importance-notes.json")
    for _ in range(2):
        cli("evaluate", tmp_path, "--store", trials, "--metrics", "ngrams")
    assert kept.read_text() == "{}"


def test_published_rows_stand_beside_ours(ridge, trials, tiny, tmp_path):
    evaluate(predict(ridge, trials, tmp_path), trials, tiny.text)
    assert "these scores are not" in refused("compare", tmp_path, "--papers", "nsd")
    results = json.loads((tmp_path / "metrics.json").read_text())
    (tmp_path / "metrics.json").write_text(json.dumps(results | {"test_set": {"importer": "nsd"}}))
    assert "| SynMind (published) | 0.285 | 0.407 | - | - |" in cli("compare", tmp_path, "--papers", "nsd")


@pytest.mark.slow
def test_the_audit_finds_a_cropped_copy_and_no_other_photo(real_data, tmp_path):
    manifest = lab.write_trials(tmp_path, n_stimuli=16)
    for index, path in enumerate(sorted((real_data / "photos").glob("*.jpg"))):
        Image.open(path).convert("RGB").resize((256, 256)).save(tmp_path / f"{index}.png")
    Image.open(tmp_path / "14.png").crop((8, 6, 250, 252)).save(tmp_path / "2.png")
    cli("prepare", "trials", manifest, "--out", tmp_path / "s.h5")
    captions = ["a blue square" if index == 2 else "no" for index in range(6)]
    lines = [json.dumps({"subject": "01", "stimulus": f"{i}.png", "caption": c}) for i, c in enumerate(captions)]
    (tmp_path / "predictions.jsonl").write_text("\n".join(lines))
    results = evaluate(tmp_path, tmp_path / "s.h5", None, "--audit")
    audit = results["near_duplicates"]
    assert [(found["test"], found["training"]) for found in audit["pictures"]] == [("2.png", "14.png")]
    assert results["overall"]["caption_accuracy"]["value"] == pytest.approx(1 / 6)
    assert audit["scores_without"]["caption_accuracy"] == 0


@pytest.mark.slow
def test_generated_video_is_scored_against_the_frames_on_screen_then(manifest, tiny, tmp_path):
    """One slow fade of 30 s, of which a clip shows the last third: the middle of the shot would be wrong."""
    fade = [flat((6 * second, 100, 200 - 6 * second)) for second in range(30)]
    write_video(manifest.parent / "film.mp4", fade, fps=1)
    cli("prepare", "runs", lab.edit_table(manifest, 4, events="", video="film.mp4"), "--out", tmp_path / "s.h5")
    line = {"subject": "01", "run": "clip", "video": "v.mp4", "fps": 1, "shots": [{"onset": 0, "duration": 10}]}
    line["parts"] = [{"run": "05", "first_scan": 10, "n_scans": 5}]
    (tmp_path / "predictions.jsonl").write_text(json.dumps(line))
    found = []
    for frames in (fade[20:], fade[10:20], fade[20:24]):
        write_video(tmp_path / "v.mp4", frames, fps=1)
        found.append(evaluate(tmp_path, tmp_path / "s.h5", tiny.text, "frames"))
    assert found[0]["overall"]["frame_psnr"]["value"] > 35 > 20 > found[1]["overall"]["frame_psnr"]["value"]
    assert "lasts 4 s" in found[2]["not_computed"]["frame_ssim"]


def test_voxel_importance_lies_where_the_checkpoints_weights_do(outputs, trained, runs, tiny, tmp_path):
    out = shutil.copytree(outputs / "plain", tmp_path / "out")
    labels = 1 + (np.arange(24).reshape(lab.GRID) >= 12)
    lab.write_table(tmp_path / "atlas.tsv", [{"index": 1, "name": "<V1>"}, {"index": 2, "name": "V2"}])
    evaluate(out, runs, tiny.text, "--rois", lab.write_nifti(tmp_path / "atlas.nii.gz", labels))
    weights = torch.load(trained)["state_dict"]["encoder.subjects.layers.subject-2.weight"].abs().mean(dim=0)
    expected = np.pad(weights / weights.sum(), (4, 0))
    image = nib.load(out / "importance-2.nii.gz")
    np.testing.assert_allclose(image.get_fdata().ravel(), expected, rtol=1e-5)
    np.testing.assert_array_equal(image.affine, lab.AFFINE)
    shares = {row["region"]: row["share"] for row in json.loads((out / "importance-2.json").read_text())}
    assert shares == pytest.approx({"<V1>": expected[:12].sum(), "V2": expected[12:].sum()})
    lab.write_nifti(tmp_path / "atlas.nii.gz", labels, affine=2 * np.eye(4))
    assert "Resample" in refused("evaluate", out, "--store", runs, "--rois", f"2={tmp_path / 'atlas.nii.gz'}")


@pytest.mark.parametrize("options", [[], ["--flat_map"]])
def test_importance_on_the_cortex_is_a_cifti_with_hcp_areas(real_data, tmp_path, options):
    from fmri_decode.io.scans.flat_map import standard_areas

    axis = nib.load(real_data / "cifti/ones.dscalar.nii").header.get_axis(1)
    labels, names = standard_areas()
    in_v1 = np.pad([names[label] == "L_V1" for label in labels], (0, len(axis) - len(labels)))
    values = np.outer([1, 2, 3], 0.01 + in_v1).astype(np.float32)
    nib.Cifti2Image(values, (nib.cifti2.ScalarAxis(list("abc")), axis)).to_filename(tmp_path / "b.dscalar.nii")
    rows = [{"subject": "s", "betas": "b.dscalar.nii", "row": i, "caption": "a", "stimulus": i} for i in range(3)]
    cli("prepare", "trials", lab.write_table(tmp_path / "t.tsv", rows), "--out", tmp_path / "s.h5", *options)
    store = Store(tmp_path / "s.h5")
    model = ModelSummary(
        voxel_weights={"s": store.scans("s", 0, 1)[0].tolist()}, layouts={"s": store.subjects["s"].layout_key}
    )
    (found,) = export_importance(model, store, [])
    assert found.regions[0]["region"] == "L_V1"
    assert found.regions[0]["share"] > 0.45
    assert found.image.header.get_axis(1) == axis[: len(labels)]
    assert in_v1[found.image.get_fdata().argmax()]
