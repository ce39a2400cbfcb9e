"""An excerpt is a small store with all of another's voxels and only a few of its shots, to try a fit on."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from fmri_decode.store.reader import Store
from fmri_decode.store.records import BLANK, Kind, Recording, Split
from fmri_decode.store.work import Arrays
from fmri_decode.store.writer import StoreWriter, create_store

MIN_SHOTS_PER_SUBJECT = 12
MAX_REPEATS = 2


def write_excerpt(store: Store, kind: Kind, n_shots: Mapping[Split, int], out: Path) -> None:
    """Copy about ``n_shots`` of each split's first labelled shots, with the captions that ``store`` was opened with."""
    subjects = [subject for subject in store.subjects if _has_labels(store, kind, subject)]
    recordings = [
        recording
        for subject in subjects
        for split, total in n_shots.items()
        for recording in _first_recordings(store, kind, subject, split, math.ceil(total / len(subjects)))
    ]
    shown = sorted({shot.stimulus for recording in recordings for shot in recording.shots} - {BLANK})
    with create_store(out, store.settings, simulated=store.simulated) as writer:
        # All the training labels, so that a model's layers have the sizes that they would have for the whole store.
        trained = (store.stimuli[index] for index in store.shown("train", kind) if index != BLANK)
        labels = {label for stimulus in trained for label in stimulus.labels}
        writer.classes = store.classes or sorted(labels)
        renumbered = {BLANK: BLANK} | {stimulus: _copy_stimulus(store, stimulus, writer) for stimulus in shown}
        for subject in subjects:
            writer.add_subject(subject, store.voxels(subject))
        for recording in recordings:
            scans = store.scans(recording.subject, recording.start, recording.n_scans)
            shots = tuple(replace(shot, stimulus=renumbered[shot.stimulus]) for shot in recording.shots)
            start = writer.add_scans(recording.subject, scans)
            writer.recordings.append(replace(recording, start=start, shots=shots, is_cut=False))


def _has_labels(store: Store, kind: Kind, subject: str) -> bool:
    return any(recording.shots for recording in store.recordings("train", kind, subject))


def _first_recordings(store: Store, kind: Kind, subject: str, split: Split, n_shots: int) -> Iterator[Recording]:
    """Yield a subject's first recordings and their repeats. The last is cut short after the last shot wanted."""
    remaining, in_split = max(n_shots, MIN_SHOTS_PER_SUBJECT), set(store.select(split, kind, subject))
    for indices in store.repeats(kind, subject):
        repeats = [store.recording(index) for index in indices if index in in_split][:MAX_REPEATS]
        if not repeats or not (shots := [shot for shot in repeats[0].scanned_shots if shot.stimulus != BLANK]):
            continue
        if len(shots) > remaining:
            n_scans = shots[remaining].first_scan
            repeats = [replace(r, n_scans=n_scans, shots=tuple(r.shots_within(0, n_scans))) for r in repeats]
        yield from repeats
        if (remaining := remaining - len(shots)) <= 0:
            return


def _copy_stimulus(store: Store, index: int, writer: StoreWriter) -> int:
    """Add one stimulus to a writer, with its picture and motion, and return its index there."""
    stimulus = store.stimuli[index]
    picture, motion = stimulus.picture, stimulus.motion
    if picture is not None:
        (picture,) = writer.add_pictures(_as_encoded(store.encoded_picture(picture), store.picture_keys[picture]))
    if motion is not None:
        (motion,) = writer.add_motions(_as_encoded(store.encoded_motion(motion), store.motion_keys[motion]))
    writer.stimuli.append(replace(stimulus, picture=picture, motion=motion))
    return len(writer.stimuli) - 1


def _as_encoded(content: bytes, key: int) -> Arrays:
    return {"files": np.frombuffer(content, np.uint8), "ends": np.array([len(content)]), "keys": np.array([key])}
