"""This module chooses rows by `COLUMN=VALUE`, as `--keep` and `--test` do."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from fmri_decode.errors import UserError
from fmri_decode.io.table import MISSING, column_name


@dataclass(frozen=True)
class RowFilter:
    """A filter matches the rows in which each column of ``values`` has one of its values. An empty one matches all."""

    option: str = ""
    values: dict[str, list[str]] = field(default_factory=dict)

    @classmethod
    def parse(cls, option: str, conditions: Sequence[str]) -> "RowFilter":
        """Read the `COLUMN=VALUE` conditions of an option. Several for one column are alternatives."""
        values = defaultdict(list)
        for condition in conditions:
            column, equals, value = condition.partition("=")
            if not (column.strip() and equals):
                raise UserError(f"{option} has {condition!r}. Write COLUMN=VALUE, as in trial_type=stimulus.")
            values[column_name(column)].append(_plain(value))
        return cls(option, dict(values))

    def __bool__(self) -> bool:
        return bool(self.values)

    def __str__(self) -> str:
        conditions = (f"{column}={value}" for column in self.values for value in self.values[column])
        return " ".join([self.option, *conditions])

    def matches(self, cells: Mapping[str, str]) -> bool:
        """Say whether a row's cells meet the conditions.

        Letter case and the way that a number is written do not matter, and a `*` stands for any text.
        """
        for column, wanted in self.values.items():
            if column not in cells:
                raise UserError(f"{self.option} names the column {column!r}, but there are only {', '.join(cells)}.")
            cell = _plain(cells[column])
            if not any(cell == value or ("*" in value and fnmatchcase(cell, value)) for value in wanted):
                return False
        return True


def _plain(text: str) -> str:
    text = text.strip().casefold()
    if number := re.fullmatch(r"0*(\d+)(\.0*)?", text):
        return number[1]
    return "" if text in MISSING else text
