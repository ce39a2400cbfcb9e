"""This module arranges a run's events in time: which lie within it, which form blocks, and the shots that tile it."""

import itertools
import re
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fmri_decode.errors import UserError
from fmri_decode.io.table import Row
from fmri_decode.store import BLANK, StoredShot
from fmri_decode.store.timeline import scans_per_shot

# Presentation logs jitter by a screen refresh or two.
JITTER_SECONDS = 0.05
# A log often goes on some seconds for a closing screen. With more rows there, the TR or the unit is more likely wrong.
MAX_OVERRUN = 1.0
MAX_OVERRUN_OF_LAST = 60.0

MIN_EVENTS_IN_BLOCK = 4
MAX_GAP_IN_BLOCK = 2.0
REST = re.compile(r"rest|fix(ation)?([ _-]?cross)?|blank|null|baseline|iti|isi", re.IGNORECASE)

Span = tuple[float, float, int]
"""A span is an onset and an end in seconds, and the index of the stimulus that was shown between them."""


@dataclass(frozen=True)
class Event:
    """An event is something shown from ``onset`` to ``end``, in seconds from the first scan.

    An impulse ends at its onset.

    ``stimulus`` is the cell that names it, if any. A ``caption`` that is not ``is_described`` is only a `trial_type`.
    """

    onset: float
    end: float
    stimulus: str
    caption: str
    is_described: bool
    row: Row
    is_kept: bool = True

    @property
    def duration(self) -> float:
        """Return how long the event lasts, in seconds."""
        return self.end - self.onset

    @property
    def name(self) -> str:
        """Return the name of the event's stimulus or, if it has none, its caption."""
        return self.stimulus or self.caption


def is_rest(name: str) -> bool:
    """Say whether a name means that nothing was shown, as `rest`, `fixation` and `blank` do."""
    return bool(REST.fullmatch(name))


def within_run(events: Sequence[Event], run_seconds: float, counts: Counter[str]) -> list[Event]:
    """Drop the events that lie just outside the run, and refuse those that lie far beyond it."""
    kept = [event for event in events if event.is_kept]
    for event in kept:
        overrun = MAX_OVERRUN_OF_LAST if event is kept[-1] else MAX_OVERRUN
        if event.onset >= run_seconds + overrun or event.duration > 2 * run_seconds:
            raise UserError(
                f"{event.row}: the event from {event.onset:g} s to {event.end:g} s passes the run's end at "
                f"{run_seconds:g} s. Check the TR, that times are in seconds, and that these events belong to this run."
            )
    inside = [event for event in events if event.onset < run_seconds and (event.end > 0 or event.onset == 0)]
    counts["events before the first scan or after the last, dropped"] += len(events) - len(inside)
    return inside


def one_at_a_time(events: Sequence[Event], counts: Counter[str], allow_same_onset: bool = True) -> list[Event]:
    """End each of the events, in order of onset, where the next begins. Two that are shown at once are refused.

    Studies publish nominal durations beside measured onsets, so an event may give up as much as its second half.
    """
    apart: list[Event] = []
    for event in events:
        if apart:
            earlier = apart[-1]
            overlap = earlier.end - event.onset
            is_at_once = overlap > JITTER_SECONDS and (overlap > earlier.duration / 2 or event.end <= earlier.end)
            if is_at_once or (event.onset == earlier.onset and not allow_same_onset):
                raise UserError(
                    f"{event.row}: the event at {event.onset:g} s overlaps the one on line {earlier.row.line}, "
                    f"which lasts until {earlier.end:g} s. Choose the rows for what was on screen, one at a time, "
                    "with --keep COLUMN=VALUE."
                )
            if overlap > JITTER_SECONDS:
                apart[-1] = replace(earlier, end=event.onset)
                counts["events that overlapped the next, ended at its onset"] += 1
        apart.append(event)
    return apart


def without_repeated_rows(events: Sequence[Event]) -> list[Event]:
    """Drop each event that lies within another of the same name, as a block's pictures do where both have rows."""
    ends: dict[tuple[str, str], float] = {}
    kept = []
    for event in sorted(events, key=lambda event: (event.onset, -event.end)):
        end = ends.get((event.stimulus, event.caption), -np.inf)
        if not event.name or event.onset >= end - JITTER_SECONDS or event.end > end + JITTER_SECONDS:
            ends[event.stimulus, event.caption] = event.end
            kept.append(event)
    return sorted(kept, key=lambda event: (event.onset, event.end))


def joined_blocks(events: Sequence[Event], tr: float) -> list[Event]:
    """Join brief events of one name that follow each other closely, if most of the run's events come in such blocks."""

    def continues(earlier: Event, later: Event) -> bool:
        is_alike = bool(later.name) and (earlier.stimulus, earlier.caption) == (later.stimulus, later.caption)
        is_brief = max(earlier.duration, later.duration) < max(tr, 1.0)
        gap = later.onset - earlier.end
        return is_alike and is_brief and gap <= max(tr, MAX_GAP_IN_BLOCK) + JITTER_SECONDS

    blocks: list[list[Event]] = []
    for event in events:
        if blocks and continues(blocks[-1][-1], event):
            blocks[-1].append(event)
        else:
            blocks.append([event])
    n_in_blocks = sum(len(block) for block in blocks if len(block) >= MIN_EVENTS_IN_BLOCK)
    if 2 * n_in_blocks <= len(events):
        return list(events)
    joined = []
    for block, next_onset in zip(blocks, [*(block[0].onset for block in blocks[1:]), np.inf], strict=True):
        # The last picture has the same share of the block's time as the others.
        steps = [later.onset - earlier.onset for earlier, later in itertools.pairwise(block)] or [0.0]
        end = max(block[-1].end, min(block[-1].onset + statistics.median(steps), next_onset))
        joined.append(replace(block[0], end=end))
    return joined


def tile_run(spans: Sequence[Span], n_scans: int, tr: float) -> tuple[StoredShot, ...]:
    """Divide a run into shots from ordered spans, which are cut to the run, with blanks in the time between them."""
    run_end = n_scans * tr
    edges, stimuli = [0.0], []
    for (onset, end, stimulus), next_onset in zip(spans, [*(span[0] for span in spans[1:]), run_end], strict=False):
        if end == onset:  # an impulse lasts to the end of the scan in which it starts
            end = min((round(onset / tr, 6) // 1 + 1) * tr, next_onset)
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
    is_blank = np.array(stimuli) == BLANK
    counts = scans_per_shot(np.array(edges), is_blank, n_scans, tr)
    counts = _taken_from_blanks(counts, edges, is_blank, tr)
    first_scans = np.cumsum(counts) - counts
    return tuple(
        StoredShot(edges[i], edges[i + 1] - edges[i], int(first_scans[i]), int(counts[i]), stimulus)
        for i, stimulus in enumerate(stimuli)
    )


def _taken_from_blanks(counts: np.ndarray, edges: Sequence[float], is_blank: np.ndarray, tr: float) -> np.ndarray:
    """Give each event that has no scan the one that it covers most among those that went to a blank."""
    shot_of_scan = np.repeat(np.arange(len(counts)), counts)
    claims = []
    for shot in np.flatnonzero((counts == 0) & ~is_blank).tolist():
        onset, end = edges[shot], edges[shot + 1]
        for scan in range(int(onset // tr), min(int(end // tr) + 1, len(shot_of_scan))):
            if (cover := round(min(end, (scan + 1) * tr) - max(onset, scan * tr), 6)) > 0:
                claims.append((-cover, scan, shot))
    served = set()
    for _, scan, shot in sorted(claims):
        if shot not in served and is_blank[shot_of_scan[scan]]:
            shot_of_scan[scan] = shot
            served.add(shot)
    return np.bincount(shot_of_scan, minlength=len(counts))
