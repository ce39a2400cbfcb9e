"""Simulate a film: back-to-back shots of 3 to 8 scans, no blanks, an HRF and AR(1) noise."""

import itertools
from pathlib import Path
from typing import Literal

import numpy as np
from haxby import write
from scipy.signal import lfilter
from scipy.stats import gamma

Captions = Literal["recurring", "unique"]

ACTORS = (
    "a man", "a woman", "a child", "a dog", "a cat", "a horse", "a bird", "a soldier",
    "a doctor", "a dancer", "a robot", "a monkey", "a bear", "a clown", "a farmer", "a sailor",
)  # fmt: skip
ACTIONS = (
    "runs", "sleeps", "eats", "jumps", "swims", "climbs", "sings", "fights",
    "hides", "falls", "waits", "drinks", "digs", "plays", "cries", "spins",
)  # fmt: skip
PLACES = (
    "on a beach", "in a forest", "in a kitchen", "on a street", "in the snow", "in a church", "on a bridge",
    "in a desert", "on a train", "in a garden", "in a cave", "on a roof", "in a library", "at a market",
    "on a stage", "by a river",
)  # fmt: skip
PARTS = (ACTORS, ACTIONS, PLACES)
# "recurring" draws its captions from the first few words of each part, so that captions share words.
RECURRING_WORDS = 6
RECURRING_CAPTIONS = 36
SPLITS = ("train",) * 6 + ("val",) * 2 + ("test",) * 2
SHARED_SOURCES = 8
HRF_SECONDS = 32
STEPS_PER_SCAN = 10
# At this level ridge with an HMM finds the cuts of "recurring" with an F1 of about 0.92.
NOISE = 4.25


def write_film(
    folder: Path,
    seed: int,
    captions: Captions = "recurring",
    *,
    n_subjects: int = 1,
    n_voxels: int = 300,
    n_scans: int = 300,
    splits: tuple[str, ...] = SPLITS,
    tr: float = 2.0,
    shot_scans: tuple[int, int] = (3, 8),
    noise: float = NOISE,
    autocorrelation: float = 0.4,
    shared_noise: float = 0.3,
) -> Path:
    """Write a film's runs and events, and return their manifest for `decode-cli prepare runs` at its default lag.

    Args:
        folder: Where the files go.
        seed: Draws the film, the voxels' tuning and the noise.
        captions: With "recurring", the shots show 36 captions again and again. With "unique" they are drawn from
            4,096, so that most test captions are new, though their words are not.
        n_subjects: Viewers of the same film, each with their own voxels and noise.
        n_voxels: Of each subject.
        n_scans: In each run.
        splits: The split of each run.
        tr: Seconds per scan.
        shot_scans: The shortest and the longest shot. A run's end may cut its last shot shorter.
        noise: The noise's standard deviation, in units of the signal's.
        autocorrelation: The noise's AR(1) coefficient.
        shared_noise: Proportion of the noise's variance that comes from a few sources shared among the voxels.
    """
    folder.mkdir(parents=True, exist_ok=True)
    film_rng = np.random.default_rng([seed, 0])
    scenes = draw_scenes(captions, film_rng)
    films = []
    for run in range(len(splits)):
        shots, lengths = draw_shots(scenes, n_scans, shot_scans, film_rng)
        onsets = np.cumsum(lengths) - lengths
        events = [
            {"onset": onset * tr, "duration": length * tr, "caption": caption_of(scene)}
            for onset, length, scene in zip(onsets, lengths, shots, strict=True)
        ]
        write(folder / f"run-{run:02d}.tsv", events)
        films.append(np.repeat(shots, lengths, axis=0))

    rows = []
    for subject in range(n_subjects):
        rng = np.random.default_rng([seed, 1, subject])
        tuning = [rng.standard_normal((len(words), n_voxels)) for words in PARTS]
        loadings = rng.standard_normal((SHARED_SOURCES, n_voxels)) / np.sqrt(SHARED_SOURCES)
        activity = [sum(weights[film[:, part]] for part, weights in enumerate(tuning)) for film in films]
        mean_activity = np.concatenate(activity).mean(axis=0)
        signals = [haemodynamic_response(run_activity - mean_activity, tr) for run_activity in activity]
        signal_size = np.concatenate(signals).std()
        for run, (signal, split) in enumerate(zip(signals, splits, strict=True)):
            private = ar1((n_scans, n_voxels), autocorrelation, rng)
            shared = ar1((n_scans, SHARED_SOURCES), autocorrelation, rng) @ loadings
            run_noise = np.sqrt(1 - shared_noise) * private + np.sqrt(shared_noise) * shared
            name, run_name = f"sub-{subject + 1:02d}", f"run-{run:02d}"
            bold = f"{name}_{run_name}.npy"
            np.save(folder / bold, (100 + signal / signal_size + noise * run_noise).astype(np.float32))
            rows.append(
                {"subject": name, "run": run_name, "bold": bold, "events": f"{run_name}.tsv", "tr": tr, "split": split}
            )
    return write(folder / "runs.tsv", rows)


def draw_scenes(captions: Captions, rng: np.random.Generator) -> np.ndarray:
    """Return what a shot may show, as (n_scenes, 3) indices of an actor, an action and a place."""
    if captions == "unique":
        return np.array(list(itertools.product(*(range(len(words)) for words in PARTS))))
    combinations = np.array(list(itertools.product(range(RECURRING_WORDS), repeat=len(PARTS))))
    return rng.choice(combinations, RECURRING_CAPTIONS, replace=False)


def draw_shots(
    scenes: np.ndarray, n_scans: int, shot_scans: tuple[int, int], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Fill a run with shots, each unlike the one before. Returns their (n_shots, 3) scenes and their scans."""
    shown, lengths = [], []
    while sum(lengths) < n_scans:
        scene = rng.integers(len(scenes))
        if not shown or scene != shown[-1]:
            shown.append(scene)
            lengths.append(min(rng.integers(shot_scans[0], shot_scans[1] + 1), n_scans - sum(lengths)))
    return scenes[shown], np.array(lengths)


def caption_of(scene: np.ndarray) -> str:
    return " ".join(words[index] for words, index in zip(PARTS, scene, strict=True))


def haemodynamic_response(activity: np.ndarray, tr: float) -> np.ndarray:
    """Convolve (n_scans, n_voxels) of activity with the double-gamma HRF, and sample it in the middle of each scan."""
    seconds = np.arange(0, HRF_SECONDS, tr / STEPS_PER_SCAN)
    hrf = gamma.pdf(seconds, 6) - gamma.pdf(seconds, 16) / 6
    response = lfilter(hrf / hrf.sum(), 1, np.repeat(activity, STEPS_PER_SCAN, axis=0), axis=0)
    return response[STEPS_PER_SCAN // 2 :: STEPS_PER_SCAN]


def ar1(shape: tuple[int, int], coefficient: float, rng: np.random.Generator) -> np.ndarray:
    """Draw (n_scans, n_series) of stationary AR(1) noise with unit variance."""
    innovations = rng.standard_normal(shape)
    innovations[1:] *= np.sqrt(1 - coefficient**2)
    return lfilter([1], [1, -coefficient], innovations, axis=0)
