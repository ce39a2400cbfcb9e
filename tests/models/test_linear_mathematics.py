"""The shared space, the filters in time, the tests against chance and the ranks, against independent versions."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg, ndimage, signal, stats
from sklearn.metrics.pairwise import cosine_similarity

from fmri_decode.evaluation.chance import exchanges
from fmri_decode.evaluation.pair import Shown
from fmri_decode.evaluation.ranking import circularly_shifted, rival_counts
from fmri_decode.evaluation.statistics import against_null
from fmri_decode.inference.identification import span_means
from fmri_decode.models.linear import shared_space, temporal
from fmri_decode.models.linear.boundaries import BoundaryDetector, boundary_f1
from fmri_decode.models.linear.calibration import confidence_slope, is_above_zero, rank_accuracies
from fmri_decode.models.linear.examples import Examples, Signals
from fmri_decode.models.linear.outliers import OutlierDetector


def examples_of(scans, lengths, codes):
    moments, n_shots = torch.arange(len(scans)), len(lengths)
    return Examples(scans, lengths, codes, codes[:, :0], ["x"] * n_shots, [n_shots], [1], [0], moments, moments)


def test_the_shared_response_solves_the_multiset_cca_eigenproblem():
    rng = np.random.default_rng(0)
    sources = rng.normal(size=(300, 3)) * [3, 2, 1]
    views = [
        stats.zscore(sources @ rng.normal(size=(3, width)) + rng.normal(size=(300, width))) for width in (8, 11, 14)
    ]
    subjects = [
        examples_of(torch.tensor(v).float(), torch.ones(300, dtype=torch.long), torch.tensor(sources).float())
        for v in views
    ]
    space = shared_space.SharedSpace.fit(subjects, [shared_space.PrincipalComponents.of(s.scans) for s in subjects], 0)
    within = [v.T @ v + np.linalg.eigvalsh(v.T @ v)[0] * np.eye(v.shape[1]) for v in views]
    joined = np.hstack(views)
    eigenvalues, weights = linalg.eigh(joined.T @ joined, linalg.block_diag(*within))
    for component in range(3):
        expected = joined @ weights[:, -1 - component]
        assert abs(np.corrcoef(space.responses[:, component], expected)[0, 1]) > 0.9999
    np.testing.assert_allclose(
        space.responses.std(0, correction=0)[:3], eigenvalues[:-4:-1] / eigenvalues[-1], rtol=1e-3
    )


@settings(max_examples=20)
@given(st.integers(0, 1000), st.lists(st.integers(1, 12), min_size=1, max_size=4))
def test_a_filter_never_reaches_across_samples(seed, sizes):
    rng = np.random.default_rng(seed)
    rows, taps = rng.normal(size=(sum(sizes), 2)), rng.normal(size=5)
    expected = [
        ndimage.correlate1d(part, taps, axis=0, mode="nearest") for part in np.split(rows, np.cumsum(sizes)[:-1])
    ]
    np.testing.assert_allclose(
        temporal.filtered(torch.tensor(rows), sizes, taps.tolist()), np.vstack(expected), atol=1e-9
    )


def test_a_planted_overlap_is_measured_and_mostly_undone():
    torch.manual_seed(0)
    true = torch.randn(500, 8).repeat_interleave(3, 0)
    blurred = temporal.filtered(true, [1500], (0.15, 0.7, 0.15))
    share = temporal.overlap(blurred + 0.3 * torch.randn_like(true), true, [1500])
    assert share == pytest.approx(0.15, abs=0.03)
    assert (temporal.sharpened(blurred, [1500], share) - true).norm() < 0.6 * (blurred - true).norm()
    assert temporal.overlap(true, true, [1500]) < 0.03


@settings(max_examples=25)
@given(st.integers(0, 1000), st.integers(2, 700))
def test_ranks_under_shifts_equal_a_plain_count(seed, n_candidates):
    rng = np.random.default_rng(seed)
    lengths = rng.integers(1, 4, 9)
    decoded, candidates = rng.normal(size=(lengths.sum(), 5)), rng.normal(size=(n_candidates, 5))
    firsts, answers, shifts = lengths.cumsum() - lengths, rng.integers(n_candidates, size=9), np.array([0, 2, 8])
    starts = (firsts + shifts[:, None]) % len(decoded)
    standing = rival_counts(*map(torch.tensor, (decoded, starts, lengths, candidates, answers)))
    for row, shift in enumerate(shifts):
        means = [part.mean(axis=0) for part in np.split(np.roll(decoded, -shift, axis=0), firsts[1:])]
        places = stats.rankdata(-cosine_similarity(means, candidates), axis=1)[np.arange(9), answers]
        np.testing.assert_allclose(standing.rank_accuracy[row], 1 - (places - 1) / (n_candidates - 1), atol=1e-3)
        np.testing.assert_array_equal(standing.top_k_accuracy(5)[row], places <= 5)


def test_an_output_that_says_nothing_scores_chance():
    spans = torch.arange(10)[None], torch.ones(10, dtype=torch.long)
    standing = rival_counts(torch.zeros(10, 3), *spans, torch.randn(10, 3), torch.arange(10))
    assert standing.rank_accuracy.unique().tolist() == [0.5]
    assert standing.top_k_accuracy(2).unique().tolist() == pytest.approx([0.2])


def permuted(rows, n_rows):
    drawn = exchanges([Shown("", str(row)) for row in range(n_rows)], rows.numpy())
    return torch.cat([rows[None], torch.from_numpy(drawn)])


@pytest.mark.parametrize(("draw", "n_rows", "smoothing"), [(permuted, 6, 0), (circularly_shifted, 60, 3)])
def test_p_is_small_no_more_often_than_it_says_on_small_null_data(draw, n_rows, smoothing):
    rng, rows, p_values = np.random.default_rng(0), torch.arange(n_rows), []
    for _ in range(200):
        decoded, true = torch.tensor(ndimage.gaussian_filter(rng.normal(size=(2, n_rows, 4)), (0, smoothing, 0)))
        starts = draw(rows, n_rows)
        counts = rival_counts(decoded, starts, torch.ones_like(rows), true, rows)
        real, *null = counts.rank_accuracy.double().mean(dim=1).tolist()
        n_moved = (starts[1:] != rows).sum(dim=1).numpy()
        p_values.append(against_null(real, np.array(null), n_moved, widening=1)["p"])
    assert np.mean(np.array(p_values) <= 0.005) <= 0.015
    assert np.mean(np.array(p_values) <= 0.1) <= 0.16


def test_the_test_against_chance_holds_under_autocorrelation():
    series = torch.tensor(signal.lfilter([0.6], [1, -0.8], np.random.default_rng(0).normal(size=(1000, 600))))
    assert sum(map(is_above_zero, series)) <= 15
    assert sum(map(is_above_zero, series + 0.8)) > 900


def test_the_confidence_is_the_gain_in_rank_that_gaussian_shots_have():
    torch.manual_seed(0)
    true = torch.randn(2000, 6)
    decoded = true + 2.5 * torch.randn_like(true)
    ranks, strengths = rank_accuracies(decoded, true, torch.zeros(2000)), decoded.norm(dim=1)
    confidences = torch.erf(confidence_slope(strengths, ranks) * strengths)
    for third in strengths.argsort().chunk(3):
        assert confidences[third].mean().item() == pytest.approx(2 * ranks[third].mean().item() - 1, abs=0.06)


def test_cuts_are_found_from_the_transient_that_they_evoke():
    def film(seed):
        rng = np.random.default_rng(seed)
        lengths = rng.integers(20, 60, 40)
        shared, cuts = rng.normal(size=(lengths.sum(), 4)), lengths.cumsum()[:-1]
        shared[np.add.outer(cuts, [1, 2, 3, 4]), 0] += 3
        noise = torch.tensor(rng.normal(size=(len(shared), 3))).float()
        return Signals(noise, noise[:, :0], torch.tensor(shared).float()), torch.tensor(lengths), cuts

    (training, lengths, _), (test, _, cuts) = film(0), film(1)
    detector, estimate = BoundaryDetector.fit(examples_of(training.codes, lengths, torch.zeros(40, 3)), training)
    f1 = boundary_f1([detector.segment(test)[0].numpy()], [cuts], 3)
    assert f1 > 0.8
    assert estimate == pytest.approx(f1, abs=0.15)


def test_a_strong_global_signal_does_not_hide_scrambled_voxels():
    torch.manual_seed(0)
    scans = 3 * torch.randn(600, 1) + torch.randn(600, 6) @ torch.randn(6, 100) / 2 + torch.randn(600, 100) / 2
    scans, ones = scans / scans.std(dim=0), torch.ones(200, dtype=torch.long)
    detector = OutlierDetector.fit(scans[:200], scans[200:400].split(1), is_run=False)
    assert detector.inliers(scans[400:], ones).float().mean() > 0.95
    assert detector.inliers(scans[400:, torch.randperm(100)], ones).float().mean() < 0.05


def test_a_span_weighs_scans_by_what_it_covers_of_them():
    spans = [(0, 2), (1, 4), (3, 0), (-3, 5), (6, 20), (9, 1)]
    means = span_means(torch.tensor([[0.0], [4], [8], [20]]), spans, tr=2, run_seconds=12)
    assert means[:, 0].tolist() == pytest.approx([0, 4, 4, 0, 20, 20])
