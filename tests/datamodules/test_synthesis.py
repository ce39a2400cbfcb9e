from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fmri_decode.datamodules.store_data import StoreDataModule
from fmri_decode.datamodules.synthesis import Synthesis
from fmri_decode.errors import UserError
from fmri_decode.store import Store


@pytest.fixture(scope="module")
def store(runs):
    return Store(runs)


def stream(store, seed=0, **options):
    return StoreDataModule(str(store.path), window=8, synthesis=Synthesis(**options), seed=seed).training_stream()


@given(st.integers(0, 1000), st.floats(0, 1))
def test_every_scan_is_from_training_and_shows_what_its_label_says(store, seed, share):
    shown = {
        (run.subject, run.start + shot.first_scan + scan): shot.stimulus
        for run in store.recordings("train")
        for shot in run.shots
        for scan in range(shot.n_scans)
    }
    samples = stream(store, seed, share=share)
    for sample in (samples[index] for index in range(20)):
        rows = [
            piece.take.first.start + piece.first_scan + scan for piece in sample.pieces for scan in range(piece.n_scans)
        ]
        labels = [stimulus for n_scans, stimulus in sample.shots for _ in range(n_scans)]
        assert [shown[sample.subject, row] for row in rows] == labels
        assert len(set(rows)) == len(rows)


@pytest.mark.parametrize("share", [0, 0.1, 0.5, 1])
def test_real_and_synthetic_samples_mix_in_the_proportion_asked(store, share):
    samples = stream(store, share=share)
    assert sum(samples[index].name == "synthetic" for index in range(200)) == 200 * share


def test_ratios_are_balanced_and_decoys_are_splices_without_a_cut(store):
    samples = stream(store, share=1, decoys=0.5)
    drawn = [samples[index] for index in range(120)]
    assert Counter((sample.splice, len(sample.shots)) for sample in drawn) == {
        (0, 1): 40,
        (2, 1): 20,
        (2, 2): 20,
        (3, 1): 20,
        (3, 2): 20,
    }
    assert all(len({stimulus for _, stimulus in s.shots}) == len(s.shots) for s in drawn)


def test_a_sample_depends_on_its_seed_and_index_alone(store):
    forward = [stream(store, share=0.5)[index] for index in range(10)]
    again = stream(store, share=0.5)
    assert [again[index] for index in reversed(range(10))] == forward[::-1]
    assert [stream(store, 1, share=0.5)[index] for index in range(10)] != forward


def test_ratios_that_no_shot_can_make(store):
    with pytest.raises(UserError, match="too short"):
        stream(store, share=1, ratios=[[40, 40]])


def test_prediction_batches_carry_no_labels(runs):
    batches = list(StoreDataModule(str(runs)).predict_dataloader())
    assert [(batch.subjects, batch.labels) for batch in batches] == [(["01"], None), (["2"], None)]
    assert np.shape(batches[1].scans[0]) == (60, 20)
