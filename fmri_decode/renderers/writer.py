"""Write a folder of predictions: for each sample its media, what was decoded, and last its line."""

import itertools
import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from fmri_decode.distributed import collectives
from fmri_decode.io.files import append_lines, atomic, recover_lines, safe_name
from fmri_decode.io.progress import note_saved_work
from fmri_decode.predictions import CENTRES_FILE, FILE_NAME, Decoded
from fmri_decode.renderers.renderer import Renderer

log = logging.getLogger(__name__)

Key = tuple[str, str]


class FolderWriter:
    """This fills ``folder``, after what any process has written there. With no ``renderer``, it draws nothing.

    ``marks`` has every sample's (subject, name), in order, with further keys of its line.
    """

    def __init__(self, folder: Path, renderer: Renderer | None, marks: Mapping[Key, dict[str, Any]]) -> None:
        self._folder, self._marks = folder, marks
        self._renderer = renderer if renderer and renderer.draws else None
        if renderer and renderer.needs_training_pictures and not renderer.draws:
            log.info("Training had no pictures, so none are drawn. --model.renderer cards shows the captions as text.")
        counters: dict[str, Iterator[int]] = defaultdict(itertools.count)
        self._numbers = {key: next(counters[key[0]]) for key in marks}
        self.done = collectives.on_first(lambda: set(self._lines()))
        if self.done:
            log.info("Resuming after the %d that are rendered.", len(self.done))

    def write(self, samples: Sequence[Decoded]) -> None:
        """Save and render the samples that are not done yet, and add their lines to this process's file."""
        samples = [sample for sample in samples if (sample.subject, sample.name) not in self.done]
        size = self._renderer.batch_size if self._renderer else max(1, len(samples))
        for batch in (samples[start : start + size] for start in range(0, len(samples), size)):
            names = list(map(self._save, batch))
            if self._renderer:
                self._renderer.render(batch, [self._folder / name for name in names])
            lines = [
                sample.as_json(name.as_posix() if self._renderer else None)
                | {"embeddings": name.with_suffix(".npz").as_posix()}
                | self._marks[sample.subject, sample.name]
                for sample, name in zip(batch, names, strict=True)
            ]
            append_lines(self._folder / f"{collectives.rank()}.{FILE_NAME}", lines)
            note_saved_work()

    def write_centres(self, centres_of: Callable[[str], Mapping[str, Tensor]]) -> None:
        """Write each subject's `CENTRES_FILE`. Pooled viewers have the centres of the first of them."""
        viewers = {subject: next(iter(marks.get("viewers", [subject]))) for (subject, _), marks in self._marks.items()}
        for subject, viewer in viewers.items():
            centres = {name: centre.numpy() for name, centre in centres_of(viewer).items()}
            (self._folder / safe_name(subject)).mkdir(exist_ok=True)
            np.savez(self._folder / safe_name(subject) / CENTRES_FILE, allow_pickle=False, **centres)

    def finish(self) -> None:
        """Once all processes are done, join their lines in the samples' order."""
        collectives.barrier()
        collectives.on_first(self._join)

    def _join(self) -> None:
        if lines := self._lines():
            with atomic(self._folder / FILE_NAME) as scratch:
                append_lines(scratch, (lines[key] for key in self._marks if key in lines))
        for path in self._folder.glob(f"*.{FILE_NAME}"):
            path.unlink()

    def _lines(self) -> dict[Key, dict[str, Any]]:
        return {_key(line): line for path in self._folder.glob(f"*{FILE_NAME}") for line in recover_lines(path)}

    def _save(self, sample: Decoded) -> Path:
        """Save what was decoded, and return the relative path that its video or picture is to have."""
        number = self._numbers[sample.subject, sample.name]
        name = Path(
            safe_name(sample.subject), f"run-{safe_name(sample.name)}.mp4" if sample.tr else f"{number:04d}.png"
        )
        (self._folder / name).parent.mkdir(exist_ok=True)
        sample.save(self._folder / name.with_suffix(".npz"))
        return name


def _key(line: dict[str, Any]) -> Key:
    return line["subject"], line["run"] if "run" in line else line["stimulus"]
