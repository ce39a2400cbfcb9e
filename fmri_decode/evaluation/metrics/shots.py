"""Measure how well runs were divided into shots."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import comb
from scipy.stats import entropy

from fmri_decode.evaluation.metric import Definition, Measure, Metric, Rate
from fmri_decode.evaluation.pair import Pair, Reference, shuffles
from fmri_decode.evaluation.statistics import ratio
from fmri_decode.store.timeline import cuts_of, matches

PROTOCOLS = {
    "boundary_f1": "F1 of cuts matched one to one within one scan, pooled over runs",
    "boundary_f1_exact": "F1 of cuts at the very scan, pooled over runs",
    "segmentation_acc": "share of scans in the right shot after Hungarian matching, mean over runs",
    "segmentation_ari": "adjusted Rand index of the scans' shots, mean over runs",
    "segmentation_nmi": "normalised mutual information (arithmetic mean) of the scans' shots, mean over runs",
    "segmentation_mean": "mean of segmentation_acc, segmentation_ari and segmentation_nmi, as MindShot's Seg",
}
TITLES = {
    "boundary_f1": "F1 of the cuts between shots",
    "boundary_f1_exact": "F1 of the cuts, to the very scan",
    "segmentation_acc": "Share of scans in the right shot",
    "segmentation_ari": "Agreement of the shots (adjusted Rand index)",
    "segmentation_nmi": "Agreement of the shots (mutual information)",
    "segmentation_mean": "Agreement of the shots (mean of three scores)",
}
AT_SPLICES = {
    "cuts_on_changes": Rate(
        "share of splices between different content that are cut at the very scan", title="Real changes that are cut"
    ),
    "false_cuts_on_decoys": Rate(
        "share of splices within the same content that are cut", lower_is_better=True, title="Decoys that are cut"
    ),
}
MAX_PHASES = 4
MAX_RUNS = 8


class ShotMetrics(Metric):
    """Score boundary F1, segmentation ACC, ARI and NMI, and false cuts on decoy splices."""

    def __init__(self) -> None:
        definitions = {
            name: Definition(
                text,
                baseline="the fixed rhythm that is best in training",
                is_rate=name not in ("segmentation_ari", "segmentation_mean"),
                title=TITLES[name],
            )
            for name, text in PROTOCOLS.items()
        }
        super().__init__(definitions | AT_SPLICES)

    def measure(self, pairs: Sequence[Pair], reference: Reference) -> Iterator[Measure]:
        runs = [pair for pair in pairs if pair.cuts is not None]
        cuts = [pair.cuts for pair in pairs if pair.cuts is not None]
        if not runs:
            return
        # Another run's cuts, repeated or cut short to fit. A lone run gets its own, late by some sixths of it.
        starts = [np.isin(np.arange(run.n_scans), run_cuts) for run, run_cuts in zip(runs, cuts, strict=True)]
        others = shuffles(starts, 200) or [[np.roll(starts[0], len(starts[0]) * k // 6)] for k in range(1, 6)]
        moved = [
            [_fitted_cuts(is_start, run.n_scans) for run, is_start in zip(runs, shuffle, strict=True)]
            for shuffle in others
        ]
        tested = [tuple(shot.n_scans for shot in run.shots) for run in runs]
        # Clips have no like in training, and their lengths are a protocol that anyone knows.
        trained = reference.training_runs[:: 1 + len(reference.training_runs) // MAX_RUNS] or tested
        rhythms = _rhythms(trained)
        in_training = np.nan_to_num(ratio(np.array([_of_rhythm(trained, period) for period in rhythms])))
        shots, firsts = [shot for run in runs for shot in run.shots], [run.shots[0] for run in runs]
        for index, name in enumerate(PROTOCOLS):
            values, *shuffled = (
                np.vstack([_rows(run, run_cuts)[index] for run, run_cuts in zip(runs, pairing, strict=True)])
                for pairing in (cuts, *moved)
            )
            by_rhythm = _of_rhythm(tested, rhythms[in_training[:, index].argmax()])[index]
            items = shots if name.startswith("boundary") else firsts
            yield Measure(name, items, values, shuffled, [by_rhythm])
        yield from _at_splices([run for run in runs if run.splice])


def partition_scores(cuts: np.ndarray, true_cuts: np.ndarray, n_scans: int) -> tuple[float, float, float]:
    """Compute ACC, ARI and NMI between two divisions of ``n_scans`` scans into consecutive shots.

    ACC is the share of scans in the right shot, under the best one-to-one matching of shots.

    ARI = (S - E) / ((A + B) / 2 - E). A and B count the pairs of scans that share a shot in each division, S those that
    do in both, and E = A B / C(n_scans, 2) is what chance gives.

    NMI = (H_a + H_b - H_ab) / ((H_a + H_b) / 2), from the entropies of the two divisions and their joint entropy.
    """
    if np.array_equal(cuts, true_cuts):
        return 1.0, 1.0, 1.0
    scans = np.arange(n_scans)
    table = np.zeros((len(cuts) + 1, len(true_cuts) + 1))
    np.add.at(table, (np.searchsorted(cuts, scans, "right"), np.searchsorted(true_cuts, scans, "right")), 1)
    accuracy = table[linear_sum_assignment(table, maximize=True)].sum() / n_scans
    counts = (table[table > 0], table.sum(axis=1), table.sum(axis=0))
    pairs_in_both, decoded_pairs, true_pairs = (comb(count, 2).sum() for count in counts)
    chance = decoded_pairs * true_pairs / comb(n_scans, 2)
    ari = (pairs_in_both - chance) / ((decoded_pairs + true_pairs) / 2 - chance)
    h_joint, h_decoded, h_true = map(entropy, counts)
    return float(accuracy), float(ari), float(max(0, h_decoded + h_true - h_joint) / ((h_decoded + h_true) / 2))


def _fitted_cuts(is_start: np.ndarray, n_scans: int) -> np.ndarray:
    """Give the cuts of another run's marks of shot starts, repeated or cut short to ``n_scans``."""
    return np.flatnonzero(np.resize(is_start, n_scans)[1:]) + 1


def _rows(run: Pair, cuts: np.ndarray) -> list[np.ndarray]:
    """Give (numerator, denominator) rows for each of `PROTOCOLS`: one for each true shot, or one for the run."""
    return _division_rows(tuple(cuts.tolist()), tuple(shot.n_scans for shot in run.shots))


@functools.lru_cache(4096)  # thousands of short clips have only a few distinct divisions
def _division_rows(decoded: tuple[int, ...], true_lengths: tuple[int, ...]) -> list[np.ndarray]:
    cuts, true = np.array(decoded, int), cuts_of(list(true_lengths))
    rows = []
    for tolerance in (1, 0):
        # A hit or a miss counts towards the shot that the true cut starts, a false cut towards the one it lies in.
        matched_cuts, matched_true_cuts = matches(cuts, true, tolerance)
        hits = np.bincount(matched_true_cuts + 1, minlength=len(true_lengths))
        false_cuts = np.bincount(
            np.searchsorted(true, np.delete(cuts, matched_cuts), "right"), minlength=len(true_lengths)
        )
        rows.append(np.stack([2 * hits, hits + false_cuts + (np.arange(len(true_lengths)) > 0)], axis=1))
    agreements = partition_scores(cuts, true, sum(true_lengths))
    return rows + [np.array([[value, 1]]) for value in (*agreements, np.mean(agreements))]


def _rhythms(runs: Sequence[tuple[int, ...]]) -> list[int]:
    """List the periods to try on runs with these lengths of shots.

    They are 0 for no cuts at all, and from one scan to thrice the mean shot, in steps of one scan or a tenth.
    """
    longest, periods = 3 * sum(map(sum, runs)) / sum(map(len, runs)), [0]
    while periods[-1] < longest:
        periods.append(max(periods[-1] + 1, int(1.1 * periods[-1])))
    return periods


def _of_rhythm(runs: Sequence[tuple[int, ...]], period: int) -> np.ndarray:
    """Score cuts at a fixed ``period``, which need no brain data, as (n_scores, 2) sums."""

    def sums(phase: int) -> np.ndarray:
        by_run = (_division_rows(tuple(range(phase, sum(run), period)) if period else (), run) for run in runs)
        return sum(np.array([rows.sum(axis=0) for rows in by_score]) for by_score in by_run)  # type: ignore[return-value]

    # A rhythm does not know where a run starts, so it is averaged over its phases.
    phases = np.linspace(1, period, max(period, 1) if period <= 12 else MAX_PHASES).round().astype(int)
    return np.mean([sums(phase) for phase in phases.tolist()], axis=0)


def _at_splices(clips: Sequence[Pair]) -> Iterator[Measure]:
    is_cut = np.array([clip.cuts is not None and clip.splice in clip.cuts for clip in clips])
    is_change = np.array([clip.splice in cuts_of([shot.n_scans for shot in clip.shots]) for clip in clips], bool)
    if is_change.all():  # without decoys, a cut at every splice is right and shows nothing
        return
    for name, chosen in zip(AT_SPLICES, (is_change, ~is_change), strict=True):
        if chosen.any():
            items = [clips[index].shots[0] for index in np.flatnonzero(chosen).tolist()]
            yield Measure(name, items, is_cut[chosen], [np.full(len(items), is_cut.mean())])
