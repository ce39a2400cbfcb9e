"""Scores from additive statistics, and their uncertainty.

Every score is a formula of column sums over items, so units can be resampled or swapped by adding rows.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from scipy import stats

from fmri_decode.evaluation.coco_captions import MAX_N, bleu_of

N_DRAWS = 2000
DRAWS_PER_PASS = 100
# With fewer, a bootstrap interval is far narrower than the truth.
MIN_UNITS = 8


def ratio(sums: np.ndarray) -> np.ndarray:
    """Of the first column to the second, along the last axis; NaN where the second is 0."""
    return np.divide(sums[..., 0], sums[..., 1], out=np.full(sums.shape[:-1], np.nan), where=sums[..., 1] != 0)


FORMULAS: dict[str, Callable[[np.ndarray], np.ndarray]] = {"ratio": ratio} | {
    f"bleu{n}": partial(bleu_of, n=n) for n in range(1, MAX_N + 1)
}


def sums_by(keys: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted distinct (n,) ``keys``, and the sum of the (n, k) ``rows`` of each."""
    distinct, index = np.unique(keys, return_inverse=True)
    sums = np.zeros((len(distinct), rows.shape[1]))
    np.add.at(sums, index, rows)
    return distinct, sums


def interval(units: np.ndarray, formula: str) -> list[float] | None:
    """The 95% bootstrap interval, from (n_units, k) sums."""
    return percentiles(
        np.concatenate([FORMULAS[formula](counts @ units) for counts in resamples(len(units))]), len(units)
    )


def paired_test(a: np.ndarray, b: np.ndarray, formula: str) -> tuple[list[float] | None, float]:
    """The interval of score ``a`` minus score ``b``, and its two-sided p-value, from the same (n_units, k).

    The test swaps the two sides within units: in every way if there are at most `N_DRAWS`, and else at random.
    """
    score, n_units = FORMULAS[formula], len(a)
    draws = np.concatenate([score(counts @ a) - score(counts @ b) for counts in resamples(n_units)])
    if is_exact := n_units < np.log2(N_DRAWS):
        swaps = iter([np.arange(2**n_units)[:, None] >> np.arange(n_units) & 1])
    else:
        rng = np.random.default_rng(0)
        swaps = (rng.integers(2, size=(DRAWS_PER_PASS, n_units)) for _ in range(5 * N_DRAWS // DRAWS_PER_PASS))
    moved = np.concatenate([swap @ (b - a) for swap in swaps])
    gaps = np.abs(score(a.sum(0) + moved) - score(b.sum(0) - moved))
    n_extreme = np.count_nonzero(~(gaps < abs(score(a.sum(0)) - score(b.sum(0))) - 1e-12))
    p = n_extreme / len(gaps) if is_exact else (n_extreme + 1) / (len(gaps) + 1)
    return percentiles(draws, n_units), float(p)


def against_null(value: float, null: np.ndarray) -> dict[str, float]:
    """Give the one-sided p-value of a score that should be high, and the 95th percentile of its ``null`` draws."""
    n_as_high = np.count_nonzero(null >= value - 1e-12)
    return {"p": (int(n_as_high) + 1) / (len(null) + 1), "chance_95": float(np.quantile(null, 0.95))}


def holm(p_values: list[float]) -> list[float]:
    """Corrected for their number, by Holm's method."""
    order = np.argsort(p_values)
    corrected = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(order), 0, -1))
    return corrected.clip(max=1)[np.argsort(order)].tolist()


def resamples(n_units: int, seed: int = 0) -> Iterator[np.ndarray]:
    """Blocks of (draws, n_units): how often each unit is drawn with replacement."""
    rng = np.random.default_rng(seed)
    for _ in range(N_DRAWS // DRAWS_PER_PASS):
        yield rng.multinomial(n_units, np.full(n_units, 1 / n_units), DRAWS_PER_PASS).astype(float)


def percentiles(draws: np.ndarray, n_units: int) -> list[float] | None:
    """Hesterberg's expanded percentiles, which widen a small sample's interval as Student's t does.

    None with fewer than `MIN_UNITS`, or if all units agree: the bootstrap would then claim certainty.
    """
    if n_units < MIN_UNITS or np.nanmax(draws) - np.nanmin(draws) < 1e-9:
        return None
    tail = stats.norm.cdf(stats.t.ppf(0.025, n_units - 1) * np.sqrt(n_units / (n_units - 1)))
    return np.nanquantile(draws, [tail, 1 - tail]).tolist()
