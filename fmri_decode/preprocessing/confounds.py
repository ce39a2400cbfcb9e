"""This module reads a run's confounds from the table of fMRIPrep or another program, and chooses by a strategy."""

import itertools
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fmri_decode.errors import UserError, first_line, located
from fmri_decode.io.table import MISSING, column_name, read_json, read_text

STRATEGIES = ("none", "motion", "simple", "scrubbing", "compcor", "ica_aroma")
DEFAULT_STRATEGY = "motion"
MOTION = ("trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z")
TISSUES = ("white_matter", "csf")
# The scrubbing of Power et al. (2014), with nilearn's thresholds.
MAX_DISPLACEMENT_MM = 0.5
MAX_STD_DVARS = 1.5
MIN_SCANS_BETWEEN = 5

NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|#?n/?a|nan|", re.IGNORECASE)
OLD_NAMES = {
    **dict(zip(("x", "y", "z", "rotx", "roty", "rotz"), MOTION, strict=True)),
    "whitematter": "white_matter",
    "globalsignal": "global_signal",
    "framewisedisplacement": "framewise_displacement",
    "stddvars": "std_dvars",
}
"""These are fMRIPrep's names for its columns before version 1.2, in lower case, with their present ones."""


@dataclass(frozen=True)
class Confounds:
    """This holds what a strategy takes from a table of confounds, which has a row for each scan.

    Attributes:
        names: Those of the regressors.
        regressors: (n_scans, len(names)).
        displacement: (n_scans,) framewise displacement in millimetres, or empty.
        left_out: For each reason, the (n_scans,) marks of the scans that are not to be used.
    """

    names: list[str]
    regressors: np.ndarray
    displacement: np.ndarray
    left_out: dict[str, np.ndarray]


def check_strategy(strategy: str | None) -> None:
    """Refuse a value of `--confounds` that names no strategy."""
    if strategy not in (None, *STRATEGIES, *(f"{name}+gsr" for name in STRATEGIES[1:])):
        raise UserError(
            f"--confounds is {strategy!r}. Give one of {', '.join(STRATEGIES)}; add +gsr to remove the global signal "
            "too. The files are named in a manifest's column `confounds`."
        )


def read_confounds(path: Path, strategy: str, n_scans: int) -> Confounds:
    """Read the regressors of a strategy. Of a table that is not fMRIPrep's, `motion` takes every column."""
    table = _ConfoundTable(path)
    with located(path):
        if table.n_rows != n_scans:
            raise UserError(
                f"it has {table.n_rows} rows for {n_scans} scans. If scans were dropped from the run, drop their rows."
            )
        name, _, with_global = strategy.partition("+")
        regressors = _regressors(table, name) | (table.columns("global_signal") if with_global else {})
        if empty := [column for column, values in regressors.items() if not np.isfinite(values).any()]:
            raise UserError(f"its column {empty[0]} has no number. Choose another strategy with --confounds.")
        unsteady = [table.values(column) > 0 for column in table.matching(r"non_?steady_?state_?outlier_?\d+")]
        left_out = {"not in a steady state": np.any([np.zeros(n_scans, bool), *unsteady], axis=0)}
        if name == "scrubbing":
            left_out["scrubbed"] = _scrubbed(table)
        has_displacement = table.matching("framewise_displacement")
        displacement = table.values("framewise_displacement") if has_displacement else np.zeros(0)
    values = np.column_stack([np.zeros((n_scans, 0)), *map(_filled, regressors.values())])
    return Confounds(list(regressors), values, np.nan_to_num(displacement), left_out)


class _ConfoundTable:
    """This gives a file's columns under fMRIPrep's present names. Those with no header are numbered."""

    def __init__(self, path: Path) -> None:
        self.path, rows = path, _cells(read_text(path))
        n_above = next((number for number, row in enumerate(rows) if all(map(NUMBER.fullmatch, row))), len(rows))
        numbers = [str(number) for number in range(len(rows[-1]) if rows else 0)]
        # pandas heads unnamed columns with their numbers.
        n_above += n_above < len(rows) and len(numbers) > 1 and rows[n_above] in (numbers, ["", *numbers[:-1]])
        has_header = n_above > 0 and len(rows[n_above - 1]) == len(numbers)
        names = list(map(column_name, rows[n_above - 1] if has_header else numbers))
        names = [OLD_NAMES.get(name, name) for name in names] if "rotx" in names else names
        self._columns = {name: index for index, name in enumerate(names) if name}
        self._rows, self.n_rows = rows[n_above:], len(rows) - n_above

    def matching(self, pattern: str) -> list[str]:
        """List the columns whose whole names match a regular expression."""
        return [name for name in self._columns if re.fullmatch(pattern, name)]

    def columns(self, *names: str) -> dict[str, np.ndarray]:
        """Return the `values` of several columns, by name."""
        return {name: self.values(name) for name in names}

    def values(self, name: str) -> np.ndarray:
        """Give a column as (n_rows,) numbers, with NaN where there are none."""
        if name not in self._columns:
            raise UserError(f"it has no column {name}. Choose another strategy with --confounds.")
        try:
            cells = [row[self._columns[name]].lower() for row in self._rows]
            return np.array([np.nan if cell in {*MISSING, "na"} else float(cell.replace(",", ".")) for cell in cells])
        except (ValueError, IndexError) as error:
            raise UserError(f"its column {name} is not all numbers ({first_line(error)}).") from error


def _cells(text: str) -> list[list[str]]:
    """Split the lines that are not empty. Unlike a manifest, motion may come with spaces between and no header."""
    lines = [line for line in text.splitlines() if line.strip("\t ,;|") and not line.startswith("#")]
    last = lines[-1].strip() if lines else ""
    has_spaces_between = re.search(r"[^\s,] +[^\s,]", last)
    delimiter = next((mark for mark in "\t;|" if mark in last), "," if "," in last and not has_spaces_between else None)
    return [[cell.strip(' "') for cell in line.split(delimiter)] for line in lines]


def _regressors(table: _ConfoundTable, strategy: str) -> dict[str, np.ndarray]:
    """Choose as nilearn's `load_confounds_strategy` does, which cannot read the older names or a table given by path.

    The drift terms are made later, for the scans in use.
    """
    match strategy:
        case "motion":
            return table.columns(*(MOTION if table.matching("|".join(MOTION)) else table.matching(".*")))
        case "simple":
            return _expanded(table.columns(*MOTION)) | table.columns(*TISSUES)
        case "scrubbing":
            return _expanded(table.columns(*MOTION, *TISSUES))
        case "compcor":
            return _expanded(table.columns(*MOTION)) | table.columns(*_compcor_names(table))
        case "ica_aroma":
            return table.columns(*TISSUES)
    return {}


def _expanded(columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Add each column's difference from the scan before, and the squares of both (Friston et al. 1996)."""
    columns = columns | {f"{name}_derivative1": np.diff(values, prepend=np.nan) for name, values in columns.items()}
    return columns | {f"{name}_power2": values**2 for name, values in columns.items()}


def _compcor_names(table: _ConfoundTable) -> list[str]:
    """List the anatomical components of white matter and CSF together, which the table's sidecar tells from others."""
    names, sidecar = table.matching(r"a_?comp_?cor_?\d+"), table.path.with_suffix(".json")
    if sidecar.is_symlink() or sidecar.exists():
        described = read_json(sidecar, "It says which components are which.")
        masks = {name: entry.get("Mask") for name, entry in described.items() if isinstance(entry, dict)}
        names = [name for name in names if masks.get(name, "combined") == "combined"]
    return names or ["a_comp_cor_00"]


def _scrubbed(table: _ConfoundTable) -> np.ndarray:
    """Mark the scans with much motion or change, and the short stretches between them."""
    has_moved = table.values("framewise_displacement") > MAX_DISPLACEMENT_MM
    has_changed = table.values("std_dvars") > MAX_STD_DVARS
    is_scrubbed = has_moved | has_changed
    bounds = [-1, *np.flatnonzero(is_scrubbed).tolist(), len(is_scrubbed)]
    for before, after in itertools.pairwise(bounds):
        if after - before - 1 < MIN_SCANS_BETWEEN:
            is_scrubbed[before + 1 : after] = True
    return is_scrubbed


def _filled(values: np.ndarray) -> np.ndarray:
    """Fill gaps from the neighbouring scans. A difference has none for the first."""
    known = np.flatnonzero(np.isfinite(values))
    return np.interp(np.arange(len(values)), known, values[known])
