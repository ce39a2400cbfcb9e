"""This module labels continuous runs, lists what their stretches share, and writes those, cleaned, to the store."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from fmri_decode.errors import located
from fmri_decode.importers.bold import clean_stretch, long_gaps, n_scans_after_lag
from fmri_decode.importers.bold_runs import BoldRun, BoldRuns
from fmri_decode.importers.event_stimuli import EventStimuli
from fmri_decode.importers.events import Event
from fmri_decode.importers.leak_keys import film_keys, part_key
from fmri_decode.importers.run_shots import RunLabels, RunShots, Screening
from fmri_decode.importers.stretches import Stretch
from fmri_decode.store import Recording, content_key


@dataclass(frozen=True)
class RunFile(BoldRun):
    """This adds labels to a `BoldRun`. ``recording`` has its shots, and no scans or keys in the store yet.

    ``is_cut`` marks the (n_scans,) scans of the stimulus clock that are in no stretch.
    """

    recording: Recording
    screenings: list[Screening]
    is_cut: np.ndarray

    @property
    def videos(self) -> list[int]:
        """List the keys of the videos that the run shows."""
        return [screening.key for screening in self.screenings]


class RunFiles:
    """This labels the runs of ``bolds`` with the ``stimuli``. ``lag`` is the haemodynamic delay in seconds."""

    def __init__(self, bolds: BoldRuns, stimuli: EventStimuli, lag: float) -> None:
        self.writer, self.counts, self.stimuli, self.lag = bolds.writer, bolds.counts, stimuli, lag
        self.divided_videos: set[int] = set()
        """These videos are known by their seconds and not as a whole, since some run or stretch shows only a part."""
        self.retested_rows: set[int] = set()
        """These test rows, by index, show film from training, which their keys must then leave out."""
        self._bolds, self._shots = bolds, RunShots(stimuli, bolds.counts)
        self._labels: dict[Hashable, RunLabels] = {}

    def labelled(self, run: BoldRun, events: Sequence[Event]) -> RunFile:
        """Divide a run into shots, unless an earlier row has named the same files."""
        row, tr = run.row, run.timing.tr
        with located(run.bold.files[0]):
            n_scans = n_scans_after_lag(run.n_scans, tr, self.lag)
        if (key := (row["subject"], run.file, tr, row["events"], row["video"], row["video_onset"])) not in self._labels:
            self._labels[key] = self._shots.read(run, events, n_scans)
        labels = self._labels[key]
        self.divided_videos |= {screening.key for screening in labels.screenings if screening.onset < 0}
        is_cut = long_gaps(run.nuisance, run.timing, self.lag, n_scans)
        middles = (np.arange(n_scans) + 0.5) * tr
        for start, stop in labels.unlabelled:
            is_cut |= (middles >= start) & (middles < stop)
        video_onset = labels.screenings[0].onset if labels.screenings else 0.0
        recording = Recording(row["subject"], row["run"], "test", 0, n_scans, tr, labels.shots, video_onset=video_onset)
        return RunFile(**vars(run), recording=recording, screenings=labels.screenings, is_cut=is_cut)

    def exclusive(self, run: RunFile, stretch: Stretch) -> dict[Hashable, str]:
        """List what may be in the stretch's split only, with the words that name each thing."""
        scans = range(run.n_scans) if stretch.is_whole else range(stretch.first, stretch.stop)
        words = f"the recording {run.row['bold']}"
        # Under another mask the values differ, but the file is the same recording.
        exclusive: dict[Hashable, str] = dict.fromkeys(((run.file, scan) for scan in scans), words)
        if self._is_plain(run, stretch):
            exclusive.update(self._whole_run_keys(run).items())
        exclusive.update(self._stimulus_keys(stretch).items())
        if any(run.bold.files[0] in pair for pair in self._bolds.copies):
            words += " (a processed copy by its noise; if it is a true repeat, pass --true_repeats)"
        exclusive |= dict.fromkeys((run.bold.scan_keys[scan] for scan in scans), f"{words}, or a part of it,")
        exclusive.update(self.film_keys(run, stretch).items())
        return exclusive

    def add(self, run: RunFile, stretch: Stretch, name: str) -> Recording:
        """Clean a stretch alone and write its scans."""
        bold = self._bolds.values(run)
        with located(run.bold.files[0]):
            scans, n_dead = clean_stretch(bold, run.timing, self.lag, range(stretch.first, stretch.stop), run.nuisance)
        self.counts["voxels set to 0 because they were constant or NaN, summed over runs"] += n_dead
        if self._is_plain(run, stretch):
            keys = list(self._whole_run_keys(run) | self._stimulus_keys(stretch))
        else:
            keys = self._stretch_keys(run, stretch, bold)
        return stretch.as_recording(name, self.writer.add_scans(stretch.subject, scans), keys)

    def _is_plain(self, run: RunFile, stretch: Stretch) -> bool:
        is_whole_film = self.divided_videos.isdisjoint(run.videos) and stretch.index not in self.retested_rows
        return stretch.is_whole and is_whole_film

    def _whole_run_keys(self, run: RunFile) -> dict[int, str]:
        # Scans that repeat say nothing of which recording they are from.
        scans = run.bold.scan_hashes if run.bold.scan_hashes == run.bold.scan_keys else []
        keys = dict.fromkeys([run.bold.signal, *scans], f"the recording {run.row['bold']}, or a part of it,")
        return keys | {screening.key: f"the video {screening.name}" for screening in run.screenings}

    def _stretch_keys(self, run: RunFile, stretch: Stretch, bold: np.ndarray) -> list[int]:
        raw = slice(stretch.first, stretch.stop + len(bold) - run.recording.n_scans)
        keys = [content_key(bold[raw]), *run.bold.scan_keys[raw]]
        keys += [*self.film_keys(run, stretch), *self._stimulus_keys(stretch)]
        # This one tells cross-validation that stretches under different names adjoin, with no gap between them.
        keys.append(part_key(run.bold.signal, stretch.split))
        if stretch.split == "test":
            # A model that was trained on the whole run or the whole video has met this stretch too.
            keys += [run.bold.signal, *(() if stretch.index in self.retested_rows else run.videos)]
        return keys

    def film_keys(self, run: RunFile, stretch: Stretch) -> dict[int, str]:
        """Give a key for each second of film that the stretch shows, with the words that name it."""
        if stretch.index in self.retested_rows:
            return {}
        start, stop = stretch.run_time(stretch.first), stretch.run_time(stretch.stop)
        return {
            key: f"the video {film.name}, or a part,"
            for film in run.screenings
            for key in film_keys(film.key, max(start - film.onset, 0), min(stop, film.end) - film.onset)
        }

    def _stimulus_keys(self, stretch: Stretch) -> dict[int, str]:
        keys, stimuli = self.stimuli.keys, self.writer.stimuli
        shown = (shot.stimulus for shot in stretch.source_shots if shot.stimulus in keys)
        return {keys[stimulus]: f"the stimulus {stimuli[stimulus].name}" for stimulus in shown}
