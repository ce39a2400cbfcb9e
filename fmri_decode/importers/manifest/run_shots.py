"""This module finds the shots of a continuous run, from the events or the video that its row names."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fmri_decode.errors import UserError
from fmri_decode.importers.events import timeline
from fmri_decode.importers.events.stimuli import EventStimuli
from fmri_decode.importers.events.timeline import JITTER_SECONDS, Event, Span
from fmri_decode.importers.manifest.bold_runs import BoldRun
from fmri_decode.importers.stimuli.films import film_shots, listed_shots
from fmri_decode.io.files import file_digest
from fmri_decode.io.media import video_seconds
from fmri_decode.io.table import Row
from fmri_decode.store import BLANK, Screening, StoredShot, content_key

# One event stands for a whole film if it has this share of the events' time.
FILM_SHARE = 0.8
FILM_LENGTH_TOLERANCE = 2.0
MAX_SHOT_SECONDS = 60.0


@dataclass
class RunLabels:
    """This holds a run's ``shots`` and films. In the ``unlabelled`` seconds a film played that is not to be used."""

    shots: tuple[StoredShot, ...] = ()
    screenings: list[Screening] = field(default_factory=list)
    unlabelled: list[tuple[float, float]] = field(default_factory=list)


class RunShots:
    """This adds what runs show to the ``stimuli``, and tallies in ``counts`` what the import's notes will report."""

    def __init__(self, stimuli: EventStimuli, counts: Counter[str]) -> None:
        self.stimuli, self.counts = stimuli, counts
        self._videos: dict[Path, tuple[int, float]] = {}

    def read(self, run: BoldRun, events: Sequence[Event], n_scans: int) -> RunLabels:
        """Find the shots that tile the ``n_scans`` of the whole file on the stimulus clock."""
        row, labels = run.row, RunLabels()
        if not (row["events"] or row["video"]):
            return labels
        events = timeline.within_run(events, run.seconds, self.counts)
        spans = self._video_spans(run, events, labels) if row["video"] else self._event_spans(run, events, labels)
        labels.shots = timeline.tile_run(spans, n_scans, run.timing.tr)
        self._check(row, spans, labels.shots, run.seconds)
        return labels

    def _event_spans(self, run: BoldRun, events: Sequence[Event], labels: RunLabels) -> list[Span]:
        spans = []
        for event in self._shown(events, run):
            if film := self.stimuli.film_of(event):
                end = event.end if event.duration else math.inf
                labels.screenings.append(Screening(event.stimulus, self._video(film)[0], event.onset, end))
                spans += self._detected(film, labels.screenings[-1], event.onset, min(end, run.seconds))
            else:
                spans.append((event.onset, event.end, self.stimuli.of_event(event)))
        return spans

    def _video_spans(self, run: BoldRun, events: Sequence[Event], labels: RunLabels) -> list[Span]:
        row, path = run.row, run.row.path("video")
        key, seconds = self._video(path)
        onset, film = _film_start(row, events, seconds)
        name = row["video"] if row.is_from_table else path.name
        labels.screenings.append(screening := Screening(name, key, onset))
        if not row["events"]:
            return self._detected(path, screening, 0, run.seconds)
        if film:
            outside = [(onset, film.onset), (film.end, onset + seconds)]
            labels.unlabelled += [(start, stop) for start, stop in outside if stop - start > FILM_LENGTH_TOLERANCE]
            return self._detected(path, screening, film.onset, min(film.end, run.seconds))
        shown = self._shown(events, run)
        # With an onset, events before the film or after it are not its shots.
        during = [
            event
            for event in shown
            if not row["video_onset"] or onset <= (event.onset + event.end) / 2 < onset + seconds
        ]
        shots = listed_shots(self.stimuli.writer, path, [(e.onset - onset, e.end - onset) for e in during])
        by_line = {event.row.line: shot for event, shot in zip(during, shots, strict=True)}
        spans = []
        for event in shown:
            if event.name or event.row.line in by_line:
                shot_name = f"{name}@{event.onset - onset:g}"
                stimulus = self.stimuli.of_event(event, by_line.get(event.row.line), shot_name)
                spans.append((event.onset, event.end, stimulus))
        return spans

    def _shown(self, events: Sequence[Event], run: BoldRun) -> list[Event]:
        shown = timeline.without_repeated_rows([event for event in events if event.is_kept])
        shown = timeline.one_at_a_time(shown, self.counts)
        blocks = timeline.joined_blocks(shown, run.timing.tr)
        self.counts["brief events that were joined to the one before them, in blocks"] += len(shown) - len(blocks)
        return blocks

    def _detected(self, path: Path, screening: Screening, start: float, stop: float) -> list[Span]:
        """Give the film's own shots between two times of the run."""
        spans = []
        for shot in film_shots(self.stimuli.writer, path):
            onset, end = max(screening.onset + shot.onset, start), screening.onset + shot.end
            if onset < stop and end > start:
                spans.append((onset, min(end, stop), self.stimuli.of_shot(f"{screening.name}@{shot.onset:g}", shot)))
        return spans

    def _video(self, path: Path) -> tuple[int, float]:
        """Give a video's key and its length in seconds."""
        if path not in self._videos:
            self._videos[path] = content_key(file_digest(path)), video_seconds(path)
        return self._videos[path]

    def _check(self, row: Row, spans: list[Span], shots: tuple[StoredShot, ...], run_seconds: float) -> None:
        shown = [shot for shot in shots if shot.stimulus != BLANK]
        if not any(shot.n_scans for shot in shown):
            raise UserError(
                f"no event in {row['events'] or row['video']} shows anything during the scans. Check its rows and any "
                "--keep; to leave the run unlabelled, name no events file."
            )
        ends = [end for _, end, _ in spans]
        counts = self.counts
        counts["shots too short to own a scan"] += sum(not shot.n_scans for shot in shown)
        counts["events cut short at the end of their run"] += sum(end > run_seconds + JITTER_SECONDS for end in ends)
        counts["runs whose second half is all blank (is the TR right, and the array time x voxels?)"] += (
            max(ends) < run_seconds / 2 and not row["stop"]
        )


def _film_start(row: Row, events: Sequence[Event], video_seconds: float) -> tuple[float, Event | None]:
    """Give the second at which the row's video starts, and the event that stands for all of it, if one does."""
    given = row.number("video_onset") if row["video_onset"] else None
    if not (film := _main_event(events, video_seconds)):
        return given or 0.0, None
    # The video is the event itself, or also has what the events before it mark, or also the whole lead-in.
    inferred = min((film.onset, events[0].onset, 0.0), key=lambda start: abs(film.end - start - video_seconds))
    ends_with_event = abs(film.end - inferred - video_seconds) <= FILM_LENGTH_TOLERANCE
    if ends_with_event and film.duration >= video_seconds / 2:
        return inferred if given is None else given, film
    if film.duration <= MAX_SHOT_SECONDS:
        return given or 0.0, None
    if given is None and film.onset > JITTER_SECONDS:
        raise UserError(
            f"{row['video']} lasts {video_seconds:g} s, and its event {film.duration:g} s from {film.onset:g} s, so "
            "its start is not known. Give the second of the run at which it starts as video_onset."
        )
    return given or 0.0, film


def _main_event(events: Sequence[Event], video_seconds: float) -> Event | None:
    """Give the longest event if it has no caption, and is as long as the video or has most of the events' time."""
    longest = max((event for event in events if event.is_kept), key=lambda event: event.duration, default=None)
    if not longest or longest.is_described:
        return None
    is_as_long = abs(longest.duration - video_seconds) <= FILM_LENGTH_TOLERANCE
    return longest if is_as_long or longest.duration >= FILM_SHARE * sum(e.duration for e in events) else None
