"""Rendering and writing predictions as they are decoded."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lightning import Callback, LightningModule, Trainer

from fmri_decode.files import safe_name
from fmri_decode.predictions import FILE_NAME, Decoded
from fmri_decode.renderers.renderer import Renderer


class PredictionWriter(Callback):
    """Fills ``folder``. ``seen`` lists the (subject, name) pairs that the model met in training."""

    def __init__(self, folder: Path, renderer: Renderer, seen: set[tuple[str, str]], simulated: bool) -> None:
        self._folder, self._renderer, self._seen, self._simulated = folder, renderer, seen, simulated
        self._n_pictures: Counter[str] = Counter()

    def on_predict_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Sequence[Decoded], *_: Any, **__: Any
    ) -> None:
        for decoded in outputs:
            media = self._media_name(decoded)
            (self._folder / media).parent.mkdir(exist_ok=True)
            self._renderer.render(decoded, self._folder / media)
            line = decoded.as_json(media)
            if self._simulated:
                line["simulated"] = True
            if (decoded.subject, decoded.name) in self._seen:
                line["seen_in_training"] = True
            with (self._folder / FILE_NAME).open("a", encoding="utf-8") as file:
                print(json.dumps(line), file=file)

    def _media_name(self, decoded: Decoded) -> str:
        subject = safe_name(decoded.subject)
        if decoded.tr:
            return f"{subject}/run-{safe_name(decoded.name)}.mp4"
        self._n_pictures[subject] += 1
        return f"{subject}/{self._n_pictures[subject] - 1:04d}.png"
