"""Compute scores from additive statistics, and their uncertainty.

Every score is a formula of column sums over items, so units can be resampled or swapped by adding rows.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import stats

from fmri_decode.evaluation.coco_captions import MAX_N, bleu_of

N_DRAWS = 2000
N_SWAPS = 10_000
DRAWS_PER_PASS = 100
STEP = 1e-5
# With fewer, a bootstrap interval is far narrower than the truth.
MIN_UNITS = 8
# Nearer than this to 0 or 1, a rate is decided by rare outcomes, of which a sample may have none.
EXTREME_RATE = 0.25


def ratio(sums: np.ndarray) -> np.ndarray:
    """Divide the first column by the second, along the last axis. The result is NaN where the second is 0."""
    return np.divide(sums[..., 0], sums[..., 1], out=np.full(sums.shape[:-1], np.nan), where=sums[..., 1] != 0)


FORMULAS: dict[str, Callable[[np.ndarray], np.ndarray]] = {"ratio": ratio} | {
    f"bleu{n}": partial(bleu_of, n=n) for n in range(1, MAX_N + 1)
}


def sums_by(keys: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give the sorted distinct (n,) ``keys``, and the sum of the (n, k) ``rows`` of each."""
    distinct, index = np.unique(keys, return_inverse=True)
    sums = np.zeros((len(distinct), rows.shape[1]))
    np.add.at(sums, index, rows)
    return distinct, sums


def interval(units: np.ndarray, formula: str, is_rate: bool = False) -> list[float] | None:
    """Give a score's 95% bootstrap interval from (n_units, k) sums, widened for a rate where the bootstrap fails."""
    draws = np.concatenate([FORMULAS[formula](counts @ units) for counts in resamples(len(units))])
    bounds = percentiles(draws, len(units))
    if formula != "ratio":
        return bounds
    units = units[units[:, 1] > 0]
    if len(units) < MIN_UNITS:
        return bounds
    is_all_or_nothing = np.isin(ratio(units), (0, 1)).all()
    if is_all_or_nothing or (is_rate and is_extreme(float(ratio(units.sum(axis=0))))):
        return widened(bounds, _rate_bounds(units))
    return bounds


def is_extreme(rate: float) -> bool:
    """Tell whether a rate is so near 0 or 1 that a bootstrap cannot be trusted."""
    return min(rate, 1 - rate) < EXTREME_RATE


def widened(bounds: list[float] | None, others: list[float]) -> list[float]:
    """Give the smallest interval that holds both of two. The first may be None."""
    return others if bounds is None else [min(bounds[0], others[0]), max(bounds[1], others[1])]


def unseen_share(n_units: int) -> float:
    """Give the highest share of cases, at 95%, that ``n_units`` draws could all have missed.

    It is the p that solves (1 - p) ** n_units = 0.025.
    """
    return 1 - 0.025 ** (1 / n_units)


def _rate_bounds(units: np.ndarray) -> list[float]:
    """Allow for outcomes that the sample missed, through one more unit that is all wrong or all right.

    The units get Dirichlet weights (Gaffke 2005). For equal units of 0 and 1 this is Clopper and Pearson's interval.
    """
    rng, lows, highs = np.random.default_rng(0), [], []
    for _ in range(N_DRAWS // DRAWS_PER_PASS):
        sums = rng.standard_exponential((DRAWS_PER_PASS, len(units))) @ units
        extra = rng.standard_exponential(DRAWS_PER_PASS) * units[:, 1].mean()
        lows.append(sums[:, 0] / (sums[:, 1] + extra))
        highs.append((sums[:, 0] + extra) / (sums[:, 1] + extra))
    return [float(np.quantile(lows, 0.025)), float(np.quantile(highs, 0.975))]


def paired_test(a: np.ndarray, b: np.ndarray, formula: str, is_rate: bool = False) -> tuple[list[float] | None, float]:
    """Give the 95% interval of score ``a`` minus score ``b``, and its two-sided p-value.

    Both are (n_units, k) sums over the same units. The test swaps the two sides within units: in every way if there are
    at most `N_SWAPS`, and else at random. A swap matters as much as the mean difference among the swapped units, so
    the differences that the test accepts lie between two quantiles of those means (Hartigan 1969). The interval
    therefore leaves out 0 just when p is 0.05 or less. It is None where the units are too few for that ever to be so.
    """
    score, n_units = FORMULAS[formula], len(a)
    difference = float(score(a.sum(0)) - score(b.sum(0)))
    sizes = (a + b)[:, 1] if formula == "ratio" else np.ones(n_units)
    weights = sizes / sizes.sum()
    shares = np.stack([(_influences(a, b, formula) + difference * weights).round(9), weights], axis=1)
    if n_units < np.log2(N_SWAPS):
        swaps = iter([np.arange(2**n_units)[:, None] >> np.arange(n_units) & 1])
    else:
        rng = np.random.default_rng(0)
        drawn = (rng.integers(2, size=(DRAWS_PER_PASS, n_units)) for _ in range(N_SWAPS // DRAWS_PER_PASS))
        swaps = itertools.chain([np.zeros((1, n_units), int)], drawn)
    means = ratio(np.concatenate([swap @ shares for swap in swaps]))
    n_swaps, means = len(means), np.sort(means[~np.isnan(means)]).round(7)
    n_unswapped = n_swaps - len(means)
    p = min(1.0, 2 * (n_unswapped + min(np.count_nonzero(means <= 0), np.count_nonzero(means >= 0))) / n_swaps)
    if (n_outside := int(0.025 * n_swaps) - n_unswapped) < 0:
        return None, p
    bounds = [float(means[n_outside]), float(means[-1 - n_outside])]
    if p > 0.05 and is_rate and (bounds[0] == bounds[1] or is_extreme(float(score(a.sum(0) + b.sum(0))))):
        # Two methods may differ on cases that the sample missed.
        margin = unseen_share(n_units)
        bounds = widened(bounds, [difference - margin * (1 + difference), difference + margin * (1 - difference)])
    return bounds, p


def _influences(a: np.ndarray, b: np.ndarray, formula: str) -> np.ndarray:
    """Give what each unit adds to the difference: exactly for a mean, and to the first order for another formula."""
    score = FORMULAS[formula]
    difference = score(a.sum(0)) - score(b.sum(0))
    return (score(a.sum(0) + STEP * a) - score(b.sum(0) + STEP * b) - difference) / STEP


def crossed_test(
    difference: float, a: np.ndarray, b: np.ndarray, formula: str, samples: Sequence[Sequence[float]]
) -> tuple[list[float], float]:
    """Test a ``difference`` as if the units, and also the seeds and the subjects, had been drawn at random.

    ``a`` and ``b`` are as for `paired_test`. Each of the ``samples`` has a value for each seed or subject. The squared
    standard errors of all are added, for Student's t with Satterthwaite's degrees of freedom, which is Clark's min F'
    (1973). That is too lenient where one small sample has most of the variance, so each sample's own t-test must hold
    too. The result is the 95% interval and the two-sided p-value.
    """
    influences = _influences(a, b, formula)
    sources = [values for values in (*samples, influences * len(influences)) if len(values) > 1]
    variances = np.array([np.var(values, ddof=1) / len(values) + 1e-18 for values in sources])
    freedoms = np.array(list(map(len, sources))) - 1
    errors = np.append(variances[: len(samples)], variances.sum()) ** 0.5
    freedoms = np.append(freedoms[: len(samples)], variances.sum() ** 2 / (variances**2 / freedoms).sum())
    reach = float(np.max(stats.t.ppf(0.975, freedoms) * errors))
    return [difference - reach, difference + reach], float(np.max(2 * stats.t.sf(abs(difference) / errors, freedoms)))


def against_null(value: float, null: np.ndarray, n_moved: np.ndarray, widening: float) -> dict[str, float]:
    """Give the one-sided p-value of a score that should be high, and the 95th percentile of its ``null`` draws.

    p = (1 + the number of higher draws + half that of equal ones) / (1 + the number of draws), once the draws lie
    ``widening`` times as far from their mean, which is `chance`. Halving the ties (the mid-p) keeps a count of few
    trials from being judged too strictly. `least_p` is what a perfect decoder would get, as the draws in which nothing
    moved tie with it.
    """
    null = null.mean() + widening * (null - null.mean())
    n_above = np.count_nonzero(null > value + 1e-9) + np.count_nonzero(np.abs(null - value) <= 1e-9) / 2
    p, least_p = (float(1 + n) / (1 + len(null)) for n in (n_above, np.count_nonzero(n_moved == 0) / 2))
    return {
        "p": p,
        "least_p": least_p,
        "chance": float(null.mean()),
        "chance_95": min(1.0, float(np.quantile(null, 0.95))),
    }


def over_subjects(margins: Sequence[float]) -> dict[str, Any]:
    """Test by Student's t whether people's scores beat their floors, from each subject's margin over their own."""
    mean, error, t = float(np.mean(margins)), max(float(stats.sem(margins)), 1e-9), stats.t(len(margins) - 1)
    reach = float(t.ppf(0.975)) * error
    return {"margin": mean, "interval": [mean - reach, mean + reach], "p": float(t.sf(mean / error))}


def holm(p_values: list[float]) -> list[float]:
    """Correct p-values for their number, by Holm's method.

    The i-th smallest of m is multiplied by m - i + 1, raised to the largest result before it, and capped at 1.
    """
    order = np.argsort(p_values)
    corrected = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(order), 0, -1))
    return corrected.clip(max=1)[np.argsort(order)].tolist()


def resamples(n_units: int, seed: int = 0) -> Iterator[np.ndarray]:
    """Yield blocks of (n_draws, n_units) bootstrap counts: how often each unit is drawn with replacement."""
    rng = np.random.default_rng(seed)
    for _ in range(N_DRAWS // DRAWS_PER_PASS):
        yield rng.multinomial(n_units, np.full(n_units, 1 / n_units), DRAWS_PER_PASS).astype(float)


def percentiles(draws: np.ndarray, n_units: int) -> list[float] | None:
    """Give Hesterberg's expanded percentiles, which widen a small sample's 95% interval as Student's t does.

    For n units, each tail holds Phi(t * sqrt(n / (n - 1))) of the draws, where t is the 2.5% quantile of Student's t
    with n - 1 degrees of freedom. The result is None with fewer than `MIN_UNITS`, or if all units agree: the bootstrap
    would then claim certainty.
    """
    if n_units < MIN_UNITS or np.nanmax(draws) - np.nanmin(draws) < 1e-9:
        return None
    tail = stats.norm.cdf(stats.t.ppf(0.025, n_units - 1) * np.sqrt(n_units / (n_units - 1)))
    return np.nanquantile(draws, [tail, 1 - tail]).tolist()
