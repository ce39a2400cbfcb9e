"""What the report claims, and the tallies behind its figures. test_report_page.py opens it in browsers."""

import base64
import html
import io
import json
import re
import shutil
import subprocess
from types import SimpleNamespace

import cinema
import lab
import nibabel as nib
import numpy as np
import pytest
import torch
from commands import cli, evaluate, fit, predict
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from reports import named_trials
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation
from sklearn.metrics import confusion_matrix

from fmri_decode.evaluation.importance import ImportanceMap
from fmri_decode.evaluation.metric import Ranking
from fmri_decode.evaluation.ranking import likeliest
from fmri_decode.evaluation.report.brain import draw_weights, inline
from fmri_decode.evaluation.report.scores import Score, Verdict
from fmri_decode.evaluation.tallies import rank_distribution
from fmri_decode.store import VoxelLayout

CLASSES = ["face", "house", "cat"]


def section(folder, name):
    """The text of one of the page's sections, or None."""
    found = re.search(f'<section id="{name}">(.*?)</section>', (folder / "report.html").read_text(), re.DOTALL)
    return found and " ".join(html.unescape(re.sub("<[^>]*>", " ", found[1])).split())


def test_the_answer_counts_stimuli_once_and_gives_the_margin(tiny, tmp_path):
    named_trials(tmp_path, tiny.text, lambda number, true: true if number % 10 else "dog")
    answer = section(tmp_path, "answer")
    assert "The decoder beats chance The test has 30 stimuli, seen by 2 subjects" in answer
    assert "classification accuracy, is 0.900" in answer
    assert "without brain data, is 0.333. The score is better than its floor by 0.567, and beats chance" in answer
    assert "does not show that new content can be decoded" in answer


@pytest.mark.parametrize(
    ("decoded", "n_test", "claim"),
    [
        (lambda number, true: "face", 30, "does not beat chance"),
        (
            lambda number, true: (
                true if number < 12 else CLASSES[number // 3 % 3] if number < 15 else CLASSES[(number + 1) % 3]
            ),
            30,
            "does not clearly beat chance",
        ),
        (lambda number, true: true, 3, "cannot tell whether"),
        (lambda number, true: true if number < 9 else "dog", 30, "follows the stimuli, but scores no higher"),
    ],
)
def test_the_answer_claims_no_more_than_was_shown(tiny, tmp_path, decoded, n_test, claim):
    named_trials(tmp_path, tiny.text, decoded, n_test=n_test)
    assert claim in section(tmp_path, "answer")
    assert claim in cli("evaluate", tmp_path, "--store", tmp_path / "s.h5", "--metrics", "ngrams", "captions")


@pytest.mark.parametrize(
    ("untrained", "limit"), [(["cat"], "Training had 2 of the test's 3 classes, which make up 67%"), (CLASSES, None)]
)
def test_classes_that_training_lacked_are_counted_and_still_get_their_matrix(tiny, tmp_path, untrained, limit):
    named_trials(tmp_path, tiny.text, lambda _, true: true, untrained=untrained)
    answer = section(tmp_path, "answer")
    assert "classification accuracy, is 1.000" in answer
    assert limit in answer if limit else "Training had" not in answer
    assert '<table class="matrix">' in (tmp_path / "report.html").read_text()


def test_pooled_scores_under_another_protocol_are_not_set_beside_these(tiny, tmp_path):
    manifest, out = cinema.write_film(tmp_path, tiny.text, viewers="ab"), tmp_path / "out"
    cli("run", manifest, "--lag", 0, "--out", out, "--config", tiny.mindshot[1], "--metrics", "identification")
    assert "not scored in this way" not in (out / "report.html").read_text()
    cli("evaluate", out, "--store", out / "store.h5", "--metrics", "{name: identification, stretch_seconds: 60}")
    assert (out / "report.html").read_text().count("not scored in this way") == 1


def test_runs_of_pictures_without_captions_get_no_scores_of_captions(tiny, manifest, tmp_path):
    rng = np.random.default_rng(0)
    for table in manifest.parent.glob("s0-*.tsv"):
        events = lab.read_table(table)
        for number, event in enumerate(events):
            event["stim_file"] = f"{table.stem}-{number}.png"
            Image.fromarray(rng.integers(0, 255, (8, 8, 3), np.uint8)).save(manifest.with_name(event["stim_file"]))
            del event["trial_type"]
        lab.write_table(table, events)
    cli("run", manifest, "--out", tmp_path / "out", "--config", tiny.mindshot[1], "--as", "runs")
    results = json.loads((tmp_path / "out/metrics.json").read_text())
    assert "rank_accuracy" in results["overall"]
    assert "captions" in results["not_applicable"]


@pytest.mark.parametrize(("grid", "degrees"), [((9, 9, 9), 0), ((9, 9, 9), 20), ((9, 9, 1), 0), ((9, 9, 1), 2)])
def test_the_brain_shows_its_mask_and_its_strongest_voxel_on_the_right_side(grid, degrees):
    """The affine runs from right to left, so the voxel with the index 1 is on the subject's right."""
    affine = nib.affines.from_matvec(Rotation.from_euler("x", degrees, degrees=True).as_matrix() * [-3, 3, 3])
    weights = np.ones(grid)
    weights[1, 4, 0] = 50
    store = SimpleNamespace(
        voxels=lambda _: VoxelLayout(grid, np.arange(weights.size), affine), background=lambda _: None
    )
    address = inline(draw_weights(ImportanceMap("s", weights.ravel() / weights.sum()), store))
    pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(address.partition(",")[2]))).convert("RGB"), int)
    cuts = pixels[:, : round(0.88 * pixels.shape[1])]
    is_mask, is_peak = (np.abs(cuts - colour).max(axis=2) < 10 for colour in ([82, 82, 82], [255, 255, 0]))
    assert is_mask.mean() > 0.1
    # The last cut is the axial one, which nilearn draws with the subject's right on the right.
    mask_end, peak_end = (np.flatnonzero(marks.sum(axis=0) > 10).max() for marks in (is_mask, is_peak))
    assert 0 < mask_end - peak_end < 45


@given(
    value=st.floats(0, 1),
    floor=st.floats(0, 1),
    half_width=st.none() | st.floats(0, 1),
    p=st.none() | st.floats(0.005, 1),
    sign=st.sampled_from([1, -1]),
)
def test_a_score_beats_its_floor_only_if_its_p_or_else_its_interval_says_so(value, floor, half_width, p, sign):
    interval = None if half_width is None else [sign * value - half_width, sign * value + half_width]
    entries = {"value": sign * value, "floor": sign * floor, "interval": interval, "p": p, "lower_is_better": sign < 0}
    is_clear = p <= 0.025 if p else bool(interval) and value - half_width > floor
    assert (Score("x", **entries).verdict == Verdict.BEATS) == (value > floor + 1e-9 and is_clear)


def test_scores_of_sentences_stay_out_of_sight_for_labels_alone(tiny, tmp_path):
    for name, classes in (("labels", CLASSES), ("sentences", [f"there is a {name} here" for name in CLASSES])):
        (folder := tmp_path / name).mkdir()
        assert "cider" in named_trials(folder, tiny.text, lambda _, true: true, classes)["overall"]
        captions = json.dumps({"name": "captions", "embedder": {"model": tiny.text}})
        printed = cli("evaluate", folder, "--store", folder / "s.h5", "--metrics", "ngrams", captions)
        shown = "bleu4" in printed, "cider" in printed, "BLEU-4" in (folder / "report.html").read_text()
        assert shown == (name == "sentences",) * 3
    assert "bleu4" in cli("evaluate", tmp_path / "labels", "--store", tmp_path / "labels/s.h5", "--metrics", "ngrams")


def test_confusions_are_sklearns_and_agree_with_the_accuracy(tiny, tmp_path):
    decoded = np.random.default_rng(0).choice([*CLASSES, "Face.", "dog"], 30).tolist()
    results = named_trials(tmp_path, tiny.text, lambda number, _: decoded[min(number, 29)])
    names = [*CLASSES, "dog"]
    expected = 2 * confusion_matrix(CLASSES * 10, [text.lower().strip(".") for text in decoded], labels=names)
    counts = {(cell["true"], cell["decoded"]): cell["n"] for cell in results["confusion"]}
    assert [[counts.get((true, other), 0) for other in names] for true in names] == expected.tolist()
    assert results["overall"]["caption_accuracy"]["value"] == pytest.approx(expected.trace() / 60)


def test_very_many_classes_get_their_commonest_mistakes_and_no_matrix(tiny, tmp_path):
    classes = [f"thing{number}" for number in range(40)]
    named_trials(tmp_path, tiny.text, lambda _, true: true.replace("g7", "g8"), classes, n_test=80)
    page = (tmp_path / "report.html").read_text()
    assert '<td>thing7<td>thing8<td class="number">4 of 4' in page
    assert '<table class="matrix">' not in page


@given(st.integers(2, 40))
def test_chance_fills_every_tenth_of_the_ranks_alike(n_candidates):
    every_place = [Ranking(place, 0, n_candidates, 0, [], True) for place in range(n_candidates)]
    all_tied = [Ranking(0, n_candidates - 1, n_candidates, 0, [], True)]
    assert rank_distribution(every_place) == pytest.approx([0.1] * 10) == rank_distribution(all_tied)


def test_the_rank_distribution_is_a_histogram_where_the_tenths_are_whole():
    places = np.random.default_rng(0).geometric(0.05, 300).clip(max=100) - 1
    expected = np.histogram(places, bins=10, range=(0, 100))[0] / 300
    assert rank_distribution([Ranking(place, 0, 100, 0, [], True) for place in places]) == pytest.approx(expected)


@given(st.integers(0, 1000), st.integers(2, 12))
def test_the_likeliest_candidates_are_the_nearest_by_cosine(seed, n_candidates):
    rng = np.random.default_rng(seed)
    lengths = rng.integers(1, 4, 6)
    firsts = lengths.cumsum() - lengths
    decoded, candidates = (rng.normal(size=(n, 8)).astype(np.float32) for n in (lengths.sum(), n_candidates))
    means = [rows.mean(axis=0) for rows in np.split(decoded, firsts[1:])]
    found = likeliest(*map(torch.from_numpy, (decoded, firsts, lengths, candidates)), 5)
    assert found.tolist() == cdist(means, candidates, "cosine").argsort(axis=1)[:, :5].tolist()


def test_the_worst_are_never_as_good_as_the_best(tiny, tmp_path):
    for name in ("tie", "one"):
        (tmp_path / name).mkdir()
    named_trials(tmp_path / "tie", tiny.text, lambda _, true: true)
    assert (section(tmp_path / "tie", "best"), section(tmp_path / "tie", "worst")) == (None, None)
    assert "none is the best or the worst" in (tmp_path / "tie/report.html").read_text()
    named_trials(tmp_path / "one", tiny.text, lambda number, true: "dog" if number == 4 else true, subjects="a")
    assert re.findall(r"a, (s\d+)", section(tmp_path / "one", "worst")) == ["s4"]


def test_without_pictures_a_video_is_written_only_when_asked_for(tiny, runs, tmp_path):
    best = fit(tiny.ridge, runs, tmp_path / "run")
    for renderer, n_videos in (("direct", 0), ("gallery", 0), ("cards", 4)):
        evaluate(out := predict(best, runs, tmp_path / renderer, "--model.renderer", renderer), runs, tiny.text)
        assert len(list(out.rglob("*.mp4"))) == n_videos
        assert ("There is no video" in (out / "report.html").read_text()) == (not n_videos)


def test_a_null_renderer_draws_nothing(tiny, trials, tmp_path):
    out = predict(fit(tiny.ridge, trials, tmp_path / "run"), trials, tmp_path / "out", "--model.renderer", "null")
    assert ({line["image"] for line in lab.read_lines(out)}, list(out.rglob("*.png"))) == ({None}, [])


def test_charts_are_replaced_and_a_users_file_of_such_a_name_is_not(tiny, tmp_path):
    (mine := tmp_path / "chart-confusion.pdf").write_text("mine")
    named_trials(tmp_path, tiny.text, lambda _, true: true, classes=("$x^$ \\frac", "house", "cat"))
    assert {path.name for path in tmp_path.glob("*.pdf")} == {mine.name, "chart-scores.pdf", "chart-by-subject.pdf"}
    assert mine.name not in (tmp_path / "report.html").read_text()
    lines = (tmp_path / "predictions.jsonl").read_text().splitlines()
    (tmp_path / "predictions.jsonl").write_text("\n".join(lines[:30]))
    evaluate(tmp_path, tmp_path / "s.h5", tiny.text)
    assert {path.name for path in tmp_path.glob("*.pdf")} == {mine.name, "chart-scores.pdf"}
    assert mine.read_text() == "mine"
    mine.unlink()
    evaluate(tmp_path, tmp_path / "s.h5", tiny.text)
    assert mine.read_bytes().startswith(b"%PDF")


def test_what_leaves_a_controls_report_says_that_it_is_one(tiny, runs, tmp_path):
    out = predict(fit(tiny.ridge, runs, tmp_path / "run"), runs, tmp_path / "out", "--control", "shuffled")
    evaluate(out, runs, tiny.text)
    methods = (out / "report.html").read_text().partition('id="methods"')[2]
    assert "The decoder was ridge regression" in methods
    assert "These scores are those of a control" in methods
    assert all(line.endswith("CONTROL: shuffled.") for line in (out / "scores.csv").read_text().splitlines()[1:])
    if program := shutil.which("pdftotext"):
        assert "CONTROL: shuffled." in subprocess.check_output([program, out / "chart-confusion.pdf", "-"], text=True)
