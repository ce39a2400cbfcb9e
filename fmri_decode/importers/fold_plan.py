"""This module plans cross-validation: which recordings, or which film time, each fold tests."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from fmri_decode.errors import UserError
from fmri_decode.importers.film_time import FilmSpan, Timeline, move_to, with_films
from fmri_decode.importers.holdout import cut_from_training, subjects_with_runs_to_spare, subjects_without
from fmri_decode.importers.splits import Candidate, assign_splits, linked_groups, shuffled
from fmri_decode.importers.stretches import (
    MIN_STRETCH_SCANS,
    Identities,
    Stretch,
    identities_of,
    leave_gaps,
    without_stimuli_of,
)
from fmri_decode.importers.trial_splits import home_runs, place_trials
from fmri_decode.importers.viewings import ShotDescriber
from fmri_decode.store import Kind, Store

Scheme = Literal["run", "stimulus", "time"]


@dataclass(frozen=True)
class FoldPlan:
    """A plan holds each fold's stretches, with their splits. A trial or an uncut run is a stretch that is whole."""

    scheme: Scheme
    folds: tuple[tuple[Stretch, ...], ...]

    def __len__(self) -> int:
        return len(self.folds)


def plan_folds(store: Store, kind: Kind, n_folds: int, seed: int = 0) -> FoldPlan:
    """Plan folds that test each labelled scan of this ``kind`` once, whatever the store's own splits are.

    Trials are divided by stimulus. Runs are divided by run where enough of them are independent, and otherwise by
    contiguous film time.
    """
    if n_folds < 2:
        raise UserError(f"--folds is {n_folds}. Give 2 or more, or leave it out to use the data's own splits.")
    recordings = ((index, store.recording(index)) for index in store.select(kind=kind))
    stretches = [Stretch(index, r, 0, r.n_scans, "train") for index, r in recordings if r.shots]
    if not stretches:
        raise UserError(f"{store.path} has no labelled {kind} to cross-validate. Say in the manifest what was shown.")
    if kind == "runs":
        stretches = _with_films(stretches, store)
    links = [_links(stretch) for stretch in stretches]
    is_estimated = all(stretch.source.presentation for stretch in stretches)
    if is_estimated:
        homes = home_runs([stretch.source for stretch in stretches], n_folds)
        links = [[*keys, ("home", home)] for keys, home in zip(links, homes, strict=True)]
    groups = linked_groups(links)
    groups = shuffled(groups, [stretch.source.source_run for stretch in stretches], seed)
    scheme: Scheme
    if kind == "trials":
        if len(groups) < n_folds:
            raise UserError(
                f"--folds is {n_folds}, but {store.path} has only {len(groups)} different stimuli. Give fewer folds."
            )
        finish = _place_estimates if is_estimated else _draw_val
        scheme, folds = "stimulus", [finish(fold, seed) for fold in _deal(stretches, groups, n_folds)]
    elif len(groups) >= n_folds and _fewest_groups_of_a_subject(stretches, groups) > 1:
        scheme, folds = "run", [_hold_out_val(fold, store, seed) for fold in _deal(stretches, groups, n_folds)]
    else:
        scheme, folds = "time", [_cut_fold(stretches, spans, store) for spans in _film_parts(stretches, n_folds)]
    for number, fold in enumerate(folds, 1):
        _check_fold(fold, {stretch.subject for stretch in stretches}, f"fold {number} of {n_folds} (by {scheme})")
    return FoldPlan(scheme, tuple(map(tuple, folds)))


def lag_of(store: Store) -> float:
    """Return the haemodynamic lag in seconds with which a store was imported, or 0 if it records none."""
    return store.settings.get("lag") or 0.0


def stimulus_keys(store: Store) -> Identities:
    """List the key by which any store's recordings know each stimulus: its own if it has one, or its picture's."""
    return [
        int(store.picture_keys[stimulus.picture])
        if stimulus.key is None and stimulus.picture is not None
        else stimulus.key
        for stimulus in store.stimuli
    ]


def _with_films(stretches: Sequence[Stretch], store: Store) -> list[Stretch]:
    """Give each stretch its film, and an acquisition by its subject and its place in that film.

    Runs that share scans or a video share a clock, on which their videos start together. Those that share only
    pictures or clips may show them at any time.
    """
    stimuli = {*store.picture_keys.tolist(), *stimulus_keys(store)}
    links = [[key for key in stretch.source.keys if key not in stimuli] for stretch in stretches]
    from_video_start = [replace(stretch, film_shift=-stretch.source.video_onset) for stretch in stretches]
    placed = with_films(from_video_start, links, ShotDescriber.of(store))
    # A film keeps the clock of the run that it is named after, by which its test stretches are named.
    lead_ins = {
        film: min(s.source.video_onset for s in placed if s.source.source_run == film)
        for film in {s.film for s in placed}
    }
    return [
        replace(
            s,
            # Stretches of one recording must have one acquisition, even if each has a video of its own.
            acquisition=(s.subject, s.film, round(s.film_shift + s.source.video_onset, 6)),
            film_shift=s.film_shift + lead_ins[s.film],
        )
        for s in placed
    ]


def _links(stretch: Stretch) -> list[Hashable]:
    """List what ties a recording to others that must be in the same split."""
    return [("name", stretch.film or stretch.source.name), *stretch.source.keys]


def _fewest_groups_of_a_subject(stretches: Sequence[Stretch], groups: Sequence[list[int]]) -> int:
    n_groups = Counter(subject for group in groups for subject in {stretches[index].subject for index in group})
    return min(n_groups.values())


def _deal(stretches: Sequence[Stretch], groups: Sequence[list[int]], n_folds: int) -> list[list[Stretch]]:
    """Give each group to the fold that so far tests least of its subjects, and then least of all."""
    subject_loads: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(n_folds, int))
    loads = np.zeros(n_folds, int)
    tested_in: dict[int, int] = {}
    for group in groups:
        subjects = {stretches[index].subject for index in group}
        load_of_subjects = np.sum([subject_loads[subject] for subject in subjects], axis=0)
        fold = int(np.lexsort((loads, load_of_subjects))[0])
        loads[fold] += 1
        for subject in subjects:
            subject_loads[subject][fold] += 1
        tested_in |= dict.fromkeys(group, fold)
    return [
        [replace(stretch, split="test") if tested_in[i] == fold else stretch for i, stretch in enumerate(stretches)]
        for fold in range(n_folds)
    ]


def _draw_val(fold: Sequence[Stretch], seed: int) -> list[Stretch]:
    candidates = [
        Candidate(s.subject, s.source.source_run, s.split, dict.fromkeys(_links(s), "a recording"), s.source.name)
        for s in fold
    ]
    return [replace(stretch, split=split) for stretch, split in zip(fold, assign_splits(candidates, seed), strict=True)]


def _place_estimates(fold: Sequence[Stretch], seed: int) -> list[Stretch]:
    """Draw validation among trials that were estimated from runs, and leave out those that overlap the test's."""
    splits = place_trials([s.source for s in fold], [s.split for s in fold], seed, Counter())
    return [replace(stretch, split=split) for stretch, split in zip(fold, splits, strict=True) if split]


def _hold_out_val(fold: list[Stretch], store: Store, seed: int) -> list[Stretch]:
    """Draw whole runs for validation where they can be spared, and otherwise cut it from the training time."""
    if subjects_with_runs_to_spare((s.subject, s.film) for s in fold if s.split == "train"):
        fold = _draw_val(fold, seed)
    return cut_from_training("val", subjects_without("val", fold), fold, store.stimuli, lag_of(store))


def _film_parts(stretches: Sequence[Stretch], n_folds: int) -> list[list[FilmSpan]]:
    """Cut the film time into nearly equal parts. Subjects who share no film are cut apart, so that all keep some."""
    parts: list[list[FilmSpan]] = [[] for _ in range(n_folds)]
    for audience in linked_groups([(("subject", s.subject), ("film", s.film)) for s in stretches]):
        viewings = [stretches[index] for index in audience]
        timeline = Timeline(viewings)
        shortest = (MIN_STRETCH_SCANS - 0.5) * max(viewing.tr for viewing in viewings)
        boundaries, edges = timeline.boundaries(viewings), [0.0]
        for fold in range(1, n_folds):
            boundaries = boundaries[boundaries > edges[-1] + shortest]
            if not len(boundaries):
                raise UserError(
                    f"--folds is {n_folds}, but the {timeline.seconds:g} s of runs cannot be cut at shot boundaries "
                    f"into so many parts of at least {MIN_STRETCH_SCANS} scans. Give fewer folds, or add runs."
                )
            distances = np.abs(boundaries - timeline.seconds * fold / n_folds)
            edges.append(float(boundaries[distances.argmin()]))
        for part, first, last in zip(parts, edges, [*edges[1:], timeline.seconds], strict=True):
            part += timeline.between(first, last)
    return parts


def _cut_fold(stretches: Sequence[Stretch], tested: Sequence[FilmSpan], store: Store) -> list[Stretch]:
    fold = leave_gaps(move_to("test", tested, stretches), lag_of(store))
    fold = without_stimuli_of("test", fold, identities_of(store.stimuli))
    return cut_from_training("val", subjects_without("val", fold), fold, store.stimuli, lag_of(store))


def _check_fold(fold: Sequence[Stretch], subjects: set[str], place: str) -> None:
    subjects_in = defaultdict(set)
    for stretch in fold:
        if stretch.n_shown:
            subjects_in[stretch.split].add(stretch.subject)
    if not subjects_in["test"]:
        raise UserError(f"nothing is shown in the test part of {place}. Give fewer folds.")
    if untrained := subjects - subjects_in["train"]:
        raise UserError(
            f"{place} leaves subject {min(untrained)!r} nothing to train on: they have too little data, or the "
            "pictures or clips of its test part recur throughout. Add data, or leave that subject out."
        )
    if not subjects_in["val"]:
        raise UserError(
            f"{place} has too little training data to hold out any for validation, or the same pictures or clips "
            "throughout. Add data, or give more folds so that each tests less."
        )
