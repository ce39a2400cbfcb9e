"""Stimulus pictures and keyframes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageOps

from fmri_decode.errors import UserError, first_line

MAX_SIDE = 1024
CLIP_SUFFIXES = {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".ogv", ".wmv", ".gif"}
# A keyframe may be asked for this long after the last frame starts.
LAST_FRAME_SECONDS = 1.0
SEEK_MARGIN_SECONDS = 5


def is_clip(path: Path) -> bool:
    return path.suffix.lower() in CLIP_SUFFIXES


def read_picture(path: Path) -> Image.Image:
    """An upright RGB picture no larger than `MAX_SIDE`; of a clip, its middle frame."""
    if is_clip(path):
        return next(keyframes(path, [video_seconds(path) / 2]))
    try:
        with Image.open(path) as image:
            return as_stimulus(ImageOps.exif_transpose(image))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise UserError(
            f"{path} cannot be read as a picture ({first_line(error)}). Copy it again, or save it as PNG."
        ) from error


def keyframes(path: Path, times: Sequence[float]) -> Iterator[Image.Image]:
    """`frames_at` as stimuli, from a video that must cover the ``times``."""
    edges = frame_times(path)
    if late := [time for time in times if time > max(edges[-2] + LAST_FRAME_SECONDS, edges[-1])]:
        raise UserError(
            f"{path} ends before {late[0]:g} s, which lies in a shot. "
            "The video must start with the run and cover its events."
        )
    return map(as_stimulus, frames_at(path, times))


def frames_at(path: Path, times: Sequence[float]) -> Iterator[Image.Image]:
    """The frames on screen at rising ``times``, in seconds from the first frame; past the end, the last one."""
    frames = timed_frames(path, min(times, default=0))
    shown, following = next(frames, None), next(frames, None)
    for time in times:
        while following and following[0] <= time:
            shown, following = following, next(frames, None)
        if shown is None:
            raise UserError(f"{path} has no frame. Copy it again, or save it as MP4.")
        yield shown[1].to_image()


def timed_frames(path: Path, skip_to: float = 0) -> Iterator[tuple[float, av.VideoFrame]]:
    """Each frame, with its seconds from the first. Of an MP4, those well before ``skip_to`` may be left out."""
    with _opened(path) as container:
        origin = None
        # Seeking is exact only where the container has an index of its keyframes.
        if skip_to > SEEK_MARGIN_SECONDS and "mp4" in container.format.name:
            origin = next(container.decode(video=0)).time
            container.seek(int((origin + skip_to - SEEK_MARGIN_SECONDS) * av.time_base))
        for frame in container.decode(video=0):
            origin = frame.time if origin is None else origin
            yield frame.time - origin, frame


def frame_times(path: Path) -> np.ndarray:
    """(n_frames + 1,) seconds from the first frame: each one's start, and then the last one's end."""
    with _opened(path) as container:
        spans = sorted((p.pts, p.duration or 0) for p in container.demux(video=0) if p.pts is not None)
        edges = np.array([start for start, _ in spans] + [max(map(sum, spans))])
        return (edges - edges[0]) * float(container.streams.video[0].time_base or 0)


def video_seconds(path: Path) -> float:
    """From the first frame's start to the last one's end. A container's own figure may include longer sound."""
    return float(frame_times(path)[-1])


@contextmanager
def _opened(path: Path) -> Iterator[av.container.InputContainer]:
    try:
        with av.open(str(path.absolute())) as container:
            yield container
    except (av.FFmpegError, IndexError, TypeError, ValueError) as error:
        raise UserError(
            f"{path} cannot be read as a video ({first_line(error)}). Copy it again, or save it as MP4."
        ) from error


def as_stimulus(image: Image.Image) -> Image.Image:
    """RGB, and no larger than `MAX_SIDE`."""
    if image.mode.startswith("I;16"):  # Pillow's own conversion clips at 255
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:  # experiments show cut-outs on grey
        image = Image.alpha_composite(Image.new("RGBA", image.size, "gray"), image.convert("RGBA"))
    image = image.convert("RGB")
    image.thumbnail((MAX_SIDE, MAX_SIDE))
    return image


def array_picture(values: np.ndarray, white: float) -> Image.Image:
    """From (height, width, 3) or (3, height, width) values between 0 and ``white``."""
    values = np.asarray(values, np.float32) * (255 / white)
    if not (values.ndim == 3 and 3 in (values.shape[0], values.shape[2]) and values.min() > -26 and values.max() < 281):
        raise UserError(f"a picture of shape {values.shape} is not RGB from 0 to {white:g}. Download the file again.")
    values = values if values.shape[2] == 3 else values.transpose(1, 2, 0)
    return as_stimulus(Image.fromarray(values.round().clip(0, 255).astype(np.uint8)))
