"""This module reads events files as people write them, to find which rows show something and what each shows."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from fmri_decode.errors import UserError, located, some_of
from fmri_decode.importers.events import reading
from fmri_decode.importers.events.markers import Markers, is_description
from fmri_decode.importers.events.row_filter import RowFilter
from fmri_decode.importers.events.timeline import Event, is_rest
from fmri_decode.io.progress import progress
from fmri_decode.io.table import Row, column_name, read_table
from fmri_decode.splitting.audit.viewings import MAX_CLASSES


@dataclass(frozen=True)
class EventOptions:
    """This holds the options that name the events' columns and rows, and whether `--captions` is set."""

    stimulus_column: str | None = None
    caption_column: str | None = None
    keep: RowFilter = field(default_factory=RowFilter)
    test: RowFilter = field(default_factory=RowFilter)
    has_caption_file: bool = False
    blank: Sequence[str] = ()


class EventFiles:
    """This reads each events file once, and remembers what the import's notes will report."""

    def __init__(self, options: EventOptions) -> None:
        self.options = options
        self.stimulus_column = column_name(options.stimulus_column or "stim_file")
        self.caption_column = column_name(options.caption_column or "caption")
        self._blank = RowFilter.parse("--blank", [f"name={value}" for value in options.blank])
        self._tables: dict[tuple[Path, bool], list[Row]] = {}
        self._events: dict[tuple[Path, bool], list[Event]] = {}
        self._skipped: dict[str, Counter[str]] = {}
        self._blanks = Counter[str]()
        self._unused_columns: dict[str, None] = {}
        self._unused_types: dict[str, None] = {}

    def of(self, runs: Sequence[Row]) -> list[list[Event]]:
        """Give the events of each row of a manifest in order of onset, with those that `--keep` rejects marked."""
        keys = [(run.path("events"), bool(run["video"])) if run["events"] else None for run in runs]
        for key in progress(list(filter(None, dict.fromkeys(keys))), "Reading events", "run"):
            self._events[key] = self._read(*key)
        self._check_settled()
        return [self._events[key] if key else [] for key in keys]

    def reading(self, has_stimulus_files: bool) -> list[str]:
        """Say what names a stimulus, how many there are, whether they are classes, and what counts as blank."""
        lines = []
        for column, names in self._names([e for events in self._events.values() for e in events]).items():
            are_single = column == self.stimulus_column and (has_stimulus_files or len(names) > MAX_CLASSES)
            lines.append(reading.described(column, names, are_single))
        if any(has_video for _, has_video in self._events):
            lines.append("in a run with a video, each event or detected shot is a stimulus of its own")
        rows = f", and {self._blanks.total()} rows ({some_of(list(self._blanks))})" if self._blanks else ""
        return [*lines, f"blank: the time that no event covers{rows}"] if self._events else []

    def notes(self) -> list[str]:
        """Return the notes that tell the user which rows and columns of the events were not used."""
        notes = []
        for what, names in self._skipped.items():
            kinds = ", ".join(name for name, _ in names.most_common(4) if name)
            note = f"{what}: {names.total()}"
            notes.append(f"{note} ({kinds})" if kinds else note)
        if types := ", ".join(list(self._unused_types)[:4]):
            notes.append(
                f"trial_type ({types}) is not used as the caption of stimuli that have a name or a file. If it says "
                "what they show, pass --caption_column trial_type"
            )
        if self._unused_columns:
            notes.append(f"unused columns of the events: {', '.join(self._unused_columns)}")
        return notes

    def _read(self, path: Path, has_video: bool) -> list[Event]:
        known = list(dict.fromkeys([self.caption_column, "trial_type", self.stimulus_column]))
        is_asked = bool(self.options.stimulus_column or self.options.caption_column)
        rows = read_table(path, ["onset", "duration"], known, allow_empty=True, allow_alike=is_asked)
        if not rows:
            return []
        self._tables[path, has_video] = rows
        with located(path):
            self._check_columns(rows[0])
        names_stimuli, events = any(row[self.stimulus_column] for row in rows), []
        for row in rows:
            with located(row):
                if event := self._event(row, names_stimuli, has_video):
                    events.append(event)
        events.sort(key=lambda event: (event.onset, event.end))
        return self._without_markers(events)

    def _event(self, row: Row, names_stimuli: bool, has_video: bool) -> Event | None:
        trial_type = row.caption("trial_type")
        if not row["onset"]:
            self._skip("rows of the events with no onset", trial_type)
            return None
        onset, duration = row.number("onset"), row.number("duration") if row["duration"] else 0.0
        if duration < 0:
            raise UserError(f"the duration is {duration:g}. It cannot be negative.")
        # pandas writes the id 17 as 17.0 in a file where that column has a gap.
        stimulus = re.sub(r"^(\d+)\.0$", r"\1", row[self.stimulus_column])
        description = row.caption(self.caption_column)
        stands_in = not self.options.caption_column and (not names_stimuli or is_description(trial_type))
        caption = description or (trial_type if stands_in else "")
        event = Event(onset, onset + duration, stimulus, caption, bool(description), row)
        if self._is_blank(event) or not (event.name or (has_video and not names_stimuli)):
            self._blanks[event.name or trial_type or "no name"] += 1
            return None
        if not (is_kept := self.options.keep.matches(row.all_cells)):
            self._skip(f"rows of the events left out by {self.options.keep}", trial_type)
        elif stimulus and trial_type not in ("", stimulus) and not caption:
            self._unused_types[trial_type] = None
        return replace(event, is_kept=is_kept)

    def _is_blank(self, event: Event) -> bool:
        """Say whether `--blank` names what an event shows, or it is a rest that `--keep` does not ask for by name."""
        if self._blank and self._blank.matches({"name": event.name}):
            return True
        names = [Path(event.stimulus).stem or event.caption, event.row["trial_type"]]
        asked = {value for values in self.options.keep.values.values() for value in values}
        return any(is_rest(name) and name.casefold() not in asked for name in names)

    def _names(self, events: Sequence[Event]) -> dict[str, Counter[str]]:
        """Count the kept events' names, by the column that they are from."""
        names: dict[str, Counter[str]] = {}
        for event in (event for event in events if event.is_kept and event.name):
            of_caption = self.caption_column if event.is_described else "trial_type"
            names.setdefault(self.stimulus_column if event.stimulus else of_caption, Counter())[event.name] += 1
        return names

    def _check_settled(self) -> None:
        """Stop if neither the options nor the tables say what was shown. A run's video says it."""
        tables = {key: rows for key, rows in self._tables.items() if not key[1]}
        shown = {key: [event for event in self._events[key] if event.is_kept] for key in tables}
        unnamed = {
            key: rows
            for key, rows in tables.items()
            if not any(row[self.stimulus_column] or row[self.caption_column] for row in rows)
        }
        if unnamed and not (self.options.caption_column or self.options.stimulus_column):
            rows = [row for rows in unnamed.values() for row in rows]
            if reason := reading.doubt_about_trial_types([shown[k] for k in unnamed], self.options.has_caption_file):
                raise reading.unsettled(reason, rows, [event for key in unnamed for event in shown[key]])
        if not (self.options.caption_column or self.options.stimulus_column):
            self._check_one_stimulus_column()
        if self._blank and not any(self._blank.matches({"name": name}) for name in self._blanks):
            raise UserError(
                f"--blank {' '.join(self.options.blank)} matches no stimulus or caption. Check the spelling."
            )
        all_shown = [event for events in shown.values() for event in events]
        for column, names in self._names(all_shown).items():
            if (name := reading.dominant_value(names)) and not (self._blank or column in self.options.keep.values):
                reason = f"{column} is {name} in {names[name]} of {names.total()} rows, which may mean nothing shown"
                raise reading.unsettled(reason, [row for rows in tables.values() for row in rows], all_shown)

    def _check_one_stimulus_column(self) -> None:
        """Refuse pictures in another column than the other files use, since they could then be in two splits."""
        others = [rows for rows in self._tables.values() if not any(row[self.stimulus_column] for row in rows)]
        if len(others) == len(self._tables):
            return
        for row in (row for rows in others for row in rows):
            if column := next((name for name, cell in row.ignored.items() if reading.MEDIA_NAME.fullmatch(cell)), None):
                raise UserError(
                    f"some events name their stimuli in {self.stimulus_column}, but {row.file.name} has them in "
                    f"{column}. Give that column one name in all the files."
                )

    def _without_markers(self, events: Sequence[Event]) -> list[Event]:
        markers, kept = Markers(events), []
        for event in events:
            # What `--keep` asks for by its type is no marker, whatever it looks like.
            is_asked_for = event.is_kept and "trial_type" in self.options.keep.values
            if event in markers and not is_asked_for:
                self._skip("button presses and other marks of a moment, skipped", event.row["trial_type"])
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

    def _skip(self, what: str, name: str) -> None:
        self._skipped.setdefault(what, Counter())[name] += 1
