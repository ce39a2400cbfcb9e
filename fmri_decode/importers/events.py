"""BIDS events to shots that tile a run."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fmri_decode.errors import UserError, located
from fmri_decode.importers.table import Row, read_table
from fmri_decode.store import BLANK, Shot
from fmri_decode.timeline import scans_per_shot

# Presentation logs jitter by a screen refresh or two.
JITTER_SECONDS = 0.05

Span = tuple[float, float, int]
"""Onset and end in seconds, and a stimulus index."""


@dataclass(frozen=True)
class Event:
    onset: float
    end: float
    caption: str
    row: Row


def events_extent(path: Path) -> tuple[float, float]:
    """Return the last onset and the last end of a file's events, in seconds."""
    events = read_events(path, math.inf)
    return max((event.onset for event in events), default=0), max((event.end for event in events), default=0)


def read_events(path: Path, run_seconds: float) -> list[Event]:
    """Events in order of onset. They must not overlap, and must start within the run."""
    events = []
    for row in read_table(path, ["onset", "duration"], ["caption", "trial_type", "stim_file"]):
        with located(row):
            onset, duration = row.number("onset"), row.number("duration")
            if duration < 0:
                raise UserError(f"the duration is {duration:g}. It cannot be negative.")
            if onset >= run_seconds or duration > 2 * run_seconds:
                raise UserError(
                    f"the event from {onset:g} s to {onset + duration:g} s passes the run's end at "
                    f"{run_seconds:g} s. Check the TR, that times are in seconds, and that these events "
                    "belong to this run."
                )
            events.append(Event(onset, onset + duration, row.caption("caption") or row.caption("trial_type"), row))
    events.sort(key=lambda event: (event.onset, event.end))
    latest = None
    for event in events:
        if latest and event.onset < latest.end - JITTER_SECONDS:
            raise UserError(
                f"{event.row}: the event at {event.onset:g} s overlaps the one on line {latest.row.line}, "
                f"which lasts until {latest.end:g} s. Each event is a shot: keep only the rows for what "
                "was on screen, one at a time."
            )
        latest = event if latest is None or event.end > latest.end else latest
    return events


def tile_run(spans: Sequence[Span], n_scans: int, tr: float) -> tuple[Shot, ...]:
    """Shots from ordered spans, cut to the run, with blanks in the time between."""
    run_end = n_scans * tr
    edges, stimuli = [0.0], []
    for onset, end, stimulus in spans:
        onset = min(onset, run_end)
        if onset > edges[-1] + JITTER_SECONDS:
            edges.append(onset)
            stimuli.append(BLANK)
        edges.append(min(max(end, edges[-1]), run_end))
        stimuli.append(stimulus)
    if run_end > edges[-1] + JITTER_SECONDS or not stimuli:
        edges.append(run_end)
        stimuli.append(BLANK)
    edges[-1] = run_end
    counts = scans_per_shot(np.array(edges), np.array(stimuli) == BLANK, n_scans, tr)
    firsts = np.cumsum(counts) - counts
    return tuple(
        Shot(edges[i], edges[i + 1] - edges[i], int(firsts[i]), int(counts[i]), stimulus)
        for i, stimulus in enumerate(stimuli)
    )
