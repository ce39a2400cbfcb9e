"""Trials that are estimated from event-related runs: the estimates, and what their splits keep apart."""

from collections import Counter
from itertools import product

import lab
import nibabel as nib
import numpy as np
import pytest
import studies
from commands import cli, refused
from event_related import Brain, closeness, least_squares_separate
from film_lab import plan_folds
from hypothesis import given
from hypothesis import strategies as st
from nilearn.glm.first_level import compute_regressor
from scipy import linalg, stats

from fmri_decode.preprocessing.glm.hrf import CANONICAL
from fmri_decode.preprocessing.glm.model import VARIANCE_RATIOS, RunModel, TrialDesign
from fmri_decode.preprocessing.nuisance import Nuisance
from fmri_decode.splitting.catalogue import Catalogue
from fmri_decode.splitting.identities import Identities
from fmri_decode.splitting.planner import Planner
from fmri_decode.splitting.trial_runs import TRIAL_GAP_SECONDS
from fmri_decode.store import Presentation, Recording, RunLog, Stimulus, Store, StoredShot


def prepare(root, *options, name="store.h5"):
    cli("prepare", "bids", root, "--out", root.parent / name, "--overwrite", *options)
    return Store(root.parent / name)


def assert_apart(trials, splits):
    for (a, a_split), (b, b_split) in product(zip(trials, splits, strict=True), repeat=2):
        if a_split and b_split and a_split != b_split:
            assert a.name != b.name
            if b_split == "test" and a.presentation.signal == b.presentation.signal:
                one, other = a.presentation, b.presentation
                assert max(one.onset - other.end, other.onset - one.end) >= TRIAL_GAP_SECONDS


@pytest.mark.parametrize("duration", [0, 0.5, 9])
def test_the_canonical_regressor_is_nilearns(duration):
    times = 0.7 + np.arange(0, 60, 1.5)
    expected = compute_regressor(([10], [duration], [1]), "spm", times, oversampling=200)[0][:, 0]
    ours = CANONICAL.regressors(times, np.array([10.0]), np.array([duration]))[:, 0]
    np.testing.assert_allclose(ours / ours.max(), expected / expected.max(), atol=0.02)


def test_the_evidence_is_the_gaussian_likelihood_of_what_the_nuisance_leaves():
    rng, onsets = np.random.default_rng(0), np.arange(4.0, 90, 6)
    design, nuisance = (
        TrialDesign(np.arange(0.0, 110, 2), onsets, onsets * 0 + 1, onsets > 9),
        Nuisance(55, 2, high_pass=True),
    )
    bold = Brain(3, rng).bold(design.times, onsets, design.durations, rng.normal(size=(15, 3)), 0.5)
    model, contrasts = RunModel(bold, design, nuisance), linalg.null_space(nuisance.regressors().T)
    autocorrelation, matrix = model._noise._autocorrelation, design.matrix(CANONICAL)
    noise = linalg.toeplitz(autocorrelation ** np.arange(55)) / (1 - autocorrelation**2)
    expected = []
    for ratio in VARIANCE_RATIOS:
        covariance, seen = contrasts.T @ (noise + ratio * matrix @ matrix.T) @ contrasts, contrasts.T @ bold[:, 0]
        scale = seen @ np.linalg.solve(covariance, seen) / len(seen)
        expected.append(stats.multivariate_normal(cov=scale * covariance).logpdf(seen))
    np.testing.assert_allclose(np.diff(model.evidence([CANONICAL])[0, :, 0]), np.diff(expected), atol=0.02)


@pytest.mark.parametrize("noise", [0.3, 1.5])
def test_estimates_are_closer_to_the_truth_than_least_squares_separate(tmp_path, noise):
    rng, onsets, times = np.random.default_rng(0), 6 + 4.5 * np.arange(30), np.arange(0, 156, 1.5)
    brain, rows, theirs, true = Brain(80, rng), [], [], []
    for run in range(3):
        true.append(1 + rng.normal(size=(30, 80)))
        np.save(tmp_path / f"{run}.npy", bold := brain.bold(times, onsets, [0.5] * 30, true[-1], noise))
        theirs.append(least_squares_separate(bold, times, onsets, [0.5] * 30))
        events = [{"onset": onset, "duration": 0.5, "caption": f"thing {run} {onset}"} for onset in onsets]
        lab.write_table(tmp_path / f"{run}.tsv", events)
        rows.append({"subject": "a", "run": run, "bold": f"{run}.npy", "events": f"{run}.tsv", "tr": 1.5})
    printed = cli("prepare", "runs", lab.write_table(tmp_path / "runs.tsv", rows), "--out", tmp_path / "store.h5")
    assert "stored as trials" in printed
    ours, true = Store(tmp_path / "store.h5").scans("a", 0, 90), np.concatenate(true)
    assert closeness(ours, true) > closeness(np.concatenate(theirs), true)
    assert np.polyfit(true.ravel(), ours.ravel(), 1)[0] == pytest.approx(1, abs=0.2)


def test_training_trials_do_not_depend_on_the_test_runs_scans_or_names(tmp_path):
    root = studies.small_study(tmp_path / "study", n_repeated=0)
    before = prepare(root, "--test", "run=4", name="before.h5")
    (events,), (bold,) = root.glob("sub-01/*/func/*run-04*"), root.rglob("*run-4*bold.nii.gz")
    table = lab.read_table(events)
    lab.write_table(
        events, [row | {"stim_file": other["stim_file"]} for row, other in zip(table, table[::-1], strict=True)]
    )
    lab.write_nifti(bold, np.roll(nib.load(bold).get_fdata(), 5, axis=3))
    after = prepare(root, "--test", "run=4")
    rows = [np.array([trial.start for trial in store.recordings("train")]) for store in (before, after)]
    np.testing.assert_array_equal(before.gather("01", rows[0]), after.gather("01", rows[1]))


def test_repeats_and_neighbours_stay_out_of_training_for_all_subjects_and_in_folds(tmp_path):
    root = studies.small_study(tmp_path / "study", subjects=("01", "02"))
    for options in ([], ["--test", "trial_type=test"], ["--test", "run=1"]):
        store = prepare(root, *options)
        trials = list(store.recordings())
        assert_apart(trials, [trial.split for trial in trials])
        assert {(trial.subject, trial.split) for trial in trials} == set(
            product(("01", "02"), ("train", "val", "test"))
        )
        counted = sum(int(note.rpartition(" ")[2]) for note in store.notes if ", left out: " in note)
        assert len(trials) + counted == 2 * 4 * 24
    tested = Counter()
    for fold in plan_folds(store, "trials", 3).folds:
        assert_apart(fold, [trial.split for trial in fold])
        tested.update(trial.signal for trial in fold if trial.split == "test")
    assert list(tested.values()) == [1] * 2 * 4 * 24


def trial(run, place, stimulus, split=None):
    shown, shots = Presentation(str(run), run, 5 * place, 5 * place + 1), (StoredShot(0, 0, 0, 1, stimulus),)
    known_by = {"presentation": shown, "signal": -1 - 100 * run - place, "run": str(run), "order": shown.onset}
    return Recording("a", str(stimulus), split or "train", 0, 1, None, shots, is_drawn=split is None, **known_by)


def held_out(trials, seed=0, logs=()):
    identities = Identities([Stimulus(str(number), key=number) for number in range(1000)], [], [])
    return Planner(Catalogue(trials, identities, None, 0, logs), seed).hold_out()


@given(st.integers(1, 5), st.sampled_from([30, 60, 1000]), st.integers(0, 99))
def test_drawn_splits_keep_stimuli_and_responses_apart_however_stimuli_repeat(n_runs, n_stimuli, seed):
    rng = np.random.default_rng(seed)
    orders = [rng.permutation(n_stimuli)[:30].tolist() for _ in range(n_runs)]
    kept = held_out([trial(run, *shown) for run, order in enumerate(orders) for shown in enumerate(order)], seed)
    assert_apart(kept, splits := [kept_trial.split for kept_trial in kept])
    assert {"val", "test"} <= set(splits)
    assert splits.count("train") >= 30 * n_runs / 8


def test_a_showing_that_is_not_stored_still_keeps_its_neighbours_out():
    trials = [trial(n // 9, n % 9, n, "train" if n < 27 else "test") for n in range(36)]
    log = RunLog("a", "0", "", 1, 0, [], [], {}, [], [(22, 23, "30", None)])
    assert set(range(36)) - {int(kept.name) for kept in held_out(trials, logs=[log])} == {3, 4, 5, 6}


def test_what_cannot_be_trials_is_refused(manifest):
    arguments = "prepare", "runs", manifest, "--out", manifest.parent / "store.h5", "--as", "trials"
    assert "shifted" in refused(*arguments, "--lag", 0)
    assert "has no events" in refused(*arguments[:2], lab.edit_table(manifest, 4, events=""), *arguments[3:])
