"""What every metric is given and returns."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Pair:
    """A prediction beside the truth, scan by scan. A trial is one scan.

    Cuts are the first scans of shots. A blank's caption is empty, and None means that there is none.
    """

    subject: str
    name: str
    is_run: bool
    true_cuts: np.ndarray
    cuts: np.ndarray
    true_captions: list[str | None]
    captions: list[str | None]

    @property
    def n_scans(self) -> int:
        return len(self.captions)


@dataclass(frozen=True)
class Score:
    """``floor`` is what ``floor_method`` reaches on the same data with no brain data at all."""

    value: float
    floor: float
    protocol: str
    floor_method: str


class Metric:
    """Plug-in kind `metric`."""

    def score(self, pairs: Sequence[Pair], training_captions: Sequence[str]) -> dict[str, Score]:
        """Scores by name; none where the metric does not apply. ``training_captions`` has the commonest first."""
        raise NotImplementedError
