"""Stimulus pictures and keyframes."""

from collections.abc import Sequence
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageOps

from fmri_decode.errors import UserError, first_line

MAX_SIDE = 1024
CLIP_SUFFIXES = {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".ogv", ".wmv", ".gif"}
# A keyframe may be asked for this long after the last frame starts.
LAST_FRAME_SECONDS = 1.0


def is_clip(path: Path) -> bool:
    return path.suffix.lower() in CLIP_SUFFIXES


def read_picture(path: Path) -> Image.Image:
    """An upright RGB picture no larger than `MAX_SIDE`; of a clip, its middle frame."""
    if is_clip(path):
        return keyframes(path, None)[0]
    try:
        with Image.open(path) as image:
            return _as_stimulus(ImageOps.exif_transpose(image))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise UserError(
            f"{path} cannot be read as a picture ({first_line(error)}). Copy it again, or save it as PNG."
        ) from error


def keyframes(path: Path, times: Sequence[float] | None) -> list[Image.Image]:
    """The frames on screen at rising ``times``, in seconds from the first frame; None asks for the middle."""
    frames: list[Image.Image] = []
    try:
        with av.open(str(path.absolute())) as container:
            if times is None:
                times = [(container.duration or 0) / av.time_base / 2]
            shown, origin = None, 0.0
            for frame in container.decode(video=0):
                origin = frame.time if shown is None else origin
                while shown and len(frames) < len(times) and frame.time - origin > times[len(frames)]:
                    frames.append(_as_stimulus(shown.to_image()))
                if len(frames) == len(times):
                    return frames
                shown = frame
    except (av.FFmpegError, IndexError, TypeError) as error:
        raise UserError(
            f"{path} cannot be read as a video ({first_line(error)}). Copy it again, or save it as MP4."
        ) from error
    if shown is None or times[-1] > shown.time - origin + LAST_FRAME_SECONDS:
        raise UserError(
            f"{path} ends before {times[-1]:g} s, the middle of an event. "
            "The video must start with the run and cover its events."
        )
    return frames + [_as_stimulus(shown.to_image())] * (len(times) - len(frames))


def _as_stimulus(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I;16"):  # Pillow's own conversion clips at 255
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:  # experiments show cut-outs on grey
        image = Image.alpha_composite(Image.new("RGBA", image.size, "gray"), image.convert("RGBA"))
    image = image.convert("RGB")
    image.thumbnail((MAX_SIDE, MAX_SIDE))
    return image
