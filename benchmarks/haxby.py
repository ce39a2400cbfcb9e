"""Haxby's runs in folds, or cropped at random offsets.

All runs share one schedule, so uncropped runs would reward a model that only knows where it is in a run.
"""

import csv
from pathlib import Path

import nibabel as nib
import numpy as np

MAX_CROP_SCANS = 14  # one block and one blank


def read(path: Path) -> list[dict]:
    with path.open() as file:
        return list(csv.DictReader(file, delimiter="\t"))


def write(path: Path, rows: list[dict]) -> Path:
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), delimiter="\t")
        writer.writeheader()
        writer.writerows(rows)
    return path


def cropped(manifest: Path, folder: Path, n_runs: int) -> Path:
    """Crop the first raw runs at both ends, so that even their detrending knows nothing of the rest."""
    folder.mkdir(parents=True, exist_ok=True)
    offsets, rows = np.random.default_rng(0), []
    for row in read(manifest)[:n_runs]:
        image, name = nib.load(manifest.parent / row["bold"]), row["run"]
        tr, (first, last) = float(image.header["pixdim"][4]), offsets.integers(MAX_CROP_SCANS + 1, size=2)
        scans = np.arange(first, image.shape[3] - last)
        nib.save(nib.Nifti1Image(image.get_fdata()[..., scans], image.affine, image.header), folder / f"{name}.nii.gz")
        events = [e | {"onset": float(e["onset"]) - first * tr} for e in read(manifest.parent / row["events"])]
        write(folder / f"{name}.tsv", [event for event in events if event["onset"] < len(scans) * tr])
        files = {"bold": f"{name}.nii.gz", "events": f"{name}.tsv", "mask": manifest.parent / row["mask"]}
        rows.append({name: cell for name, cell in (row | files).items() if name != "split"})
    return write(folder / "runs.tsv", rows)


def fold_manifest(manifest: Path, fold: int, folder: Path) -> Path:
    """Of nine runs, fold 0 tests 1 to 3, and so on. The run after those validates, and the other five train."""
    folder.mkdir(parents=True, exist_ok=True)
    rows = read(manifest)
    for index, row in enumerate(rows):
        row |= {column: (manifest.parent / row[column]).resolve() for column in ("bold", "events", "mask")}
        row["split"] = "test" if index // 3 == fold else "val" if index == (3 * fold + 3) % 9 else "train"
    return write(folder / "runs.tsv", rows)
