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
    """A `Shown` holds a true shot or a trial, beside what was decoded for most of its scans.

    Pictures and embeddings are functions with no arguments, so that they are read only on demand. Whatever is not there
    is None.

    Attributes:
        owner: The `subject/name` of its `Pair`.
        unit: Items of one unit are not independent of each other, and intervals resample them together.
        block: The stretch of a run's time that it lies in. Where it has one, intervals resample that.
        n_scans: The number of its scans.
        references: The true captions. A blank has the one reference "".
        objects: The true object labels.
        caption: The decoded caption, which is empty for a decoded blank.
        picture: Reads a trial's reconstruction, as a PIL picture. It is never a retrieved one.
        true_picture: Reads the picture that was shown.
        truth: A number that is equal for equal true pictures.
        embeddings: Reads the decoded embeddings, by target.
        confidence: How far the decoder trusts its output, from 0 to 1.
        supported: Whether the decoder found enough evidence for it.
        word_support: A number from 0 to 1 for each content word of the caption.
        retrieved: The file of the known picture that was retrieved for it.
        picture_supported: Whether the decoder found enough evidence for its picture.
        place: Its run and its order there, which say which shots share their noise.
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
    """A pair holds the prediction for one run, clip or trial beside the truth.

    Attributes:
        subject: The subject's name.
        name: The run's or the stimulus's name.
        shots: A `Shown` for each true shot. A trial has one.
        captions: The decoded caption at each scan.
        cuts: The first scan of each decoded shot after the first. None for a trial.
        splice: The first scan after a synthetic clip's join, or 0.
        clips: The generated frames of a video, beside the true ones.
        tr: The seconds between scans. None for a trial.
        scan_embeddings: Reads the decoded (n_scans, n_values) of the target that it is given the name of, or is None.
        centres: Reads the tasks' `centres` by target, or is None.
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
