"""What every metric is given and returns."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from fmri_decode.store import Kind, Store


@dataclass(frozen=True)
class Pair:
    """A prediction beside the truth, scan by scan. A trial is one scan.

    Cuts are the first scans of shots. A blank's caption is empty, and None means that there is none.
    ``picture`` is a trial's reconstruction, and ``true_picture`` an index into the store.
    """

    subject: str
    name: str
    is_run: bool
    true_cuts: np.ndarray
    cuts: np.ndarray
    true_captions: list[str | None]
    captions: list[str | None]
    picture: Path | None = None
    true_picture: int | None = None

    @property
    def n_scans(self) -> int:
        return len(self.captions)


@dataclass
class Reference:
    """The store that is scored against, and what its training split offers a decoder with no brain data."""

    store: Store
    kind: Kind

    @cached_property
    def training_captions(self) -> list[str]:
        """The commonest first."""
        recordings = self.store.recordings("train", self.kind)
        shown = Counter(self.store.caption(shot.stimulus) for r in recordings for shot in r.shots)
        return [caption for caption, _ in shown.most_common() if caption]

    @cached_property
    def training_pictures(self) -> list[int]:
        return self.store.pictures_in("train", self.kind)


@dataclass(frozen=True)
class Score:
    """``floor`` is what ``floor_method`` reaches on the same data with no brain data at all."""

    value: float
    floor: float
    protocol: str
    floor_method: str


class Metric:
    """Plug-in kind `metric`."""

    def score(self, pairs: Sequence[Pair], reference: Reference) -> dict[str, Score]:
        """Scores by name; none where the metric does not apply."""
        raise NotImplementedError
