"""This module cuts validation or test time from the end of the training time, where no whole run can be spared."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence

import numpy as np

from fmri_decode.importers.film_time import Timeline, move_to
from fmri_decode.importers.splits import HELD_OUT_SHARE
from fmri_decode.importers.stretches import MIN_STRETCH_SCANS, Stretch, identities_of, leave_gaps, without_stimuli_of
from fmri_decode.store import Split, Stimulus

MIN_RUNS_TO_SPARE_ONE = 3
SHARES: dict[Split, float] = {"val": HELD_OUT_SHARE, "test": 0.2}
# Z-scoring a stretch of one shot would remove the very response that is to be scored.
MIN_SHOTS = 2
MAX_CUTS_TRIED = 20


def subjects_with_runs_to_spare(training_runs: Iterable[tuple[str, Hashable]]) -> set[str]:
    """Find who has enough training runs to give up a whole one, from pairs of a subject and a run."""
    n_runs = Counter(subject for subject, _ in set(training_runs))
    return {subject for subject, count in n_runs.items() if count >= MIN_RUNS_TO_SPARE_ONE}


def subjects_without(split: Split, stretches: Sequence[Stretch]) -> set[str]:
    """Find the subjects who have labelled training time and nothing labelled in ``split``."""
    subjects = defaultdict(set)
    for stretch in stretches:
        if stretch.n_shown:
            subjects[stretch.split].add(stretch.subject)
    return subjects["train"] - subjects[split]


def cut_from_training(
    split: Split, subjects: Collection[str], stretches: Sequence[Stretch], stimuli: Sequence[Stimulus], lag: float
) -> list[Stretch]:
    """Move the end of these subjects' training time to ``split``, for all viewers of the same film.

    The stretches must have their films. A subject whose training time is too short to cut is left as they are.
    """
    seconds = {subject: Timeline(_training(stretches, subject)).seconds for subject in subjects}
    # The cut of whoever saw most of a film usually serves its other viewers too.
    for subject in sorted(subjects, key=lambda subject: (-seconds[subject], subject)):
        if subject in subjects_without(split, stretches):
            stretches = _cut_subject(split, subject, stretches, stimuli, lag)
    return list(stretches)


def _training(stretches: Sequence[Stretch], subject: str) -> list[Stretch]:
    return [s for s in stretches if s.subject == subject and s.split == "train" and s.source.shots]


def _cut_subject(
    split: Split, subject: str, stretches: Sequence[Stretch], stimuli: Sequence[Stimulus], lag: float
) -> Sequence[Stretch]:
    timeline = Timeline(_training(stretches, subject))
    boundaries = timeline.boundaries([stretch for stretch in stretches if stretch.split == "train"])
    boundaries = boundaries[boundaries >= timeline.seconds / 2]
    nearest_first = np.argsort(np.abs(boundaries - (1 - SHARES[split]) * timeline.seconds), kind="stable")
    for boundary in boundaries[nearest_first[:MAX_CUTS_TRIED]]:
        moved = move_to(split, timeline.between(boundary, timeline.seconds), stretches)
        cut = without_stimuli_of(split, leave_gaps(moved, lag), identities_of(stimuli))
        if _is_usable(split, subject, stretches, cut):
            return cut
    return stretches


def _is_usable(split: Split, subject: str, before: Sequence[Stretch], after: Sequence[Stretch]) -> bool:
    """Check that the held-out time can be scored, and that everyone keeps a fair part of their training time."""
    held_out = [stretch for stretch in after if stretch.subject == subject and stretch.split == split]
    if sum(s.n_scans for s in held_out) < MIN_STRETCH_SCANS or sum(s.n_shown for s in held_out) < MIN_SHOTS:
        return False
    for viewer in {stretch.subject for stretch in before}:
        n_before, n_after = (sum(s.n_shown for s in _training(stretches, viewer)) for stretches in (before, after))
        if n_after < n_before and n_after < max(MIN_SHOTS, n_before / 4):
            return False
    return True
