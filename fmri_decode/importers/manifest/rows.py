"""This module holds the steps that the manifests of runs and of trials share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fmri_decode.errors import UserError
from fmri_decode.io.table import Row, read_table
from fmri_decode.store import Split

SPLIT_NAMES: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}


def read_manifest(path: Path, required: Sequence[str], optional: Sequence[str]) -> list[Row]:
    """Read a manifest's rows, and refuse a misnamed split column or subjects who differ only in letter case."""
    rows = read_table(path, ["subject", *required], ["split", "group", "fold", "mask", "voxels", *optional])
    if not rows:
        raise UserError(f"{path} has a header but no rows. Add a row for each recording.")
    for name in rows[0].ignored if "split" not in rows[0].cells else ():
        values = {row.ignored[name].lower() for row in rows} - {""}
        if values and values <= SPLIT_NAMES.keys():
            raise UserError(f"{path}: the column {name!r} looks like the split. Rename it to 'split', or delete it.")
    spellings: dict[str, str] = {}
    for row in rows:
        first = spellings.setdefault(row["subject"].casefold(), row["subject"])
        if first != row["subject"]:
            raise UserError(
                f"{row}: subjects {first!r} and {row['subject']!r} differ only in letter case. "
                "Spell them alike if they are one person, or rename one."
            )
    return rows


def ignored_column_notes(rows: Sequence[Row]) -> list[str]:
    """Return the note that names a manifest's ignored columns, if it has any."""
    ignored = rows[0].ignored
    return [f"ignored columns: {', '.join(ignored)}"] if ignored else []


def declarations(row: Row, split: Split | None, cross_decode: bool) -> dict[str, Any]:
    """Give the fields of a `Recording` in which a row says how it is to be split. A ``split`` of None is drawn."""
    declared = {"split": split or "train", "is_drawn": split is None, "retests": cross_decode and split == "test"}
    return declared | {"group": row["group"].casefold(), "fold": row["fold"].casefold(), "place": str(row)}


def declared_split(row: Row, labelled: bool) -> Split | None:
    """Return the row's split, or None where it is left to be drawn."""
    split = SPLIT_NAMES.get(row["split"].lower())
    if not labelled and not row["split"]:
        return "test"
    if split is None and "split" in row.cells:
        raise UserError(
            f"split is {row['split']!r}. Write train, val or test, or delete the column to have splits drawn."
        )
    if not labelled and split != "test":
        raise UserError(
            f"nothing says what was shown, so this row cannot be in {split}. "
            "Add its events or video (for a trial: its image, caption or labels), or set its split to test."
        )
    return split
