"""`prepare runs` imports continuous BOLD with BIDS events or the film that was shown."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from fmri_decode.errors import located
from fmri_decode.importers.events.files import EventFiles
from fmri_decode.importers.events.stimuli import EventStimuli
from fmri_decode.importers.events.timeline import Event, one_at_a_time, without_repeated_rows
from fmri_decode.importers.manifest.bold_runs import BoldRun, BoldRuns
from fmri_decode.importers.manifest.continuous import add_continuous_runs
from fmri_decode.importers.manifest.designs import choose_kind
from fmri_decode.importers.manifest.estimated_trials import add_estimated_trials
from fmri_decode.importers.manifest.hold_out import add_hold_out
from fmri_decode.importers.manifest.orientation import transposed_runs, transposition_notes
from fmri_decode.importers.manifest.rows import ignored_column_notes, read_manifest
from fmri_decode.importers.manifest.run_options import RunOptions
from fmri_decode.importers.manifest.run_rows import FILE_COLUMNS, check_rows, declared_splits
from fmri_decode.importers.stimuli.caption_file import read_caption_file
from fmri_decode.importers.stimuli.folders import find_stimulus_files
from fmri_decode.io.progress import progress
from fmri_decode.io.scans.masks import Mask
from fmri_decode.io.table import Row
from fmri_decode.store import Recording, create_store


@dataclass(frozen=True)
class Study:
    """A study lists the runs to import, as ``rows`` of a manifest, with the ``settings`` and ``notes`` of its source.

    ``masks`` are by subject, for rows that name none.
    """

    rows: Sequence[Row]
    settings: dict[str, Any]
    notes: list[str]
    masks: Mapping[str, Mask] = field(default_factory=dict)


def prepare_runs(manifest: Path, out: Path | None, **options: Any) -> list[str]:
    """Import a manifest of runs as `import_runs` does. The ``options`` are those of `RunOptions`."""
    run_options = RunOptions(**options)
    optional = ["events", "video", "video_onset", "confounds", "tr", "start", "stop"]
    rows = [_with_session(row) for row in read_manifest(manifest, ["run", "bold"], optional)]
    settings = {"importer": "runs", "manifest": manifest.name}
    return import_runs(Study(rows, settings, ignored_column_notes(rows)), out, run_options)


def import_runs(study: Study, out: Path | None, options: RunOptions) -> list[str]:
    """Write the store ``out``, if one is named, and say how the events were read.

    All that can be checked without the scans is checked before the first is read.
    """
    rows = study.rows
    if out:
        check_rows(rows)
    declared = declared_splits(rows, options.for_folds)
    caption_file = read_caption_file(options.captions) if options.captions else None
    event_files = EventFiles(options.events)
    events = event_files.of(rows)
    named_files = find_stimulus_files(list(zip(rows, events, strict=True)), options)
    reading = event_files.reading(bool(named_files))
    if out is None:
        for own in (own for row, own in zip(rows, events, strict=True) if not row["video"]):
            one_at_a_time(without_repeated_rows([event for event in own if event.is_kept]), Counter())
        n_subjects = len({row["subject"] for row in rows})
        return [f"runs: {len(rows)}, subjects: {n_subjects}", *reading, *study.notes, *event_files.notes()]
    transposed, counts = transposed_runs(rows, events), Counter[str]()
    with create_store(out, study.settings | options.settings, overwrite=options.overwrite) as writer:
        writer.work.add_sources(*{row.file for row in rows})
        writer.work.add_sources(*(row.path(column) for row in rows for column in FILE_COLUMNS if row[column]))
        bolds, runs = BoldRuns(writer, rows, options, study.masks, transposed, counts), []
        stimuli = EventStimuli(writer, events, named_files, caption_file, event_files.stimulus_column)
        for row in progress(rows, "Importing", "run"):
            with located(row):
                runs.append(bolds.read(row))
        kind, notes = choose_kind(runs, events, options, stimuli.has_films)
        writer.settings["confounds"] = bolds.strategy
        if start_time := statistics.mode(run.timing.start_time for run in runs):
            writer.settings["start_time"] = start_time
        if kind == "trials":
            writer.settings |= {"lag": None, "as": kind}
            whole, hrf_notes = add_estimated_trials(bolds, stimuli, runs, events, declared, options)
            notes += hrf_notes
        else:
            whole = add_continuous_runs(bolds, stimuli, runs, events, declared, options)
        of_stimuli = stimuli.finish()
        notes[:0] = add_hold_out(writer, whole, options.seed, options.cross_decode, options.for_folds)
        _log_splits(runs, writer.recordings)
        if kind == "runs":
            _log_rejected(runs, events)
        notes = study.notes + transposition_notes(transposed, "time") + notes + event_files.notes()
        writer.notes[:0] = reading + notes
        writer.notes += [f"{what}: {count}" for what, count in counts.items() if count] + of_stimuli
    return reading


def _log_splits(runs: Sequence[BoldRun], recordings: Sequence[Recording]) -> None:
    """Give each event in the runs' logs the split of the recording that holds it."""
    by_row = defaultdict(list)
    for recording in recordings:
        by_row[recording.place].append(recording)
    for run in runs:
        splits: dict[float, str] = {}
        for r in by_row[str(run.row)]:
            start = r.presentation.onset if r.presentation else r.source_offset * run.timing.tr
            splits |= {round(start + shot.onset, 3): r.split for shot in r.shots if shot.n_scans}
        run.log.events = [(on, end, name, splits.get(round(on, 3), split)) for on, end, name, split in run.log.events]


def _log_rejected(runs: Sequence[BoldRun], events: Sequence[Sequence[Event]]) -> None:
    """Add to the runs' logs, with no split, the events that `--keep` rejected. Stretches of a file share one log."""
    for run, own in {id(run.log): (run, own) for run, own in zip(runs, events, strict=True)}.values():
        run.log.events += [(event.onset, event.end, event.name, None) for event in own if not event.is_kept]


def _with_session(row: Row) -> Row:
    """Take up a `session` column. Unlike the others, one that is only spelt like it is not refused."""
    ignored = dict(row.ignored)
    return replace(row, cells=row.cells | {"session": ignored.pop("session", "")}, ignored=ignored)
