"""Trials of one run share their baseline, and neighbours their noise. This module says which to hold out together."""

import itertools
import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from fmri_decode.splitting.groups import HELD_OUT_SHARE, Candidate, groups_of
from fmri_decode.store import Presentation, Recording, RunLog, content_key

TRIAL_GAP_SECONDS = 8.0
"""A trial's estimate shares its noise with those of the trials that were on the screen within this time of it."""


def runs_to_hold_out_with(trials: Sequence[Recording], candidates: Sequence[Candidate], min_runs: int) -> list[str]:
    """Name for each trial one of the runs that show its stimulus, the same for all showings and all subjects.

    Holding out the stimuli of whole runs leaves few test trials beside training ones. Where a subject has under
    ``min_runs`` runs, parts of runs take their place. A trial that is in no run is named by its stimulus.
    """
    runs = defaultdict(list)
    for index, trial in enumerate(trials):
        if trial.run:
            runs[trial.subject, trial.run].append(index)
    n_runs, places = Counter(subject for subject, _ in runs), [trial.name for trial in trials]
    labels = [None if t.order is None else c.label for t, c in zip(trials, candidates, strict=True)]
    for (subject, run), members in runs.items():
        n_parts = 1 if n_runs[subject] >= min_runs else math.ceil(max(min_runs, 1 / HELD_OUT_SHARE) / n_runs[subject])
        members.sort(key=lambda index: (trials[index].order or 0, content_key(trials[index].name.encode())))
        # A part ends only where the label changes, since a block's trials share more than their class.
        for _, block in itertools.groupby(enumerate(members), lambda ranked: labels[ranked[1]] or ranked):
            ranks, indices = zip(*block, strict=True)
            for index in indices:
                places[index] = f"{run}, part {ranks[0] * n_parts // len(members)}"
    for group in groups_of(candidates):
        options = [(trials[i].subject, content_key(f"{trials[i].name}:{places[i]}".encode()), places[i]) for i in group]
        subject, _, home = min(options)
        # Without their times, the showings of a stimulus in several runs gain nothing from a home in one of them.
        is_scattered = len({trials[i].run for i in group if trials[i].subject == subject}) > 1
        if not trials[group[0]].run or (is_scattered and not trials[group[0]].presentation):
            home = min(trials[index].name for index in group)
        for index in group:
            places[index] = home
    return places


class Showings:
    """This knows when each stimulus was on the screen: in the ``trials``, and in events that only the ``logs`` have."""

    def __init__(self, trials: Sequence[Recording], logs: Sequence[RunLog]) -> None:
        self._by_name = defaultdict(list)
        signals = {}
        for trial in trials:
            if trial.presentation:
                self._by_name[trial.name].append(trial.presentation)
                signals[trial.subject, trial.presentation.run] = trial.presentation.signal
        for log in logs:
            for onset, end, name, _ in log.events if (log.subject, log.run) in signals else ():
                self._by_name[name].append(Presentation(log.run, signals[log.subject, log.run], onset, end))

    def near(self, names: Collection[str], trials: Sequence[Recording]) -> list[bool]:
        """Say of each trial whether it lies within the gap of a showing of these stimuli, in the same scans."""
        onsets, latest_ends = defaultdict(list), defaultdict[int, list[float]](list)
        for showing in sorted((s for name in names for s in self._by_name[name]), key=lambda showing: showing.onset):
            onsets[showing.signal].append(showing.onset)
            latest_ends[showing.signal].append(max([showing.end, *latest_ends[showing.signal][-1:]]))

        def is_near(showing: Presentation) -> bool:
            n_before = bisect_left(onsets[showing.signal], showing.end + TRIAL_GAP_SECONDS)
            return n_before > 0 and latest_ends[showing.signal][n_before - 1] > showing.onset - TRIAL_GAP_SECONDS

        return [bool(trial.presentation and is_near(trial.presentation)) for trial in trials]
