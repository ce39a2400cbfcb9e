"""Rendering and writing predictions as they are decoded."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lightning import Callback, LightningModule, Trainer

from fmri_decode.datamodules.samples import Sample
from fmri_decode.predictions import Decoded
from fmri_decode.renderers.renderer import Renderer
from fmri_decode.renderers.writer import FolderWriter


class PredictionWriter(Callback):
    """Says in each line where its scans are from. ``seen`` names the recordings met in training.

    ``common`` goes into every line.
    """

    def __init__(
        self,
        folder: Path,
        renderer: Renderer,
        samples: Sequence[Sample],
        seen: set[tuple[str, str]],
        common: dict[str, Any],
    ) -> None:
        marks = {(sample.subject, sample.name): _marks(sample, seen, common) for sample in samples}
        self._writer = FolderWriter(folder, renderer, marks)

    def on_predict_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Sequence[Decoded], *_: Any, **__: Any
    ) -> None:
        self._writer.write(outputs)


def _marks(sample: Sample, seen: set[tuple[str, str]], common: dict[str, Any]) -> dict[str, Any]:
    parts = [{"run": p.take.first.name, "first_scan": p.first_scan, "n_scans": p.n_scans} for p in sample.pieces]
    marks = {
        "parts": not sample.is_whole and parts,
        "signal": sample.tr and sample.pieces[0].take.first.signal,
        **common,
        "seen_in_training": any((sample.subject, part["run"]) in seen for part in parts),
    }
    return {key: value for key, value in marks.items() if value}
