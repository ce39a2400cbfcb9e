"""Reading an events file as people write it: which rows show something, and what each shows."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path

from fmri_decode.errors import UserError, located
from fmri_decode.importers.events import JITTER_SECONDS, Event
from fmri_decode.importers.row_filter import RowFilter
from fmri_decode.importers.table import Row, column_name, read_table

MEDIA_NAME = re.compile(r".+\.(jpe?g|png|bmp|tiff?|gif|webp|mp4|mov|avi|mkv|webm)", re.IGNORECASE)
RESPONSE = re.compile(
    r"button|press(ed|es)?(\b|_)|response|(\b|_)(resp|rt|key|click|trigger|pulse)(\b|_)", re.IGNORECASE
)
ROLE = re.compile(
    r"(exp(eriment(al)?)?|stim(ulus|uli)?|train(ing)?|test(ing)?|catch|oddball|trial|task|image|picture|video|study)s?",
    re.IGNORECASE,
)
MAX_PRESS_SECONDS = 0.5


@dataclass(frozen=True)
class EventOptions:
    """These are `--stimulus_column`, `--caption_column`, `--keep` and `--test`."""

    stimulus_column: str | None = None
    caption_column: str | None = None
    keep: RowFilter = field(default_factory=RowFilter)
    test: RowFilter = field(default_factory=RowFilter)


class EventFiles:
    """This reads each events file once, and remembers what the user should hear of."""

    def __init__(self, options: EventOptions) -> None:
        self.options = options
        self.stimulus_column = column_name(options.stimulus_column or "stim_file")
        self.caption_column = column_name(options.caption_column or "caption")
        self._events: dict[tuple[Path, bool], list[Event]] = {}
        self._skipped: dict[str, Counter[str]] = {}
        self._unused_columns: dict[str, None] = {}
        self._unused_types: dict[str, None] = {}

    def of(self, run: Row) -> list[Event]:
        """Give the events of a manifest's row in order of onset, with those that `--keep` rejects marked."""
        if not run["events"]:
            return []
        if (key := (run.path("events"), bool(run["video"]))) not in self._events:
            self._events[key] = self._read(*key)
        return self._events[key]

    def notes(self) -> list[str]:
        notes = []
        for what, names in self._skipped.items():
            kinds = ", ".join(name for name, _ in names.most_common(4) if name)
            notes.append(f"{what}: {names.total()}" + f" ({kinds})" * bool(kinds))
        if types := ", ".join(list(self._unused_types)[:4]):
            notes.append(
                f"trial_type ({types}) is not used as the caption of stimuli that have a name or a file. If it says "
                "what they show, pass --caption_column trial_type"
            )
        return notes + [f"unused columns of the events: {', '.join(self._unused_columns)}"] * bool(self._unused_columns)

    def _read(self, path: Path, has_video: bool) -> list[Event]:
        known = list(dict.fromkeys([self.caption_column, "trial_type", self.stimulus_column]))
        rows = read_table(path, ["onset", "duration"], known, allow_empty=True)
        if not rows:
            return []
        with located(path):
            self._check_columns(rows[0])
            names_stimuli = any(row[self.stimulus_column] for row in rows)
            if not (names_stimuli or has_video):
                self._check_captions(rows)
        events = []
        for row in rows:
            with located(row):
                if event := self._event(row, names_stimuli, has_video):
                    events.append(event)
        events.sort(key=lambda event: (event.onset, event.end))
        return self._without_markers(events)

    def _event(self, row: Row, names_stimuli: bool, has_video: bool) -> Event | None:
        stimulus, description, trial_type = (
            row[self.stimulus_column],
            row.caption(self.caption_column),
            row["trial_type"],
        )
        if not row["onset"]:
            self._skip("rows of the events with no onset", trial_type)
            return None
        onset, duration = row.number("onset"), row.number("duration") if row["duration"] else 0.0
        if duration < 0:
            raise UserError(f"the duration is {duration:g}. It cannot be negative.")
        stands_in = not (names_stimuli or self.options.caption_column)
        caption = description or (row.caption("trial_type") if stands_in else "")
        if not (stimulus or caption or (has_video and not names_stimuli)):
            self._skip("rows of the events that name no stimulus, read as blank", trial_type)
            return None
        if not (is_kept := self.options.keep.matches(row.all_cells)):
            self._skip(f"rows of the events left out by {self.options.keep}", trial_type)
        elif stimulus and trial_type not in ("", stimulus) and not caption:
            self._unused_types[trial_type] = None
        return Event(onset, onset + duration, stimulus, caption, bool(description), row, is_kept)

    def _without_markers(self, events: Sequence[Event]) -> list[Event]:
        """Drop the rows that mark a moment, such as a button press, and show nothing."""
        lasting = [event for event in events if event.duration > 0 and event.is_kept and not event.is_rest]
        shown = [event for event in lasting if not _is_response(event)]
        onsets, latest_ends = [event.onset for event in shown], list(accumulate((event.end for event in shown), max))

        def is_during_another(event: Event) -> bool:
            n_earlier = bisect_right(onsets, event.onset + JITTER_SECONDS)
            return n_earlier > 0 and event.onset < latest_ends[n_earlier - 1] - JITTER_SECONDS

        impulses = [event for event in events if not event.duration and not _is_response(event)]
        lasting_kinds = {event.caption for event in shown}
        kept = []
        for event in events:
            if _is_response(event):
                is_marker = event.duration < MAX_PRESS_SECONDS or is_during_another(event)
            elif event.duration or event.stimulus or event.is_described or event.caption in lasting_kinds:
                is_marker = False
            else:
                is_marker = len(shown) >= len(impulses) or is_during_another(event)
            # What `--keep` asks for by its type is no marker, whatever it looks like.
            if is_marker and not (event.is_kept and "trial_type" in self.options.keep.values):
                self._skip("button presses and other marks of a moment, skipped", event.caption)
            else:
                kept.append(event)
        return kept

    def _check_columns(self, row: Row) -> None:
        options = {"--stimulus_column": self.options.stimulus_column, "--caption_column": self.options.caption_column}
        for option, column in options.items():
            if column and column_name(column) not in row.cells:
                raise UserError(f"{option} is {column!r}, but the columns are {', '.join(row.all_cells)}.")
        filtered = {*self.options.keep.values, *self.options.test.values}
        self._unused_columns |= {column: None for column in row.ignored if column not in filtered}

    def _check_captions(self, rows: Sequence[Row]) -> None:
        """Refuse events in which nothing says what was shown, or only a role such as `exp` or `catch` does."""
        if any(row[self.caption_column] for row in rows):
            return
        columns = list(rows[0].all_cells)
        files = [name for name in columns if any(MEDIA_NAME.fullmatch(row.all_cells[name]) for row in rows)]
        types = {row["trial_type"] for row in rows if not self.options.caption_column} - {""}
        types = {name for name in types if not (Event.is_rest_name(name) or RESPONSE.search(name))} or types
        if types and not (rows[0].ignored and all(map(ROLE.fullmatch, types))):
            return
        roles = f", and trial_type has only the roles {', '.join(sorted(types))}" * bool(types)
        raise UserError(
            f"no column names the stimulus{roles}. The columns are {', '.join(columns)}. Give the one that names "
            f"each picture or clip as --stimulus_column{''.join(f' {name}' for name in files[:1])}, or the one that "
            "says what was shown as --caption_column."
        )

    def _skip(self, what: str, name: str) -> None:
        self._skipped.setdefault(what, Counter())[name] += 1


def _is_response(event: Event) -> bool:
    return not (event.stimulus or event.is_described) and bool(RESPONSE.search(event.caption))
