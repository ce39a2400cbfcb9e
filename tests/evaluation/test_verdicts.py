"""The report's first sentence is true of noise, of a planted signal, and of a test that cannot tell."""

import json

import null_designs
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from null_designs import CLASSES, N_VOXELS, balanced, trials
from scipy import stats

import fmri_decode
from fmri_decode.evaluation import statistics
from fmri_decode.evaluation.chance import exchanges
from fmri_decode.evaluation.pair import Place, Shown

BEATS = "The decoder beats chance."


@pytest.fixture
def run(tiny, tmp_path_factory):
    def analyse(frame, **options):
        metrics = [{"name": "identification", "top_k": []}, {"name": "captions", "embedder": {"model": tiny.text}}]
        out, config = tmp_path_factory.mktemp("run"), ["ridge", tiny.mindshot[1]]
        return fmri_decode.run(frame, out, config, metrics=metrics, options={"model.renderer": "none"}, **options)

    return analyse


def overall(results, score="caption_accuracy"):
    return results.metrics["overall"][score]


@pytest.mark.parametrize(
    "design",
    ["run_offsets", "run_offsets_with_no_run_column", "run_offsets_across_a_declared_split", "correlated_blocks"],
)
def test_noise_that_follows_the_design_does_not_beat_chance_and_a_signal_does(run, design):
    def analysed(seed, signal):
        return run(getattr(null_designs, design)(np.random.default_rng(seed), signal)[0])

    for seed in range(2):
        results = analysed(seed, 0)
        assert not results.answer.startswith(BEATS)
        assert overall(results, "rank_accuracy")["p"] > 0.025
    assert analysed(0, 1.5).answer.startswith(BEATS)


@pytest.mark.parametrize("design", ["blocks_across_a_declared_split", "stimuli_in_every_runs_blocks"])
def test_what_a_trials_block_gives_away_is_its_floor(run, design):
    results = run(getattr(null_designs, design)(np.random.default_rng(0), 0)[0])
    assert overall(results)["floor_method"] == "shuffling within runs and blocks"
    assert results.answer.startswith("This test cannot tell")


def test_cross_decoding_within_runs_of_one_class_cannot_tell(run):
    rng, runs = np.random.default_rng(0), np.tile(np.repeat(np.arange(8), 8), 2)
    noise = rng.normal(size=(128, N_VOXELS)) + rng.normal(size=(8, N_VOXELS))[runs]
    frame = trials(
        rng, runs % 4, noise, 0, run=runs, stimulus=np.arange(128) % 64, split=np.repeat(["train", "test"], 64)
    )
    assert run(frame, cross_decode=True).answer.startswith("This test cannot tell")


def test_classes_that_are_merely_listed_in_order_can_beat_chance(run):
    assert run(null_designs.sorted_by_class(np.random.default_rng(0), 1)[0]).answer.startswith(BEATS)


def test_what_the_confounds_decode_is_a_floor(run):
    frame, options = null_designs.motion_that_follows_the_class(np.random.default_rng(0), 0)
    results = run(frame, **options | {"folds": None})
    score = overall(results, "stimulus_accuracy")
    assert (score["floor_method"], score["floor"] > 0.9, score["value"] > 0.5) == ("the confounds alone", True, True)
    assert "beats its floor" not in set(results.scores.verdict)
    assert "does not clearly beat what the confounds alone give" in results.answer


def test_confounds_that_decode_nothing_hide_nothing(run):
    rng = np.random.default_rng(0)
    frame, _ = null_designs.block_runs_in_folds(rng, 1)
    results = run(frame.assign(confounds=[rng.normal(size=(100, 6)) for _ in range(8)]), lag=0, folds=2)
    assert "the confounds alone" in overall(results, "stimulus_accuracy")["floors"]
    assert results.answer.startswith(BEATS)


@pytest.mark.slow
def test_the_floor_of_small_folds_is_not_chosen_by_their_labels(run):
    frame, options = null_designs.eight_classes_in_ten_folds(np.random.default_rng(0), 0.2)
    results = run(frame, **options)
    assert overall(results)["floor"] == pytest.approx(1 / 8, abs=0.02)
    assert results.answer.startswith(BEATS)


def declared(test_labels, signal=1.0, offset=0.0, **test_cells):
    rng = np.random.default_rng(0)
    patterns = rng.normal(size=(len(CLASSES), N_VOXELS))
    training = trials(rng, balanced(rng, 120, 4), rng.normal(size=(120, N_VOXELS)), signal, patterns=patterns)
    noise = rng.normal(size=(len(test_labels), N_VOXELS)) + offset * rng.normal(size=N_VOXELS)
    test = trials(rng, np.array(test_labels), noise, signal, patterns=patterns, split="test", **test_cells)
    return pd.concat([training.assign(split="train", **dict.fromkeys(test_cells, "first")), test])


def test_a_session_of_one_class_keeps_its_response_and_proves_nothing(run):
    results = run(declared([2] * 30, session="second"))
    assert overall(results)["value"] > 0.95
    assert results.answer.startswith("This test cannot tell")
    assert "only one class" in results.answer


def test_an_offset_on_the_test_is_taken_out_though_no_column_names_it(run):
    assert overall(run(declared([0, 1, 2, 3] * 10, signal=0.7, offset=3)))["value"] > 0.9


def test_five_subjects_say_what_holds_for_people_in_general(run):
    results = run(null_designs.five_subjects_in_one_order(np.random.default_rng(0), 0.3)[0])
    own = pd.DataFrame(scores["caption_accuracy"] for scores in results.metrics["subjects"].values())
    expected = stats.ttest_1samp(own.value - np.maximum(own.floor, own.chance), 0, alternative="greater").pvalue
    assert overall(results)["over_subjects"]["p"] == pytest.approx(expected)
    assert "holds for people in general" in results.answer


@pytest.mark.parametrize("shared_noise", [0, 5])
def test_the_noise_ceiling_is_what_the_true_patterns_would_score(run, shared_noise):
    rng = np.random.default_rng(0)
    patterns = 0.15 * rng.normal(size=(260, N_VOXELS))
    shown = np.tile(np.arange(260), 2)
    betas = patterns[shown] + rng.normal(size=(520, N_VOXELS))
    names = [f"{CLASSES[n % 8]} {CLASSES[n // 8 % 8]} {CLASSES[n // 64]}" for n in shown]
    columns = {
        "betas": list(betas),
        "stimulus": shown,
        "caption": names,
        "split": np.where(shown < 200, "test", "train"),
    }
    distances = np.square((betas[:200] + betas[260:460])[:, None] / 2 - patterns[:200]).sum(axis=2)
    columns["betas"] = list(betas + shared_noise * rng.normal(size=(520, 1)))
    ideal = (distances > distances.diagonal()[:, None]).sum() / (200 * 199)
    assert overall(run(pd.DataFrame(columns).assign(subject="a")), "rank_accuracy")["ceiling"] == pytest.approx(
        ideal, abs=0.1
    )


def test_the_fit_and_the_report_agree_on_classes_and_can_be_told(run):
    frame = declared([0, 1, 2, 3] * 5)
    results = run(frame, **{"data.content": "open-ended"})
    assert json.loads((results.folder / "model.json").read_text())["has_classes"] is False
    assert "The main score, rank accuracy," in results.answer
    assert "The main score, classification accuracy," in run(frame).answer


@given(st.lists(st.tuples(st.sampled_from("ab"), st.sampled_from("xyz"), st.integers(0, 2)), min_size=1), st.booleans())
def test_an_exchange_is_a_permutation_within_each_stratum(rows, is_ordered):
    places = [Place((stratum,), run, number if is_ordered else None) for number, (stratum, run, _) in enumerate(rows)]
    drawn = exchanges([Shown("", str(n), place=p) for n, p in enumerate(places)], np.array([row[2] for row in rows]))
    strata = np.array([row[0] for row in rows])
    assert (np.sort(drawn) == np.arange(len(rows))).all()
    assert (strata[drawn] == strata).all()


def test_an_exchange_moves_blocks_whole():
    truths = np.repeat([0, 1, 2, 0, 2, 1], 4)
    drawn = exchanges([Shown("", str(n), place=Place((), "1", n)) for n in range(24)], truths).reshape(-1, 6, 4)
    assert (drawn == drawn[..., :1] + np.arange(4)).all()
    assert len(np.unique(drawn, axis=0)) > 150


@given(st.integers(3, 40), st.floats(-1, 1), st.booleans(), st.integers(0, 999))
def test_a_paired_interval_leaves_out_0_just_when_its_test_does(n_units, shift, is_rate, seed):
    rng = np.random.default_rng(seed)
    sizes, values = rng.integers(1, 30, n_units), rng.normal([[shift], [0]], size=(2, n_units))
    a, b = (np.stack([sizes * (own > 0 if is_rate else own), sizes], axis=1).astype(float) for own in values)
    interval, p = statistics.paired_test(a, b, "ratio", is_rate)
    assert (p <= 0.05) == bool(interval and (interval[0] > 0 or interval[1] < 0))
