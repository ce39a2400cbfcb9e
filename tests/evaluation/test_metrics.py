"""The metrics' mathematics, against independent implementations."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import stats
from skimage.color import rgb2gray
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from fmri_decode.evaluation import identification, statistics
from fmri_decode.evaluation.identification import Vectors, class_rivals, n_way, rivals
from fmri_decode.evaluation.metrics.ngrams import NgramMetrics
from fmri_decode.evaluation.pair import Pair, Shown, partners
from fmri_decode.models import similarity

seeds = st.integers(0, 10_000)


@settings(max_examples=20)
@given(seeds, st.integers(1, 40), st.floats(0.5, 100))
def test_ssim_and_psnr_are_scikit_images(seed, detail, noise):
    rng = np.random.default_rng(seed)
    a = np.asarray(Image.fromarray(rng.integers(0, 256, (detail, detail, 3), np.uint8)).resize((70, 50)))
    b = (a + rng.normal(0, noise, a.shape)).clip(0, 255).astype(np.uint8)
    x, y = (torch.tensor(values).permute(2, 0, 1)[None] / 255 for values in (a, b))
    gaussian = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False, "data_range": 1}
    assert similarity.Windowed.in_grey(x).ssim(similarity.Windowed.in_grey(y)) == pytest.approx(
        structural_similarity(rgb2gray(a), rgb2gray(b), **gaussian), abs=1e-5
    )
    assert similarity.rgb_ssim(x, y) == pytest.approx(structural_similarity(a, b, channel_axis=2), abs=1e-5)
    assert similarity.psnr(x, y) == pytest.approx(peak_signal_noise_ratio(a, b), abs=1e-3)
    assert similarity.standardised(x)[0] @ similarity.standardised(y)[0] == pytest.approx(
        np.corrcoef(a.ravel(), b.ravel())[0, 1], abs=1e-5
    )


@pytest.mark.parametrize(("n", "k", "n_true"), [(2, 1, 3), (50, 1, 3), (50, 1, 1), (10, 3, 3)])
def test_exact_n_way_is_what_sampling_converges_on(n, k, n_true):
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(6, 100)).round(1)  # with ties
    scores[:, 0] += 2
    exact = n_way(class_rivals(torch.tensor(scores), torch.arange(n_true).expand(6, -1)), 100 - n_true, n, k)
    for own, expected in zip(scores, exact.tolist(), strict=True):
        drawn = rng.permuted(np.tile(own[n_true:], (4000, 1)), axis=1)[:, : n - 1]
        won = np.any([(drawn >= true).sum(axis=1) < k for true in own[:n_true]], axis=0)
        assert won.mean() == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize("n", [2, 50])
def test_n_way_on_random_scores_is_at_its_chance_level(n):
    scores = torch.rand(20_000, 400, generator=torch.Generator().manual_seed(0))
    for n_true, chance in ((3, 3 / (n + 2)), (1, 1 / n)):
        counts = class_rivals(scores, torch.arange(n_true).expand(len(scores), -1))
        assert n_way(counts, 400 - n_true, n).mean() == pytest.approx(chance, abs=0.005)


def test_identification_in_blocks_equals_the_whole_correlation_matrix(monkeypatch):
    monkeypatch.setattr(identification, "BLOCK_VALUES", 7 * 300)
    true = 5 + torch.randn(30, 300, generator=torch.Generator().manual_seed(0))
    decoded = true + 12 * torch.randn(30, 300, generator=torch.Generator().manual_seed(1))
    decoded[0] = 3  # constant, so that it ties with everything
    queries, candidates = Vectors(centred=True), Vectors(centred=True)
    for a, b in zip(decoded.split(4), true.split(4), strict=True):
        queries.add(a), candidates.add(b)
    (own,), (counts,) = rivals(queries, candidates, np.arange(30)[None], np.arange(30))
    r = np.corrcoef(decoded[1:], true)[:29, 29:]
    np.testing.assert_allclose(own[1:], r.diagonal(1), atol=1e-4)
    assert counts.tolist() == [29, *((r >= r.diagonal(1)[:, None]).sum(axis=1) - 1)]


@given(st.integers(2, 200))
def test_a_shuffle_leaves_no_item_with_itself(n):
    assert all(sorted(shuffle) == list(range(n)) for shuffle in partners(n))
    assert n > 40 or len({(i, j) for shuffle in partners(n) for i, j in enumerate(shuffle)}) == n * (n - 1)
    assert (partners(n) != np.arange(n)).all()


def means(values):
    return np.stack([values, np.ones(len(values))], axis=1)


def test_the_interval_is_scipys():
    values = np.random.default_rng(0).exponential(size=200)
    expected = stats.bootstrap([values], np.mean, method="percentile", rng=0).confidence_interval
    assert statistics.interval(means(values), "ratio") == pytest.approx(expected, abs=0.02)
    assert statistics.interval(means(values[:7]), "ratio") is None
    assert statistics.interval(means(np.full(20, 0.4)), "ratio") is None


def test_the_interval_covers_the_truth_on_few_units():
    samples = np.random.default_rng(0).normal(size=(300, 10))
    found = np.array([statistics.interval(means(sample), "ratio") for sample in samples])
    assert 0.92 < np.mean((found[:, 0] < 0) & (found[:, 1] > 0)) < 0.98


@pytest.mark.parametrize("n", [6, 40])
def test_the_paired_test_is_scipys(n):
    a, b = np.random.default_rng(1).normal([[0.4], [0]], size=(2, n))
    expected = stats.permutation_test([a - b], np.mean, permutation_type="samples", rng=0).pvalue
    assert statistics.paired_test(means(a), means(b), "ratio")[1] == pytest.approx(expected, abs=0.02)
    assert statistics.paired_test(means(a), means(a), "ratio")[1] == 1


def test_holm_worked_out_on_paper():
    assert statistics.holm([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])


def test_subjects_who_saw_the_same_stimuli_do_not_narrow_the_interval():
    def pairs(subject):
        captions = ["a red cat" if index % 3 else "the dog" for index in range(30)]
        return [
            Pair(subject, str(i), [Shown(f"{subject}/{i}", str(i), 1, ("a red cat",), caption=c)])
            for i, c in enumerate(captions)
        ]

    metric = NgramMetrics()
    alone = metric(pairs("a"))["rouge_l"]
    metric.update(pairs("b"))
    both = metric.compute()["rouge_l"]
    assert both["value"] == pytest.approx(200 / 3)
    assert (both["n_units"], both["interval"]) == (30, pytest.approx(alone["interval"]))
