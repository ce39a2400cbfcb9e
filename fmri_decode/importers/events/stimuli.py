"""This module turns the stimuli that a study's events show into entries of its store."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from pathlib import Path

from fmri_decode.importers.events.timeline import Event
from fmri_decode.importers.stimuli.caption_file import CaptionFile
from fmri_decode.importers.stimuli.captions import add_captions
from fmri_decode.importers.stimuli.files import StimulusFiles
from fmri_decode.importers.stimuli.folders import NamedFiles
from fmri_decode.importers.stimuli.motion import FilmShot
from fmri_decode.importers.stimuli.names import match_names
from fmri_decode.io.media import is_clip
from fmri_decode.splitting.audit.viewings import MAX_CLASSES
from fmri_decode.store import Stimulus, StoreWriter, content_key

MIN_FILM_SECONDS = 30.0


class EventStimuli:
    """This adds what the runs' ``events`` show to a store."""

    def __init__(
        self,
        writer: StoreWriter,
        events: Sequence[Sequence[Event]],
        files: NamedFiles,
        caption_file: CaptionFile | None,
        stimulus_column: str,
    ) -> None:
        self.writer = writer
        self._files, self._caption_file, self._stimulus_column = files, caption_file, stimulus_column
        shown = [[event for event in run if event.is_kept] for run in events]
        self._films = self._find_films(shown)
        named = {self._file_of(event): event.row for run in events for event in run if event.is_kept}
        self._pictures = StimulusFiles(writer, {p: row for p, row in named.items() if p and p not in self._films})
        names = {event.stimulus for run in shown for event in run} - {""}
        self._n_bare_names = 0 if files else len(names)
        self._indices: dict[Hashable, int] = {}
        self._described: set[int] = set()
        self._names_taken: dict[str, int] = {}
        self._namings: dict[str, dict[tuple[int, str], None]] = {stimulus_column: {}, "trial_type": {}, "caption": {}}

    @property
    def has_films(self) -> bool:
        """Say whether any event shows a video that is to be divided into shots."""
        return bool(self._films)

    def film_of(self, event: Event) -> Path | None:
        """Give the event's video if it is a film, which is to be divided into shots."""
        path = self._file_of(event)
        return path if path in self._films else None

    def of_event(self, event: Event, shot: FilmShot | None = None, shot_name: str = "") -> int:
        """Give the index of what an event in a continuous run shows. ``shot`` is its part of the run's video."""
        if path := self._file_of(event):
            picture, key = self._pictures[path]
            stimulus = Stimulus(event.stimulus, self._captions(event), picture, key=key if is_clip(path) else None)
        elif shot:
            key, stimulus = None, Stimulus(shot_name, self._captions(event), shot.picture, (), shot.motion)
        else:
            key = self._name_key(event)
            stimulus = Stimulus(event.name, self._captions(event), key=key)
        return self._add((stimulus.captions, stimulus.picture, stimulus.motion, key), stimulus, event)

    def of_trial(self, event: Event) -> int:
        """Give the index of what a trial shows. One name and file are one stimulus, with all its rows' captions."""
        path = self._file_of(event)
        picture, key = self._pictures[path] if path else (None, self._name_key(event))
        if key is None:
            return self.of_event(event)
        name = event.stimulus
        # Trials of one name are averaged, so one name for two files, as in two subjects' folders, must part.
        if self._names_taken.setdefault(name, key) != key:
            name = f"{name} #{key % 2**32:08x}"
        index = self._add(
            (name, key), Stimulus(name, (), picture, key=None if path and not is_clip(path) else key), event
        )
        known = self.writer.stimuli[index]
        captions = tuple(dict.fromkeys(known.captions + self._captions(event)))
        self.writer.stimuli[index] = replace(known, captions=captions)
        return index

    def of_shot(self, name: str, shot: FilmShot) -> int:
        """Give the index of a shot that was detected in a film."""
        index = self._add(((), shot.picture, shot.motion, None), Stimulus(name, (), shot.picture, (), shot.motion))
        self._namings[self._stimulus_column][index, name] = None
        return index

    def finish(self) -> list[str]:
        """Add the captions of `--captions`, and return the notes for the user."""
        notes = []
        if self._n_bare_names:
            captions = "" if self._caption_file or self._described else ". Their names stand in for captions"
            notes.append(f"no files were found for what was shown{captions}; see --stimuli and --captions")
        if self._caption_file:
            stand_ins = set(range(len(self.writer.stimuli))) - self._described
            notes += add_captions(self.writer, self._caption_file, self._namings, stand_ins)
        stimuli = self.writer.stimuli
        if n_empty := sum(not stimulus.captions and stimulus.picture is None for stimulus in stimuli):
            notes.append(f"stimuli with neither a picture nor a caption: {n_empty}")
        if n_uncaptioned := sum(not stimulus.captions and stimulus.picture is not None for stimulus in stimuli):
            notes.append(f"pictures with no caption, which `annotate` or --captions can give them: {n_uncaptioned}")
        return notes

    def _add(self, content: Hashable, stimulus: Stimulus, event: Event | None = None) -> int:
        if content not in self._indices:
            self._indices[content] = len(self.writer.stimuli)
            self.writer.stimuli.append(stimulus)
        index = self._indices[content]
        if event:
            name = event.stimulus or (stimulus.name if stimulus.picture is not None else "")
            description = event.caption if event.is_described else ""
            cells = {"trial_type": event.row["trial_type"], "caption": description, self._stimulus_column: name}
            for column, cell in cells.items():
                self._namings[column][index, cell] = None
            self._described |= {index} if description else set()
        return index

    def _file_of(self, event: Event) -> Path | None:
        return self._files.get((event.row.file.parent, event.stimulus))

    def _captions(self, event: Event) -> tuple[str, ...]:
        stands_in = self._n_bare_names and not self._caption_file
        caption = event.caption or (event.stimulus if stands_in else "")
        return (caption,) if caption else ()

    def _name_key(self, event: Event) -> int | None:
        is_exemplar = event.stimulus and self._n_bare_names > MAX_CLASSES
        return content_key(f"stimulus:{event.stimulus}".encode()) if is_exemplar else None

    def _find_films(self, runs: Sequence[Sequence[Event]]) -> set[Path]:
        """Find the videos that no caption describes as a whole, and that are long or all that their run shows."""
        films = {}
        for events in runs:
            for event in events:
                path = self._file_of(event)
                is_long = event.duration > MIN_FILM_SECONDS or len(events) == 1
                if path and is_clip(path) and is_long and not event.is_described:
                    films[event.stimulus] = path
        described = match_names(films, self._caption_file.captions) if self._caption_file else {}
        return {path for name, path in films.items() if name not in described}
