"""This module tells the rows of events that show something from those that mark a press or another moment."""

import re
import statistics
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

from fmri_decode.importers.events.timeline import JITTER_SECONDS, Event

RESPONSE_WORDS = frozenset(
    {"button", "buttonpress", "click", "key", "keypress", "press", "pulse", "resp", "response", "rt", "trigger"}
)
MAX_PRESS_SECONDS = 0.5
MIN_WORDS_OF_DESCRIPTION = 3


def is_description(trial_type: str) -> bool:
    """Say whether a `trial_type` is a phrase, and so no code or role."""
    return len(trial_type.split()) >= MIN_WORDS_OF_DESCRIPTION


class Markers:
    """This recognises, among one run's ``events`` in order of onset, those that mark a moment and show nothing."""

    def __init__(self, events: Sequence[Event]) -> None:
        self._shown = [event for event in events if event.is_kept and not _is_response(event)]
        self._lasting = [event for event in self._shown if event.duration > 0]
        self._onsets = [event.onset for event in self._lasting]
        self._latest_ends = list(accumulate((event.end for event in self._lasting), max))
        self._usual_duration = statistics.median(event.duration for event in self._shown) if self._shown else 0.0
        self._lasting_captions = {event.caption for event in self._lasting}
        self._stimuli = {event.stimulus for event in self._shown}
        # A start or an end of the run is marked once. Impulses that come often are the stimuli.
        n_impulses = len(self._shown) - len(self._lasting)
        self._are_impulses_rare = n_impulses <= max(min(2, len(self._lasting)), len(self._lasting) / 4)

    def __contains__(self, event: Event) -> bool:
        if _is_response(event):
            return self._is_press(event)
        if event.duration or event.stimulus or event.is_described or event.caption in self._lasting_captions:
            return False
        return self._are_impulses_rare or self._is_during_another(event)

    def _is_press(self, event: Event) -> bool:
        """A class may be called `key` too. It then has pictures of its own, or lasts as long as the other classes."""
        if event.stimulus and event.stimulus not in self._stimuli:
            return False
        is_usual = abs(event.duration - self._usual_duration) <= JITTER_SECONDS
        is_brief = event.duration < MAX_PRESS_SECONDS and not is_usual
        return not event.duration or is_brief or bool(event.stimulus) or self._is_during_another(event)

    def _is_during_another(self, event: Event) -> bool:
        n_earlier = bisect_right(self._onsets, event.onset + JITTER_SECONDS)
        return n_earlier > 0 and event.onset < self._latest_ends[n_earlier - 1] - JITTER_SECONDS


def _is_response(event: Event) -> bool:
    return names_response(event.row["trial_type"]) and (bool(event.stimulus) or not event.is_described)


def names_response(trial_type: str) -> bool:
    """Say whether a `trial_type` or a column is named after the person's response."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", trial_type)
    return not is_description(trial_type) and not RESPONSE_WORDS.isdisjoint(word.lower() for word in words)
