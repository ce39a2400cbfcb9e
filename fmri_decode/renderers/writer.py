"""Writing a folder of predictions: for each sample its media, what was decoded, and last its line."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fmri_decode.files import append_lines, recover_lines, safe_name
from fmri_decode.predictions import FILE_NAME, Decoded
from fmri_decode.renderers.renderer import Renderer

log = logging.getLogger(__name__)


class FolderWriter:
    """Fills ``folder``, after the lines that it has. ``marks`` are further keys of a line, by (subject, name)."""

    def __init__(self, folder: Path, renderer: Renderer, marks: Mapping[tuple[str, str], dict[str, Any]]) -> None:
        self._folder, self._renderer, self._marks = folder, renderer, marks
        self._n_pictures: Counter[str] = Counter()
        self._done = {line.get("video") or line["image"] for line in recover_lines(folder / FILE_NAME)}
        if self._done:
            log.info("Resuming after the %d that are rendered.", len(self._done))

    def write(self, samples: Sequence[Decoded]) -> None:
        named = [(sample, media) for sample in samples if (media := self._media_name(sample)) not in self._done]
        size = self._renderer.batch_size
        for some in (named[start : start + size] for start in range(0, len(named), size)):
            for sample, media in some:
                (self._folder / media).parent.mkdir(exist_ok=True)
                sample.save((self._folder / media).with_suffix(".npz"))
            self._renderer.render([sample for sample, _ in some], [self._folder / media for _, media in some])
            lines = [sample.as_json(media) | self._marks[sample.subject, sample.name] for sample, media in some]
            append_lines(self._folder / FILE_NAME, lines)

    def _media_name(self, sample: Decoded) -> str:
        subject = safe_name(sample.subject)
        if sample.tr:
            return f"{subject}/run-{safe_name(sample.name)}.mp4"
        self._n_pictures[subject] += 1
        return f"{subject}/{self._n_pictures[subject] - 1:04d}.png"
