"""Lay the counts of true and decoded classes out as a matrix or, where it would be too large to read, as a list."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fmri_decode.io.text import natural_order

MAX_CLASSES = 21  # twenty and the blank
N_LISTED = 10


@dataclass(frozen=True)
class Confusion:
    """This holds the commonest mistakes and, unless there are too many, the true ``classes`` and their ``rows``.

    A row counts what one true class was decoded as: each of the classes, and then all else if that occurred.
    """

    mistakes: list[Mapping[str, Any]]
    totals: Mapping[str, int]
    classes: list[str]
    rows: list[list[int]]


def lay_out(counts: Sequence[Mapping[str, Any]]) -> Confusion:
    """Arrange the `confusion` of metrics.json. The blank comes last."""
    totals: Counter[str] = Counter()
    for cell in counts:
        totals[cell["true"]] += cell["n"]
    mistakes = [cell for cell in counts if cell["true"] != cell["decoded"]][:N_LISTED]
    if len(totals) > MAX_CLASSES:
        return Confusion(mistakes, totals, [], [])
    classes = sorted(totals, key=lambda name: (not name, natural_order(name)))
    cells = {(cell["true"], cell["decoded"]): cell["n"] for cell in counts}
    rows = [[cells.get((true, decoded), 0) for decoded in classes] for true in classes]
    as_something_else = [totals[true] - sum(row) for true, row in zip(classes, rows, strict=True)]
    if any(as_something_else):
        rows = [[*row, count] for row, count in zip(rows, as_something_else, strict=True)]
    return Confusion(mistakes, totals, classes, rows)
