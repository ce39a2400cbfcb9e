"""This module encodes pictures and motion as a store holds them.

Encoded ``files`` are laid end to end in one array of bytes, with the ``ends`` and the content ``keys`` of each.
"""

import io
from collections.abc import Iterable

import av
import numpy as np
from PIL import Image

from fmri_decode.io.hashing import content_key
from fmri_decode.store.work import Arrays

MOTION_FPS = 3
MOTION_SIDE = 576
MAX_FRAMES = 120


def encode_pictures(pictures: Iterable[Image.Image]) -> Arrays:
    """Encode RGB pictures as PNG files, each keyed by the hash of its pixels."""
    files, keys = [], []
    for picture in pictures:
        keys.append(content_key(repr(picture.size).encode() + picture.tobytes()))
        picture.save(file := io.BytesIO(), "PNG", compress_level=3)
        files.append(file.getvalue())
    return _joined(files, keys)


def encode_motions(shots: Iterable[Iterable[Image.Image]]) -> Arrays:
    """Encode each shot's frames as an H.264 video, keyed by the hash of their pixels.

    The video is nearly lossless and at most `MOTION_SIDE` pixels a side. It takes a tenth of the frames' size as PNG.
    """
    files, keys = [], []
    for frames in shots:
        hashes = []
        with av.open(file := io.BytesIO(), "w", "mp4") as container:
            stream = container.add_stream("libx264", MOTION_FPS, options={"crf": "16", "preset": "veryfast"})
            for number, frame in enumerate(frames):
                if number == 0:
                    scale = min(1, MOTION_SIDE / max(frame.size))
                    stream.width, stream.height = (2 * max(1, round(side * scale / 2)) for side in frame.size)
                hashes.append(content_key(frame.tobytes()))
                container.mux(stream.encode(av.VideoFrame.from_image(frame.resize((stream.width, stream.height)))))
            container.mux(stream.encode())
        files.append(file.getvalue())
        keys.append(content_key(np.array(hashes)))
    return _joined(files, keys)


def join_encoded(parts: Iterable[Arrays]) -> Arrays:
    """Lay the results of several calls of `encode_pictures`, or of `encode_motions`, end to end."""
    files, keys = [], []
    for part in parts:
        files += [content.tobytes() for content in np.split(part["files"], part["ends"])[:-1]]
        keys += part["keys"].tolist()
    return _joined(files, keys)


def decode_motion(content: bytes) -> list[Image.Image]:
    """Decode the frames of one video that `encode_motions` wrote."""
    with av.open(io.BytesIO(content), "r") as container:
        return [frame.to_image() for frame in container.decode(video=0)]


def _joined(files: list[bytes], keys: list[int]) -> Arrays:
    ends = np.cumsum(list(map(len, files)), dtype=np.int64)
    return {"files": np.frombuffer(b"".join(files), np.uint8), "ends": ends, "keys": np.array(keys, np.int64)}
