"""The boundary predictor that reads similarities between neighbouring scans."""

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score
from sklearn.metrics.pairwise import cosine_similarity

from fmri_decode.batch import Batch, DataInfo, Labels
from fmri_decode.configs import read_config
from fmri_decode.lightning_modules.boundary import BoundaryTask
from fmri_decode.models.encoders import MlpEncoder
from fmri_decode.models.segmenters import (
    SIMILARITY_GAIN,
    BiLstmSegmenter,
    NeighbourSimilarities,
    choose_cuts,
    cut_loss,
    cut_probabilities,
)
from fmri_decode.store.timeline import matched_cuts


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("n_scans", [2, 9])
def test_each_scan_is_described_by_its_cosines_with_its_neighbours(n_scans):
    scans = torch.randn(n_scans, 5)
    cosines = cosine_similarity(scans)
    expected = [
        [cosines[scan, scan + shift] if 0 <= scan + shift < n_scans else 0 for shift in (-3, -2, -1, 1, 2, 3)]
        for scan in range(n_scans)
    ]
    described = NeighbourSimilarities(5, reach=3, n_content=0)(scans[:, None])[:, 0]
    np.testing.assert_allclose(described / SIMILARITY_GAIN, expected, atol=1e-6)


@pytest.mark.parametrize("n_levels", [1, 4, 1000])
def test_the_score_is_the_auc_of_cuts_so_a_constant_answer_is_at_chance(n_levels):
    info = DataInfo("runs", {"a": 5}, 8, {}, None)
    probabilities, is_cut = torch.randint(n_levels, (60,)) / n_levels, torch.rand(60) < 0.3
    columns = {"counts": torch.ones(1, 3), "probabilities": probabilities, "is_cut": is_cut}
    score = BoundaryTask(info, MlpEncoder(info, width=4)).summarise(columns)["score"]
    assert score == pytest.approx(roc_auc_score(is_cut, probabilities))


def test_without_content_the_cuts_do_not_depend_on_what_was_shown():
    segmenter, scans = BiLstmSegmenter(6, hidden=4, neighbours=3, content=0), torch.randn(10, 6)
    rotation, _ = torch.linalg.qr(torch.randn(6, 6))
    torch.testing.assert_close(segmenter([7 * scans @ rotation]), segmenter([scans]))


def test_samples_of_a_batch_do_not_see_each_other():
    segmenter = BiLstmSegmenter(6, hidden=4, neighbours=3)
    samples = [torch.randn(5, 6), torch.zeros(2, 6), torch.randn(5, 6)]
    torch.testing.assert_close(segmenter(samples), [segmenter([sample])[0] for sample in samples])


def test_similarities_stay_in_fp32_under_autocast():
    segmenter, scans = BiLstmSegmenter(6, hidden=4, neighbours=3), torch.randn(10, 6).bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        logits = segmenter([scans])
    torch.testing.assert_close(logits, segmenter([scans.float()]))


@pytest.mark.parametrize("trains_encoder", [True, False])
def test_the_loss_reaches_the_encoder_only_if_asked(trains_encoder):
    info = DataInfo("runs", {"a": 3}, 8, {}, None)
    encoder = MlpEncoder(info, width=4)
    segmenter = {"name": "bilstm", "hidden": 4, "neighbours": 2}
    task = BoundaryTask(info, encoder, segmenter=segmenter, trains_encoder=trains_encoder)
    batch = Batch(["a"], ["1"], [2.0], [torch.randn(5, 3)])
    labels = Labels(torch.tensor([2, 3]), [None] * 2, {}, [0])
    task.losses(encoder(batch.scans, batch.subjects), batch, labels)["bce"].backward()
    assert all(parameter.grad is not None for parameter in task.parameters())
    assert all((parameter.grad is not None) == trains_encoder for parameter in encoder.parameters())


def noisy_shots(n_shots, width):
    """Return (n_scans, width) in which every shot shows something new, and (n_scans - 1,) that marks the cuts."""
    shot_of_scan = torch.arange(n_shots).repeat_interleave(torch.randint(3, 9, (n_shots,)))
    scans = torch.randn(n_shots, width)[shot_of_scan] + torch.randn(len(shot_of_scan), width)
    return scans, shot_of_scan.diff() > 0


def test_the_small_preset_finds_cuts_between_shots_that_it_never_saw():
    options = read_config("mindshot-small")["model"]["tasks"]["boundary"]
    sizes = {key: value for key, value in options["segmenter"].items() if key != "name"}
    segmenter = BiLstmSegmenter(32, **sizes)
    (scans, is_cut), (new_scans, is_new_cut) = noisy_shots(40, 32), noisy_shots(60, 32)
    optimizer = torch.optim.Adam(segmenter.parameters(), 0.01)
    for _ in range(80):
        starts = torch.randint(len(scans) - 16, (16,)).tolist()
        logits = segmenter([scans[start : start + 16] for start in starts])
        optimizer.zero_grad()
        cut_loss(logits, [is_cut[start : start + 15] for start in starts]).backward()
        optimizer.step()
    with torch.no_grad():
        probabilities = cut_probabilities(segmenter.eval(), new_scans, 16)
    predicted = choose_cuts(probabilities, options["threshold"], options["peaks_only"]).numpy()
    true = np.flatnonzero(is_new_cut) + 1
    assert 2 * matched_cuts(predicted, true, tolerance=0) / (len(predicted) + len(true)) > 0.85
