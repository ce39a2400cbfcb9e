"""What the manifests of runs and of trials have in common."""

from collections.abc import Sequence
from pathlib import Path

from fmri_decode.errors import UserError
from fmri_decode.importers.table import Row, read_table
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
    rows = read_table(path, ["subject", *required], ["split", "mask", "voxels", *optional])
    if not rows:
        raise UserError(f"{path} has a header but no rows. Add a row for each recording.")
    for name in rows[0].ignored if "split" not in rows[0].cells else ():
        if {row.ignored[name].lower() for row in rows} - {""} <= SPLIT_NAMES.keys() and any(
            r.ignored[name] for r in rows
        ):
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


def manifest_notes(rows: Sequence[Row], are_drawn: bool = True) -> list[str]:
    """List what was decided for the user. ``are_drawn`` says whether undeclared splits were."""
    notes = (
        []
        if "split" in rows[0].cells or not are_drawn
        else ["the manifest has no split column, so the splits were drawn"]
    )
    return notes + [f"ignored columns: {', '.join(rows[0].ignored)}"] * bool(rows[0].ignored)


def declared_split(row: Row, labelled: bool) -> Split | None:
    """The row's split, or None where it is left to be drawn."""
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
