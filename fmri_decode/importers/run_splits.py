"""This module puts the rows of a manifest of runs in their splits: as declared, drawn by run, or cut in time."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

from fmri_decode.errors import UserError
from fmri_decode.importers.bold import MIN_SCANS
from fmri_decode.importers.film_time import with_films
from fmri_decode.importers.holdout import cut_from_training, subjects_with_runs_to_spare, subjects_without
from fmri_decode.importers.run_files import RunFile, RunFiles
from fmri_decode.importers.splits import Candidate, assign_splits, linked_groups
from fmri_decode.importers.stretches import GAP_SECONDS, Stretch, leave_gaps, without_stimuli_of
from fmri_decode.importers.viewings import ShotDescriber
from fmri_decode.store import SPLITS, Split

SPLIT_WORDS: dict[Split, str] = {"val": "validation", "test": "test"}
MAX_DRAWS = 20
BY_STIMULUS = "With --as trials and no split column, single stimuli are held out in place of runs."


class RunSplitter:
    """This puts the stretches of ``runs``, one to a row, in splits, and keeps ``notes`` of what it decided.

    It tells stimuli apart by `EventStimuli.identities`, which knows a clip by its file and not by its middle frame.
    """

    def __init__(self, files: RunFiles, runs: Sequence[RunFile], declared: Sequence[Split | None]) -> None:
        self.files, self.runs, self.declared = files, runs, declared
        self.notes: list[str] = []
        self._identities = files.stimuli.identities()

    def split(self, stretches: Sequence[Stretch], seed: int) -> list[Stretch]:
        """Give each stretch its split, and cut away what would carry a stimulus or a response into another split."""
        n_scans = sum(stretch.n_scans for stretch in stretches)
        self._allow_declared_films(stretches)
        n_showings = self._n_showings(stretches)
        stretches = self._with_acquisitions(stretches)
        stretches = self._leave_gaps(stretches)
        stretches = self._with_films(stretches)
        stretches = self._without_repeats(stretches)
        stretches = self._held_out(stretches, seed)
        if n_dropped := n_showings - self._n_showings(stretches):
            self.notes.append(f"showings left out, as their stimulus is held out or lies beside one: {n_dropped}")
        if n_left_out := n_scans - sum(stretch.n_scans for stretch in stretches):
            self.notes.append(
                f"scans left out to keep the splits {GAP_SECONDS:g} s apart, with no stimulus in two: {n_left_out}"
            )
        if new_viewers := sorted({s.subject for s in stretches if s.split == "train" and not s.source.shots}):
            self.notes.append(
                "subjects whose training time is unlabelled, who get no validation and whom `adapt` can add through "
                f"the film that they share with others: {', '.join(new_viewers)}"
            )
        return stretches

    def unsplit(self, stretches: Sequence[Stretch]) -> list[Stretch]:
        """Keep every labelled scan. An unlabelled row is left out if its file or a copy has labelled ones."""
        stretches = self._with_acquisitions(stretches)
        labelled = {stretch.acquisition for stretch in stretches if stretch.source.shots}
        return [stretch for stretch in stretches if stretch.source.shots or stretch.acquisition not in labelled]

    def _allow_declared_films(self, stretches: Sequence[Stretch]) -> None:
        """Let rows that are declared test show film that others train on. Those shots are scored apart."""
        is_test = [self.declared[stretch.index] == "test" for stretch in stretches]
        seconds = [self.files.film_keys(self.runs[stretch.index], stretch).keys() for stretch in stretches]
        trained = set().union(*(keys for keys, tested in zip(seconds, is_test, strict=True) if not tested))
        repeated = [s for s, keys, tested in zip(stretches, seconds, is_test, strict=True) if tested and trained & keys]
        self.files.retested_rows |= {stretch.index for stretch in repeated}
        if repeated:
            self.notes.append(f"test runs that show film from training, whose shots are scored apart: {len(repeated)}")

    def _n_showings(self, stretches: Sequence[Stretch]) -> int:
        return sum(shot.stimulus in self.files.stimuli.keys for stretch in stretches for shot in stretch.source_shots)

    def _without_repeats(self, stretches: Sequence[Stretch]) -> list[Stretch]:
        """Leave the other showings of the stimuli that are declared test or validation out of the earlier splits."""
        kept = self._without_held_out(stretches)
        if emptied := _trained_subjects(stretches) - _trained_subjects(kept):
            raise UserError(
                f"subject {min(emptied)!r} has nothing to train on, as nearly every stimulus is in two splits. Hold "
                f"out other runs. {BY_STIMULUS}"
            )
        return kept

    def _held_out(self, stretches: Sequence[Stretch], seed: int) -> list[Stretch]:
        """Draw whole runs where some can be spared, and otherwise cut the splits that are lacking in time."""
        training = [(s.subject, s.acquisition) for s in stretches if s.split == "train" and s.source.shots]
        well_supplied = subjects_with_runs_to_spare(training)
        placed = self._leave_gaps(self._draw(stretches, seed, draw_val=bool(well_supplied)))
        lacking_val = subjects_without("val", placed)
        if "val" in self.declared:
            lacking_val -= well_supplied
        if None in self.declared:
            placed = self._cut("test", lacking_val & subjects_without("test", placed), placed)
        placed = self._cut("val", lacking_val, placed)
        if None in self.declared and not _has_every_split(placed) and self._has_repeats(stretches):
            self.notes.clear()
            return self._draw_despite_repeats(stretches, seed)
        return placed

    def _has_repeats(self, stretches: Sequence[Stretch]) -> bool:
        """Say whether a subject saw some picture or clip in two runs."""
        shown = [(s.subject, identity) for s in stretches for identity in s.identities(self._identities)]
        return len(set(shown)) < len(shown)

    def _draw_despite_repeats(self, stretches: Sequence[Stretch], seed: int) -> list[Stretch]:
        """Draw runs as if they shared no stimuli, and leave the held-out stimuli out of the other runs."""
        for attempt in range(MAX_DRAWS):
            drawn = self._leave_gaps(self._draw(stretches, seed + attempt, draw_val=True, links_stimuli=False))
            placed = self._without_held_out(drawn)
            if _has_every_split(placed) and _trained_subjects(placed) == _trained_subjects(stretches):
                return placed
        raise UserError(f"nothing can be held out, as the same pictures or clips recur throughout. {BY_STIMULUS}")

    def _without_held_out(self, stretches: Sequence[Stretch]) -> list[Stretch]:
        without_test = without_stimuli_of("test", stretches, self._identities)
        return without_stimuli_of("val", without_test, self._identities)

    def _with_acquisitions(self, stretches: Sequence[Stretch]) -> list[Stretch]:
        """Give each stretch its acquisition, which a file under another mask and a copy under another name share."""
        groups = linked_groups([(run.file, run.bold.signal) for run in self.runs])
        acquisitions = {index: number for number, group in enumerate(groups) for index in group}
        return [replace(stretch, acquisition=acquisitions[stretch.index]) for stretch in stretches]

    def _with_films(self, stretches: Sequence[Stretch]) -> list[Stretch]:
        """Give each labelled stretch its film. Unlabelled ones get none, so nothing is cut from them."""
        labelled = [stretch for stretch in stretches if stretch.source.shots]
        links: list[list[Hashable]] = []
        for stretch in labelled:
            run = self.runs[stretch.index]
            links.append([run.file, *run.bold.scan_keys, *run.videos])
        writer = self.files.writer
        describer = ShotDescriber(writer.stimuli, writer.picture, writer.picture_keys)
        by_row = {stretch.index: stretch for stretch in with_films(labelled, links, describer)}
        return [by_row.get(stretch.index, stretch) for stretch in stretches]

    def _leave_gaps(self, stretches: Sequence[Stretch]) -> list[Stretch]:
        shortened = leave_gaps(stretches, self.files.lag, MIN_SCANS)
        kept = {stretch.index for stretch in shortened if stretch.n_shown or not stretch.source.shots}
        for stretch in stretches:
            if stretch.index not in kept:
                raise UserError(
                    f"{self.runs[stretch.index].row}: nothing is left of this {stretch.split} stretch once it is "
                    f"{GAP_SECONDS:g} s from the run's other splits and shares no shot with them. Widen it, or "
                    "delete the row."
                )
        return shortened

    def _draw(
        self, stretches: Sequence[Stretch], seed: int, draw_val: bool, links_stimuli: bool = True
    ) -> list[Stretch]:
        candidates = []
        for stretch in stretches:
            run, declared = self.runs[stretch.index], self.declared[stretch.index]
            exclusive = self.files.exclusive(run, stretch)
            if not links_stimuli:
                repeatable = stretch.identities(self._identities)
                exclusive = {key: words for key, words in exclusive.items() if key not in repeatable}
            if declared in (None, "train") and stretch.source.shots:
                # Of two viewings of one film, neither would be a fair test of the other.
                exclusive["film", stretch.film] = f"the film of run {stretch.film}"
            is_labelled = bool(stretch.source.shots)
            candidates.append(
                Candidate(stretch.subject, run.row["run"], declared, exclusive, str(run.row), is_labelled)
            )
        splits = assign_splits(candidates, seed, draw_val=draw_val)
        return [replace(stretch, split=split) for stretch, split in zip(stretches, splits, strict=True)]

    def _cut(self, split: Split, subjects: set[str], stretches: list[Stretch]) -> list[Stretch]:
        cut = cut_from_training(split, subjects, stretches, self.files.writer.stimuli, self.files.lag)
        n_before, n_after = (sum(s.n_scans for s in version if s.split == split) for version in (stretches, cut))
        if n_moved := n_after - n_before:
            self.notes.append(f"scans cut from the end of the training time for {SPLIT_WORDS[split]}: {n_moved}")
        if uncut := sorted(subjects & subjects_without(split, cut)):
            self.notes.append(
                f"subjects with no {SPLIT_WORDS[split]} data, because their training time is too short to cut or "
                f"shows the same pictures throughout (add runs, or declare {split} rows): {', '.join(uncut)}"
            )
        return cut


def _has_every_split(stretches: Sequence[Stretch]) -> bool:
    return {stretch.split for stretch in stretches if stretch.n_shown} == set(SPLITS)


def _trained_subjects(stretches: Sequence[Stretch]) -> set[str]:
    return {stretch.subject for stretch in stretches if stretch.split == "train" and stretch.n_shown}
