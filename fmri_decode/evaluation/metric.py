"""Define the base class of every metric, which turns values of items into scores with intervals and floors."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import torch
import torchmetrics
from numpy.typing import ArrayLike
from torchmetrics.utilities import dim_zero_cat

from fmri_decode.errors import UserError
from fmri_decode.evaluation import statistics
from fmri_decode.evaluation.chance import N_NULL_DRAWS
from fmri_decode.evaluation.pair import Item, Pair, Reference, Shown
from fmri_decode.store import content_key

SHUFFLED = "shuffled pairing"
BY_DESIGN = "shuffling within runs and blocks"


class NotComputed(UserError):
    """A metric applies, but its weights, its program or some of its inputs cannot be had. The message says why."""


@contextmanager
def obtaining() -> Iterator[None]:
    """Turn a failure to load a model into `NotComputed`, so that the other metrics go on."""
    try:
        yield
    except UserError as error:
        raise NotComputed(str(error)) from error


@dataclass(frozen=True)
class Definition:
    """A definition says what a score means and how it is summarised.

    Attributes:
        protocol: How the score is computed, in words.
        lower_is_better: Whether it is an error or a distance.
        formula: How the summed rows of a `Measure` become the score. `ratio` is the mean of single values, or the first
            column's sum over the second's. The others are `bleu1` to `bleu4`.
        baseline: The name of an answer that needs no brain data, whose rows are `Measure.baseline`.
        is_rate: Whether it is a share between 0 and 1, whose interval must allow for outcomes that were not seen.
        title: Its name in the report. By default the report shows its key.
        needs_sentences: Whether it is hidden where the true captions are mere labels, such as `face`.
        in_own_space: Whether it is computed in the decoder's own targets, and compares between methods whose targets
            differ.
    """

    protocol: str
    lower_is_better: bool = False
    formula: str = "ratio"
    baseline: str = ""
    is_rate: bool = False
    title: str = field(default="", kw_only=True)
    needs_sentences: bool = field(default=False, kw_only=True)
    in_own_space: bool = field(default=False, kw_only=True)


@dataclass(frozen=True)
class Rate(Definition):
    """This defines a score that is a share between 0 and 1."""

    is_rate: bool = True


@dataclass(frozen=True)
class Measure:
    """A measure holds the values behind one score of one subject.

    Attributes:
        name: The score's key among the metric's definitions.
        items: What was scored, such as the `Shown` shots.
        rows: The (n_items,) values to average, or (n_items, k) values for the definition's formula.
        shuffled: Such rows for each of some wrong pairings of outputs with truths, as from `pair.shuffles`. Their mean
            is a floor.
        baseline: Such rows for the definition's baseline, which is another floor.
        shuffled_by: The name of the floor that `shuffled` gives.
        null: Such rows for each of `N_NULL_DRAWS` pairings under chance, which give a p-value.
        n_moved: The number of items that meet another truth in each of those pairings.
    """

    name: str
    items: Sequence[Item]
    rows: ArrayLike
    shuffled: Iterable[ArrayLike] = ()
    baseline: ArrayLike | None = None
    shuffled_by: str = SHUFFLED
    null: Iterable[ArrayLike] = ()
    n_moved: ArrayLike = 1


@dataclass(frozen=True)
class Ranking:
    """A ranking says where a shot's true stimulus came among ``n_candidates``: behind ``n_better``, with ``n_tied``.

    ``accuracy`` is its rank accuracy. ``likeliest`` has a shot that showed each of the best candidates, the best first.
    """

    n_better: int
    n_tied: int
    n_candidates: int
    accuracy: float
    likeliest: Sequence[Shown]
    of_captions: bool
    """Whether the candidates are captions, and not pictures."""


def number_of(name: str) -> int:
    """Hash the name of a unit or owner to an integer that float64 holds exactly."""
    return content_key(name.encode()) % 2**52


class Metric(torchmetrics.Metric):
    """A metric scores predictions against the truth, and gives each score an interval and a floor.

    A subclass is a plug-in of the kind `metric`. It is constructed with its options as keywords, passes its definitions
    to this constructor, and implements `measure`.

    `update` takes all pairs of one subject, since some scores compare items with each other. Calling the metric
    also returns that subject's scores; `compute` gives those of all subjects, over all processes.

    Args:
        definitions: The `Definition` of each score, by the score's key.
    """

    full_state_update = False
    reads_media: ClassVar[bool] = False
    """Whether it scores pictures or video, which `decode-cli test` must then render."""
    has_confound_floor: ClassVar[bool] = False
    """If true, it also scores what the confounds alone decode, which are captions and embeddings."""

    def __init__(self, definitions: Mapping[str, Definition]) -> None:
        super().__init__()
        self.definitions = dict(definitions)
        self.model: str | None = None
        """`measure` sets this to name the weights that it used."""
        self.not_computed: dict[str, str] = {}
        self.rankings: dict[int, Ranking] = {}
        """A metric that ranks candidates keeps each shot's ranking here, by the shot's `id`, for the report."""
        self.null_widening = 1.0
        """Chance is taken to spread this many times as widely as the draws of a `Measure.null` do."""
        self._shuffled_by: dict[str, str] = {}
        # Each row of a state starts with its owner. Those of `rows` go on with their unit and what is resampled.
        for name, state in itertools.product(definitions, ("rows", "floors", "nulls", "moved")):
            self.add_state(f"{state}_{name}", [], dist_reduce_fx="cat")

    def measure(self, pairs: Sequence[Pair], reference: Reference) -> Iterator[Measure]:
        """Yield a `Measure` for each score that applies, those that need no model first.

        Args:
            pairs: Every `Pair` of one subject.
            reference: What training offers without brain data, such as `training_captions`, the commonest first.

        Raises:
            NotComputed: If weights, a program or an input cannot be had. The scores not yet yielded are then reported
                as not computed.
        """
        raise NotImplementedError

    def update(self, pairs: Sequence[Pair], reference: Reference = Reference()) -> None:  # noqa: B008 - it is frozen
        """Measure all pairs of one subject, and note the scores that could not be computed."""
        done = set()
        try:
            for measure in self.measure(pairs, reference):
                done.add(measure.name)
                self._add(measure)
        except NotComputed as error:
            self.not_computed |= {name: str(error) for name in self.definitions if name not in done}

    def compute(self) -> dict[str, dict[str, Any]]:
        """Give each score over all subjects by its key, as a dict with its `value`, `interval`, `floor` and more."""
        return self.scores_of(None)

    def scores_of(self, owners: Collection[str] | None) -> dict[str, dict[str, Any]]:
        """Give the scores of the pairs with these keys, which must be whole updates, or with None of all."""
        # A score that only some subjects have would pass for that of all.
        scores = {name: self._summary(name, owners) for name in self.definitions if name not in self.not_computed}
        return {name: score for name, score in scores.items() if score}

    def sums(self, name: str, by_owner: bool = False, without: Collection[str] = ()) -> tuple[np.ndarray, np.ndarray]:
        """Sum a score's rows by resampled block or unit, or else by owner, leaving out the units in ``without``.

        The result is that of `statistics.sums_by`, with the `number_of` each name as its key.
        """
        rows = self._state(f"rows_{name}", None)
        rows = rows[~np.isin(rows[:, 1], list(map(number_of, without)))]
        return statistics.sums_by(rows[:, 0 if by_owner else 2], rows[:, 3:])

    def _add(self, measure: Measure) -> None:
        rows = _as_rows(measure.rows)
        if not np.isfinite(rows).all():
            raise NotComputed(f"{measure.name} is not finite. Check the model and the predictions.")
        keys = [list(map(number_of, (item.owner, item.unit, item.block or item.unit))) for item in measure.items]
        shuffled = [_as_rows(shuffle).sum(axis=0) for shuffle in measure.shuffled]
        baseline = [] if measure.baseline is None else [_as_rows(measure.baseline).sum(axis=0)]
        floors = [np.mean(sums or [0 * rows[0]], axis=0) for sums in (shuffled, baseline)]
        nulls = [_as_rows(draw).sum(axis=0) for draw in measure.null] or [np.nan * rows[0]] * N_NULL_DRAWS
        owner = keys[0][0]
        states = {
            "rows": np.hstack([keys, rows]),
            "floors": [[owner, *np.ravel(floors)]],
            "nulls": [[owner, *np.ravel(nulls)]],
            "moved": [[owner, *np.broadcast_to(measure.n_moved, N_NULL_DRAWS)]],
        }
        for state, values in states.items():
            getattr(self, f"{state}_{measure.name}").append(torch.tensor(np.array(values, float), device=self.device))
        self._shuffled_by[measure.name] = measure.shuffled_by

    def _summary(self, name: str, owners: Collection[str] | None) -> dict[str, Any] | None:
        if not len(getattr(self, f"rows_{name}")) or not len(rows := self._state(f"rows_{name}", owners)):
            return None
        definition = self.definitions[name]
        _, units = statistics.sums_by(rows[:, 2], rows[:, 3:])
        formula = statistics.FORMULAS[definition.formula]
        if np.isnan(value := float(formula(units.sum(axis=0)))):
            return None
        floor_sums, null_sums = (
            self._state(f"{state}_{name}", owners)[:, 1:].sum(axis=0).reshape(-1, units.shape[1])
            for state in ("floors", "nulls")
        )
        methods = self._shuffled_by.get(name, SHUFFLED), definition.baseline
        floors = {
            method: float(floor)
            for method, floor in zip(methods, formula(floor_sums), strict=True)
            if not np.isnan(floor)
        }
        n_moved = self._state(f"moved_{name}", owners)[:, 1:].sum(axis=0)
        has_null = not np.isnan(null_sums).any()
        test = statistics.against_null(value, formula(null_sums), n_moved, self.null_widening) if has_null else {}
        # Some outputs meet their own truth under chance, so this is a floor only where it has most of the margin.
        if test and value >= max(floors.values(), default=1) < 2 * test["chance"] - value:
            floors[BY_DESIGN] = test["chance"]
        best_of = min if definition.lower_is_better else max
        floor_method = best_of(floors, key=floors.__getitem__, default=None)
        return {
            "value": value,
            "interval": statistics.interval(units, definition.formula, definition.is_rate),
            "n_units": len(units),
            "floor": floors[floor_method] if floor_method else None,
            "floor_method": floor_method,
            "floors": floors,
            **test,
            "lower_is_better": definition.lower_is_better,
            "title": definition.title or name,
            "needs_sentences": definition.needs_sentences,
            "in_own_space": definition.in_own_space,
            "protocol": definition.protocol,
            "model": self.model_of(name),
        }

    def model_of(self, name: str) -> str | None:
        """Name the pretrained weights behind the score ``name``, if it used any."""
        return self.model

    def _state(self, name: str, owners: Collection[str] | None) -> np.ndarray:
        rows = dim_zero_cat(getattr(self, name)).cpu().numpy()
        return rows if owners is None else rows[np.isin(rows[:, 0], list(map(number_of, owners)))]


def _as_rows(values: ArrayLike) -> np.ndarray:
    rows = np.asarray(values, np.float64)
    return rows if rows.ndim == 2 else np.stack([rows, np.ones_like(rows)], axis=1)
