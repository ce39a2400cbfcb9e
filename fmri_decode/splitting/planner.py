"""This is the one planner of splits. It turns whole recordings into a hold-out or into folds, of runs or of trials.

A hold-out is one fold. Each fold starts from what it must test, draws whole groups for what it lacks, cuts time where
no group can be spared, and takes out of the earlier splits whatever touches a later one.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from fmri_decode.errors import UserError
from fmri_decode.splitting.catalogue import Catalogue
from fmri_decode.splitting.film_time import FilmSpan, Timeline, film_parts, move_to, with_films
from fmri_decode.splitting.groups import HELD_OUT_SHARE, Candidate, assign_splits, deal, groups_of, shuffled
from fmri_decode.splitting.identities import film_seconds
from fmri_decode.splitting.stretches import (
    GAP_SECONDS,
    MIN_STRETCH_SCANS,
    Stretch,
    leave_gaps,
    stretch_names,
    timed_name,
    without_scans,
)
from fmri_decode.splitting.trial_runs import TRIAL_GAP_SECONDS, Showings, runs_to_hold_out_with
from fmri_decode.store import SPLITS, Recording, Split

Scheme = Literal["run", "stimulus", "time", "subject", "the manifest's column"]
Fold = list[Stretch]

MIN_RUNS_TO_SPARE_ONE = 3
CUT_SHARES: dict[Split, float] = {"val": HELD_OUT_SHARE, "test": 0.2}
# Z-scoring a stretch of one shot would remove the very response that is to be scored.
MIN_SHOTS = 2
MAX_TRIES = 20
# Where test stimuli lie scattered among the others, each costs its neighbours, so fewer are drawn.
SMALLER_SHARES = (0.1, 0.05, 0.025)
MAX_LOST_SHARE = 0.5

NO_FOLDS_ACROSS_TASKS = "--cross_decode tests the rows that are declared test. Leave out --folds and --fold_by."
BY_STIMULUS = "With --as trials and no split column, single stimuli are held out in place of runs."


@dataclass(frozen=True)
class Plan:
    """A plan lists each fold's recordings, with their splits. A hold-out has one fold and no ``scheme``."""

    scheme: Scheme | None
    folds: list[list[Recording]]


class Planner:
    """This splits the recordings of a ``catalogue``, which are all runs or all trials. ``seed`` decides the draws."""

    def __init__(self, catalogue: Catalogue, seed: int = 0) -> None:
        self.catalogue, self.seed, self._identities = catalogue, seed, catalogue.identities
        recordings = catalogue.recordings
        self._is_runs = any(recording.tr for recording in recordings)
        self._showings = Showings(recordings, catalogue.logs)
        self._whole = [Stretch(index, r, 0, r.n_scans, r.split, r.acquisition) for index, r in enumerate(recordings)]
        if self._is_runs:  # unlabelled runs get no film, so nothing is cut from them
            labelled = [s for s in self._whole if s.source.shots and not s.source.retests]
            links = [self._identities.of_film(stretch.source) for stretch in labelled]
            for stretch in with_films(labelled, links, catalogue.describer):
                self._whole[stretch.index] = stretch
        self.left_out: Counter[str] = Counter()
        """This counts, by the reason, what the latest fold cut or left out."""

    def hold_out(self) -> list[Recording]:
        """Keep the declared splits, and draw the others. With only a `fold` column, test the first fold."""
        stretches = self._whole
        if (names := self.fold_names) and any(s.source.is_drawn for s in stretches):
            stretches = [_declared(s, s.source.fold == names[0]) if s.source.is_drawn else s for s in stretches]
        fold = self._complete(stretches)
        return self._recordings(fold, stretch_names(fold))

    def without_test(self, validates: bool = True) -> list[Recording]:
        """Train on all that is labelled, but for any validation."""
        fold = [_declared(stretch, False) for stretch in self._whole if stretch.source.shots]
        fold = self._complete(fold) if validates else fold
        return self._recordings(fold, stretch_names(fold))

    @property
    def fold_names(self) -> list[str]:
        """List the user's own folds, in order."""
        return sorted({s.source.fold for s in self._whole if s.source.shots} - {""}, key=lambda name: (len(name), name))

    def folds(self, n_folds: int | None, by_subject: bool = False) -> Plan:
        """Plan folds that test each labelled scan once, whatever splits were declared.

        ``n_folds`` may be None for one fold to a subject, or for the user's own folds.
        """
        whole = [_declared(stretch, False) for stretch in self._whole if stretch.source.shots]
        if not whole:
            raise UserError("nothing is labelled, so there is nothing to cross-validate. Say what was shown.")
        if n_folds is not None and n_folds < 2:
            raise UserError(f"--folds is {n_folds}. Give 2 or more, or leave it out to use the data's own splits.")
        if any(stretch.source.retests for stretch in whole):
            raise UserError(NO_FOLDS_ACROSS_TASKS)
        scheme, folds = self._by_subject(whole, n_folds) if by_subject else self._by_content(whole, n_folds)
        folds = list(map(self._complete, folds))
        for number, fold in enumerate(folds, 1):
            to_train = set() if by_subject else {stretch.subject for stretch in whole}
            _check_fold(fold, to_train, f"fold {number} of {len(folds)} (by {scheme})")
        name = _fold_names if scheme in ("run", "time") and self._is_runs else lambda fold, *_: stretch_names(fold)
        return Plan(scheme, [self._recordings(fold, name(fold, whole, scheme)) for fold in folds])

    def _by_subject(self, whole: Fold, n_folds: int | None) -> tuple[Scheme, list[Fold]]:
        subjects = sorted({stretch.subject for stretch in whole})
        if len(subjects) < (n_folds or 2):
            raise UserError(f"folds by subject need {n_folds or 2} subjects or more, and there are {len(subjects)}.")
        n_folds = n_folds or len(subjects)

        def tested(stretch: Stretch) -> Stretch:
            return replace(stretch, split="test", film="", source=replace(stretch.source, retests=True))

        tests = [subjects[number::n_folds] for number in range(n_folds)]
        return "subject", [[tested(s) if s.subject in names else s for s in whole] for names in tests]

    def _by_content(self, whole: Fold, n_folds: int | None) -> tuple[Scheme, list[Fold]]:
        """Deal whole groups where there are enough, and otherwise cut the film time."""
        if names := self.fold_names:
            if len(names) < 2:
                raise UserError("the column `fold` names only one fold. Name two or more, or use a column `split`.")
            if n_folds not in (None, len(names)):
                raise UserError(f"--folds is {n_folds}, but the column `fold` names {len(names)}. Leave out --folds.")
            return "the manifest's column", [[_declared(s, s.source.fold == name) for s in whole] for name in names]
        assert n_folds is not None
        candidates = self._candidates(whole, n_folds)
        groups = shuffled(groups_of(candidates), [stretch.source.source_run for stretch in whole], self.seed)
        n_groups = Counter(subject for group in groups for subject in {whole[index].subject for index in group})
        if self._can_cut(whole) and (len(groups) < n_folds or min(n_groups.values()) < 2):
            return "time", [self._moved("test", spans, whole) for spans in film_parts(whole, n_folds)]
        if len(groups) < n_folds:
            raise UserError(
                f"--folds is {n_folds}, but there are only {len(groups)} stimuli, runs or groups that can be held out "
                "apart. Give fewer folds."
            )
        is_by_run = self._is_runs or any(", part " in candidate.name for candidate in candidates)
        tests = deal(candidates, groups, n_folds)
        folds = [[_declared(s, index in test) for index, s in enumerate(whole)] for test in tests]
        return "run" if is_by_run else "stimulus", folds

    def _complete(self, stretches: Fold) -> Fold:
        """Give a fold the splits that it lacks, and keep all three apart."""
        self.left_out = Counter()
        fold = self._complete_runs(stretches) if self._is_runs else self._complete_trials(stretches)
        if emptied := _trained(stretches) - _trained(fold):
            alternative = BY_STIMULUS if self._is_runs else ""
            raise UserError(
                f"subject {min(emptied)!r} has nothing to train on, as nearly every stimulus is in two splits or lies "
                f"beside a test one. Hold out other runs, or fewer stimuli. {alternative}".strip()
            )
        return fold

    def _complete_runs(self, given: Fold) -> Fold:
        trained = {key for s in given if s.split != "test" for key, _, _ in film_seconds(s)}
        given = [
            replace(s, repeats_film=True) if s.split == "test" and trained & {k for k, _, _ in film_seconds(s)} else s
            for s in given
        ]
        kept = self._without(leave_gaps(given, self.catalogue.lag))
        runs = {(s.subject, s.acquisition) for s in kept if s.split == "train" and s.source.shots}
        can_spare = {who for who, n in Counter(who for who, _ in runs).items() if n >= MIN_RUNS_TO_SPARE_ONE}
        fold = leave_gaps(self._draw(kept, self.seed, draw_val=bool(can_spare)), self.catalogue.lag)
        has_declared_val = any(stretch.split == "val" for stretch in given)
        lacking_val = _lacking("val", fold) - (can_spare if has_declared_val else set())
        if is_drawn := any(stretch.source.is_drawn for stretch in given):
            fold = self._cut("test", lacking_val & _lacking("test", fold), fold)
        fold = self._cut("val", lacking_val, fold)
        if is_drawn and not _has_every_split(fold) and self._has_repeats(kept):
            fold = self._draw_despite_repeats(kept)
        n_showings, n_scans = (
            sum(map(count, given)) - sum(map(count, fold))
            for count in (self._identities.n_showings, lambda s: s.n_scans)
        )
        n_repeating = sum(stretch.repeats_film for stretch in fold)
        self.left_out["test runs that show film from training, whose shots are scored apart"] = n_repeating
        self.left_out["showings left out, as their stimulus is held out or lies beside one"] = max(0, n_showings)
        self.left_out[f"scans left out to keep the splits {GAP_SECONDS:g} s apart, with no stimulus in two"] = n_scans
        return fold

    def _complete_trials(self, given: Fold) -> Fold:
        # Runs bring the other showings of a tested stimulus unasked. A manifest of trials that lists them is refused.
        kept = self._without(given) if any(stretch.source.presentation for stretch in given) else given
        self.left_out["other showings of held-out stimuli, left out"] = len(given) - len(kept)
        for share in (None, *SMALLER_SHARES) if any(stretch.source.is_drawn for stretch in given) else (None,):
            drawn = self._draw(kept, self.seed, share=share)
            others = [stretch for stretch in drawn if stretch.split != "test"]
            tested = {s.source.name for s in drawn if s.split == "test" and not s.source.retests}
            is_near = self._showings.near(tested, [stretch.source for stretch in others])
            lost = {stretch.index: stretch.subject for stretch, near in zip(others, is_near, strict=True) if near}
            n_others = Counter(stretch.subject for stretch in others)
            if all(n <= MAX_LOST_SHARE * n_others[subject] for subject, n in Counter(lost.values()).items()):
                break
        self.left_out[f"trials within {TRIAL_GAP_SECONDS:g} s of a test stimulus, left out"] = len(lost)
        return [stretch for stretch in drawn if stretch.index not in lost]

    def _candidates(self, stretches: Fold, min_runs: int, links_stimuli: bool = True) -> list[Candidate]:
        """Say of each stretch what it must stay with. Training trials go by their run, or by a part of it."""
        candidates = []
        for stretch in stretches:
            source, exclusive = stretch.source, self._identities.recorded(stretch)
            exclusive.update(self._identities.shown(stretch).items() if links_stimuli else ())
            if stretch.film and stretch.split == "train":  # of two viewings, neither is a fair test of the other
                exclusive["film", stretch.film] = f"the film of run {stretch.film}"
            is_trial = source.shots and not self._is_runs
            label = self._identities.stimuli[source.shots[0].stimulus].caption if is_trial else None
            declared = None if source.is_drawn else stretch.split
            place = source.place or f"{source.name!r} of {source.subject!r}"
            candidates.append(
                Candidate(source.subject, source.source_run, declared, exclusive, place, bool(source.shots), label)
            )
        training = [index for index, stretch in enumerate(stretches) if stretch.split == "train"]
        if any(stretch.source.run for stretch in stretches):
            names = runs_to_hold_out_with(
                [stretches[i].source for i in training], [candidates[i] for i in training], min_runs
            )
            for index, name in zip(training, names, strict=True):
                candidates[index] = replace(candidates[index], name=name)
        return candidates

    def _draw(
        self, stretches: Fold, seed: int, draw_val: bool = True, share: float | None = None, links_stimuli: bool = True
    ) -> Fold:
        candidates = self._candidates(stretches, round(1 / share) if share else MIN_RUNS_TO_SPARE_ONE, links_stimuli)
        splits = assign_splits(candidates, seed, draw_val=draw_val, share=share or HELD_OUT_SHARE)
        return [replace(stretch, split=split) for stretch, split in zip(stretches, splits, strict=True)]

    def _has_repeats(self, stretches: Fold) -> bool:
        """Say whether a subject saw some picture or clip in two runs."""
        shown = [(stretch.subject, key) for stretch in stretches for key in self._identities.shown(stretch)]
        return len(set(shown)) < len(shown)

    def _draw_despite_repeats(self, stretches: Fold) -> Fold:
        """Draw runs as if they shared no stimuli, and leave the held-out stimuli out of the other runs."""
        self.left_out.clear()
        for attempt in range(MAX_TRIES):
            drawn = self._draw(stretches, self.seed + attempt, links_stimuli=False)
            fold = self._without(leave_gaps(drawn, self.catalogue.lag))
            if _has_every_split(fold) and _trained(fold) == _trained(stretches):
                return fold
        raise UserError(f"nothing can be held out, as the same pictures or clips recur throughout. {BY_STIMULUS}")

    def _without(self, stretches: Fold, further: Collection[Hashable] = ()) -> Fold:
        """Cut each held-out stimulus out of the earlier splits, and the ``further`` keys out of training."""
        held_out: set[Hashable] = set()
        for later, earlier in (("test", "val"), ("val", "train")):
            held_out |= {key for s in stretches if s.split == later for key in self._identities.shown(s)}
            held_out |= set(further) if earlier == "train" else set()
            stretches = [
                piece
                for s in stretches
                for piece in (without_scans(s, self._identities.scans_with(held_out, s)) if s.split == earlier else [s])
            ]
        return stretches

    def _can_cut(self, stretches: Fold) -> bool:
        return self._is_runs and not any(stretch.source.group for stretch in stretches)

    def _moved(self, split: Split, spans: Sequence[FilmSpan], stretches: Fold) -> Fold:
        """Move some film time from training to ``split``. Viewers' cuts differ a little, and training gives way."""
        moved = leave_gaps(move_to(split, spans, stretches), self.catalogue.lag)
        return self._without(moved, {key for s in moved if s.split == split for key in self._identities.recorded(s)})

    def _cut(self, split: Split, subjects: set[str], stretches: Fold) -> Fold:
        """Move the end of these subjects' training time to ``split``, for all viewers of the same film."""
        n_before = sum(stretch.n_scans for stretch in stretches if stretch.split == split)
        seconds = {subject: Timeline(_training(stretches, subject)).seconds for subject in subjects}
        # The cut of whoever saw most of a film usually serves its other viewers too.
        for subject in sorted(subjects if self._can_cut(stretches) else (), key=lambda name: (-seconds[name], name)):
            if subject not in _lacking(split, stretches):
                continue
            timeline = Timeline(_training(stretches, subject))
            boundaries = timeline.boundaries([stretch for stretch in stretches if stretch.split == "train"])
            boundaries = boundaries[boundaries >= timeline.seconds / 2]
            distances = np.abs(boundaries - (1 - CUT_SHARES[split]) * timeline.seconds)
            starts = boundaries[np.argsort(distances, kind="stable")[:MAX_TRIES]]
            cuts = (self._moved(split, timeline.between(start, timeline.seconds), stretches) for start in starts)
            stretches = next((cut for cut in cuts if _is_usable(split, subject, stretches, cut)), stretches)
        words = "validation" if split == "val" else split
        n_moved = sum(stretch.n_scans for stretch in stretches if stretch.split == split) - n_before
        self.left_out[f"scans cut from the end of the training time for {words}"] = n_moved
        self.left_out[
            f"subjects with no {words} data, because their training time is too short to cut or shows the same "
            f"pictures throughout (add runs, or declare {split} rows)"
        ] = len(subjects & _lacking(split, stretches))
        return stretches

    def _recordings(self, fold: Fold, names: Sequence[str]) -> list[Recording]:
        """Record a fold's stretches. What only planning needs stays with the whole recordings."""
        splits = defaultdict(set)
        for stretch in fold:
            splits[stretch.film].add(stretch.split)
        for_planning = {"scan_keys": (), "screenings": (), "acquisition": None, "is_drawn": False}
        recordings = []
        for stretch, name in zip(fold, names, strict=True):
            keys = self._identities.stored(stretch, is_divided=bool(stretch.film) and len(splits[stretch.film]) > 1)
            recordings.append(
                stretch.as_recording(
                    name, keys=tuple(keys), group=self._identities.group(stretch.source), **for_planning
                )
            )
        return recordings


def _declared(stretch: Stretch, is_test: bool) -> Stretch:
    return replace(stretch, split="test" if is_test else "train", source=replace(stretch.source, is_drawn=False))


def _training(stretches: Fold, subject: str) -> Fold:
    return [s for s in stretches if s.subject == subject and s.split == "train" and s.source.shots]


def _subjects_in(split: Split, stretches: Fold) -> set[str]:
    return {stretch.subject for stretch in stretches if stretch.split == split and stretch.n_shown}


def _trained(stretches: Fold) -> set[str]:
    return _subjects_in("train", stretches)


def _lacking(split: Split, stretches: Fold) -> set[str]:
    """Find the subjects who have labelled training time and nothing labelled in ``split``."""
    return _trained(stretches) - _subjects_in(split, stretches)


def _has_every_split(stretches: Fold) -> bool:
    return all(_subjects_in(split, stretches) for split in SPLITS)


def _is_usable(split: Split, subject: str, before: Fold, after: Fold) -> bool:
    """Check that the held-out time can be scored, and that everyone keeps a fair part of their training time."""
    held_out = [stretch for stretch in after if stretch.subject == subject and stretch.split == split]
    if sum(s.n_scans for s in held_out) < MIN_STRETCH_SCANS or sum(s.n_shown for s in held_out) < MIN_SHOTS:
        return False
    for viewer in {stretch.subject for stretch in before}:
        n_before, n_after = (sum(s.n_shown for s in _training(stretches, viewer)) for stretches in (before, after))
        if n_after < n_before and n_after < max(MIN_SHOTS, n_before / 4):
            return False
    return True


def _check_fold(fold: Fold, to_train: set[str], place: str) -> None:
    if not _subjects_in("test", fold):
        raise UserError(f"nothing is shown in the test part of {place}. Give fewer folds.")
    if untrained := to_train - _trained(fold):
        raise UserError(
            f"{place} leaves subject {min(untrained)!r} nothing to train on: they have too little data, or the "
            "pictures or clips of its test part recur throughout. Add data, leave that subject out or, to decode "
            "people by others' data, pass --fold_by subject."
        )
    if not _subjects_in("val", fold):
        raise UserError(
            f"{place} has too little training data or too few groups to hold out any for validation, or the same "
            "pictures or clips throughout. Add data, or give more folds so that each tests less."
        )


def _fold_names(fold: Fold, whole: Fold, scheme: Scheme) -> list[str]:
    """Name a fold's runs. Those in its test split are named alike for all viewers, and unlike other folds'."""
    names, runs = stretch_names(fold), defaultdict(set)
    for stretch in whole:
        runs[stretch.film, stretch.subject].add(stretch.source.source_run)
    # One name would make a subject's two runs repeats, which must have the very same shots.
    keep_run_names = {film for (film, _), run_names in runs.items() if len(run_names) > 1}
    for index, stretch in enumerate(fold):
        source, start = stretch.source, stretch.film_time(stretch.first)
        if stretch.split == "test":
            run = source.source_run if stretch.film in keep_run_names else stretch.film
            names[index] = timed_name(run, start) if scheme == "time" or source.name != source.source_run else run
        elif stretch.film_shift and names[index] != source.name:
            # On another clock than the test stretches', a name could be the same as one of theirs.
            names[index] = timed_name(source.source_run, start)
    return names
