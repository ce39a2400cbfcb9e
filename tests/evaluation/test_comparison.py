"""The paired test that counts units, seeds and subjects."""

import numpy as np
import pytest
from scipy import stats

from fmri_decode.evaluation import statistics
from fmri_decode.evaluation.tables.comparison import Scored, compare


def scored(values, lower_is_better=False, protocol="p"):
    """Make an evaluation of (n_subjects, n_units) values."""

    def summary(own):
        about = {"title": "s", "protocol": protocol, "model": None, "lower_is_better": lower_is_better}
        return {"s": {"value": own.mean(), "floor": 0.0, "interval": None, "n_units": own.shape[-1]} | about}

    subjects = {str(number): summary(own) for number, own in enumerate(values)}
    results = {"overall": summary(values), "subjects": subjects, "truths_digest": 0, "not_computed": {}}
    one = Scored(None, results | {"control": None, "simulated": False})
    sums = np.column_stack([values.sum(axis=0), np.full(values.shape[1], len(values))])
    one.units = {"s": {"formula": "ratio", "keys": [], "owners": [], "sums": sums}}
    return one


def drawn(rng, effect, by_seed, by_subject, n_seeds=3, n_subjects=4, n_units=12):
    own = effect + by_subject * rng.normal(size=(n_subjects, 1)) + rng.normal(size=n_units)
    return {seed: scored(own + by_seed * rng.normal() + rng.normal(size=own.shape)) for seed in range(n_seeds)}


def outcome(*methods):
    return compare(dict(zip("ab", methods, strict=True)))["scores"]["s"]["b"]


@pytest.mark.parametrize(("by_seed", "by_subject"), [(2, 0), (0, 2), (1, 1)])
def test_lucky_seeds_or_subjects_are_no_effect(by_seed, by_subject):
    rng = np.random.default_rng(0)
    tests = [outcome(*(drawn(rng, 0, by_seed, by_subject) for _ in range(2))) for _ in range(150)]
    assert np.mean([test["p_units"] <= 0.05 for test in tests]) > 0.3
    assert np.mean([test["p"] <= 0.05 for test in tests]) <= 0.08
    for test in tests:
        low, high = test["difference_interval"]
        assert (test["p"] <= 0.05) == (not low <= 0 <= high)


def test_an_effect_beyond_them_is_found():
    rng = np.random.default_rng(0)
    assert np.mean([outcome(drawn(rng, 0, 0.3, 0.3), drawn(rng, 2.5, 0.3, 0.3))["p"] <= 0.05 for _ in range(30)]) > 0.8


def test_where_only_the_subjects_vary_it_is_a_paired_t_test():
    differences, units = np.random.default_rng(0).normal(1, size=5), np.ones((9, 2))
    expected = stats.ttest_1samp(differences, 0)
    interval, p = statistics.crossed_test(differences.mean(), units, units, "ratio", [differences])
    assert [*interval, p] == pytest.approx([*expected.confidence_interval(), expected.pvalue], rel=1e-4)


def test_a_score_by_another_protocol_is_shown_and_not_outcome():
    values = np.ones((1, 9))
    column = compare({"a": {0: scored(values)}, "b": {0: scored(values, protocol="q")}})["scores"]["s"]
    assert (column["b"]["value"], column["b"]["is_comparable"], "p" in column["b"]) == (1, False, False)
