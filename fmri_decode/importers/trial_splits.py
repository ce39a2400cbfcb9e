"""Splitting trials that were estimated from runs, so that no stimulus and no overlapping response is in two splits."""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from itertools import accumulate

from fmri_decode.importers.holdout import MIN_RUNS_TO_SPARE_ONE
from fmri_decode.importers.splits import HELD_OUT_SHARE, Candidate, assign_splits
from fmri_decode.store import SPLITS, Presentation, Recording, Split, content_key

TRIAL_GAP_SECONDS = 8.0
"""A trial's estimate shares its noise with those of the trials that were on the screen within this time of it."""


def place_trials(
    trials: Sequence[Recording], declared: Sequence[Split | None], seed: int, counts: Counter[str]
) -> list[Split | None]:
    """Give each trial its split, or None if it is left out. Those ``declared`` None are drawn, and so is validation.

    A trial's first key is its recording's, and a second one is its stimulus's.
    """
    splits: list[Split | None] = [split or "train" for split in declared]
    latest: dict[int, Split] = {}
    for split in SPLITS:
        latest |= {
            key: split for trial, own in zip(trials, splits, strict=True) if own == split for key in trial.keys[1:]
        }
    for index, trial in enumerate(trials):
        if len(trial.keys) > 1 and (held_out := latest[trial.keys[1]]) != splits[index]:
            splits[index] = None
            counts[f"other showings of {held_out} stimuli, left out"] += 1

    kept = [index for index, split in enumerate(splits) if split]
    training = [index for index in kept if splits[index] == "train"]
    homes = dict(zip(training, home_runs([trials[index] for index in training], MIN_RUNS_TO_SPARE_ONE), strict=True))
    candidates = [_candidate(trials[index], homes.get(index, ""), declared[index]) for index in kept]
    for index, split in zip(kept, assign_splits(candidates, seed), strict=True):
        splits[index] = split

    tested = {key for trial, split in zip(trials, splits, strict=True) if split == "test" for key in trial.keys}
    for index in _overlapping(trials, [not tested.isdisjoint(trial.keys) for trial in trials]):
        if splits[index]:
            splits[index] = None
            counts[f"trials within {TRIAL_GAP_SECONDS:g} s of a test stimulus, left out"] += 1
    return splits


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
        choices[trial.name].append(
            (trial.subject, content_key(f"{trial.name}:{places[index]}".encode()), places[index])
        )
    homes = {name: min(options)[2] for name, options in choices.items()}
    return [homes[trial.name] for trial in trials]


def _candidate(trial: Recording, home: str, declared: Split | None) -> Candidate:
    shown = _presentation(trial)
    exclusive: dict[Hashable, str] = dict.fromkeys(trial.keys, f"the stimulus {trial.name}")
    exclusive[trial.keys[0]] = "the recording"
    return Candidate(trial.subject, home, declared, exclusive, f"{shown.onset:g} s of run {shown.run}")


def _overlapping(trials: Sequence[Recording], is_held_out: Sequence[bool]) -> list[int]:
    """Find the other trials that lie within the gap of a held-out one, in the same scans."""
    spans = defaultdict(list)
    for trial, is_held in zip(trials, is_held_out, strict=True):
        if is_held:
            shown = _presentation(trial)
            spans[shown.signal].append((shown.onset, shown.end))
    onsets = {signal: sorted(onset for onset, _ in held) for signal, held in spans.items()}
    latest_ends = {signal: list(accumulate((end for _, end in sorted(held)), max)) for signal, held in spans.items()}
    near = []
    for index, trial in enumerate(trials):
        shown = _presentation(trial)
        n_before = bisect_left(onsets.get(shown.signal, []), shown.end + TRIAL_GAP_SECONDS)
        if (
            n_before
            and not is_held_out[index]
            and latest_ends[shown.signal][n_before - 1] > shown.onset - TRIAL_GAP_SECONDS
        ):
            near.append(index)
    return near


def _presentation(trial: Recording) -> Presentation:
    assert trial.presentation is not None
    return trial.presentation
