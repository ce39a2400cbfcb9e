"""This module reads events files as people write them, to find which rows show something and what each shows."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fmri_decode.errors import UserError, located
from fmri_decode.importers.events.roles import Markers, check_trial_types, file_columns, is_description
from fmri_decode.importers.events.row_filter import RowFilter
from fmri_decode.importers.events.timeline import Event, is_rest
from fmri_decode.io.table import Row, column_name, read_table


@dataclass(frozen=True)
class EventOptions:
    """This holds `--stimulus_column`, `--caption_column`, `--keep`, `--test`, and whether `--captions` is set."""

    stimulus_column: str | None = None
    caption_column: str | None = None
    keep: RowFilter = field(default_factory=RowFilter)
    test: RowFilter = field(default_factory=RowFilter)
    has_caption_file: bool = False


class EventFiles:
    """This reads each events file once, and remembers what the import's notes will report."""

    def __init__(self, options: EventOptions) -> None:
        self.options = options
        self.stimulus_column = column_name(options.stimulus_column or "stim_file")
        self.caption_column = column_name(options.caption_column or "caption")
        self._events: dict[tuple[Path, bool], list[Event]] = {}
        self._skipped: dict[str, Counter[str]] = {}
        self._unused_columns: dict[str, None] = {}
        self._unused_types: dict[str, None] = {}
        self._any_names_stimuli, self._named_otherwise = False, ""

    def of(self, run: Row) -> list[Event]:
        """Give the events of a manifest's row in order of onset, with those that `--keep` rejects marked."""
        if not run["events"]:
            return []
        if (key := (run.path("events"), bool(run["video"]))) not in self._events:
            self._events[key] = self._read(*key)
        return self._events[key]

    def notes(self) -> list[str]:
        """Return the notes that tell the user which rows and columns of the events were not used."""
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
        names_stimuli = any(row[self.stimulus_column] for row in rows)
        is_described = self.options.caption_column or any(row[self.caption_column] for row in rows)
        with located(path):
            self._check_columns(rows[0])
            if not (names_stimuli or has_video or is_described):
                check_trial_types(rows, self.options.has_caption_file)
            self._check_like_others(path, names_stimuli, file_columns(rows))
        events = []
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
        if stimulus and (is_rest(trial_type) or is_rest(Path(stimulus).stem)):
            self._skip("rows of the events that show a fixation or a rest, read as blank", stimulus)
            return None
        description = row.caption(self.caption_column)
        stands_in = not self.options.caption_column and (not names_stimuli or is_description(trial_type))
        caption = description or (trial_type if stands_in else "")
        if not (stimulus or caption or (has_video and not names_stimuli)):
            self._skip("rows of the events that name no stimulus, read as blank", trial_type)
            return None
        if not (is_kept := self.options.keep.matches(row.all_cells)):
            self._skip(f"rows of the events left out by {self.options.keep}", trial_type)
        elif stimulus and trial_type not in ("", stimulus) and not caption:
            self._unused_types[trial_type] = None
        return Event(onset, onset + duration, stimulus, caption, bool(description), row, is_kept)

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

    def _check_like_others(self, path: Path, names_stimuli: bool, unused_file_columns: Sequence[str]) -> None:
        """Refuse a study in which some files have the stimulus column and others name their pictures in another."""
        self._any_names_stimuli |= names_stimuli
        if unused_file_columns and not names_stimuli:
            self._named_otherwise = f"{path.name} has them in {unused_file_columns[0]}"
        if self._any_names_stimuli and self._named_otherwise:
            raise UserError(
                f"some events name their stimuli in {self.stimulus_column}, but {self._named_otherwise}. Give that "
                "column one name in all the files."
            )

    def _skip(self, what: str, name: str) -> None:
        self._skipped.setdefault(what, Counter())[name] += 1
