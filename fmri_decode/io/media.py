"""This module reads stimulus pictures and the frames of videos."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageCms, ImageOps

from fmri_decode.errors import UserError, first_line
from fmri_decode.io.datalad import require_content

MAX_SIDE = 1024
CLIP_SUFFIXES = {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".ogv", ".wmv", ".gif"}
# A keyframe may be asked for this long after the last frame starts.
LAST_FRAME_SECONDS = 1.0
SEEK_MARGIN_SECONDS = 5

TimedFrame = tuple[float, av.VideoFrame]
"""This pairs a time, in seconds from the video's first frame, with the frame that starts then."""


def is_clip(path: Path) -> bool:
    """Say whether a file's suffix is that of a video."""
    return path.suffix.lower() in CLIP_SUFFIXES


def read_picture(path: Path) -> Image.Image:
    """Read a picture, or the middle frame of a clip, as upright RGB no larger than `MAX_SIDE`."""
    require_content([path])
    if is_clip(path):
        return next(keyframes(path, [video_seconds(path) / 2]))
    try:
        with Image.open(path) as image:
            # Pillow spreads a deep PGM over 16 bits, whatever its own highest value.
            white = 65535 if image.format == "PPM" and image.mode == "I" else None
            return as_stimulus(ImageOps.exif_transpose(image), white)
    except Image.UnidentifiedImageError as error:
        raise UserError(f"{path} cannot be read as a picture: its format is not known. Save it as PNG.") from error
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise UserError(
            f"{path} cannot be read as a picture ({first_line(error)}). Copy it again, or save it as PNG."
        ) from error


def keyframes(path: Path, times: Sequence[float]) -> Iterator[Image.Image]:
    """Read the frames at rising ``times`` as stimulus pictures, and refuse a video that ends before them."""
    edges = frame_times(path)
    if late := [time for time in times if time > max(edges[-2] + LAST_FRAME_SECONDS, edges[-1])]:
        raise UserError(
            f"{path} ends before {late[0]:g} s, which lies in a shot. "
            "The video must cover the run's events. If it starts after the run does, give its video_onset."
        )
    return map(as_stimulus, frames_at(path, times))


def frames_at(path: Path, times: Sequence[float]) -> Iterator[Image.Image]:
    """Yield the frames on screen at rising ``times``, in seconds from the first. Past the end, the last stays."""
    pixel_aspect = pixel_aspect_of(path)
    playhead = Playhead(path, timed_frames(path, min(times, default=0)))
    for time in times:
        yield as_displayed(playhead.frame_at(time), pixel_aspect)


class Playhead:
    """A playhead moves forward through the ``frames`` of the video at ``path``, and takes no more than it needs."""

    def __init__(self, path: Path, frames: Iterator[TimedFrame]) -> None:
        self._path, self._frames = path, frames
        self._shown, self._following = next(frames, None), next(frames, None)

    def frame_at(self, time: float) -> av.VideoFrame:
        """Give the frame on screen at ``time`` seconds, which must not fall from one call to the next."""
        while self._following and self._following[0] <= time:
            self._shown, self._following = self._following, next(self._frames, None)
        if self._shown is None:
            raise UserError(f"{self._path} has no frame. Copy it again, or save it as MP4.")
        return self._shown[1]


def pixel_aspect_of(path: Path) -> float:
    """Give the width of a video's pixels over their height."""
    with _opened(path) as container:
        return float(container.streams.video[0].sample_aspect_ratio or 1)


def can_seek(path: Path) -> bool:
    """Tell whether `timed_frames` skips ahead in this video, or decodes it from the start."""
    with _opened(path) as container:
        return _has_index(container)


def _has_index(container: av.container.InputContainer) -> bool:
    """Tell whether the container lists its keyframes, without which seeking is not exact."""
    return "mp4" in container.format.name


def as_displayed(frame: av.VideoFrame, pixel_aspect: float) -> Image.Image:
    """Give a frame as a player shows it: in RGB with square pixels, and turned or mirrored as its file says."""
    if frame.format.has_palette or any(component.is_alpha for component in frame.format.components):
        image = _on_grey(Image.fromarray(frame.to_ndarray(format="rgba")))
    else:
        image = frame.to_image()
    if pixel_aspect != 1:
        image = image.resize((max(1, round(image.width * pixel_aspect)), image.height))
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return image
    # The stored pixel (x, y) is shown at (a x + c y, b x + d y).
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5]
    if abs(b) > abs(a):
        image, a, d = image.transpose(Image.Transpose.TRANSPOSE), c, b
    image = ImageOps.mirror(image) if a < 0 else image
    return ImageOps.flip(image) if d < 0 else image


def timed_frames(path: Path, skip_to: float = 0) -> Iterator[TimedFrame]:
    """Yield each frame with its seconds from the first. In an MP4, those well before ``skip_to`` may be skipped."""
    with _opened(path) as container:
        origin = None
        if skip_to > SEEK_MARGIN_SECONDS and _has_index(container):
            origin = next(container.decode(video=0)).time
            container.seek(int((origin + skip_to - SEEK_MARGIN_SECONDS) * av.time_base))
        for frame in container.decode(video=0):
            origin = frame.time if origin is None else origin
            yield frame.time - origin, frame


def frame_times(path: Path) -> np.ndarray:
    """Return (n_frames + 1,) seconds from the first frame: each frame's start, and then the last one's end."""
    with _opened(path) as container:
        spans = sorted((p.pts, p.duration or 0) for p in container.demux(video=0) if p.pts is not None)
        edges = np.array([start for start, _ in spans] + [max(map(sum, spans))])
        return (edges - edges[0]) * float(container.streams.video[0].time_base or 0)


def video_seconds(path: Path) -> float:
    """Measure a video from its first frame's start to its last one's end.

    A container's own figure is not used, as it may include longer sound.
    """
    return float(frame_times(path)[-1])


@contextmanager
def _opened(path: Path) -> Iterator[av.container.InputContainer]:
    require_content([path])
    try:
        with av.open(str(path.absolute()), metadata_errors="replace") as container:
            yield container
    except (av.FFmpegError, IndexError, TypeError, ValueError) as error:
        raise UserError(
            f"{path} cannot be read as a video ({first_line(error)}). Copy it again, or save it as MP4."
        ) from error


def as_stimulus(image: Image.Image, white: float | None = None) -> Image.Image:
    """Give a picture in 8-bit sRGB, no larger than `MAX_SIDE`. ``white`` is a deep grey one's, if it is known."""
    if image.mode[0] in "IF":  # Pillow's own conversion clips at 255
        image = _in_eight_bits(image, 65535 if image.mode.startswith("I;16") else white)
    if profile := image.info.get("icc_profile"):
        image = _in_srgb(image, profile)
    image = _on_grey(image) if image.has_transparency_data else image.convert("RGB")
    image.thumbnail((MAX_SIDE, MAX_SIDE))
    return image


def _in_eight_bits(image: Image.Image, white: float | None) -> Image.Image:
    """Rescale a grey picture. Where its format sets no white, that is the first usual one that its values fit."""
    values = np.nan_to_num(np.asarray(image, np.float64))
    whites = [1, 255, 65535] if image.mode == "F" else [255, 65535, 2**31 - 1]
    # Filtering overshoots a little.
    white = white or next((usual for usual in whites if values.max() <= 1.1 * usual), None)
    if white is None or values.min() < -0.1 * max(values.max(), 1):
        raise ValueError(f"its values from {values.min():g} to {values.max():g} do not say what is black and white")
    if np.ptp(values) and values.max() < white / 16:  # as 12 bits in a file of 16
        raise ValueError(f"it would be black, as its values end at {values.max():g} of {white:g}; rescale it to 8 bits")
    greys = Image.fromarray((values * (256 / white)).clip(0, 255).astype(np.uint8))
    if "transparency" in image.info:
        greys.putalpha(Image.fromarray(values != image.info["transparency"]).convert("L"))
    return greys


def _in_srgb(image: Image.Image, profile: bytes) -> Image.Image:
    """Apply a colour profile. As in a viewer, one that is broken or does not fit the picture is passed over."""
    image = image.convert("RGBA") if image.mode == "P" else image
    with suppress(ImageCms.PyCMSError, OSError):
        source, srgb = ImageCms.ImageCmsProfile(io.BytesIO(profile)), ImageCms.createProfile("sRGB")
        if image.mode in ("RGB", "RGBA", "CMYK", "L") and "sRGB" not in (source.profile.profile_description or ""):
            mode = "RGBA" if image.mode == "RGBA" else "RGB"
            image = ImageCms.profileToProfile(image, source, srgb, outputMode=mode) or image
    return image


def _on_grey(image: Image.Image) -> Image.Image:
    """Fill what is transparent with grey, on which experiments show cut-outs."""
    return Image.alpha_composite(Image.new("RGBA", image.size, "gray"), image.convert("RGBA")).convert("RGB")


def array_picture(values: np.ndarray, white: float) -> Image.Image:
    """Make a stimulus picture from (height, width, 3) or (3, height, width) values between 0 and ``white``."""
    values = np.asarray(values, np.float32) * (255 / white)
    has_three_channels = values.ndim == 3 and 3 in (values.shape[0], values.shape[2])
    if not (has_three_channels and values.min() > -26 and values.max() < 281):
        raise UserError(f"a picture of shape {values.shape} is not RGB from 0 to {white:g}. Download the file again.")
    values = values if values.shape[2] == 3 else values.transpose(1, 2, 0)
    return as_stimulus(Image.fromarray(values.round().clip(0, 255).astype(np.uint8)))
