"""`prepare bids` imports a BIDS study's preprocessed runs as it would a manifest that listed them."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fmri_decode.errors import UserError, located, some_of
from fmri_decode.importers.bids import study as bids
from fmri_decode.importers.bids.study import BidsRun
from fmri_decode.importers.events.row_filter import RowFilter
from fmri_decode.importers.manifest.run_options import RunOptions
from fmri_decode.importers.manifest.runs import Study, import_runs
from fmri_decode.io.bids_names import RUN_ENTITIES, parse_name
from fmri_decode.io.datalad import require_content
from fmri_decode.io.progress import progress
from fmri_decode.io.scans.masks import Mask, intersection
from fmri_decode.io.scans.surfaces import hemisphere_files
from fmri_decode.io.table import Row, column_name, read_table, read_text

PREFIXES = {"subject": "sub-", "session": "ses-", "task": "task-"}


def prepare_bids(
    root: Path,
    out: Path | None,
    *,
    task: Sequence[str] = (),
    subjects: Sequence[str] = (),
    sessions: Sequence[str] = (),
    derivatives: Path | None = None,
    space: str | None = None,
    mask: Path | None = None,
    video: Path | None = None,
    video_onset: float | None = None,
    **options: Any,
) -> list[str]:
    """Import the study at ``root`` as `import_runs` does. docs/bids.md describes the options, with `RunOptions`'s."""
    run_options = RunOptions(**options)
    root = Path(os.path.abspath(root))
    if not any(root.glob("sub-*")) and not (root / "derivatives").is_dir():
        raise UserError(f"{root} is no BIDS folder: it has no sub-* folders. Give the study's root.")
    if derivatives and not derivatives.is_dir() and (root / derivatives).is_dir():
        derivatives = root / derivatives
    derivatives = Path(os.path.abspath(derivatives or bids.find_derivatives(root)))
    present = [folder.name[4:] for folder in sorted(derivatives.glob("sub-*")) if folder.is_dir()]
    is_aroma = (run_options.confounds or "").startswith("ica_aroma")
    if not (files := bids.bold_files(derivatives, _chosen("subject", subjects, present), is_aroma)):
        remedy = bids.passed_over(derivatives) or " Check --derivatives."
        wanted_runs = "BOLD runs from ICA-AROMA" if is_aroma else "BOLD runs"
        raise UserError(f"{derivatives} has no {wanted_runs}.{remedy}")
    for entity, wanted in (("session", sessions), ("task", task)):
        labels = [parse_name(file.name).entities.get(entity, "") for file in files]
        chosen = _chosen(entity, wanted, labels)
        files = [file for file, label in zip(files, labels, strict=True) if label in chosen]
    space_name, in_space, other_spaces = bids.in_one_space(files, space)
    runs, notes = _labelled(bids.with_companions(in_space, root, derivatives), has_video=bool(video))
    if not task:
        _check_one_experiment(runs, run_options)
    needed = [run.confounds for run in runs if run_options.confounds != "none"] + [r.mask for r in runs if not mask]
    if out:
        require_content([*(file for run in runs for file in hemisphere_files(run.bold)), *filter(None, needed)])

    asked = {"subject": subjects, "session": sessions, "task": task}
    _check_all_found(runs, asked, space_name)
    notes += _unprocessed_notes(root, runs, asked)
    if other_spaces:
        notes.append(f"the runs were read in {space_name}; --space can choose {', '.join(other_spaces)}")
    if derivatives == root and not any(run["desc"] or run["space"] for run in runs):
        notes.append("this is the raw BOLD, which is not corrected for motion or aligned between runs")
    masks = _masks(runs, mask, notes) if out and not run_options.flat_map else {}
    rows, run_options = _rows(runs, run_options, video, video_onset)
    settings = {"importer": "bids", "study": root.name, "derivatives": derivatives.name, "space": space_name}
    settings_with_tasks = settings | {"tasks": sorted({run["task"] for run in runs})}
    return import_runs(Study(rows, settings_with_tasks, notes, masks), out, run_options)


def _chosen(entity: str, wanted: Sequence[str], labels: Sequence[str]) -> list[str]:
    """Give the ``labels`` that an option names, with or without `sub-` and its like, or all if it names none."""
    present, chosen = sorted(set(labels)), []
    for name in wanted:
        label = name.removeprefix(PREFIXES[entity])
        alike = [other for other in present if RowFilter.parse("", [f"label={label}"]).matches({"label": other})]
        if not alike:
            raise UserError(f"the study has no preprocessed {entity} {name!r}. It has {some_of(present) or 'none'}.")
        chosen += [label] if label in present else alike
    return chosen or present


def _labelled(runs: Sequence[BidsRun], has_video: bool) -> tuple[list[BidsRun], list[str]]:
    """Leave out the runs that have no events, such as those at rest, unless a film labels them."""
    require_content(run.events for run in runs if run.events)
    # Studies often give a run with no events a file that has only its header.
    runs = [
        run if run.events and len(read_text(run.events).strip().splitlines()) > 1 else replace(run, events=None)
        for run in runs
    ]
    kept = [run for run in runs if run.events or has_video]
    if not kept:
        raise UserError(
            f"no run has events, such as {runs[0].bold.name}. Check ROOT and --task, or give the film as --video."
        )
    skipped = [run.bold.name for run in runs if not (run.events or has_video)]
    notes = [f"runs with no events, left out: {len(skipped)} ({some_of(skipped)})"] if skipped else []
    return kept, notes


def _check_one_experiment(runs: Sequence[BidsRun], options: RunOptions) -> None:
    """Refuse to mix tasks unasked, as a localiser with the main task, unless all name their stimuli."""
    run_of_task = {run["task"]: run for run in runs}
    column = column_name(options.stimulus_column or "stim_file")

    def names_stimuli(events: Path | None) -> bool:
        rows = read_table(events, ["onset"], [column], allow_empty=True, allow_alike=True) if events else []
        return any(row[column] for row in rows)

    if len(run_of_task) > 1 and not all(names_stimuli(run.events) for run in run_of_task.values()):
        raise UserError(f"the study has the tasks {', '.join(sorted(run_of_task))}. Choose one or more with --task.")


def _unprocessed_notes(root: Path, runs: Sequence[BidsRun], asked: Mapping[str, Sequence[str]]) -> list[str]:
    """Count the runs that have events and were not imported, among the labels ``asked`` for each entity."""
    imported, used = {run.name.run for run in runs}, {run.events.name for run in runs if run.events}
    names = [
        file.name for folder in ("func", "ses-*/func") for file in sorted(root.glob(f"sub-*/{folder}/*events.tsv"))
    ]
    wanted = {entity: {run[entity] for run in runs} for entity in asked if asked[entity] or entity == "task"}
    absent = []
    for name in names:
        parsed = parse_name(name)
        is_wanted = all(parsed.entities.get(entity, "") in labels for entity, labels in wanted.items())
        # A file with no run's number may serve all the runs of its session.
        if is_wanted and parsed.run not in imported and name not in used:
            absent.append(name)
    if not absent:
        return []
    return [
        f"runs that have events but no preprocessed BOLD in this space, left out: {len(absent)} ({some_of(absent)})"
    ]


def _check_all_found(runs: Sequence[BidsRun], asked: Mapping[str, Sequence[str]], space: str) -> None:
    for entity, labels in asked.items():
        with located(f"among the runs in {space} that have events"):
            _chosen(entity, labels, [run[entity] for run in runs])


def _masks(runs: Sequence[BidsRun], given: Path | None, notes: list[str]) -> dict[str, Mask]:
    """Give each subject the mask that was asked for, or else the intersection of their runs' masks."""
    by_subject = defaultdict(list)
    for run in runs:
        by_subject[run["subject"]].append(run)
    masks = {}
    for subject, subject_runs in progress(by_subject.items(), "Reading masks", "subject"):
        if given:
            masks[subject] = Mask.read(_filled_in("--mask", given, subject_runs[0]))
        elif paths := [run.mask for run in subject_runs if run.mask]:
            masks[subject] = intersection(paths)
        elif bids.is_volume(subject_runs[0].bold):
            notes.append(f"subject {subject} has no brain mask, so every voxel is kept; see --mask")
    return masks


def _rows(
    runs: Sequence[BidsRun], options: RunOptions, video: Path | None, video_onset: float | None
) -> tuple[list[Row], RunOptions]:
    """Write each run as a manifest's row. A `--test` of whole runs moves from the options into their splits."""
    test = options.events.test
    names_runs = bool(test) and test.values.keys() <= {"session", "task", "run"}
    rows = []
    for run in runs:
        name = "_".join(f"{PREFIXES.get(key, f'{key}-')}{run[key]}" for key in RUN_ENTITIES[1:] if run[key])
        files = {"bold": run.bold, "raw": run.raw, "events": run.events, "confounds": run.confounds}
        cells = {"subject": run["subject"], "run": name or "run", "session": run["session"]}
        cells |= {column: str(file or "") for column, file in files.items()}
        if video:
            onset = "" if video_onset is None else str(video_onset)
            cells |= {"video": str(_filled_in("--video", video, run)), "video_onset": onset}
        if names_runs:
            cells["split"] = "test" if test.matches({entity: run[entity] for entity in test.values}) else "train"
        rows.append(Row(run.bold, 0, cells, {}))
    if names_runs and not any(row["split"] == "test" for row in rows):
        raise UserError(f"{test} matches no run. They are {some_of([row['run'] for row in rows])}.")
    return rows, replace(options, test=()) if names_runs else options


def _filled_in(option: str, pattern: Path, run: BidsRun) -> Path:
    """Put a run's labels in the place of `{subject}`, `{session}`, `{task}` and `{run}`. `{run:02}` has two digits."""
    fields = r"\{(subject|session|task|run)(?::0(\d))?\}"
    path = Path(os.path.abspath(re.sub(fields, lambda field: run[field[1]].zfill(int(field[2] or 0)), str(pattern))))
    require_content([path])
    if not path.is_file():
        raise UserError(f"{option} names {path} for {run.bold.name}, which does not exist.")
    return path
