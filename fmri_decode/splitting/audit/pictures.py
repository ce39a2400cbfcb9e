"""This module recognises a picture that was saved again, in another format or size, by its look."""

from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image

from fmri_decode.io.progress import progress
from fmri_decode.store import Stimulus, Store

SIDE = 32
COLOUR_SIDE = 2
N_PROJECTIONS = 96
# A word or a fine grating is lost in a thumbnail, so the middle of a large picture is looked at too.
ZOOM = 6
MIN_ZOOMED_SIDE = 128
# Two looks are one picture's if they differ by less than this share of its contrast, plus what rounding leaves.
MAX_DIFFERENCE = 0.22
ROUNDING_LEVELS = 1.0

ROWS_PER_PASS = 1024


def looks_of(stimuli: Sequence[Stimulus], picture: Callable[[int], Image.Image], n_pictures: int) -> np.ndarray:
    """Give (n_pictures, 2, n_values) whose distances, in grey levels, are those of the pictures and of their middles.

    JPEG keeps brightness better than colour, so colour counts only coarsely. The first values are random projections of
    the contrast in brightness, and the others its mean and the colours. The frames of films and clips get NaN.
    """
    projection = np.random.default_rng(0).normal(size=(SIDE**2, N_PROJECTIONS)) / (SIDE * N_PROJECTIONS**0.5)

    def look(whole: Image.Image, share: float) -> list[float]:
        margins = np.array(whole.size) * (1 - share) / 2
        box = (*margins, *(np.array(whole.size) - margins))
        small = whole.resize((SIDE, SIDE), Image.Resampling.BILINEAR, box).convert("YCbCr")  # type: ignore[arg-type]
        brightness = np.asarray(small, float)[..., 0].ravel()
        colours = np.asarray(small.resize((COLOUR_SIDE,) * 2, Image.Resampling.BOX), float)[..., 1:].ravel() - 128
        return [*(brightness - brightness.mean()) @ projection, brightness.mean(), *colours / COLOUR_SIDE]

    looks = np.full((n_pictures, 2, N_PROJECTIONS + 1 + 2 * COLOUR_SIDE**2), np.nan, np.float32)
    stills = {s.picture for s in stimuli if s.picture is not None and s.motion is None and s.key is None}
    for index in progress(sorted(stills), "Looking for copies of pictures", "picture"):
        whole = picture(index)
        looks[index, 0] = look(whole, 1)
        if min(whole.size) > MIN_ZOOMED_SIDE:
            looks[index, 1] = look(whole, 1 / ZOOM)
    return looks


def stored_looks(store: Store) -> np.ndarray:
    """Give the `looks_of` a store's pictures, from the store if its import kept them."""
    looks = store.looks()
    return looks_of(store.stimuli, store.picture, len(store.picture_keys)) if looks is None else looks


def are_alike(looks: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Mark (len(looks), len(others)) the pairs that are one picture."""
    looks, others = (values.astype(float).swapaxes(0, 1) for values in (looks, others))
    squares = np.square(looks).sum(axis=2)[..., None] + np.square(others).sum(axis=2)[:, None] - 2 * looks @ others.mT
    contrasts = np.linalg.norm(looks[..., :N_PROJECTIONS], axis=2, keepdims=True)
    whole, middle = np.square(MAX_DIFFERENCE * np.fmax.accumulate(contrasts) + ROUNDING_LEVELS) - squares
    return (whole > 0) & ~(middle <= 0)  # a small picture's middle is NaN


def first_alike(looks: np.ndarray) -> list[int]:
    """Give for each picture the first that looks like it, which may be itself."""
    originals = list(range(len(looks)))
    for start in range(0, len(looks), ROWS_PER_PASS):
        alike = are_alike(looks[start : start + ROWS_PER_PASS], looks[: start + ROWS_PER_PASS])
        for row in np.flatnonzero(alike.any(axis=1)).tolist():
            originals[start + row] = originals[alike[row].argmax()]
    return originals
