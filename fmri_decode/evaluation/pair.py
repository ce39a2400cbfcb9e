"""Hold predictions beside the truth, as metrics are given them. Pictures and frames are read only on demand."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from PIL import Image

from fmri_decode.io.media import read_picture
from fmri_decode.io.text import composed
from fmri_decode.predictions import SpaceWeight

T = TypeVar("T")
Picture = Callable[[], Image.Image]
Frames = Callable[[], list[Image.Image]]

MAX_FRAME_SIDE = 1024
MAX_CLIP_FRAMES = 48
RETRIEVED = "retrieved_"
"""The names of the scores of retrieved pictures start with this."""


@dataclass(frozen=True)
class Item:
    """An item is one thing that is scored, with the groups that it belongs to.

    ``owner`` is its prediction's `Pair.key`. Items of one ``unit`` are not independent of each other, and nor are those
    of one ``block`` of a run's time. Where an item has a block, intervals resample that.
    """

    owner: str
    unit: str
    block: str = field(default="", kw_only=True)


@dataclass(frozen=True)
class Place:
    """A place says which shots share their noise: those of one ``run``, and neighbours if they have an ``order``.

    Only the runs of one ``stratum`` are alike to the decoder, and may change places under chance.
    """

    stratum: tuple[str, ...] = ()
    run: str = ""
    order: float | None = None


@dataclass(frozen=True)
class Shown(Item):
    """This is a true shot or a trial, beside what was decoded for most of its scans.

    A blank has the one reference "". ``caption`` is empty for a decoded blank, and None where none is decoded.
    ``picture`` is a reconstruction, never a picture that was ``retrieved``, which is given as its file.
    Equal ``truth`` marks equal true pictures.
    """

    n_scans: int = 1
    references: tuple[str, ...] = ()
    objects: tuple[str, ...] = ()
    caption: str | None = None
    picture: Picture | None = None
    true_picture: Picture | None = None
    truth: int | None = None
    embeddings: Callable[[], dict[str, np.ndarray]] | None = None
    confidence: float | None = None
    supported: bool | None = None
    word_support: Mapping[str, float] = field(default_factory=dict, compare=False)
    retrieved: Path | None = None
    picture_supported: bool | None = None
    place: Place = Place()

    def __post_init__(self) -> None:
        object.__setattr__(self, "references", tuple(map(composed, self.references)))
        object.__setattr__(self, "caption", self.caption and composed(self.caption))


@dataclass(frozen=True)
class Clip(Item):
    """A clip holds generated frames and the true ones at the same times.

    Each side keeps its own size, and has `MAX_CLIP_FRAMES` frames at most.
    """

    frames: Frames
    true_frames: Frames


@dataclass(frozen=True)
class Pair:
    """A pair holds one prediction beside the truth.

    ``cuts`` are the first scans of decoded shots, and None for a trial.

    ``captions`` are the decoded ones, scan by scan. ``splice`` is the first scan after a synthetic clip's join.
    ``scan_embeddings`` reads the decoded (n_scans, n_values) of a target, and ``centres`` the `Task.centres`.
    """

    subject: str
    name: str
    shots: Sequence[Shown] = ()
    captions: Sequence[str | None] = ()
    cuts: np.ndarray | None = None
    splice: int = 0
    clips: Sequence[Clip] = ()
    tr: float | None = None
    scan_embeddings: Callable[[str], np.ndarray] | None = None
    centres: Callable[[], dict[str, np.ndarray]] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "captions", [caption and composed(caption) for caption in self.captions])

    @property
    def key(self) -> str:
        """Name the pair as `subject/name`, which is the owner of its items."""
        return f"{self.subject}/{self.name}"

    @property
    def n_scans(self) -> int:
        """Count the scans of the run or trial."""
        return len(self.captions)


@dataclass(frozen=True)
class Reference:
    """This is what training offers a decoder with no brain data: captions, the commonest first, and pictures.

    ``targets`` are the embedder specs of the model that decoded, by name, and ``spaces`` their weights.
    ``training_scans`` counts the scans of each caption, a blank's included, and ``training_runs`` has the lengths of
    each run's shots. ``has_classes`` says whether the content is a few classes.
    """

    training_captions: Sequence[str] = ()
    training_pictures: Sequence[Picture] = ()
    targets: dict[str, dict[str, Any]] = field(default_factory=dict)
    spaces: dict[str, SpaceWeight] = field(default_factory=dict)
    training_scans: Mapping[str, int] = field(default_factory=dict)
    training_runs: Sequence[tuple[int, ...]] = ()
    has_classes: bool = False


def partners(n_items: int, budget: int = 2000) -> np.ndarray:
    """Pair each item with another one in each of several seeded shuffles, as (n_shuffles, n_items) indices.

    A lone item has no shuffle. Otherwise there is at least one, and more within a ``budget`` of pairs, so that a small
    set gets every pair.
    """
    cycle = np.random.default_rng(0).permutation(n_items)
    max_shuffles = max(1, budget // max(1, n_items))
    shifts = range(1, min(n_items, 1 + max_shuffles))
    orders = [np.roll(cycle, -shift)[np.argsort(cycle)] for shift in shifts]
    return np.array(orders, int).reshape(len(shifts), n_items)


def shuffles(items: Sequence[T], budget: int = 2000) -> list[list[T]]:
    """List the ``items`` in each of the orders that `partners` gives, in which none keeps its place."""
    return [[items[index] for index in shuffle] for shuffle in partners(len(items), budget).tolist()]


def captioned(pairs: Sequence[Pair]) -> list[Shown]:
    """List the shots that have a true caption and are not blank; none if no caption at all was decoded."""
    shots = [shot for pair in pairs for shot in pair.shots if any(shot.references)]
    return shots if any(shot.caption is not None for shot in shots) else []


def pictured(pairs: Sequence[Pair]) -> list[tuple[Shown, Picture, Picture]]:
    """List the reconstructions that have a true picture, each as its item, its picture and the true one."""
    return [(s, s.picture, s.true_picture) for pair in pairs for s in pair.shots if s.picture and s.true_picture]


def as_retrieved(pair: Pair) -> Pair | None:
    """Give a trial with its retrieved picture in the place of a reconstruction, or None for any other pair."""
    if pair.tr is not None or not (pair.shots and (file := pair.shots[0].retrieved)):
        return None
    return replace(pair, shots=[replace(pair.shots[0], picture=partial(read_picture, file))])


def evenly(n_items: int, count: int) -> list[int]:
    """Choose ``count`` indices spread over ``n_items``, each from the middle of its share."""
    return ((np.arange(count) + 0.5) * n_items / count).astype(int).tolist()


def as_frame(picture: Image.Image) -> Image.Image:
    """Copy a picture as RGB, shrunk to at most `MAX_FRAME_SIDE` pixels a side."""
    frame = picture.convert("RGB")
    frame.thumbnail((MAX_FRAME_SIDE, MAX_FRAME_SIDE))
    return frame
