"""`video-small` and `image-small`: their mathematics, and their behaviour through the command line."""

import itertools
import json

import lab
import nibabel as nib
import numpy as np
import pytest
import tiny_presets
import torch
from commands import cli, evaluate, fit, fit_command, predict, refused
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import stats
from scipy.ndimage import gaussian_filter

from fmri_decode.checkpoints.checkpoint import Checkpoint
from fmri_decode.models.linear.codes import recombined
from fmri_decode.models.linear.noise import Noise
from fmri_decode.models.linear.semi_markov import Durations
from fmri_decode.store import Store


@settings(max_examples=20)
@given(st.integers(0, 1000), st.integers(1, 6))
def test_span_posteriors_and_the_best_division_equal_an_enumeration(seed, n_scans):
    rng = np.random.default_rng(seed)
    lengths, following = rng.dirichlet(np.ones(4), 2), rng.dirichlet(np.ones(2), 2)
    evidence = 2 * rng.normal(size=(n_scans, min(4, n_scans), 2))
    evidence[np.add.outer(np.arange(n_scans), np.arange(evidence.shape[1])) >= n_scans] = -np.inf
    expected, divisions = np.zeros_like(evidence), []
    for is_cut in itertools.product([0, 1], repeat=n_scans - 1):
        edges = [0, *(1 + np.flatnonzero(is_cut)), n_scans]
        for kinds in itertools.product([0, 1], repeat=len(edges) - 1) if np.diff(edges).max() <= 4 else ():
            spans = list(zip(edges, np.diff(edges) - 1, kinds, strict=False))
            weight = following[1 - kinds[0], kinds[0]] * np.prod(
                [following[pair] for pair in itertools.pairwise(kinds)]
            )
            for start, extra, kind in spans:
                # The scans that lie hidden before the run and after it.
                hidden = itertools.product(
                    range(4 if start == 0 else 1), range(4 if start + extra + 1 == n_scans else 1)
                )
                weight *= sum(lengths[kind, extra + a + b] for a, b in hidden if extra + a + b < 4)
                weight *= np.exp(evidence[start, extra, kind])
            divisions.append((weight, edges[1:-1]))
            for span in spans:
                expected[span] += weight
    posterior, cuts = Durations(lengths.tolist(), following.tolist()).spans(evidence)
    np.testing.assert_allclose(posterior, expected / sum(weight for weight, _ in divisions), atol=1e-9)
    assert cuts.tolist() == max(divisions)[1]


def test_a_shots_likelihood_is_that_of_the_joint_gaussian():
    torch.manual_seed(0)
    rows, signal, shared = torch.randn(4, 3), torch.randn(1, 3), torch.tensor([0.2, 1, 3])
    noise, mean, count = Noise(torch.eye(3), shared), rows.mean(dim=0, keepdim=True), torch.tensor([4])
    joint = stats.multivariate_normal(cov=np.eye(12) + np.kron(np.ones((4, 4)), np.diag(shared)))
    with_signal, without = joint.logpdf((rows - signal).ravel()), joint.logpdf(rows.ravel())
    assert noise.log_ratios(mean, count, signal).item() == pytest.approx(with_signal - without, abs=1e-4)
    assert noise.log_coherence(mean, count).item() == pytest.approx(without - stats.norm.logpdf(rows).sum(), abs=1e-4)


def test_the_noise_model_recovers_planted_variances():
    torch.manual_seed(0)
    errors = (torch.randn(4000, 1, 2) * torch.tensor([0.5, 2]) + torch.randn(4000, 5, 2)).flatten(0, 1)
    found = Noise.fit(errors @ torch.tensor([[3.0, 1], [0, 2]]), torch.full((4000,), 5))
    assert found.shared.tolist() == pytest.approx([0.25, 4], rel=0.1)


def test_words_are_exchanged_only_where_training_exchanges_them():
    known = [f"a {colour} {thing}" for colour in ("red", "blue") for thing in ("cup", "car", "hat")] + [
        "a red dog",
        "no",
    ]
    assert [text for text, _, _ in recombined(known, 10)] == ["a blue dog"]
    assert recombined(["face", "house", "cat"], 10) == []


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    path = tmp_path_factory.mktemp("world") / "phantom.h5"
    cli(
        "prepare",
        "phantom",
        "--out",
        path,
        "--subjects",
        1,
        "--runs",
        14,
        "--pictures",
        500,
        "--voxels",
        200,
        "--noise",
        1.5,
    )
    return path


def small(preset, tiny):
    return [preset, tiny.mindshot[1]]


@pytest.mark.parametrize(
    ("preset", "kind", "lead"), [("video-small", "runs", "boundary_f1"), ("image-small", "trials", "pixcorr")]
)
@pytest.mark.slow
def test_the_recipes_beat_ridge_and_write_unseen_captions(world, tiny, tmp_path, preset, kind, lead):
    ridge, ours = (
        evaluate(
            predict(
                fit(small(name, tiny), world, tmp_path / name, "--data.prefer", kind), world, tmp_path / f"{name}-out"
            ),
            world,
            tiny.text,
        )
        for name in ("ridge", preset)
    )
    for score in (lead, "caption_accuracy"):
        assert ours["overall"][score]["value"] > ridge["overall"][score]["value"] + 0.03
    lines, store = lab.read_lines(tmp_path / f"{preset}-out"), Store(world)
    seen = {store.caption(stimulus) for stimulus in store.shown("train", kind)}
    new = [shot for line in lines for shot in line.get("shots", [line]) if (shot["caption"] or "") not in seen]
    assert {shot["caption_origin"] for shot in new} == {"recombined"}
    assert [row["n"] > 0 for row in ours["by_confidence"][:4]] == [True] * 4
    assert "Confidence</h2>" in (tmp_path / f"{preset}-out/report.html").read_text()


def test_haxby_is_decoded_and_noise_or_mixed_voxels_are_marked(real_data, tiny, tmp_path):
    from fmri_decode import Decoder

    cli("prepare", "runs", real_data / "haxby/runs.tsv", "--lag", 0, "--out", store := tmp_path / "haxby.h5")
    decoder = Decoder.load(fit(small("video-small", tiny), store, tmp_path / "run"))
    inside = nib.load(real_data / "haxby/mask.nii.gz").get_fdata() > 0
    real, rng = nib.load(real_data / "haxby/run-07_bold.nii.gz").get_fdata()[inside].T, np.random.default_rng(0)
    shots = decoder.decode(real)
    events = lab.read_table(real_data / "haxby/run-07_events.tsv")
    assert sum(s.caption == e["trial_type"] for s, e in zip([s for s in shots if s.caption], events, strict=True)) >= 6
    assert np.mean([shot.supported for shot in shots]) > 0.7

    def smooth_noise(voxels, scans):
        return lambda: gaussian_filter(rng.normal(size=(*inside.shape, len(real))), [voxels] * 3 + [scans])[inside].T

    noises = [smooth_noise(*widths) for widths in ((0, 0), (0, 3), (1, 0), (1, 2), (2, 1), (4, 2))]
    for spoil in (*noises, lambda: real[:, rng.permutation(real.shape[1])], lambda: rng.permutation(real)):
        spoilt = [shot for _ in range(5) for shot in decoder.decode(spoil())]
        assert np.mean([shot.supported for shot in spoilt]) <= 0.05
        assert max(shot.confidence for shot in spoilt) < 0.5


def test_haxby_under_time_shifted_labels_supports_nothing(real_data, tiny, tmp_path):
    rows = lab.read_table(real_data / "haxby/runs.tsv")
    for number, row in enumerate(rows):
        events = lab.read_table(real_data / "haxby" / row["events"])
        moved = [event | {"trial_type": events[index - 3]["trial_type"]} for index, event in enumerate(events)]
        row |= {name: real_data / "haxby" / row[name] for name in ("bold", "mask")}
        row["events"] = lab.write_table(tmp_path / f"{number}.tsv", moved)
    cli(
        "prepare", "runs", lab.write_table(tmp_path / "runs.tsv", rows), "--lag", 0, "--out", store := tmp_path / "s.h5"
    )
    best = fit(small("video-small", tiny), store, tmp_path / "run")
    lines = lab.read_lines(predict(best, store, tmp_path / "out", "--model.renderer", "none"))
    assert {(shot["supported"], shot["confidence"]) for line in lines for shot in line["shots"]} == {(False, 0)}


def test_a_wrong_lag_is_corrected(manifest, tiny, tmp_path):
    cli("prepare", "runs", manifest, "--lag", 0, "--out", store := tmp_path / "early.h5")
    best = fit(small("video-small", tiny), store, tmp_path / "run")
    assert (
        Checkpoint.read(best).weights["tasks.evidence._extra_state"]["subjects"]["01"]["projection"]["direct"]["shift"]
        == 2
    )
    assert (
        evaluate(predict(best, store, tmp_path / "out"), store, tiny.text)["overall"]["caption_accuracy"]["value"] > 0.9
    )


@pytest.mark.slow
def test_a_figure_that_is_no_blend_of_training_ones_is_drawn_from_retinotopic_voxels(tiny, tmp_path):
    rng, rows, betas = np.random.default_rng(0), [], []
    for index, figure in enumerate(rng.integers(2, size=(14, 6, 6))):
        Image.fromarray((255 * figure).astype(np.uint8)).save(tmp_path / f"{index}.png")
        for _ in range(6):
            split = "test" if index < 3 else "val" if index == 3 else "train"
            rows.append({"subject": "s", "betas": "b.npy", "row": len(betas), "image": f"{index}.png", "split": split})
            betas.append(figure.ravel().repeat(4) + 0.3 * rng.normal(size=144))
    np.save(tmp_path / "b.npy", betas)
    cli("prepare", "trials", lab.write_table(tmp_path / "t.tsv", rows), "--out", store := tmp_path / "s.h5")
    ridge, ours = (
        evaluate(
            predict(fit(small(name, tiny), store, tmp_path / name), store, tmp_path / f"{name}-out"), store, tiny.text
        )
        for name in ("ridge", "image-small")
    )
    assert ours["overall"]["pixcorr"]["value"] > 0.8 > 0.6 > ridge["overall"]["pixcorr"]["value"]


@pytest.mark.parametrize("config", ["webvid", "webvid-syn"])
@pytest.mark.slow
def test_clips_and_the_full_video_preset(webvid, tiny, painters, tmp_path, config):
    renderer = json.dumps(tiny_presets.SIZE | {"steps": 2, "model": painters.video})
    options = ["--model.renderer", renderer, *(tiny_presets.SYNTHETIC if "syn" in config else [])]
    out = predict(
        fit(["video", config, tiny.mindshot[1]], webvid, tmp_path / "run", *options), webvid, tmp_path / "out"
    )
    assert "frame_ssim" in evaluate(out, webvid, tiny.text, "frames")["overall"]


def test_the_full_image_preset(trials, tiny, painters, tmp_path):
    targets = {
        "text": {"model": tiny.text},
        "prompt": {"model": painters.sd},
        "vae": {"model": painters.sd, "size": 16},
    }
    best = fit(
        ["image"], trials, tmp_path / "run", "--model", json.dumps({"targets": targets, "renderer": {"steps": 2}})
    )
    assert {line["origin"] for line in lab.read_lines(predict(best, trials, tmp_path / "out"))} == {"generated"}


def test_pictures_without_captions_and_too_little_data(tiny, tmp_path):
    rows = lab.read_table(manifest := lab.write_trials(tmp_path))
    lab.write_table(manifest, [row | {"caption": ""} for row in rows])
    cli("prepare", "trials", manifest, "--out", store := tmp_path / "s.h5")
    out = predict(fit(small("image-small", tiny), store, tmp_path / "run"), store, tmp_path / "out")
    assert evaluate(out, store, tiny.text)["overall"]["pixcorr"]["value"] > 0.95
    cli("prepare", "trials", lab.write_table(manifest, rows[:30]), "--out", store, "--overwrite")
    few = fit_command(small("image-small", tiny), store, tmp_path / "few")
    assert "under 4 training" in refused(*few, "--model.tasks.evidence.fits_validation", "false")
