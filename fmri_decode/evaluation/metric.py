"""The base of every metric."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
import torchmetrics
from numpy.typing import ArrayLike
from torchmetrics.utilities import dim_zero_cat

from fmri_decode.errors import UserError
from fmri_decode.evaluation import statistics
from fmri_decode.evaluation.pair import Item, Pair, Reference
from fmri_decode.store import content_key

SHUFFLED = "shuffled pairing"


class NotComputed(UserError):
    """A metric applies, but its weights, its program or some of its inputs cannot be had. The message says why."""


@contextmanager
def obtaining() -> Iterator[None]:
    """Around loading a model: a failure marks the metric as not computed, and the others go on."""
    try:
        yield
    except UserError as error:
        raise NotComputed(str(error)) from error


@dataclass(frozen=True)
class Definition:
    """``formula`` is among `statistics.FORMULAS`. ``baseline`` names an answer that needs no brain data."""

    protocol: str
    lower_is_better: bool = False
    formula: str = "ratio"
    baseline: str = ""


@dataclass(frozen=True)
class Measure:
    """One score of one subject. ``rows`` has a value to average for each item, or (n_items, k) for the formula.

    ``shuffled`` has such rows for each of some `pair.shuffles`, and ``baseline`` for the definition's baseline.
    """

    name: str
    items: Sequence[Item]
    rows: ArrayLike
    shuffled: Iterable[ArrayLike] = ()
    baseline: ArrayLike | None = None


def number_of(name: str) -> int:
    """A hash of a unit or owner that float64 holds exactly."""
    return content_key(name.encode()) % 2**52


class Metric(torchmetrics.Metric):
    """Plug-in kind `metric`. A subclass defines its scores and implements `measure`.

    `update` takes all pairs of one subject, since some scores compare items with each other. Calling the metric
    also returns that subject's scores; `compute` gives those of all subjects, over all processes.
    """

    full_state_update = False
    reads_media: ClassVar[bool] = False
    """Whether `test` must render for it."""

    def __init__(self, definitions: Mapping[str, Definition]) -> None:
        super().__init__()
        self.definitions = dict(definitions)
        self.model: str | None = None
        """Set by `measure` to name the weights that it used."""
        self.not_computed: dict[str, str] = {}
        for name in definitions:
            self.add_state(f"rows_{name}", [], dist_reduce_fx="cat")
            self.add_state(f"floors_{name}", [], dist_reduce_fx="cat")

    def measure(self, pairs: Sequence[Pair], reference: Reference) -> Iterator[Measure]:
        """Yield the scores that apply, those that need no model first."""
        raise NotImplementedError

    def update(self, pairs: Sequence[Pair], reference: Reference = Reference()) -> None:  # noqa: B008 - it is frozen
        done = set()
        try:
            for measure in self.measure(pairs, reference):
                done.add(measure.name)
                self._add(measure)
        except NotComputed as error:
            self.not_computed |= {name: str(error) for name in self.definitions if name not in done}

    def compute(self) -> dict[str, dict[str, Any]]:
        # A score that only some subjects have would pass for that of all.
        scores = {name: self._summary(name) for name in self.definitions if name not in self.not_computed}
        return {name: score for name, score in scores.items() if score}

    def sums(self, name: str, by_owner: bool = False, without: Collection[str] = ()) -> tuple[np.ndarray, np.ndarray]:
        """`statistics.sums_by` the `number_of` each unit or owner, but for the units in ``without``."""
        rows = self._state(f"rows_{name}")
        rows = rows[~np.isin(rows[:, 0], list(map(number_of, without)))]
        return statistics.sums_by(rows[:, int(by_owner)], rows[:, 2:])

    def _add(self, measure: Measure) -> None:
        rows = _as_rows(measure.rows)
        if not np.isfinite(rows).all():
            raise NotComputed(f"{measure.name} is not finite. Check the model and the predictions.")
        keys = [[number_of(item.unit), number_of(item.owner)] for item in measure.items]
        others = [list(measure.shuffled), [] if measure.baseline is None else [measure.baseline]]
        floors = [np.mean([_as_rows(own).sum(axis=0) for own in some] or [0 * rows[0]], axis=0) for some in others]
        for state, values in (("rows", np.hstack([keys, rows])), ("floors", [floors])):
            getattr(self, f"{state}_{measure.name}").append(torch.tensor(np.array(values), device=self.device))

    def _summary(self, name: str) -> dict[str, Any] | None:
        if not len(getattr(self, f"rows_{name}")):
            return None
        definition, units = self.definitions[name], self.sums(name)[1]
        formula = statistics.FORMULAS[definition.formula]
        if np.isnan(value := float(formula(units.sum(axis=0)))):
            return None
        found = zip((SHUFFLED, definition.baseline), formula(self._state(f"floors_{name}").sum(axis=0)), strict=True)
        floors = {method: float(floor) for method, floor in found if not np.isnan(floor)}
        best = (min if definition.lower_is_better else max)(floors, key=floors.__getitem__, default=None)
        return {
            "value": value,
            "interval": statistics.interval(units, definition.formula),
            "n_units": len(units),
            "floor": floors[best] if best else None,
            "floor_method": best,
            "floors": floors,
            "lower_is_better": definition.lower_is_better,
            "protocol": definition.protocol,
            "model": self.model_of(name),
        }

    def model_of(self, name: str) -> str | None:
        return self.model

    def _state(self, name: str) -> np.ndarray:
        return dim_zero_cat(getattr(self, name)).cpu().numpy()


def _as_rows(values: ArrayLike) -> np.ndarray:
    rows = np.asarray(values, np.float64)
    return rows if rows.ndim == 2 else np.stack([rows, np.ones_like(rows)], axis=1)
