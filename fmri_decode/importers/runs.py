"""`prepare runs` imports continuous BOLD with BIDS events or the film that was shown."""

import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from fmri_decode.errors import located
from fmri_decode.importers.bold_runs import BoldRuns
from fmri_decode.importers.caption_file import read_caption_file
from fmri_decode.importers.continuous import add_continuous_runs
from fmri_decode.importers.designs import choose_kind
from fmri_decode.importers.event_files import EventFiles
from fmri_decode.importers.event_stimuli import EventStimuli
from fmri_decode.importers.glm.trials import add_estimated_trials
from fmri_decode.importers.manifest import ignored_column_notes, read_manifest, split_notes
from fmri_decode.importers.masks import Mask
from fmri_decode.importers.orientation import transposed_runs, transposition_notes
from fmri_decode.importers.run_files import RunFiles
from fmri_decode.importers.run_options import RunOptions
from fmri_decode.importers.run_rows import FILE_COLUMNS, check_rows, declared_splits
from fmri_decode.importers.stimulus_folders import find_stimulus_files
from fmri_decode.io.progress import progress
from fmri_decode.io.table import Row
from fmri_decode.store import create_store


@dataclass(frozen=True)
class Study:
    """A study lists the runs to import, as ``rows`` of a manifest, with the ``settings`` and ``notes`` of its source.

    ``masks`` are by subject, for rows that name none.
    """

    rows: Sequence[Row]
    settings: dict[str, Any]
    notes: list[str]
    masks: Mapping[str, Mask] = field(default_factory=dict)


def prepare_runs(manifest: Path, out: Path, **options: Any) -> None:
    """Import a manifest of runs. The ``options`` are those of `RunOptions`."""
    run_options = RunOptions(**options)
    optional = ["events", "video", "video_onset", "confounds", "tr", "start", "stop"]
    rows = [_with_session(row) for row in read_manifest(manifest, ["run", "bold"], optional)]
    settings = {"importer": "runs", "manifest": manifest.name}
    import_runs(Study(rows, settings, ignored_column_notes(rows)), out, run_options)


def import_runs(study: Study, out: Path, options: RunOptions) -> None:
    """Write the store ``out``. All that can be checked without the scans is checked before the first is read."""
    rows, is_manifest = study.rows, study.settings["importer"] == "runs"
    check_rows(rows)
    declared = declared_splits(rows, options.whole)
    caption_file = read_caption_file(options.captions) if options.captions else None
    event_files = EventFiles(options.events)
    events = [event_files.of(row) for row in progress(rows, "Reading events", "run")]
    named_files = find_stimulus_files(list(zip(rows, events, strict=True)), options)
    transposed, counts = transposed_runs(rows, events), Counter[str]()
    with create_store(out, study.settings | options.settings, overwrite=options.overwrite) as writer:
        writer.work.add_sources(*{row.file for row in rows})
        writer.work.add_sources(*(row.path(column) for row in rows for column in FILE_COLUMNS if row[column]))
        bolds, runs = BoldRuns(writer, rows, options, study.masks, transposed, counts), []
        stimuli = EventStimuli(writer, events, named_files, caption_file, event_files.stimulus_column)
        for row in progress(rows, "Importing", "run"):
            with located(row):
                runs.append(bolds.read(row))
        kind, notes = choose_kind(runs, events, options, stimuli.has_films, is_manifest)
        writer.settings["confounds"] = bolds.strategy
        if start_time := statistics.mode(run.timing.start_time for run in runs):
            writer.settings["start_time"] = start_time
        if kind == "trials":
            writer.settings |= {"lag": None, "as": kind}
            notes += add_estimated_trials(bolds, stimuli, runs, events, declared, options)
        else:
            notes += add_continuous_runs(RunFiles(bolds, stimuli, options.lag), runs, events, declared, options)
        if not options.whole:
            notes = split_notes(writer.recordings, None in declared and not options.test) + notes
        writer.notes = study.notes + transposition_notes(transposed, "time") + notes + event_files.notes()
        writer.notes += [f"{what}: {count}" for what, count in counts.items() if count] + stimuli.finish()


def _with_session(row: Row) -> Row:
    """Take up a `session` column. Unlike the others, one that is only spelt like it is not refused."""
    ignored = dict(row.ignored)
    return replace(row, cells=row.cells | {"session": ignored.pop("session", "")}, ignored=ignored)
