"""How well pictures were reconstructed, pixel by pixel."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from fmri_decode.evaluation.metric import Metric, Pair, Reference, Score
from fmri_decode.importers.media import read_picture

SIDE = 425
MAX_TRAINING_PICTURES = 2000


class PixelMetrics(Metric):
    """The correlation of reconstructed and true pixels, beside that of the mean training picture."""

    def __init__(self) -> None:
        self._mean: np.ndarray | None = None
        self._known: dict[Path, tuple[float, float]] = {}

    def score(self, pairs: Sequence[Pair], reference: Reference) -> dict[str, Score]:
        found = [
            self._pair(p.picture, p.true_picture, reference) for p in pairs if p.picture and p.true_picture is not None
        ]
        if not found:
            return {}
        value, floor = np.mean(found, axis=0).tolist()
        protocol = (
            f"Pearson's r of all RGB values, resized bilinearly to {SIDE} pixels, mean over {len(found)} pictures"
        )
        has_mean = bool(reference.training_pictures)
        return {"pixcorr": Score(value, floor, protocol, "the mean training picture" if has_mean else "a flat picture")}

    def _pair(self, decoded: Path, true_index: int, reference: Reference) -> tuple[float, float]:
        if self._mean is None:
            shown = reference.training_pictures
            some = shown[:: 1 + len(shown) // MAX_TRAINING_PICTURES]
            self._mean = sum((_values(reference.store.picture(index)) for index in some), np.zeros(3 * SIDE**2))
        if decoded not in self._known:
            true = _values(reference.store.picture(true_index))
            self._known[decoded] = correlation(_values(read_picture(decoded)), true), correlation(self._mean, true)
        return self._known[decoded]


def correlation(a: np.ndarray, b: np.ndarray) -> float:
    """Pearson's r, and 0 where either is constant."""
    return float(np.corrcoef(a, b)[0, 1]) if np.ptp(a) and np.ptp(b) else 0.0


def _values(picture: Image.Image) -> np.ndarray:
    return np.asarray(picture.resize((SIDE, SIDE), Image.Resampling.BILINEAR), float).ravel()
