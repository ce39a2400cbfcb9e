"""The shots of a run, from the events or the video that its row names."""

from collections import Counter

from fmri_decode.errors import UserError, located
from fmri_decode.importers.events import JITTER_SECONDS, Event, Span, read_events, tile_run
from fmri_decode.importers.films import film_shots, listed_shots
from fmri_decode.importers.stimuli import StimulusFiles
from fmri_decode.importers.table import Row
from fmri_decode.store import BLANK, Shot, Stimulus, StoreWriter


class RunShots:
    """Adds what runs show to a store, and counts in ``counts`` what the user should hear of.

    ``file_keys`` has, for each stimulus, the keys of its picture or clip files with the words that name them.
    ``namings`` has the stimuli's indices with their names, by the column that gives them. ``stand_ins`` are the stimuli
    whose caption is only a `trial_type`.
    """

    def __init__(self, writer: StoreWriter, counts: Counter[str]) -> None:
        self.writer, self.counts = writer, counts
        self.file_keys: dict[int, dict[int, str]] = {}
        self.namings: dict[str, dict[tuple[int, str], None]] = {"stim_file": {}, "trial_type": {}, "caption": {}}
        self._captioned: set[int] = set()
        self._files = StimulusFiles(writer)
        self._stimuli: dict[tuple[str, int | None, int | None], int] = {}

    @property
    def stand_ins(self) -> set[int]:
        return set(range(len(self.writer.stimuli))) - self._captioned

    def read(self, row: Row, tr: float, n_raw_scans: int, n_scans: int) -> tuple[tuple[Shot, ...], dict[int, str]]:
        """Return the shots that tile the ``n_scans`` of the whole file, and the keys of the files that they show."""
        run_seconds = n_raw_scans * tr
        keys: dict[int, str] = {}
        if row["events"]:
            spans = self._event_spans(row, read_events(row.path("events"), run_seconds), keys)
        elif row["video"]:
            spans = self._film_spans(row, run_seconds)
        else:
            return (), keys
        shots = tile_run(spans, n_scans, tr)
        self._check(row, spans, shots, run_seconds)
        return shots, keys

    def _check(self, row: Row, spans: list[Span], shots: tuple[Shot, ...], run_seconds: float) -> None:
        shown = [shot for shot in shots if shot.stimulus != BLANK]
        if not any(shot.n_scans for shot in shown):
            raise UserError(
                f"no event in {row['events'] or row['video']} covers most of a scan. List what was shown, with its "
                "duration in seconds; to leave the run unlabelled, name no events file."
            )
        ends = [end for _, end, _ in spans]
        counts = self.counts
        counts["shots too short to own a scan"] += sum(not shot.n_scans for shot in shown)
        counts["events cut short at the end of their run"] += sum(end > run_seconds + JITTER_SECONDS for end in ends)
        counts["runs whose second half is all blank (is the TR right, and the array time x voxels?)"] += (
            max(ends) < run_seconds / 2 and not row["stop"]
        )

    def _film_spans(self, row: Row, run_seconds: float) -> list[Span]:
        shots = [shot for shot in film_shots(self.writer, row.path("video")) if shot.onset < run_seconds]
        spans = []
        for shot in shots:
            name = f"{row['video']}@{shot.onset:g}"
            stimulus = self._stimulus(name, "", shot.picture, shot.motion)
            self.namings["stim_file"][stimulus, name] = None
            spans.append((shot.onset, shot.end, stimulus))
        return spans

    def _event_spans(self, row: Row, events: list[Event], keys: dict[int, str]) -> list[Span]:
        """Adds the pictures and clips that the events show to ``keys``."""
        times = [(event.onset, event.end) for event in events]
        shots = listed_shots(self.writer, row.path("video"), times) if row["video"] else [None] * len(events)
        spans = []
        for event, shot in zip(events, shots, strict=True):
            picture, motion, name, key = None, None, event.caption, None
            if event.row["stim_file"]:
                # BIDS keeps stimuli in a folder at the root of the data set.
                folders = [row.file.parent, *(p / "stimuli" for p in event.row.file.absolute().parents)]
                with located(event.row):
                    picture, key = self._files.add(event.row.path("stim_file", also_in=folders))
                name = event.row["stim_file"]
            elif shot:
                picture, motion, name = shot.picture, shot.motion, f"{row['video']}@{event.onset:g}"
            self.counts["events with no caption or trial_type"] += not event.caption
            stimulus = self._stimulus(name, event.caption, picture, motion)
            self._record_names(stimulus, name, event)
            if key is not None:
                keys[key] = self.file_keys.setdefault(stimulus, {})[key] = f"the stimulus {name}"
            spans.append((event.onset, event.end, stimulus))
        return spans

    def _record_names(self, stimulus: int, name: str, event: Event) -> None:
        has_file = self.writer.stimuli[stimulus].picture is not None
        cells = {"stim_file": name * has_file, "trial_type": event.row["trial_type"], "caption": event.row["caption"]}
        for column, cell in cells.items():
            self.namings[column][stimulus, cell] = None
        if event.row["caption"]:
            self._captioned.add(stimulus)

    def _stimulus(self, name: str, caption: str, picture: int | None, motion: int | None) -> int:
        if (content := (caption, picture, motion)) not in self._stimuli:
            self._stimuli[content] = len(self.writer.stimuli)
            self.writer.stimuli.append(Stimulus(name, (caption,) if caption else (), picture, (), motion))
        return self._stimuli[content]
