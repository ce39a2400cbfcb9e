"""Bringing stimulus files into a store, each once."""

from pathlib import Path

from fmri_decode.files import file_digest
from fmri_decode.importers.media import is_clip, read_picture
from fmri_decode.store import StoreWriter, content_key


class StimulusFiles:
    """Reads each picture or clip once, however many rows name it."""

    def __init__(self, writer: StoreWriter) -> None:
        self._writer = writer
        self._known: dict[Path, tuple[int, int]] = {}

    def add(self, path: Path) -> tuple[int, int]:
        """The index of the file's picture in the store, and the key that may be in one split only."""
        path = path.resolve()
        if path not in self._known:
            self._writer.work.add_sources(path)
            picture = self._writer.add_picture(read_picture(path))
            # Different clips can share a middle frame, such as a black one.
            key = content_key(file_digest(path)) if is_clip(path) else self._writer.picture_keys[picture]
            self._known[path] = picture, key
        return self._known[path]
