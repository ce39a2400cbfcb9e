"""This module divides a stimulus video into shots, which it finds with PySceneDetect."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from av.video.reformatter import VideoReformatter

from fmri_decode.importers.stimuli.motion import FilmShot, add_shots, encode_each_shot, encode_shots
from fmri_decode.importers.stimuli.recent_frames import RecentFrames
from fmri_decode.io.media import TimedFrame, keyframes, video_seconds
from fmri_decode.store import StoreWriter
from fmri_decode.store.work import Arrays

DETECTION_SIZE = (256, 144)
MIN_SHOT_SECONDS = 0.5


def detect_cuts(frames: Iterable[tuple[float, np.ndarray]]) -> Iterator[float]:
    """Yield when each shot but the first starts, from rising (seconds, (height, width, 3) uint8 RGB) frames."""
    from scenedetect import AdaptiveDetector, FrameTimecode

    # Adaptive, because a fixed threshold takes fast motion for cuts. It is given frame numbers, since rates vary.
    detector = AdaptiveDetector(min_scene_len=1)
    times: list[float] = []
    onset = 0.0
    for number, (time, frame) in enumerate(frames):
        times.append(time)
        for cut in detector.process_frame(FrameTimecode(number, 1.0), np.ascontiguousarray(frame[..., ::-1])):
            if times[cut.frame_num] - onset >= MIN_SHOT_SECONDS:
                onset = times[cut.frame_num]
                yield onset


def regular_edges(seconds: float, step: float) -> list[float]:
    """Return the edges of shots of ``step`` seconds that tile a video. The last ends with it, at ``seconds``."""
    return [*(np.arange(max(1, math.ceil(seconds / step - 0.5))) * step).tolist(), seconds]


def film_shots(writer: StoreWriter, path: Path, every: float | None = None) -> list[FilmShot]:
    """Store and return the shots that tile a video: as detected or, with ``every``, of that many seconds each."""

    def compute() -> Arrays:
        seconds = video_seconds(path)
        if every:
            spans = list(itertools.pairwise(regular_edges(seconds, every)))
            return encode_shots(functools.partial(keyframes, path), spans)
        # Each shot is encoded as soon as its end is found, while its frames are still at hand.
        film = RecentFrames(path)
        edges = itertools.chain([0.0], detect_cuts(_shrunk(film.play())), [seconds])
        return encode_each_shot(film.keyframes, itertools.pairwise(edges))

    return add_shots(writer, writer.work.once([path], ["shots", every], compute))


def listed_shots(writer: StoreWriter, path: Path, spans: Sequence[tuple[float, float]]) -> list[FilmShot]:
    """Store and return the shots of a video whose onsets and ends, in seconds, are known."""
    frames_at = functools.partial(keyframes, path)
    return add_shots(writer, writer.work.once([path], ["spans", spans], lambda: encode_shots(frames_at, spans)))


def _shrunk(frames: Iterable[TimedFrame]) -> Iterator[tuple[float, np.ndarray]]:
    width, height = DETECTION_SIZE
    # A frame's own `reformat` would set up a scaler for that frame alone, and hold it as long as the frame is kept.
    scaler = VideoReformatter()
    for time, frame in frames:
        yield time, scaler.reformat(frame, width, height, "rgb24", interpolation="AREA").to_ndarray()
