"""Pictures as a store holds them."""

import io
from collections.abc import Iterable

import numpy as np
from PIL import Image

from fmri_decode.store.records import content_key
from fmri_decode.store.work import Arrays


def encode_pictures(pictures: Iterable[Image.Image]) -> Arrays:
    """RGB pictures as PNG files laid end to end, with the ``ends`` of each and the ``keys`` of their pixels."""
    content, ends, keys = io.BytesIO(), [], []
    for picture in pictures:
        keys.append(content_key(repr(picture.size).encode() + picture.tobytes()))
        picture.save(content, "PNG", compress_level=3)
        ends.append(content.tell())
    png = np.frombuffer(content.getbuffer(), np.uint8)
    return {"png": png, "ends": np.array(ends, np.int64), "keys": np.array(keys, np.int64)}
