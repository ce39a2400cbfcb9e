"""How well runs were divided into shots."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import comb
from scipy.stats import entropy

from fmri_decode.evaluation.metric import Metric, Pair, Reference, Score
from fmri_decode.timeline import matched_cuts

PROTOCOLS = {
    "boundary_f1": "F1 of cuts matched one to one within one scan, pooled over runs",
    "boundary_f1_exact": "F1 of cuts at the very scan, pooled over runs",
    "segmentation_acc": "share of scans in the right shot after Hungarian matching, mean over runs",
    "segmentation_ari": "adjusted Rand index of the scans' shots, mean over runs",
    "segmentation_nmi": "normalised mutual information (arithmetic mean) of the scans' shots, mean over runs",
}
MAX_PHASES = 4


class ShotMetrics(Metric):
    """Boundary F1 and segmentation ACC, ARI and NMI, each beside the best fixed rhythm of cuts."""

    def score(self, pairs: Sequence[Pair], reference: Reference) -> dict[str, Score]:
        runs = [pair for pair in pairs if pair.is_run]
        if not runs:
            return {}
        values = _scores([(run.cuts, run.true_cuts, run.n_scans) for run in runs])
        rhythms = {"no cuts": _scores([(np.zeros(0, int), run.true_cuts, run.n_scans) for run in runs])}
        for period in _periods(runs):
            # A rhythm does not know where a run starts, so it is averaged over its phases.
            phases = (
                np.unique(np.linspace(1, period, MAX_PHASES).round().astype(int))
                if period > 12
                else range(1, period + 1)
            )
            cases = [(np.arange(p, run.n_scans, period), run.true_cuts, run.n_scans) for run in runs for p in phases]
            rhythms[f"a cut every {period} scans" if period > 1 else "a cut at every scan"] = _scores(cases)
        scores = {}
        for name, protocol in PROTOCOLS.items():
            floor, rhythm = max((found[name], rhythm) for rhythm, found in rhythms.items())
            scores[name] = Score(values[name], floor, protocol, f"the best fixed rhythm: {rhythm}")
        return scores


def partition_scores(cuts: np.ndarray, true_cuts: np.ndarray, n_scans: int) -> tuple[float, float, float]:
    """ACC, ARI and NMI between two divisions of ``n_scans`` scans into consecutive shots."""
    if np.array_equal(cuts, true_cuts):
        return 1.0, 1.0, 1.0
    scans = np.arange(n_scans)
    table = np.zeros((len(cuts) + 1, len(true_cuts) + 1))
    np.add.at(table, (np.searchsorted(cuts, scans, "right"), np.searchsorted(true_cuts, scans, "right")), 1)
    accuracy = table[linear_sum_assignment(table, maximize=True)].sum() / n_scans
    counts = (table[table > 0], table.sum(axis=1), table.sum(axis=0))
    both, rows, columns = (comb(count, 2).sum() for count in counts)
    chance = rows * columns / comb(n_scans, 2)
    ari = (both - chance) / ((rows + columns) / 2 - chance)
    joint, first, second = map(entropy, counts)
    return float(accuracy), float(ari), float(max(0, first + second - joint) / ((first + second) / 2))


def _scores(cases: Sequence[tuple[np.ndarray, np.ndarray, int]]) -> dict[str, float]:
    n_cuts = sum(len(cuts) + len(true) for cuts, true, _ in cases)
    f1 = [
        2 * sum(matched_cuts(cuts, true, tolerance) for cuts, true, _ in cases) / n_cuts if n_cuts else 1.0
        for tolerance in (1, 0)
    ]
    # Thousands of short clips have only a few distinct divisions.
    distinct = Counter((tuple(cuts), tuple(true), n_scans) for cuts, true, n_scans in cases)
    partition = np.average(
        [partition_scores(np.array(a), np.array(b), n) for a, b, n in distinct], 0, list(distinct.values())
    ).tolist()
    return dict(zip(PROTOCOLS, f1 + partition, strict=True))


def _periods(runs: Sequence[Pair]) -> list[int]:
    """Every period to 12 scans, then steps of a tenth, up to three times the mean true shot."""
    longest = 3 * sum(run.n_scans for run in runs) / sum(len(run.true_cuts) + 1 for run in runs)
    periods = [1]
    while periods[-1] < longest:
        periods.append(max(periods[-1] + 1, int(1.1 * periods[-1])))
    return periods
