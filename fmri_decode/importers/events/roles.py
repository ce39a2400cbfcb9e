"""This module tells the rows of events that show something from those that give a role, a press or another mark."""

import re
import statistics
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

from fmri_decode.errors import UserError
from fmri_decode.importers.events.timeline import JITTER_SECONDS, Event, is_rest
from fmri_decode.io.table import Row

RESPONSE_WORDS = frozenset(
    {"button", "buttonpress", "click", "key", "keypress", "press", "pulse", "resp", "response", "rt", "trigger"}
)
ROLE = re.compile(
    r"(exp(eriment(al)?)?|stim(ulus|uli)?|train(ing)?|test(ing)?|catch|oddball|trial|task|image|picture|video|study"
    r"|old|new|target|lure|repeat|novel|filler)s?",
    re.IGNORECASE,
)
MEDIA_NAME = re.compile(r".+\.(jpe?g|png|bmp|tiff?|gif|webp|mp4|mov|avi|mkv|webm)", re.IGNORECASE)
MAX_PRESS_SECONDS = 0.5
MIN_WORDS_OF_DESCRIPTION = 3


def is_description(trial_type: str) -> bool:
    """Say whether a `trial_type` is a phrase, and so no code or role."""
    return len(trial_type.split()) >= MIN_WORDS_OF_DESCRIPTION


def file_columns(rows: Sequence[Row]) -> list[str]:
    """List the unused columns that name pictures or clips."""
    return [name for name in rows[0].ignored if any(MEDIA_NAME.fullmatch(row.ignored[name]) for row in rows)]


def check_trial_types(rows: Sequence[Row], has_caption_file: bool) -> None:
    """Refuse to take `trial_type` for what was shown if it is empty, or a role while another column tells more."""
    types = {row["trial_type"] for row in rows} - {""}
    kinds = {name for name in types if not (is_rest(name) or _names_response(name))}
    files = file_columns(rows)
    are_codes = files and not has_caption_file and not any(map(str.isalpha, "".join(kinds)))
    are_roles = all(map(ROLE.fullmatch, kinds)) and (files or _has_richer_text(rows, len(types)))
    if types and not (are_codes or are_roles):
        return
    only = f", and trial_type has only {', '.join(sorted(types)[:6])}" if types else ""
    raise UserError(
        f"no column names the stimulus{only}. The columns are {', '.join(rows[0].all_cells)}. Give the one that names "
        f"each picture or clip as {' '.join(['--stimulus_column', *files[:1]])}, or the one that says what was shown "
        "as --caption_column."
    )


class Markers:
    """This recognises, among one run's ``events`` in order of onset, those that mark a moment and show nothing."""

    def __init__(self, events: Sequence[Event]) -> None:
        self._shown = [event for event in events if event.is_kept and not (event.is_rest or _is_response(event))]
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
    return _names_response(event.row["trial_type"]) and (bool(event.stimulus) or not event.is_described)


def _names_response(trial_type: str) -> bool:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", trial_type)
    return not is_description(trial_type) and not RESPONSE_WORDS.isdisjoint(word.lower() for word in words)


def _has_richer_text(rows: Sequence[Row], n_types: int) -> bool:
    """Say whether an unused column has more different words than there are types, as one of stimuli's names does."""
    columns = ({row.ignored[name] for row in rows} for name in rows[0].ignored)
    return any(sum(any(map(str.isalpha, cell)) for cell in cells) > max(n_types, 2) for cells in columns)
