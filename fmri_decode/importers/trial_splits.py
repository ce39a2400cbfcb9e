"""This module splits trials estimated from runs, so that no stimulus and no overlapping response is in two splits."""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

from fmri_decode.errors import UserError
from fmri_decode.importers.holdout import MIN_RUNS_TO_SPARE_ONE
from fmri_decode.importers.splits import HELD_OUT_SHARE, Candidate, assign_splits
from fmri_decode.store import SPLITS, Presentation, Recording, Split, content_key

TRIAL_GAP_SECONDS = 8.0
"""A trial's estimate shares its noise with those of the trials that were on the screen within this time of it."""
MAX_LOST_SHARE = 0.5
SMALLER_SHARES = (0.1, 0.05, 0.025)


def place_trials(
    trials: Sequence[Recording],
    declared: Sequence[Split | None],
    seed: int,
    counts: Counter[str],
    unstored: Sequence[tuple[str, Presentation]] = (),
) -> list[Split | None]:
    """Give each trial its split, or None if it is left out. Those ``declared`` None are drawn, and so is validation.

    A trial's first key is its recording's, and a second one is its stimulus's. ``unstored`` has the stimulus's name
    and the time of each further showing.
    """
    given = _without_other_showings(trials, [split or "train" for split in declared], counts)
    # Where the test stimuli lie scattered among the others, each costs its neighbours, so fewer are drawn.
    for share in (None, *SMALLER_SHARES) if None in declared else (None,):
        splits = _drawn(trials, given, declared, seed, share)
        near = [index for index in _near_test_stimuli(trials, splits, unstored) if splits[index]]
        n_lost = Counter(trials[index].subject for index in near)
        n_others = Counter(trial.subject for trial, split in zip(trials, splits, strict=True) if split != "test")
        if all(n_lost[subject] <= MAX_LOST_SHARE * n_others[subject] for subject in n_lost):
            break
    for index in near:
        splits[index] = None
    counts[f"trials within {TRIAL_GAP_SECONDS:g} s of a test stimulus, left out"] += len(near)
    to_train = {trial.subject for trial, split in zip(trials, declared, strict=True) if split in (None, "train")}
    if untrained := to_train - {trial.subject for trial, split in zip(trials, splits, strict=True) if split == "train"}:
        raise UserError(
            f"subject {min(untrained)!r} has no trial left to train on, as all show a held-out stimulus or lie within "
            f"{TRIAL_GAP_SECONDS:g} s of a test one. Hold out fewer stimuli, or test on runs with stimuli of their own."
        )
    return splits


def _without_other_showings(
    trials: Sequence[Recording], splits: list[Split], counts: Counter[str]
) -> list[Split | None]:
    """Keep each stimulus in the last of train, val and test that has it."""
    latest: dict[int, Split] = {}
    for trial, split in sorted(zip(trials, splits, strict=True), key=lambda pair: SPLITS.index(pair[1])):
        latest |= dict.fromkeys(trial.keys[1:], split)
    kept: list[Split | None] = []
    for trial, split in zip(trials, splits, strict=True):
        held_out = latest[trial.keys[1]] if len(trial.keys) > 1 else split
        counts[f"other showings of {held_out} stimuli, left out"] += held_out != split
        kept.append(split if held_out == split else None)
    return kept


def _drawn(
    trials: Sequence[Recording],
    given: Sequence[Split | None],
    declared: Sequence[Split | None],
    seed: int,
    share: float | None,
) -> list[Split | None]:
    """Draw among the training trials: by whole runs or, with a ``share`` to hold out, by parts of runs that small."""
    kept = [index for index, split in enumerate(given) if split]
    training = [index for index in kept if given[index] == "train"]
    min_runs = round(1 / share) if share else MIN_RUNS_TO_SPARE_ONE
    homes = dict(zip(training, home_runs([trials[index] for index in training], min_runs), strict=True))
    candidates = [_candidate(trials[index], homes.get(index, ""), declared[index]) for index in kept]
    drawn = dict(zip(kept, assign_splits(candidates, seed, share=share or HELD_OUT_SHARE), strict=True))
    return [drawn.get(index) for index in range(len(trials))]


def home_runs(trials: Sequence[Recording], min_runs: int) -> list[str]:
    """Name for each trial one of the runs that show its stimulus, the same for all showings and all subjects.

    Holding out the stimuli of whole runs leaves few test trials beside training ones. Where a subject has under
    ``min_runs`` runs, parts of runs take their place.
    """
    runs = defaultdict(list)
    for index, trial in enumerate(trials):
        runs[trial.subject, _presentation(trial).run].append(index)
    n_runs = Counter(subject for subject, _ in runs)
    places = {}
    for (subject, run), members in runs.items():
        n_parts = 1 if n_runs[subject] >= min_runs else math.ceil(max(min_runs, 1 / HELD_OUT_SHARE) / n_runs[subject])
        for rank, index in enumerate(sorted(members, key=lambda index: _presentation(trials[index]).onset)):
            places[index] = f"{run}, part {rank * n_parts // len(members)}"
    choices = defaultdict(list)
    for index, trial in enumerate(trials):
        tie_breaker = content_key(f"{trial.name}:{places[index]}".encode())
        choices[trial.name].append((trial.subject, tie_breaker, places[index]))
    homes = {name: min(options)[2] for name, options in choices.items()}
    return [homes[trial.name] for trial in trials]


def _candidate(trial: Recording, home: str, declared: Split | None) -> Candidate:
    presentation = _presentation(trial)
    exclusive: dict[Hashable, str] = dict.fromkeys(trial.keys, f"the stimulus {trial.name}")
    exclusive[trial.keys[0]] = "the recording"
    return Candidate(trial.subject, home, declared, exclusive, f"{presentation.onset:g} s of run {presentation.run}")


def _near_test_stimuli(
    trials: Sequence[Recording], splits: Sequence[Split | None], unstored: Sequence[tuple[str, Presentation]]
) -> list[int]:
    """Find the other trials that lie within the gap of any showing of a test stimulus, in the same scans."""
    tested = [trial for trial, split in zip(trials, splits, strict=True) if split == "test"]
    keys, names = {key for trial in tested for key in trial.keys}, {trial.name for trial in tested}
    showings = [_presentation(trial) for trial in trials if not keys.isdisjoint(trial.keys)]
    showings += [showing for name, showing in unstored if name in names]
    onsets, latest_ends = defaultdict(list), defaultdict[int, list[float]](list)
    for showing in sorted(showings, key=lambda showing: showing.onset):
        onsets[showing.signal].append(showing.onset)
        latest_ends[showing.signal].append(max([showing.end, *latest_ends[showing.signal][-1:]]))

    def is_near(showing: Presentation) -> bool:
        n_before = bisect_left(onsets[showing.signal], showing.end + TRIAL_GAP_SECONDS)
        return n_before > 0 and latest_ends[showing.signal][n_before - 1] > showing.onset - TRIAL_GAP_SECONDS

    return [
        index for index, trial in enumerate(trials) if keys.isdisjoint(trial.keys) and is_near(_presentation(trial))
    ]


def _presentation(trial: Recording) -> Presentation:
    assert trial.presentation is not None
    return trial.presentation
