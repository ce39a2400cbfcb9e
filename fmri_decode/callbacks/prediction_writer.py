"""Rendering and writing predictions as they are decoded."""

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lightning import Callback, LightningModule, Trainer

from fmri_decode.datamodules.samples import Sample
from fmri_decode.files import append_lines, recover_lines, safe_name
from fmri_decode.predictions import FILE_NAME, Decoded
from fmri_decode.renderers.renderer import Renderer

log = logging.getLogger(__name__)


class PredictionWriter(Callback):
    """Fills ``folder``, after the lines that it has. ``seen`` names the recordings met in training."""

    def __init__(
        self, folder: Path, renderer: Renderer, samples: Sequence[Sample], seen: set[tuple[str, str]], simulated: bool
    ) -> None:
        self._folder, self._renderer, self._seen, self._simulated = folder, renderer, seen, simulated
        self._samples = {(sample.subject, sample.name): sample for sample in samples}
        self._n_pictures: Counter[str] = Counter()
        self._done = {line.get("video") or line["image"] for line in recover_lines(folder / FILE_NAME)}
        if self._done:
            log.info("Resuming after the %d that are rendered.", len(self._done))

    def on_predict_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Sequence[Decoded], *_: Any, **__: Any
    ) -> None:
        named = [(decoded, media) for decoded in outputs if (media := self._media_name(decoded)) not in self._done]
        size = self._renderer.batch_size
        for some in (named[start : start + size] for start in range(0, len(named), size)):
            paths = [self._folder / media for _, media in some]
            for path in paths:
                path.parent.mkdir(exist_ok=True)
            self._renderer.render([decoded for decoded, _ in some], paths)
            append_lines(self._folder / FILE_NAME, [self._line(*pair) for pair in some])

    def _line(self, decoded: Decoded, media: str) -> dict[str, Any]:
        line, sample = decoded.as_json(media), self._samples[decoded.subject, decoded.name]
        sources = [piece.take.first for piece in sample.pieces]
        if not sample.is_whole:
            spans = zip(sources, sample.pieces, strict=True)
            line["parts"] = [{"run": run.name, "first_scan": p.first_scan, "n_scans": p.n_scans} for run, p in spans]
        if sample.tr:
            line["signal"] = sources[0].signal
        marks = {
            "simulated": self._simulated,
            "seen_in_training": any((r.subject, r.name) in self._seen for r in sources),
        }
        return line | {key: True for key, holds in marks.items() if holds}

    def _media_name(self, decoded: Decoded) -> str:
        subject = safe_name(decoded.subject)
        if decoded.tr:
            return f"{subject}/run-{safe_name(decoded.name)}.mp4"
        self._n_pictures[subject] += 1
        return f"{subject}/{self._n_pictures[subject] - 1:04d}.png"
