"""Losses, ridge and scores against independent implementations."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment
from scipy.special import log_softmax, softmax
from sklearn import linear_model, metrics

from fmri_decode.batch import Batch, DataInfo, Features, Labels, shot_means
from fmri_decode.evaluation.metrics.shots import partition_scores
from fmri_decode.lightning_modules.boundary import BoundaryTask
from fmri_decode.models import losses, low_rank, onednn
from fmri_decode.models.captioning.corpus import Corpus
from fmri_decode.models.encoders import MlpEncoder
from fmri_decode.models.pooling import AveragePool2d, average_pool
from fmri_decode.models.ridge import RidgePath
from fmri_decode.models.segmenters import BiLstmSegmenter, choose_cuts, cut_probabilities
from fmri_decode.models.weighting import BOUND, LossWeights

seeds = st.integers(0, 10_000)


def draw(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def cosines(a, b):
    return metrics.pairwise.cosine_similarity(a.flatten(1).double(), b.flatten(1).double())


def cross_entropy(logits, labels):
    return -(labels * log_softmax(logits, axis=1)).sum(axis=1).mean()


@given(seeds, st.lists(st.integers(0, 4), min_size=1, max_size=8))
def test_info_nce_leaves_repeats_out_of_the_negatives(seed, ids):
    brain, target = draw(seed, len(ids), 2, 3), draw(seed + 1, 5, 2, 3)[ids]
    logits = cosines(brain, target) / 0.1
    terms = [
        np.log(sum(np.exp(x[i, j]) for j in range(len(ids)) if j == i or ids[j] != ids[i])) - x[i, i]
        for x in (logits, logits.T)
        for i in range(len(ids))
    ]
    found = losses.info_nce(brain, target, torch.tensor(ids), 0.1)
    assert found.item() == pytest.approx(np.mean(terms), abs=1e-4)


@given(seeds)
def test_soft_clip(seed):
    brain, target = draw(seed, 6, 4), draw(seed + 1, 6, 4)
    labels, logits = softmax(cosines(target, target) / 0.2, axis=1), cosines(brain, target) / 0.2
    expected = (cross_entropy(logits, labels) + cross_entropy(logits.T, labels)) / 2
    assert losses.soft_clip(brain, target, 0.2).item() == pytest.approx(expected, abs=1e-4)


@given(seeds)
def test_mixco_blends_labels_as_it_blends_samples(seed):
    mixing = losses.mixco([0, 0, 0, 1, 1, 2], 1.0, 1.0, range(seed, seed + 6))
    np.testing.assert_allclose(mixing.sum(dim=1), 1, atol=1e-6)
    assert (mixing > 0).sum(dim=1).tolist() == [2, 2, 2, 2, 2, 1]
    torch.testing.assert_close(mixing[3:5, 3:5], losses.mixco([7, 7], 1.0, 1.0, [seed + 3, seed + 4]))
    shots, target = draw(seed, 6, 4), draw(seed + 1, 6, 4)
    logits, labels = cosines(mixing @ shots, target) / 0.2, mixing.numpy()
    expected = (cross_entropy(logits, labels) + cross_entropy(logits.T, labels.T)) / 2
    found = losses.info_nce(losses.mix(mixing, shots), target, torch.arange(6), 0.2, mixing)
    assert found.item() == pytest.approx(expected, abs=1e-4)


def test_similarities_stay_in_fp32_under_autocast():
    a, b = draw(0, 5, 64), draw(1, 5, 64)
    with torch.autocast("cpu", torch.bfloat16):
        np.testing.assert_allclose(losses.similarities(a, b), cosines(a, b), atol=1e-6)


def test_the_boundary_loss_is_equation_1():
    info = DataInfo("runs", {"a": 3}, 8, {}, None)
    task = BoundaryTask(info, MlpEncoder(info, width=4))
    pooled = draw(0, 8, 4)
    batch = Batch(["a"] * 2, ["1", "2"], [2.0] * 2, [torch.zeros(5, 3), torch.zeros(3, 3)])
    labels = Labels(torch.tensor([2, 3, 3]), [None] * 3, {}, [0, 0])
    each = [
        metrics.log_loss(cuts, task.segmenter([scans])[0].sigmoid().detach(), labels=[0, 1])
        for scans, cuts in ((pooled[:5], [0, 1, 0, 0]), (pooled[5:], [0, 0]))
    ]
    found = task.losses(Features(pooled[:, None], pooled), batch, labels)["bce"]
    assert found.item() == pytest.approx(np.mean(each), abs=1e-6)


@torch.no_grad()
def test_long_runs_average_overlapping_windows():
    segmenter, scans = BiLstmSegmenter(4, hidden=3).eval(), draw(0, 12, 4)
    table = np.full((8, 11), np.nan)
    for start in range(8):
        table[start, start : start + 4] = segmenter([scans[start : start + 5]])[0].sigmoid()
    np.testing.assert_allclose(cut_probabilities(segmenter, scans, 5), np.nanmean(table, axis=0), atol=1e-6)


def test_choosing_cuts():
    probabilities = torch.tensor([0.1, 0.6, 0.9, 0.2, 0.7, 0.7])
    assert choose_cuts(probabilities, 0.5, peaks_only=False).tolist() == [2, 3, 5, 6]
    assert choose_cuts(probabilities, 0.5, peaks_only=True).tolist() == [3, 5]


def test_learned_weights_settle_near_the_inverse_loss_and_stay_bounded():
    weights = LossWeights({"anchor": 1.0, "large": 1.0, "vanished": 1.0}, learned=["large", "vanished"])
    optimizer = torch.optim.SGD(weights.parameters(), 0.3)
    for _ in range(300):
        optimizer.zero_grad()
        weights({"anchor": torch.tensor(9.0), "large": torch.tensor(4.0), "vanished": torch.zeros(())}).backward()
        optimizer.step()
    assert weights.weight("anchor") == 1
    assert weights.weight("large").item() == pytest.approx(1 / 4, abs=1e-3)
    assert 10 < weights.weight("vanished") <= np.exp(BOUND)


@given(seeds, st.lists(st.integers(1, 4), min_size=1, max_size=5))
def test_shot_means(seed, lengths):
    scans = draw(seed, sum(lengths), 2, 3)
    expected = torch.stack([part.mean(dim=0) for part in scans.split(lengths)])
    torch.testing.assert_close(shot_means(scans, torch.tensor(lengths)), expected)


@given(seeds, st.integers(2, 30), st.integers(1, 12), st.sampled_from([0.1, 30.0]))
def test_ridge_equals_scikit_learn(seed, n_rows, n_voxels, penalty):
    x, y = 3 + draw(seed, n_rows, n_voxels), 1 + draw(seed + 1, n_rows, 2)
    weight, bias = RidgePath(zip(x.split(4), y.split(4), strict=True)).solve(penalty)
    reference = linear_model.Ridge(penalty).fit(x.double(), y.double())
    np.testing.assert_allclose(weight, reference.coef_.T, atol=1e-4)
    np.testing.assert_allclose(bias, reference.intercept_, atol=1e-4)


@given(*[st.sets(st.integers(1, 14)).map(lambda cuts: np.array(sorted(cuts), int))] * 2)
def test_segmentation_scores_equal_scikit_learn(cuts, true_cuts):
    a, b = ([sum(scan >= cut for cut in some) for scan in range(15)] for some in (cuts, true_cuts))
    table = metrics.cluster.contingency_matrix(a, b)
    expected = [
        table[linear_sum_assignment(-table)].sum() / 15,
        metrics.adjusted_rand_score(a, b),
        metrics.normalized_mutual_info_score(a, b),
    ]
    assert partition_scores(cuts, true_cuts, 15) == pytest.approx(expected, abs=1e-9)


def test_fixed_and_learned_weights_may_be_on_different_devices():
    assert LossWeights({"a": 1.0, "b": 1.0}, ["b"]).to("meta")({"a": 0.5, "b": 2.0}).is_meta


@pytest.mark.parametrize("shape", [(2100, 2300), (2500, 2100)])
def test_a_large_ridge_in_fp32_is_scikit_learns(shape):
    x, y = draw(0, *shape) + 2 * draw(1, shape[0], 1), draw(2, shape[0], 3)
    path, reference = (
        RidgePath(zip(x.split(300), y.split(300), strict=True)),
        linear_model.Ridge(200).fit(x.double(), y.double()),
    )
    np.testing.assert_allclose(path.solve(200)[0], reference.coef_.T, atol=1e-4)
    for rows in (x[:2], x[:9]):
        np.testing.assert_allclose(next(iter(path.predict(rows, [200]))), reference.predict(rows.double()), atol=5e-3)


def test_the_fast_linear_layer_has_torchs_values_and_gradients():
    x, weight, bias = (
        draw(seed, *shape).requires_grad_() for seed, shape in enumerate([(3, 40, 128), (96, 128), (96,)])
    )
    ours, theirs = (f(x.transpose(0, 1), weight, bias) for f in (onednn.linear, torch.nn.functional.linear))
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
    gradients = (torch.autograd.grad(y.sin().sum(), (x, weight, bias)) for y in (ours, theirs))
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


@given(st.integers(1, 20), st.integers(1, 20), st.integers(1, 20))
def test_pooling_by_a_product_equals_torchs_adaptive_pooling(height, width, side):
    maps = torch.randn(2, 3, height, width, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(AveragePool2d(side)(maps), torch.nn.functional.adaptive_avg_pool2d(maps, side))
    rows = torch.nn.functional.adaptive_avg_pool2d(maps, (side, width))
    torch.testing.assert_close(average_pool(maps, side, dim=2), rows)


def test_a_corpus_is_the_same_whichever_way_its_axes_point():
    meanings, axes = draw(0, 30, 8), draw(1, 8, 4)
    first, second = (Corpus.of([], meanings, axes * signs, []) for signs in (1, torch.tensor([1, -1, -1, 1])))
    torch.testing.assert_close(first.features, second.features)


def test_singular_vectors_have_the_same_signs_whatever_lapack_chooses(monkeypatch):
    matrix, decompose = draw(0, 60, 40), torch.svd_lowrank
    expected = low_rank.leading_svd(matrix, 10)

    def flipped(*arguments, **options):
        left, values, right = decompose(*arguments, **options)
        signs = draw(1, len(values)).sign()
        return left * signs, values, right * signs

    monkeypatch.setattr(torch, "svd_lowrank", flipped)
    torch.testing.assert_close(low_rank.leading_svd(matrix, 10), expected)
