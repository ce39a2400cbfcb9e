"""A user's folder of scans, events and manifests, with a planted signal that is easy to decode."""

import csv
import json

import nibabel as nib
import numpy as np
from PIL import Image
from scipy import signal, stats

GRID = (4, 3, 2)
AFFINE = np.diag([3.0, 3.0, 3.0, 1.0])
TR = 2.0
N_SCANS = 62
CAPTIONS = ("face", "house", "cat")
SPLITS = ("train", "train", "train", "val", "test")


def write_table(path, rows, delimiter="\t"):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]), delimiter=delimiter, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    return path


def read_table(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def edit_table(path, index, **cells):
    """Change cells of one row. A new column is empty in the others."""
    rows = [dict.fromkeys(cells, "") | row for row in read_table(path)]
    rows[index].update(cells)
    return write_table(path, rows)


def read_lines(folder):
    return [json.loads(line) for line in (folder / "predictions.jsonl").read_text().splitlines()]


def cleaned(scans):
    """What a run of (n_scans, n_voxels) should become."""
    return stats.zscore(signal.detrend(scans, axis=0))


def write_nifti(path, values, tr=TR, unit="sec", affine=AFFINE):
    image = nib.Nifti1Image(np.asarray(values, np.float32), affine)
    if image.ndim == 4:
        image.header.set_zooms((3, 3, 3, tr))
        image.header.set_xyzt_units("mm", unit)
    nib.save(image, path)
    return path


def write_runs(folder, subjects=("01",), seed=0):
    """Five runs per subject whose response follows the events by 4 s. Later subjects have fewer voxels."""
    rng = np.random.default_rng(seed)
    folder.mkdir(parents=True, exist_ok=True)
    rows = []
    for number, subject in enumerate(subjects):
        mask = np.arange(np.prod(GRID)).reshape(GRID) >= 2 * (number + 1)
        write_nifti(folder / f"mask{number}.nii.gz", mask)
        patterns = rng.normal(size=(len(CAPTIONS), *GRID))
        for run, split in enumerate(SPLITS, 1):
            bold = 100 + 0.3 * rng.normal(size=(*GRID, N_SCANS))
            events, scan = [], int(rng.integers(1, 5))
            for shown in np.tile(rng.permutation(len(CAPTIONS)), 2):
                length = int(rng.integers(5, 8))
                events.append({"onset": scan * TR, "duration": length * TR, "trial_type": CAPTIONS[shown]})
                bold[..., scan + 2 : scan + 2 + length] += patterns[shown][..., None]
                scan += length + 3 * int(rng.integers(2))
            name = f"s{number}-{run}"
            write_nifti(folder / f"{name}.nii.gz", bold)
            write_table(folder / f"{name}.tsv", events)
            files = {"bold": f"{name}.nii.gz", "events": f"{name}.tsv", "mask": f"mask{number}.nii.gz"}
            rows.append({"subject": subject, "run": f"0{run}", "split": split, **files})
    return write_table(folder / "runs.tsv", rows)


def write_trials(folder, n_stimuli=30, seed=0):
    """Two repeats of each of some flat-coloured pictures, whose voxels follow the colour."""
    rng = np.random.default_rng(seed)
    folder.mkdir(parents=True, exist_ok=True)
    weights = rng.normal(size=(3, 20))
    rows, betas = [], []
    for index in range(n_stimuli):
        colour = rng.integers(0, 90, 3) + 160 * np.eye(3, dtype=int)[index % 3]
        Image.new("RGB", (16, 16), tuple(colour.tolist())).save(folder / f"{index}.png")
        word = ("red", "green", "blue")[index % 3]
        split = "test" if index < 6 else "val" if index < 12 else "train"
        for _ in range(2):
            shown = {"image": f"{index}.png", "caption": f"a {word} square", "labels": word}
            rows.append({"subject": "01", "betas": "betas.npy", "row": len(betas), "split": split, **shown})
            betas.append(5 + colour / 255 @ weights + 0.05 * rng.normal(size=20))
    np.save(folder / "betas.npy", np.array(betas, np.float32))
    return write_table(folder / "trials.tsv", rows)
