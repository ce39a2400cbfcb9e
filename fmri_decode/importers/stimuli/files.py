"""This module brings stimulus files into a store, each once."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from fmri_decode.errors import located
from fmri_decode.io.files import file_digest
from fmri_decode.io.media import is_clip, read_picture
from fmri_decode.io.progress import progress
from fmri_decode.io.table import Row
from fmri_decode.store import StoreWriter, content_key, encode_pictures
from fmri_decode.store.work import Arrays

FILES_PER_STEP = 64


class StimulusFiles:
    """This reads the pictures and clips of ``paths``, each once however often it is named, in steps that resume.

    Each path has the row that names it, for messages.
    """

    def __init__(self, writer: StoreWriter, paths: Mapping[Path, Row]) -> None:
        # A file is read under the name that it was given, since DataLad's links may lead to one with no suffix.
        self._real_paths = {path: path.resolve() for path in paths}
        distinct = list({real: path for path, real in self._real_paths.items()}.values())
        self._known: dict[Path, tuple[int, int]] = {}
        for start in progress(range(0, len(distinct), FILES_PER_STEP), "Reading stimuli", "batch"):
            files = distinct[start : start + FILES_PER_STEP]
            encoded = writer.work.once(files, ["pictures"], partial(_encoded, {file: paths[file] for file in files}))
            for file, picture, key in zip(files, writer.add_pictures(encoded), encoded["file_keys"], strict=True):
                self._known[self._real_paths[file]] = picture, int(key)

    def __getitem__(self, path: Path) -> tuple[int, int]:
        """Give the index of the file's picture in the store, and the key that may be in one split only."""
        return self._known[self._real_paths[path]]


def _encoded(files: Mapping[Path, Row]) -> Arrays:
    def picture(file: Path) -> Image.Image:
        with located(files[file]):
            return read_picture(file)

    encoded = encode_pictures(map(picture, files))
    # Different clips can share a middle frame, such as a black one.
    keys = [content_key(file_digest(f)) if is_clip(f) else key for f, key in zip(files, encoded["keys"], strict=True)]
    return {**encoded, "file_keys": np.array(keys, np.int64)}
