"""Haxby: fit the presets, then score the test runs cropped at random offsets, intact and shuffled.

All runs share one schedule, so uncropped runs would reward a model that only knows where it is in a run.
Usage: python benchmarks/haxby.py DATA/haxby/runs.tsv OUT
"""

import argparse
import csv
from pathlib import Path

import nibabel as nib
import numpy as np
from common import cli, fit, scores

N_CROPS = 5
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


def cropped_store(manifest: Path, folder: Path, shuffle: bool) -> Path:
    """The raw test runs are cropped at both ends, so that even their detrending knows nothing of the rest."""
    folder.mkdir(parents=True)
    offsets, order = np.random.default_rng(0), np.random.default_rng(1)
    rows = []
    for row in (row for row in read(manifest) if row["split"] == "test"):
        image = nib.load(manifest.parent / row["bold"])
        tr = float(image.header["pixdim"][4])
        for crop in range(N_CROPS):
            first, last = offsets.integers(MAX_CROP_SCANS + 1, size=2)
            scans = np.arange(first, image.shape[3] - last)
            name = f"{row['run']}-{crop}"
            values = image.get_fdata()[..., order.permutation(scans) if shuffle else scans]
            nib.save(nib.Nifti1Image(values, image.affine, image.header), folder / f"{name}.nii.gz")
            events = [e | {"onset": float(e["onset"]) - first * tr} for e in read(manifest.parent / row["events"])]
            write(folder / f"{name}.tsv", [event for event in events if event["onset"] < len(scans) * tr])
            mask = (manifest.parent / row["mask"]).resolve()
            rows.append(row | {"run": name, "bold": f"{name}.nii.gz", "events": f"{name}.tsv", "mask": mask})
    store = folder / "store.h5"
    cli("prepare", "runs", write(folder / "runs.tsv", rows), "--lag", 0, "--out", store, log=folder / "log.txt")
    return store


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--presets", nargs="+", default=["ridge", "mindshot-small"])
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    out, store = options.out, options.out / "haxby.h5"
    cli("prepare", "runs", options.manifest, "--lag", 0, "--out", store, log=out / "log.txt")
    tests = {name: cropped_store(options.manifest, out / name, name == "shuffled") for name in ("cropped", "shuffled")}
    for preset in options.presets:
        best = fit(preset, store, out / preset, "--seed_everything", options.seed)
        for name, test in tests.items():
            scores(best, test, out / f"{preset}-{name}")


if __name__ == "__main__":
    main()
