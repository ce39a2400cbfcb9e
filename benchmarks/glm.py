"""Single-trial estimates against nilearn's least-squares-separate (LSS): python benchmarks/glm.py [--seed N]

The scans are simulated, in the timing of four public studies. Each voxel has an HRF that the library lacks.
"""

import argparse
import sys
import time
import warnings
from pathlib import Path

import numpy as np

from fmri_decode.preprocessing.glm.hrf import CANONICAL, LIBRARY
from fmri_decode.preprocessing.glm.model import RunModel, TrialDesign, VoxelChoices
from fmri_decode.preprocessing.nuisance import Nuisance

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
from event_related import Brain, closeness, least_squares_separate

# The TR, the seconds from one onset to the next, the duration, and the trials in a run.
DESIGNS = {
    "THINGS": (1.5, 4.5, 0.5, 92),
    "BOLD Moments": (1.75, 4.0, 3.0, 100),
    "BOLD5000": (2.0, 10.0, 1.0, 37),
    "Generic Object Decoding": (3.0, 9.0, 9.0, 55),
}
N_RUNS, N_VOXELS, NOISES = 4, 200, (0.5, 2.0)


def ours(runs: list[np.ndarray], design: TrialDesign, tr: float, hrfs: tuple) -> np.ndarray:
    models = [RunModel(bold, design, Nuisance(len(bold), tr, high_pass=True)) for bold in runs]
    choices = VoxelChoices.of(sum(model.evidence(hrfs) for model in models), hrfs)
    means = np.mean([model.mean_responses(choices, hrfs) for model in models], axis=0)
    return np.concatenate([model.estimates(choices, means, hrfs) for model in models])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    rng = np.random.default_rng(parser.parse_args().seed)
    warnings.simplefilter("ignore")
    for name, (tr, step, duration, n_trials) in DESIGNS.items():
        onsets, durations = 6 + step * np.arange(n_trials), np.full(n_trials, duration)
        times = np.arange(0, onsets[-1] + duration + 12, tr)
        design = TrialDesign(times, onsets, durations, np.ones(n_trials, bool))
        for noise in NOISES:
            brain, true = Brain(N_VOXELS, rng), 1 + rng.normal(size=(N_RUNS, n_trials, N_VOXELS))
            runs = [brain.bold(times, onsets, durations, amplitudes, noise) for amplitudes in true]
            methods = {
                "ours": lambda: ours(runs, design, tr, LIBRARY),  # noqa: B023
                "canonical HRF only": lambda: ours(runs, design, tr, (CANONICAL,)),  # noqa: B023
                "LSS": lambda: np.concatenate([least_squares_separate(b, times, onsets, durations) for b in runs]),  # noqa: B023
            }
            results = []
            for method, estimate in methods.items():
                start, score = time.process_time(), closeness(estimate(), np.concatenate(true))
                results.append(f"{method} {score:.3f} in {time.process_time() - start:.1f} s")
            print(f"{name}, noise {noise}: {'; '.join(results)}", flush=True)


if __name__ == "__main__":
    main()
