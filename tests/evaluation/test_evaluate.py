"""`evaluate` on predictions whose scores can be worked out on paper."""

import json

import lab
import pytest
from commands import cli, evaluate, refused

SCRIPT = "<script>alert(1)</script>"
# In scans of 2 s: blank 0-10, face 10-30, house 30-40, blank 40-60.
TRUE = [(20, None), (40, "face"), (20, "house"), (40, None)]


@pytest.fixture
def store(manifest):
    events = [{"onset": 20, "duration": 40, "caption": "face"}, {"onset": 60, "duration": 20, "caption": "house"}]
    lab.write_table(manifest.parent / "s0-5.tsv", events)
    cli("prepare", "runs", manifest, "--out", manifest.with_suffix(".h5"))
    return manifest.with_suffix(".h5")


def write(folder, shots, repeat=1, **keys):
    onsets = [sum(duration for duration, _ in shots[:index]) for index in range(len(shots))]
    listed = [{"onset": o, "duration": d, "caption": c} for o, (d, c) in zip(onsets, shots, strict=True)]
    line = json.dumps({"subject": "01", "run": "05", "shots": listed} | keys)
    (folder / "predictions.jsonl").write_text(f"{line}\n" * repeat)
    return folder


def test_the_truth_scores_1_and_every_floor_is_lower(store, tiny, tmp_path):
    scores = evaluate(write(tmp_path, TRUE), store, tiny.text)["overall"]
    assert len(scores) == 10
    for score in scores.values():
        assert score["value"] == pytest.approx(1, abs=1e-6)
        assert score["floor"] < 0.9


def test_scores_worked_out_on_paper(store, tiny, tmp_path):
    decoded = [(22, None), (38, "Face."), (10, "cat"), (50, None)]
    scores = evaluate(write(tmp_path, decoded), store, tiny.text)["overall"]
    assert scores["caption_accuracy"]["value"] == pytest.approx((10 + 19 + 20) / 60)
    assert scores["caption_accuracy"]["floor"] == pytest.approx(30 / 60)
    assert scores["stimulus_accuracy"]["value"] == pytest.approx(19 / 30)
    # Always `face` would get 20 of the 30 scans, but only the test's labels say so.
    assert scores["stimulus_accuracy"]["floors"]["the constant answer that is best in training"] == 0
    assert scores["boundary_f1"]["value"] == pytest.approx(2 / 3)
    assert scores["boundary_f1_exact"]["value"] == pytest.approx(1 / 3)
    assert scores["segmentation_acc"]["value"] == pytest.approx((10 + 19 + 5 + 20) / 60)


def test_a_constant_answer_never_beats_the_floor(store, tiny, tmp_path):
    for caption in (None, "face", "something else"):
        for score in evaluate(write(tmp_path, [(120, caption)]), store, tiny.text)["overall"].values():
            assert score["value"] <= score["floor"] + 1e-9


def test_telling_a_stimulus_from_rest_is_not_called_decoding_it(store, tiny, tmp_path):
    scores = evaluate(write(tmp_path, [(20, None), (60, "face"), (40, None)]), store, tiny.text)["overall"]
    assert scores["caption_accuracy"]["value"] > scores["caption_accuracy"]["floor"] + 0.3
    for name in ("stimulus_accuracy", "stimulus_similarity"):
        assert scores[name]["value"] <= scores[name]["floor"] + 1e-9
    assert "<h1>This test cannot tell whether" in (tmp_path / "report.html").read_text()


def test_a_score_of_the_cuts_alone_claims_nothing_of_the_content(store, tmp_path):
    printed = cli("evaluate", write(tmp_path, TRUE), "--store", store, "--metrics", "shots")
    assert printed.startswith("F1 of the cuts between shots: ")
    assert "None of the leading scores says whether the content" in printed


def test_captions_stay_text_in_the_report(store, tiny, tmp_path):
    evaluate(write(tmp_path, [(120, f'">{SCRIPT}')]), store, tiny.text)
    page = (tmp_path / "report.html").read_text()
    assert "&lt;script&gt;" in page
    assert SCRIPT not in page


@pytest.mark.parametrize(
    ("shots", "keys", "cause"),
    [
        (TRUE[:-1], {}, "do not tile"),
        (TRUE, {"run": "5"}, "is not in"),
        (TRUE, {"run": "01"}, "used in training"),
        (TRUE, {"repeat": 2}, "predicted twice"),
        ([], {}, "line 1 is not a prediction"),
    ],
)
def test_predictions_that_cannot_be_scored(store, tmp_path, shots, keys, cause):
    assert cause in refused("evaluate", write(tmp_path, shots, **keys), "--store", store)
    assert not (tmp_path / "metrics.json").exists()
