"""This module stores runs as continuous scans, divided into shots and splits."""

from collections.abc import Sequence

from fmri_decode.errors import UserError, located
from fmri_decode.importers.bold_runs import BoldRun
from fmri_decode.importers.events import Event
from fmri_decode.importers.run_files import RunFile, RunFiles
from fmri_decode.importers.run_options import RunOptions
from fmri_decode.importers.run_rows import stretch_of
from fmri_decode.importers.run_splits import RunSplitter
from fmri_decode.importers.stretches import Stretch, stretch_names, without_scans
from fmri_decode.io.progress import progress
from fmri_decode.store import BLANK, Recording, Split


def add_continuous_runs(
    files: RunFiles,
    bolds: Sequence[BoldRun],
    events: Sequence[Sequence[Event]],
    declared: Sequence[Split | None],
    options: RunOptions,
) -> list[str]:
    """Label, split, clean and write the runs, and return the notes for the user."""
    runs, stretches = [], []
    for index, bold in enumerate(progress(bolds, "Finding shots", "run")):
        with located(bold.row):
            runs.append(files.labelled(bold, events[index]))
            stretches.append(stretch_of(index, runs[-1], declared[index] or "train"))
    splitter = RunSplitter(files, runs, declared)
    stretches = splitter.unsplit(stretches) if options.whole else splitter.split(stretches, options.seed)
    stretches = [piece for stretch in stretches for piece in without_scans(stretch, runs[stretch.index].is_cut)]
    n_cut = sum(int(run.is_cut.sum()) for run in runs)
    files.counts["scans cut out, in long gaps or in film that no event labels"] += n_cut
    files.divided_videos |= {video for s in stretches if not s.is_whole for video in runs[s.index].videos}
    recordings: dict[tuple[str, str], Recording] = {}
    for stretch, name in zip(progress(stretches, "Cleaning", "run"), stretch_names(stretches), strict=True):
        run = runs[stretch.index]
        with located(run.row):
            if (stretch.subject, name) in recordings:
                raise UserError(f"a stretch and another run would both be named {name!r}. Rename that run.")
            recordings[stretch.subject, name] = files.add(run, stretch, name)
    files.writer.recordings = list(recordings.values())
    _log_shots(files, runs, stretches)
    return splitter.notes


def _log_shots(files: RunFiles, runs: Sequence[RunFile], stretches: Sequence[Stretch]) -> None:
    splits = {(id(runs[s.index].log), shot): s.split for s in stretches for shot in s.source_shots if shot.n_scans}
    for run in runs:
        run.log.events = run.log.events or [
            (
                shot.onset,
                shot.onset + shot.duration,
                files.writer.stimuli[shot.stimulus].name,
                splits.get((id(run.log), shot)),
            )
            for shot in run.recording.shots
            if shot.stimulus != BLANK
        ]
