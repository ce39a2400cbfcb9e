"""What a store keeps of a film's shots: the middle frame of each, and its frames at three a second."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from fmri_decode.store import MOTION_FPS, StoreWriter, encode_motions, encode_pictures
from fmri_decode.store.work import Arrays

MAX_FRAMES = 120

FramesAt = Callable[[Sequence[float]], Iterator[Image.Image]]
"""The frames on screen at rising times in seconds."""


@dataclass(frozen=True)
class FilmShot:
    """Seconds from the film's first frame, and the store's indices of its middle frame and its motion."""

    onset: float
    end: float
    picture: int
    motion: int


def encode_shots(frames_at: FramesAt, spans: Sequence[tuple[float, float]]) -> Arrays:
    """For the (onset, end) of shots in order. Of a shot longer than `MAX_FRAMES`, the middle is kept."""
    middles = [max(0, (onset + end) / 2) for onset, end in spans]
    counts = [min(max(1, round((end - onset) * MOTION_FPS)), MAX_FRAMES) for onset, end in spans]
    times = [
        max(0, middle + (i - (n - 1) / 2) / MOTION_FPS)
        for middle, n in zip(middles, counts, strict=True)
        for i in range(n)
    ]
    frames = frames_at(times)
    motions = encode_motions(itertools.islice(frames, count) for count in counts)
    pictures = encode_pictures(frames_at(middles))
    return {"spans": np.array(spans), **pictures, **{f"motion_{name}": array for name, array in motions.items()}}


def add_shots(writer: StoreWriter, found: Arrays) -> list[FilmShot]:
    """Store what `encode_shots` gave."""
    motions = writer.add_motions({name[7:]: array for name, array in found.items() if name.startswith("motion_")})
    parts = zip(found["spans"].tolist(), writer.add_pictures(found), motions, strict=True)
    return [FilmShot(onset, end, picture, motion) for (onset, end), picture, motion in parts]
