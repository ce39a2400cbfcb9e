"""What the importer needs of any packaging of NSD. Images are always named by their 0-based id."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from fmri_decode.store import VoxelLayout

TestSet = Literal["shared982", "shared1000"]
TRIALS_PER_SESSION = 750
# The first release held back the last three scan sessions, and with them 18 of the shared images.
EARLY_TRIALS = 37 * TRIALS_PER_SESSION


@dataclass(frozen=True)
class Session:
    """``images`` has an id per trial. ``read`` gives (trials, voxels) from ``files`` alone."""

    subject: str
    number: int
    images: np.ndarray
    voxels: VoxelLayout
    files: list[Path]
    read: Callable[[], np.ndarray]


@dataclass(frozen=True)
class Descriptions:
    """Captions and object labels by image id, and the list of all labels."""

    captions: dict[int, list[str]]
    labels: dict[int, list[str]]
    classes: list[str]


@dataclass(frozen=True)
class Download:
    """``shared`` are the images that all subjects saw, and ``test`` those of them in the set ``test_set``.

    ``pictures`` is an HDF5 file, its key and the value of white. ``settings`` are recorded in the store.
    """

    sessions: list[Session]
    shared: set[int]
    test: set[int]
    pictures: tuple[Path, str, float]
    describe: Callable[[list[int]], Descriptions]
    settings: dict[str, object]


def subject_name(number: int) -> str:
    return f"subj{number:02d}"
