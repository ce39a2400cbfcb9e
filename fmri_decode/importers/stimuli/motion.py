"""This module encodes what a store keeps of a film's shots: the middle frame of each, and three frames a second."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from fmri_decode.store import MAX_FRAMES, MOTION_FPS, StoreWriter, encode_motions, encode_pictures, join_encoded
from fmri_decode.store.work import Arrays

FramesAt = Callable[[Sequence[float]], Iterator[Image.Image]]
"""Such a function yields the frames on screen at rising times in seconds."""


@dataclass(frozen=True)
class FilmShot:
    """A film shot has its seconds from the first frame, and the store's indices of its middle frame and motion."""

    onset: float
    end: float
    picture: int
    motion: int


def encode_shots(frames_at: FramesAt, spans: Sequence[tuple[float, float]]) -> Arrays:
    """Encode the shots with these (onset, end) in order, from one call of ``frames_at``."""
    pictures, motions = _encode(frames_at, spans)
    return _named(spans, pictures, motions)


def encode_each_shot(frames_at: FramesAt, spans: Iterable[tuple[float, float]]) -> Arrays:
    """Give what `encode_shots` does, but call ``frames_at`` for each shot before the next span is asked for."""
    done, pictures, motions = [], [], []
    for span in spans:
        picture, motion = _encode(frames_at, [span])
        done.append(span)
        pictures.append(picture)
        motions.append(motion)
    return _named(done, join_encoded(pictures), join_encoded(motions))


def _encode(frames_at: FramesAt, spans: Sequence[tuple[float, float]]) -> tuple[Arrays, Arrays]:
    """Give the shots' encoded middle frames and motions. Of a shot longer than `MAX_FRAMES`, the middle is kept."""
    middles = [max(0, (onset + end) / 2) for onset, end in spans]
    counts = [min(max(1, round((end - onset) * MOTION_FPS)), MAX_FRAMES) for onset, end in spans]
    motion_times = [
        max(0, middle + (i - (n - 1) / 2) / MOTION_FPS)
        for middle, n in zip(middles, counts, strict=True)
        for i in range(n)
    ]
    # Events may overlap a little, and a film is only read forward.
    wanted = sorted(
        [(time, False) for time in itertools.accumulate(motion_times, max)]
        + [(time, True) for time in itertools.accumulate(middles, max)]
    )
    pictures = []

    def motion_frames() -> Iterator[Image.Image]:
        for (_, is_middle), frame in zip(wanted, frames_at([time for time, _ in wanted]), strict=True):
            if is_middle:
                pictures.append(encode_pictures([frame]))
            else:
                yield frame

    frames = motion_frames()
    motions = encode_motions(itertools.islice(frames, count) for count in counts)
    next(frames, None)  # goes on to any middle frame that follows the last frame of motion
    return join_encoded(pictures), motions


def _named(spans: Sequence[tuple[float, float]], pictures: Arrays, motions: Arrays) -> Arrays:
    return {"spans": np.array(spans), **pictures, **{f"motion_{name}": array for name, array in motions.items()}}


def add_shots(writer: StoreWriter, encoded: Arrays) -> list[FilmShot]:
    """Store the shots that `encode_shots` gave, and return them with their indices."""
    encoded_motions = {
        name.removeprefix("motion_"): array for name, array in encoded.items() if name.startswith("motion_")
    }
    motions = writer.add_motions(encoded_motions)
    parts = zip(encoded["spans"].tolist(), writer.add_pictures(encoded), motions, strict=True)
    return [FilmShot(onset, end, picture, motion) for (onset, end), picture, motion in parts]
