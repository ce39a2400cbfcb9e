"""This module decides whether a study is stored as continuous runs or as single trials, as `--as auto` does."""

import itertools
import statistics
from collections.abc import Sequence

from fmri_decode.errors import UserError
from fmri_decode.importers.events.timeline import JITTER_SECONDS, Event, joined_blocks
from fmri_decode.importers.manifest.bold_runs import BoldRun
from fmri_decode.importers.manifest.run_options import RunOptions
from fmri_decode.store import Kind

MIN_TRIALS = 20
BRIEF_SECONDS = 5.0
MAX_PICTURE_SECONDS = 12.0
# A shorter lag says that the scans were shifted already, which leaves no HRF to fit.
MIN_LAG_FOR_HRF = 2.0


def choose_kind(
    runs: Sequence[BoldRun], events: Sequence[Sequence[Event]], options: RunOptions, has_films: bool
) -> tuple[Kind, list[str]]:
    """Give the kind to store, and the notes that say why."""
    obstacle = _obstacle_to_trials(runs, options, has_films)
    if options.kind == "trials" and obstacle:
        raise UserError(f"--as trials is not possible, as {obstacle}. Use --as runs.")
    if options.kind == "runs" and options.test:
        raise UserError(f"{options.events.test} chooses single events, which needs --as trials.")
    if options.kind != "auto":
        return options.kind, []
    if options.test:
        if obstacle:
            raise UserError(f"{options.events.test} chooses single trials, which is not possible, as {obstacle}.")
        return "trials", ["stored as trials, with one estimated response for each event, as --test chooses events"]
    if not obstacle and (reason := _reason_for_trials(runs, events)):
        return "trials", [f"stored as trials, with one estimated response for each event, as {reason}; see --as"]
    reason = obstacle or "the stimuli are not brief and separate"
    return "runs", [f"stored as continuous runs, as {reason}; see --as"]


def _obstacle_to_trials(runs: Sequence[BoldRun], options: RunOptions, has_films: bool) -> str | None:
    if has_films or any(run.row["video"] for run in runs):
        return "the runs show a film"
    if unlabelled := next((run for run in runs if not run.row["events"]), None):
        return f"{unlabelled.row} has no events"
    if options.lag < MIN_LAG_FOR_HRF:
        return f"--lag {options.lag:g} says that the scans or the events have been shifted for the response already"
    return None


def _reason_for_trials(runs: Sequence[BoldRun], events: Sequence[Sequence[Event]]) -> str | None:
    shots, gaps = [], []
    for run, run_events in zip(runs, events, strict=True):
        tr = run.timing.tr
        blocks = joined_blocks([event for event in run_events if event.is_kept], tr)
        shots += blocks
        gaps += [later.onset - earlier.end for earlier, later in itertools.pairwise(blocks)]
    if len(shots) < MIN_TRIALS or not gaps:
        return None
    seconds = statistics.median(event.duration for event in shots)
    if seconds <= BRIEF_SECONDS and statistics.median(gaps) > JITTER_SECONDS:
        return f"the stimuli are brief ({seconds:.2g} s) and separate"
    if seconds <= MAX_PICTURE_SECONDS and all(event.stimulus for event in shots):
        return f"each stimulus has its own name and lasts only {seconds:.2g} s"
    return None
