"""This module says what a stretch is known by: the hashes of its scans, of its film's seconds and of its stimuli.

Nothing else decides what counts as one stimulus or one recording.
"""

import math
from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Sequence

import numpy as np

from fmri_decode.io.hashing import content_key, part_key
from fmri_decode.splitting.stretches import Stretch
from fmri_decode.store import BLANK, Recording, Screening, Stimulus, StoredShot

RECORDING = "the recording, or a copy of a part of it,"


class Identities:
    """This knows the ``stimuli`` of one store. ``originals`` has, for each picture, the first that looks like it."""

    def __init__(self, stimuli: Sequence[Stimulus], picture_keys: Sequence[int], originals: Sequence[int]) -> None:
        self.stimuli = stimuli
        self._keys: list[tuple[int, ...]] = []
        for stimulus in stimuli:
            # A clip is known by its file, since different clips can share a middle frame.
            if stimulus.key is not None or stimulus.picture is None:
                self._keys.append(() if stimulus.key is None else (stimulus.key,))
            else:
                self._keys.append(tuple({picture_keys[stimulus.picture], picture_keys[originals[stimulus.picture]]}))
        pictures = [None if s.picture is None or s.key is not None else originals[s.picture] for s in stimuli]
        n_names = Counter(pictures)
        self._groups = ["" if p is None or n_names[p] == 1 else f"picture {picture_keys[p]}" for p in pictures]
        self._of_any_stimulus = {*picture_keys, *(key for keys in self._keys for key in keys)}

    def shown(self, stretch: Stretch) -> dict[int, str]:
        """Give the keys of the stimuli that the stretch shows, with the words that name them. A class has none."""
        shots = stretch.source_shots
        return {k: f"the stimulus {self.stimuli[s.stimulus].name}" for s in shots for k in self._of_shot(stretch, s)}

    def n_showings(self, stretch: Stretch) -> int:
        """Count the shots whose stimulus may be in one split only."""
        return sum(bool(self._of_shot(stretch, shot)) for shot in stretch.source_shots)

    def group(self, recording: Recording) -> str:
        """Give the user's group or else, for a trial whose picture has several names, that of its copies."""
        return recording.group or (
            "" if recording.tr or not recording.shots else self._groups[recording.shots[0].stimulus]
        )

    def recorded(self, stretch: Stretch) -> dict[Hashable, str]:
        """Give all but the stimuli that may be in the stretch's split only, with the words that name each thing."""
        source, scans = stretch.source, range(stretch.first, stretch.stop)
        held: dict[Hashable, str] = dict.fromkeys(source.scan_keys[stretch.first : stretch.stop], RECORDING)
        if stretch.is_whole:
            held |= dict.fromkeys(self._own_keys(source), RECORDING)
        if source.acquisition is not None:  # under another mask the values differ, but the file is the same
            held |= dict.fromkeys(((source.acquisition, source.source_offset + scan) for scan in scans), RECORDING)
        if source.group:
            held["group", source.group] = f"the group {source.group}"
        if source.tr is None and not (source.presentation or source.retests):
            held["name", source.name] = f"the stimulus {source.name}"
        return held | {key: f"the video {film.name}, or a part," for key, film, _ in film_seconds(stretch)}

    def stored(self, stretch: Stretch, is_divided: bool) -> list[int]:
        """List the keys by which any model will know the stretch. ``is_divided`` says that its film is in two splits.

        A test stretch also has those of its whole recording and videos, since a model trained on those has met it.
        """
        source, is_test = stretch.source, stretch.split == "test"
        keys = [stretch.signal, *self.shown(stretch), *(key for key, _, _ in film_seconds(stretch))]
        if source.scan_keys:
            keys += source.scan_keys[stretch.first : stretch.stop + len(source.scan_keys) - source.n_scans]
        elif not stretch.is_whole:
            whole = content_key(f"{source.subject}:{source.start}".encode()) if source.signal is None else source.signal
            keys += [part_key(whole, scan) for scan in range(stretch.first, stretch.stop)]
        if stretch.is_whole and not is_divided:
            keys += self._own_keys(source)
        if is_test:
            keys += [source.signal, source.acquisition]
            keys += [] if source.retests or stretch.repeats_film else [film.key for film in source.screenings]
        return [key for key in dict.fromkeys(keys) if key is not None]

    def scans_with(self, keys: Collection[Hashable], stretch: Stretch) -> np.ndarray:
        """Mark the scans of the stretch's source that are, or that show, anything with one of these ``keys``."""
        source = stretch.source
        marks = np.zeros(source.n_scans, bool)
        marks[[scan for scan, key in enumerate(source.scan_keys[: len(marks)]) if key in keys]] = True
        for shot in stretch.source_shots:
            if any(key in keys for key in self._of_shot(stretch, shot)):
                marks[min(shot.first_scan, len(marks) - 1) : shot.first_scan + max(shot.n_scans, 1)] = True
        for key, film, second in film_seconds(stretch):
            if key in keys:
                start = film.onset + second - stretch.run_time(0)
                marks[max(0, math.floor(start / stretch.tr)) : math.ceil((start + 1) / stretch.tr)] = True
        return marks

    def of_film(self, source: Recording) -> list[Hashable]:
        """List what gives runs one clock. Runs that share only pictures or clips may show them at any time."""
        acquisition = [] if source.acquisition is None else [source.acquisition]
        return [*acquisition, *source.scan_keys, *self._own_keys(source), *(film.key for film in source.screenings)]

    def _of_shot(self, stretch: Stretch, shot: StoredShot) -> tuple[int, ...]:
        if shot.stimulus == BLANK or stretch.source.retests:
            return ()
        is_known_by_its_seconds = stretch.source.screenings and self.stimuli[shot.stimulus].motion is not None
        return () if is_known_by_its_seconds else self._keys[shot.stimulus]

    def _own_keys(self, source: Recording) -> list[int]:
        further = [] if source.retests else [key for key in source.keys if key not in self._of_any_stimulus]
        return further if source.signal is None else [source.signal, *further]


def film_seconds(stretch: Stretch) -> Iterator[tuple[int, Screening, int]]:
    """Yield the key, the screening and the number of each whole second of video that only the stretch's split shows."""
    if stretch.source.retests or stretch.repeats_film:
        return
    start, stop = stretch.run_time(stretch.first), stretch.run_time(stretch.stop)
    for film in stretch.source.screenings:
        for second in range(math.ceil(max(start - film.onset, 0)), math.floor(min(stop, film.end) - film.onset)):
            yield part_key(film.key, second), film, second
