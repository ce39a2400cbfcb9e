"""Importing subject sim-1 of the data set coco-sim, which has people's captions and simulated voxels."""

import csv
from pathlib import Path

from common import cli

SUBJECT = "sim-1"
N_TUNING_VALIDATION = 60


def trials(source: Path, subject: str = SUBJECT, tuning: bool = False) -> list[dict]:
    """Read a subject's rows of the manifest. For ``tuning``, validation stands in for the test, which is left out."""
    with (source / "trials.tsv").open() as file:
        rows = [row for row in csv.DictReader(file, delimiter="\t") if row["subject"] == subject]
    rows = [row | {"betas": (source / row["betas"]).resolve()} for row in rows]
    if not tuning:
        return rows
    training, validation = ([row for row in rows if row["split"] == split] for split in ("train", "val"))
    held_out = [row | {"split": "val"} for row in training[-N_TUNING_VALIDATION:]]
    return training[:-N_TUNING_VALIDATION] + held_out + [row | {"split": "test"} for row in validation]


def prepared(rows: list[dict], store: Path, captions: Path | None = None) -> Path:
    """Import the ``rows`` unless the store is there, with the manifest's one caption or with all the ``captions``."""
    if not store.exists():
        with (manifest := store.with_suffix(".tsv")).open("w", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]), delimiter="\t")
            writer.writeheader()
            writer.writerows(rows)
        options = ["--captions", captions] if captions else []
        cli("prepare", "trials", manifest, *options, "--out", store, log=store.parent / "log.txt")
    return store
