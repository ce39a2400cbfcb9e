"""Putting the rows of a manifest of runs in their splits: as declared, drawn by run, or cut in time."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

from fmri_decode.errors import UserError
from fmri_decode.importers.bold import MIN_SCANS
from fmri_decode.importers.film_time import with_films
from fmri_decode.importers.holdout import cut_from_training, subjects_with_runs_to_spare, subjects_without
from fmri_decode.importers.run_files import RunFile, RunFiles
from fmri_decode.importers.splits import Candidate, assign_splits, linked_groups
from fmri_decode.importers.stretches import GAP_SECONDS, Stretch, leave_gaps
from fmri_decode.store import Split

SPLIT_WORDS: dict[Split, str] = {"val": "validation", "test": "test"}


class RunSplitter:
    """Places the stretches of ``runs``, one to a row, and keeps ``notes`` of what was decided for the user."""

    def __init__(self, files: RunFiles, runs: Sequence[RunFile], declared: Sequence[Split | None]) -> None:
        self.files, self.runs, self.declared = files, runs, declared
        self.notes: list[str] = []

    def split(self, stretches: Sequence[Stretch], seed: int) -> list[Stretch]:
        n_scans = sum(stretch.n_scans for stretch in stretches)
        stretches = self._with_films(self._leave_gaps(self._with_acquisitions(stretches)))
        training = [(s.subject, s.acquisition) for s in stretches if s.split == "train" and s.source.shots]
        well_supplied = subjects_with_runs_to_spare(training)
        stretches = self._leave_gaps(self._draw(stretches, seed, draw_val=bool(well_supplied)))

        lacking_val = subjects_without("val", stretches)
        if "val" in self.declared:
            lacking_val -= well_supplied
        if None in self.declared:
            stretches = self._cut("test", lacking_val & subjects_without("test", stretches), stretches)
        stretches = self._cut("val", lacking_val, stretches)

        if n_left_out := n_scans - sum(stretch.n_scans for stretch in stretches):
            self.notes.append(
                f"scans left out to keep the splits {GAP_SECONDS:g} s apart, with no shot in two of them: {n_left_out}"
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

    def _with_acquisitions(self, stretches: Sequence[Stretch]) -> list[Stretch]:
        """A file under another mask, or a copy under another name, is the same acquisition."""
        groups = linked_groups([(run.file, run.bold.signal) for run in self.runs])
        acquisitions = {index: number for number, group in enumerate(groups) for index in group}
        return [replace(stretch, acquisition=acquisitions[stretch.index]) for stretch in stretches]

    def _with_films(self, stretches: Sequence[Stretch]) -> list[Stretch]:
        """Unlabelled stretches get no film, so nothing is cut from them."""
        labelled = [stretch for stretch in stretches if stretch.source.shots]
        links: list[list[Hashable]] = []
        for stretch in labelled:
            run = self.runs[stretch.index]
            links.append([run.file, *run.bold.scan_keys, *([] if run.video is None else [run.video])])
        by_row = {stretch.index: stretch for stretch in with_films(labelled, links)}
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

    def _draw(self, stretches: Sequence[Stretch], seed: int, draw_val: bool) -> list[Stretch]:
        candidates = []
        for stretch in stretches:
            run, declared = self.runs[stretch.index], self.declared[stretch.index]
            exclusive = self.files.exclusive(run, stretch)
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
