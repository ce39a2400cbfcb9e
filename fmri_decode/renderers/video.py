"""Write H.264 MP4 files that play in a browser."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

import av
from PIL import Image

# Exact for the usual TRs (0.8, 1.5, 2, 2.5 s). For others a cut is within 0.05 s, and errors do not add up.
FPS = 10


def stills(pictures: Iterable[Image.Image], durations: Iterable[float]) -> Iterator[Image.Image]:
    """Yield frames that hold each picture for its duration in seconds."""
    n_frames = 0
    for picture, end in zip(pictures, itertools.accumulate(durations), strict=True):
        yield from itertools.repeat(picture, round(end * FPS) - n_frames)
        n_frames = round(end * FPS)


def description(simulated: bool, how: str = "Decoded") -> str:
    """Describe a file for its metadata, since a bare reconstruction has no heading to say what it is."""
    source = "SIMULATED fMRI" if simulated else "fMRI"
    return f"{how} from {source}"


def write_video(path: Path, frames: Iterable[Image.Image], fps: int = FPS, simulated: bool = False) -> None:
    """Encode frames of one even size, holding only one in memory."""
    with av.open(str(path.absolute()), "w", "mp4", options={"movflags": "+faststart"}) as container:
        container.metadata["comment"] = description(simulated)
        stream = container.add_stream("libx264", fps, options={"preset": "ultrafast", "crf": "23"})
        stream.pix_fmt = "yuv420p"
        shown = None
        for index, picture in enumerate(frames):
            if shown is None:
                stream.width, stream.height = picture.size
            if picture is not shown:
                shown, frame = picture, av.VideoFrame.from_image(picture).reformat(format="yuv420p")
            frame.pts = index
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
