"""How well pictures were reconstructed, pixel by pixel."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from skimage.color import rgb2gray
from skimage.metrics import structural_similarity

from fmri_decode.evaluation.metric import Metric, Pair, Reference, Score
from fmri_decode.importers.media import read_picture

SIDE = 425
MAX_TRAINING_PICTURES = 2000
PROTOCOLS = {
    "pixcorr": f"Pearson's r of all RGB values, resized bilinearly to {SIDE} pixels, mean over pictures",
    "ssim": f"2-D SSIM in grey at {SIDE} pixels, Gaussian window of sigma 1.5, as in MindEye2, mean over pictures",
}


class PixelMetrics(Metric):
    """Pixel correlation and SSIM of reconstructed pictures, beside those of the mean training picture."""

    def __init__(self) -> None:
        self._mean: np.ndarray | None = None
        self._known: dict[Path, list[tuple[float, float]]] = {}

    def score(self, pairs: Sequence[Pair], reference: Reference) -> dict[str, Score]:
        found = [
            self._pair(p.picture, p.true_picture, reference) for p in pairs if p.picture and p.true_picture is not None
        ]
        if not found:
            return {}
        floor_method = "the mean training picture" if reference.training_pictures else "a flat grey picture"
        means = zip(PROTOCOLS.items(), *np.mean(found, axis=0).tolist(), strict=True)
        return {name: Score(value, floor, protocol, floor_method) for (name, protocol), value, floor in means}

    def _pair(self, decoded: Path, true_index: int, reference: Reference) -> list[tuple[float, float]]:
        """The scores of the decoded picture, and of the mean one."""
        if self._mean is None:
            shown = reference.training_pictures
            some = shown[:: 1 + len(shown) // MAX_TRAINING_PICTURES]
            total = sum((resized(reference.store.picture(index)) for index in some), np.zeros((SIDE, SIDE, 3)))
            self._mean = total / len(some) if some else total + 0.5
        if decoded not in self._known:
            true = resized(reference.store.picture(true_index))
            self._known[decoded] = [compare(resized(read_picture(decoded)), true), compare(self._mean, true)]
        return self._known[decoded]


def resized(picture: Image.Image) -> np.ndarray:
    """(SIDE, SIDE, 3) from 0 to 1."""
    return np.asarray(picture.resize((SIDE, SIDE), Image.Resampling.BILINEAR)) / 255


def compare(a: np.ndarray, b: np.ndarray) -> tuple[float, float]:
    """The scores of `PROTOCOLS` for two `resized` pictures. A constant picture correlates at 0."""
    r = np.corrcoef(a.ravel(), b.ravel())[0, 1] if np.ptp(a) and np.ptp(b) else 0
    options = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False, "data_range": 1.0}
    return float(r), float(structural_similarity(rgb2gray(a), rgb2gray(b), **options))
