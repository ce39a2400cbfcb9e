"""The recipes' regression and segmentation against plain versions that copy and recompute everything."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter1d
from sklearn.linear_model import Ridge

from fmri_decode.batch import shot_means
from fmri_decode.models import gram
from fmri_decode.models.linear import cross_validation
from fmri_decode.models.linear.codes import principal_axes
from fmri_decode.models.linear.cross_validation import CrossValidation
from fmri_decode.models.linear.examples import Examples
from fmri_decode.models.linear.noise import Likelihood, Noise
from fmri_decode.models.linear.shared_space import PrincipalComponents
from fmri_decode.models.linear.spans import Spans
from fmri_decode.models.linear.stimulus_space import Choices
from fmri_decode.models.linear.temporal import shifted

CPU = torch.device("cpu")
seeds = st.integers(0, 2**31)


def examples_with(n_voxels, seed, signal=1.0):
    """Four runs of ten shots, with a voxel that is dead and a mean that is not 0."""
    torch.manual_seed(seed)
    lengths, codes, rows = torch.randint(1, 5, (40,)), torch.randn(40, 3), torch.zeros(0)
    scans = signal * codes.repeat_interleave(lengths, 0) @ torch.randn(3, n_voxels)
    scans += 2 * torch.randn_like(scans) + 0.5
    scans[:, 0] = 0
    return Examples(scans, lengths, codes, torch.randn(40, 2), [None] * 40, [10] * 4, [1] * 4, [0, 1, 2, 3], rows, rows)


def plain_fit(examples, shift, for_gains, for_fit, penalty, gains_shift=None):
    """scikit-learn's ridge on a scaled copy. The two masks are of shots."""
    x, for_means = (
        shifted(examples.scans, examples.sample_lengths, by).double()
        for by in (shift, shift if gains_shift is None else gains_shift)
    )
    means, true = shot_means(for_means, examples.lengths)[for_gains].numpy(), examples.regressands[for_gains].numpy()
    true = true - true.mean(axis=0)
    # By chance, a voxel's squared covariance is that of a voxel of the mean variance, before any shift.
    variance = shot_means(examples.scans, examples.lengths)[for_gains].var(dim=0).mean().item()
    ratios = np.square(means.T @ true).sum(axis=1).clip(min=1e-12) / (np.square(true).sum() * variance)
    gains = (1 - 1 / ratios).clip(min=0) * ratios**0.25
    x, y = x.numpy() * gains / np.sqrt(np.mean(gains**2)), examples.per_row(examples.regressands).numpy()
    rows = examples.per_row(for_fit).numpy()
    return Ridge(penalty).fit(x[rows], y[rows]).predict(x) - y[rows].mean(axis=0) + y.mean(axis=0)


@pytest.mark.parametrize(("n_voxels", "is_large"), [(30, False), (30, True), (300, False), (300, True)])
@given(seeds, st.sampled_from([0, -0.5, 1, 1.5]))
@settings(max_examples=6)
def test_every_fold_and_the_final_fit_are_scikit_learns(n_voxels, is_large, seed, shift):
    examples, penalty = examples_with(n_voxels, seed), 0.5 * n_voxels
    folds, shares_gains = examples.folds(), is_large and n_voxels > len(examples.scans)
    with pytest.MonkeyPatch.context() as patch:
        if is_large:
            patch.setattr(gram, "MAX_DOUBLE_WORK", 0)
            patch.setattr(gram, "BLOCK", 16)
            patch.setattr(cross_validation, "MAX_WORK_PER_FOLD", 0)
        validation = CrossValidation(examples, CPU)
        validation.held_out([penalty, 9 * penalty])
        validation.shift_by(shift)
        held_out, (weight, bias) = validation.held_out([penalty])[1], validation.solve(penalty)
    for fold in range(4):
        other_half = torch.isin(folds, torch.tensor(validation.first_half)) != (fold in validation.first_half)
        for_gains = other_half if shares_gains else folds != fold
        gains_shift = 0 if shares_gains and abs(shift) < 1 else shift
        expected, rows = plain_fit(examples, shift, for_gains, folds != fold, penalty, gains_shift), folds == fold
        np.testing.assert_allclose(held_out[examples.per_row(rows)], expected[examples.per_row(rows)], atol=1e-3)
    fitted = shifted(examples.scans @ weight + bias, examples.sample_lengths, shift)
    np.testing.assert_allclose(fitted, plain_fit(examples, shift, folds >= 0, folds >= 0, penalty), atol=1e-3)


@pytest.mark.parametrize("n_voxels", [30, 300])
def test_a_folds_own_labels_do_not_reach_its_predictions(n_voxels, monkeypatch):
    monkeypatch.setattr(cross_validation, "MAX_WORK_PER_FOLD", 0)
    examples = examples_with(n_voxels, 0)

    def first_fold():
        validation = CrossValidation(examples, CPU)
        validation.first_half = (0, 2)
        return (validation.held_out([50.0])[1] - validation.regressands.mean(dim=0))[: examples.sample_lengths[0]]

    before = first_fold()
    examples.codes[:10] = 5 * torch.randn(10, 3)
    torch.testing.assert_close(first_fold(), before, atol=1e-4, rtol=0)


@pytest.mark.parametrize("films", [(0, 0, 1, 1), (0, 1, 0, 1), (0, 1, 1, 0)])
def test_each_half_of_the_folds_gets_a_run_of_each_film(films):
    examples = examples_with(300, 0)
    examples.codes *= torch.tensor([[1, 0, 0], [0, 1, 1]])[torch.tensor(films)[examples.folds()]]
    assert sorted(films[fold] for fold in CrossValidation(examples, CPU).first_half) == [0, 1]


@pytest.mark.parametrize("signal", [0.1, 0.3, 3])
def test_climbing_finds_a_penalty_as_good_as_the_best_of_all(signal, monkeypatch):
    monkeypatch.setattr(cross_validation, "MAX_WORK_PER_FOLD", 0)
    examples, penalties = examples_with(300, 1, signal), [300 * 3.0**power for power in range(-4, 4)]
    validation = CrossValidation(examples, CPU)
    qualities = {p: validation._quality(validation.held_out([p])[1], examples.folds() >= 0) for p in penalties}
    assert qualities[validation.held_out(penalties[::-1])[0]] >= 0.999 * max(qualities.values())


@pytest.mark.parametrize("shape", [(20, 50), (50, 20)])
def test_principal_axes_without_the_global_signal(shape):
    rows = torch.randn(shape, generator=torch.Generator().manual_seed(0)) + 3 * torch.arange(shape[0])[:, None] / 50
    axes, variances = principal_axes(rows, 5, without_row_means=True)
    _, values, expected = np.linalg.svd((rows - rows.mean(dim=1, keepdim=True)).numpy())
    np.testing.assert_allclose(variances, values[:5] ** 2 / len(rows), rtol=1e-4)
    np.testing.assert_allclose(np.abs(axes.numpy() @ expected[:5].T), np.eye(5), atol=1e-3)


def test_components_from_a_sample_of_smooth_voxels_hold_nearly_all_that_the_exact_ones_do():
    """Noise has a flat spectrum, which is the hardest case."""
    scans = gaussian_filter1d(np.random.default_rng(0).standard_normal((160, 32_000), np.float32), 3, axis=1)
    components = PrincipalComponents.of(torch.from_numpy(scans))
    np.testing.assert_allclose(components.scores, scans @ components.axes.numpy(), atol=2e-3)
    assert components.variances.sum() > 0.95 * np.linalg.eigvalsh(scans @ scans.T)[-40:].sum() / len(scans)


@given(seeds, st.booleans())
@settings(max_examples=10)
def test_span_evidence_and_changes_are_those_of_a_loop_over_spans(seed, has_blank):
    torch.manual_seed(seed)
    n_scans, is_blank = 9, torch.tensor([False, False, has_blank, False])
    likelihood = Likelihood(torch.zeros(3), torch.randn(4, 3), Noise(torch.eye(3), torch.rand(3)), 1)
    choices, noisy = Choices(torch.zeros(4, 3), torch.randn(4).log_softmax(0), is_blank), torch.randn(n_scans, 3)
    spans = Spans(likelihood, choices, noisy, 2, longest=4)
    posterior = 0.1 * torch.rand(n_scans, 4, 2) * spans.log_evidence.isfinite()
    expected, (ending, starting) = torch.full((n_scans, 4, 2), -torch.inf), torch.zeros(2, n_scans + 1, 4)
    for first, length, kind in np.ndindex(n_scans, 5, 2):
        if length and first + length <= n_scans:
            mean, count = noisy[first : first + length].mean(dim=0)[None], torch.tensor([2 * length])
            of_kind = is_blank == bool(kind)
            scores = likelihood.log_ratios(mean, count)[0, of_kind] + choices.log_prior[of_kind].log_softmax(0)
            expected[first, length - 1, kind] = scores.logsumexp(0) + likelihood.noise.log_coherence(mean, count)[0]
            starting[first, of_kind] += posterior[first, length - 1, kind] * scores.softmax(0)
            ending[first + length, of_kind] += posterior[first, length - 1, kind] * scores.softmax(0)
    torch.testing.assert_close(spans.log_evidence, expected, atol=1e-4, rtol=1e-5)
    changes = starting.sum(dim=1) - (ending * starting).sum(dim=1) / starting.sum(dim=1)
    torch.testing.assert_close(spans.change_probabilities(posterior), changes[1:-1].clamp(0, 1), atol=1e-4, rtol=0)
