from pathlib import Path

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

from fmri_decode.importers.events.timeline import tile_run
from fmri_decode.io.files import safe_name
from fmri_decode.store import BLANK
from fmri_decode.store.timeline import cuts_of, lengths_of, matched_cuts

cut_sets = st.sets(st.integers(1, 25)).map(lambda cuts: np.array(sorted(cuts), int))


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(1, 60)), max_size=12), st.sampled_from([8, 15, 20]))
def test_shots_tile_the_run_and_each_scan_goes_to_the_shot_that_covers_most(gaps_and_lengths, tr):
    """Times are in tenths of a second, so that cover can be counted tick by tick."""
    spans, time, n_scans = [], 0, 20
    for stimulus, (gap, length) in enumerate(gaps_and_lengths):
        spans.append(((time + gap) / 10, (time + gap + length) / 10, stimulus))
        time += gap + length
    shots = tile_run(spans, n_scans, tr / 10)
    ticks = np.repeat(np.arange(len(shots)), [round(shot.duration * 10) for shot in shots])
    owners = np.repeat(np.arange(len(shots)), [shot.n_scans for shot in shots])
    assert len(ticks) == n_scans * tr
    for owner, covered in zip(owners, ticks.reshape(n_scans, tr), strict=True):
        if (covered == owner).sum() < np.bincount(covered).max():
            # Only an event that would have no scan takes one that it does not cover most, and only from a blank.
            assert owner in covered
            assert (shots[owner].n_scans, shots[owner].stimulus == BLANK) == (1, False)
            assert any(shots[other].stimulus == BLANK for other in covered)
        if shots[owner].stimulus == BLANK:
            assert all(shots[other].n_scans or shots[other].stimulus == BLANK for other in covered)
    assert [shot.stimulus for shot in shots if shot.stimulus != BLANK] == list(range(len(spans)))


@given(cut_sets, cut_sets, st.integers(0, 2))
def test_matching_cuts_is_a_maximum_matching(predicted, true, tolerance):
    near = np.abs(predicted[:, None] - true) <= tolerance
    assert matched_cuts(predicted, true, tolerance) == near[linear_sum_assignment(near, maximize=True)].sum()


@given(cut_sets)
def test_cuts_and_lengths_are_inverses(cuts):
    assert cuts_of(lengths_of(cuts, 26)).tolist() == cuts.tolist()


@given(st.text(), st.text())
def test_a_name_is_one_harmless_path_component(a, b):
    assert Path("out", safe_name(a)).parts == ("out", safe_name(a))
    assert not safe_name(a).startswith((".", "-"))
    assert (safe_name(a) == safe_name(b)) == (a == b)
