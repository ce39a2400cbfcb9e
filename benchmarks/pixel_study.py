"""From BIDS to drawn pictures, against a plain GLM with ridge: python benchmarks/pixel_study.py OUT [--seed N]

The event-related scans are simulated, and their voxels follow the pixels. Half of the table decodes the estimates of
`prepare bids` with plain ridge too, which tells a loss in the estimates from one in the recipe.
"""

import argparse
import itertools
import json
import sys
import warnings
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from common import cli
from nilearn.glm.first_level import make_first_level_design_matrix
from PIL import Image
from sklearn.linear_model import RidgeCV

from fmri_decode.predictions import read_predictions
from fmri_decode.store import Store

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
from event_related import Brain

TR, STEP, N_RUNS, N_TRIALS, GRID, SIDE = 1.5, 4.5, 8, 50, (10, 10, 6), 48
N_VOXELS = int(np.prod(GRID))


def pictures_of(rng: np.random.Generator, detail: int) -> np.ndarray:
    """Give (n, SIDE, SIDE, 3) bytes of smooth colour fields with ``detail`` independent patches a side."""
    patches = rng.integers(0, 256, (N_RUNS * N_TRIALS, detail, detail, 3), np.uint8)
    return np.stack([Image.fromarray(p).resize((SIDE, SIDE), Image.Resampling.BILINEAR) for p in patches])


def tunings(rng: np.random.Generator, is_local: bool) -> np.ndarray:
    """Give (n_values, n_voxels) weights: a receptive field in one colour, or a mixture of the whole picture."""
    if not is_local:
        return rng.normal(size=(SIDE * SIDE * 3, N_VOXELS))
    rows, columns = np.exp(-((np.arange(SIDE)[:, None] - rng.uniform(0, SIDE, (2, 1, N_VOXELS))) ** 2) / 18)
    return np.einsum("yv,xv,cv->yxcv", rows, columns, np.eye(3)[:, rng.integers(0, 3, N_VOXELS)]).reshape(-1, N_VOXELS)


def write_study(root: Path, pictures: np.ndarray, weights: np.ndarray, noise: float, rng: np.random.Generator) -> list:
    """Write a BIDS study whose last run is the test, and give each run's estimates under one plain GLM."""
    (root / "stimuli").mkdir(parents=True)
    (folder := root / "sub-01/func").mkdir(parents=True)
    (root / "dataset_description.json").write_text("{}")
    (root / "task-view_bold.json").write_text(json.dumps({"RepetitionTime": TR}))
    drive = pictures.reshape(len(pictures), -1) @ weights
    amplitudes, brain, estimates = 1 + (drive - drive.mean(axis=0)) / drive.std(axis=0), Brain(N_VOXELS, rng), []
    onsets = 6 + STEP * np.arange(N_TRIALS)
    times = np.arange(0, onsets[-1] + 18, TR)
    for run, shown in enumerate(np.arange(len(pictures)).reshape(N_RUNS, -1), 1):
        names = [f"{number:04}.png" for number in shown]
        for number, name in zip(shown, names, strict=True):
            Image.fromarray(pictures[number]).save(root / "stimuli" / name)
        events = pd.DataFrame({"onset": onsets, "duration": 1.0})
        stem = f"sub-01_task-view_run-{run}"
        split = "test" if run == N_RUNS else "train"
        events.assign(stim_file=names, part=split).to_csv(folder / f"{stem}_events.tsv", sep="\t", index=False)
        bold = brain.bold(times, onsets, events.duration, amplitudes[shown], noise)
        image = nib.Nifti1Image(bold.T.reshape(*GRID, -1), np.eye(4))
        image.header.set_zooms((1, 1, 1, TR))
        image.to_filename(folder / f"{stem}_bold.nii.gz")
        design = make_first_level_design_matrix(times, events.assign(trial_type=names), hrf_model="spm")
        estimates.append(np.linalg.lstsq(design.to_numpy(), bold)[0][:N_TRIALS])
    return estimates


def by_ridge(betas: np.ndarray, pictures: np.ndarray) -> np.ndarray:
    scores = (betas - betas[:-N_TRIALS].mean(axis=0)) / betas[:-N_TRIALS].std(axis=0)
    ridge = RidgeCV(np.logspace(0, 5, 11)).fit(scores[:-N_TRIALS], pictures[:-N_TRIALS].reshape(-1, SIDE * SIDE * 3))
    return ridge.predict(scores[-N_TRIALS:])


def pixel_correlation(decoded: np.ndarray, pictures: np.ndarray) -> float:
    pairs = zip(decoded, pictures[-N_TRIALS:], strict=True)
    return float(np.mean([np.corrcoef(one.ravel(), true.ravel())[0, 1] for one, true in pairs]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print("| Voxels | Patches | Noise | Plain GLM, ridge | `prepare bids`, ridge | `prepare bids`, recipe |")
    for is_local, detail, noise in itertools.product((True, False), (4, 8), (0.5, 1.5)):
        rng, folder = np.random.default_rng(options.seed), options.out / f"{is_local}-{detail}-{noise}"
        pictures, path, log = pictures_of(rng, detail), folder / "store.h5", options.out / "log.txt"
        plain = np.concatenate(write_study(folder / "bids", pictures, tunings(rng, is_local), noise, rng))
        cli(
            "prepare",
            "bids",
            folder / "bids",
            "--derivatives",
            folder / "bids",
            "--test",
            "part=test",
            "--out",
            path,
            log=log,
        )
        only_pixels = ["--model.tasks.evidence.spaces", "[pixels]"]
        cli("run", path, "--out", folder / "run", "--metrics", "pixels", *only_pixels, log=log)
        store = Store(path)
        trials = sorted(store.recordings(), key=lambda trial: trial.name)
        prepared = store.gather("01", np.array([trial.start for trial in trials]))
        lines = sorted(read_predictions(folder / "run"), key=lambda line: line.name)
        drawn = np.stack([Image.open(line.media_in(folder / "run")).resize((SIDE, SIDE)) for line in lines])
        decoded = by_ridge(plain, pictures), by_ridge(prepared, pictures), drawn
        cells = " | ".join(f"{pixel_correlation(each, pictures):.3f}" for each in decoded)
        print(f"| {'local' if is_local else 'mixed'} | {detail**2} | {noise} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
