"""This module defines what the importer needs of any packaging of NSD. Images are named by their 0-based id."""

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
    """A session is one subject's scan session, with an id in ``images`` for each trial.

    ``read`` gives its (n_trials, n_voxels) betas from ``files`` alone.
    """

    subject: str
    number: int
    images: np.ndarray
    voxels: VoxelLayout
    files: list[Path]
    read: Callable[[], np.ndarray]


@dataclass(frozen=True)
class Descriptions:
    """This holds the captions and object labels by image id, and the list of all labels."""

    captions: dict[int, list[str]]
    labels: dict[int, list[str]]
    classes: list[str]


@dataclass(frozen=True)
class Download:
    """A download describes the scan sessions and pictures that one packaging of NSD holds.

    ``shared`` are the images that all subjects saw, and ``test`` those of them in the chosen test set.

    ``pictures`` is an HDF5 file, its key and the value of white. ``settings`` are recorded in the store.
    """

    sessions: list[Session]
    shared: set[int]
    test: set[int]
    pictures: tuple[Path, str, float]
    describe: Callable[[list[int]], Descriptions]
    settings: dict[str, object]


def subject_name(number: int) -> str:
    """Name a subject as NSD does, such as `subj01`."""
    return f"subj{number:02d}"
