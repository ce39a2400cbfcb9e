"""This module finds whether listed trials share their noise with their neighbours, as trials of one run do."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from fmri_decode.store import Recording, Stimulus

MAX_TRIALS = 2000
MAX_VOXELS = 256
TRIALS_PER_READ = 64
N_SHUFFLES = 40
MIN_Z_SCORE = 3.0
MIN_SESSIONS_TO_SPARE_ONE = 3
ONE_RUN = "(rows)"

Gather = Callable[[str, np.ndarray], np.ndarray]
"""This reads some rows of a subject's scans."""


def with_runs(trials: Sequence[Recording], stimuli: Sequence[Stimulus], gather: Gather) -> list[Recording]:
    """Give each trial its `run` and, where neighbours share their noise, its `order`. Their rows are their order.

    A trial that names no run is in that of its scan session, if there are sessions to spare or its neighbours count.
    """
    by_subject = defaultdict(list)
    for trial in sorted(trials, key=lambda trial: trial.start):
        by_subject[trial.subject].append(trial)
    z_scores = [_neighbour_z_score(own[:MAX_TRIALS], stimuli, gather) for own in by_subject.values()]
    is_ordered = max(*z_scores, sum(z_scores) / len(z_scores) ** 0.5) > MIN_Z_SCORE
    has_sessions = all(len({t.session for t in own}) >= MIN_SESSIONS_TO_SPARE_ONE for own in by_subject.values())

    def placed(trial: Recording) -> Recording:
        run = trial.run or ((trial.session or ONE_RUN) if is_ordered or has_sessions else "")
        return replace(trial, run=run, order=trial.start if is_ordered else None)

    return list(map(placed, trials))


def _neighbour_z_score(trials: Sequence[Recording], stimuli: Sequence[Stimulus], gather: Gather) -> float:
    """Give by how many standard deviations neighbours are more alike than when shuffled within their run and class."""
    rows = np.array([trial.start for trial in trials])
    blocks = (gather(trials[0].subject, block) for block in np.split(rows, range(0, len(rows), TRIALS_PER_READ)[1:]))
    patterns = np.nan_to_num(np.concatenate([block[:, :: 1 + block.shape[1] // MAX_VOXELS].copy() for block in blocks]))
    patterns = (patterns - patterns.mean(axis=0)) / np.maximum(patterns.std(axis=0), 1e-12)
    exchangeable = defaultdict(list)
    for index, trial in enumerate(trials):
        label = trial.shots and (stimuli[trial.shots[0].stimulus].caption or trial.name)
        exchangeable[trial.session, trial.run, label].append(index)
    # Stimuli that are each shown once are exchanged with each other.
    kinds = [(*key[:2], key[2] if len(members) > 1 else None) for key, members in exchangeable.items()]
    numbers, kind_of = dict[tuple, int](), np.zeros(len(trials), int)
    for kind, members in zip(kinds, exchangeable.values(), strict=True):
        kind_of[members] = numbers.setdefault(kind, len(numbers))

    def likeness(order: np.ndarray) -> float:
        return float(np.vdot(patterns[order[1:]], patterns[order[:-1]]))

    rng, order, by_chance = np.random.default_rng(0), np.arange(len(trials)), []
    for _ in range(N_SHUFFLES):
        order[np.argsort(kind_of, kind="stable")] = np.lexsort((rng.random(len(trials)), kind_of))
        by_chance.append(likeness(order))
    excess, spread = likeness(np.arange(len(trials))) - np.mean(by_chance), np.std(by_chance)
    return float(excess / spread) if spread > 1e-3 else 0.0
