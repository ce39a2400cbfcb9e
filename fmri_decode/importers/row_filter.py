"""Choosing rows by `COLUMN=VALUE`, as `--keep` and `--test` do."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from fmri_decode.errors import UserError
from fmri_decode.io.table import MISSING, column_name


@dataclass(frozen=True)
class RowFilter:
    """A row matches if each of the columns in ``values`` has one of that column's. With none, all rows match."""

    option: str = ""
    values: dict[str, list[str]] = field(default_factory=dict)

    @classmethod
    def parse(cls, option: str, conditions: Sequence[str]) -> "RowFilter":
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
        return " ".join(
            [self.option, *(f"{column}={value}" for column in self.values for value in self.values[column])]
        )

    def matches(self, cells: Mapping[str, str]) -> bool:
        """Compare without regard to letter case or how a number is written. A `*` stands for any text."""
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
