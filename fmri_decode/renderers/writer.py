"""Writing a folder of predictions: for each sample its media, what was decoded, and last its line."""

import itertools
import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from fmri_decode.files import append_lines, atomic, recover_lines, safe_name
from fmri_decode.models import ranks
from fmri_decode.predictions import FILE_NAME, Decoded
from fmri_decode.renderers.renderer import Renderer

log = logging.getLogger(__name__)

Key = tuple[str, str]


class FolderWriter:
    """Fills ``folder``, after what any process has written there. With no ``renderer``, it writes the lines alone.

    ``marks`` has every sample's (subject, name), in order, with further keys of its line.
    """

    def __init__(self, folder: Path, renderer: Renderer | None, marks: Mapping[Key, dict[str, Any]]) -> None:
        self._folder, self._renderer, self._marks = folder, renderer, marks
        counters: dict[str, Iterator[int]] = defaultdict(itertools.count)
        self._numbers = {key: next(counters[key[0]]) for key in marks}
        self.done = ranks.on_first(lambda: set(self._lines()))
        if self.done:
            log.info("Resuming after the %d that are rendered.", len(self.done))

    def write(self, samples: Sequence[Decoded]) -> None:
        samples = [sample for sample in samples if (sample.subject, sample.name) not in self.done]
        size = self._renderer.batch_size if self._renderer else max(1, len(samples))
        for some in (samples[start : start + size] for start in range(0, len(samples), size)):
            names = self._render(some, self._renderer) if self._renderer else [None] * len(some)
            lines = [s.as_json(name) | self._marks[s.subject, s.name] for s, name in zip(some, names, strict=True)]
            append_lines(self._folder / f"{ranks.own()}.{FILE_NAME}", lines)

    def finish(self) -> None:
        """Once all processes are done, join their lines in the samples' order."""
        ranks.collect(None)
        ranks.on_first(self._join)

    def _join(self) -> None:
        if lines := self._lines():
            with atomic(self._folder / FILE_NAME) as scratch:
                append_lines(scratch, (lines[key] for key in self._marks if key in lines))
        for path in self._folder.glob(f"*.{FILE_NAME}"):
            path.unlink()

    def _lines(self) -> dict[Key, dict[str, Any]]:
        return {_key(line): line for path in self._folder.glob(f"*{FILE_NAME}") for line in recover_lines(path)}

    def _render(self, samples: Sequence[Decoded], renderer: Renderer) -> Sequence[str | None]:
        names = []
        for sample in samples:
            number = self._numbers[sample.subject, sample.name]
            file = f"run-{safe_name(sample.name)}.mp4" if sample.tr else f"{number:04d}.png"
            names.append(f"{safe_name(sample.subject)}/{file}")
            (self._folder / names[-1]).parent.mkdir(exist_ok=True)
            sample.save((self._folder / names[-1]).with_suffix(".npz"))
        renderer.render(samples, [self._folder / name for name in names])
        return names


def _key(line: dict[str, Any]) -> Key:
    return line["subject"], line["run"] if "run" in line else line["stimulus"]
