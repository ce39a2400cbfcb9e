"""Viewers of one simulated film, in which nearly every shot has a new caption."""

import itertools

import lab
import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.stats import zscore

from fmri_decode import registry

TR = 2.0
N_SCANS = 600
N_VOXELS = 60
SPLITS = {"train": (0, 400), "test": (420, N_SCANS)}
WORDS = (
    ["a man", "a dog", "two cats", "the queen", "a robot", "my aunt", "some birds", "a bus"],
    ["runs", "sleeps", "eats", "falls", "sings", "waits", "hides", "digs"],
    ["at home", "in snow", "on a hill", "by the sea", "in town", "at night", "upstairs", "in a wood"],
)


def write_film(folder, text_model, viewers=("a", "b", "c", "d"), noise=3.0, seed=0):
    """Each viewer's voxels mix the same eight components of the captions' meaning. Returns the manifest."""
    rng = np.random.default_rng(seed)
    folder.mkdir(parents=True, exist_ok=True)
    lengths = rng.integers(2, 6, N_SCANS)
    edges = np.append(0, lengths.cumsum()[lengths.cumsum() < N_SCANS])
    lengths = np.diff([*edges, N_SCANS])
    captions = rng.permutation([" ".join(words) for words in itertools.product(*WORDS)])[: len(lengths)].tolist()
    events = [
        {"onset": a * TR, "duration": n * TR, "caption": c} for a, n, c in zip(edges, lengths, captions, strict=True)
    ]
    lab.write_table(folder / "events.tsv", events)
    meanings = registry.build("embedder", {"name": "text", "model": text_model}).embed(captions)
    components = zscore(np.linalg.svd(meanings - meanings.mean(axis=0), full_matrices=False)[0][:, :8])
    response = gaussian_filter1d(components.repeat(lengths, axis=0), 0.8, axis=0)
    for viewer in viewers:
        signal = response @ rng.normal(size=(8, N_VOXELS)) / 8**0.5
        common = rng.normal(size=(N_SCANS, 3)) @ rng.normal(size=(3, N_VOXELS))
        np.save(folder / f"{viewer}.npy", 100 + signal + 2 * common + noise * rng.normal(size=signal.shape))
    return write_manifest(folder / "runs.tsv", viewers)


def write_manifest(path, viewers, splits=SPLITS, **cells):
    rows = [
        {"subject": v, "run": "film", "bold": f"{v}.npy", "events": "events.tsv", "tr": TR, "split": split}
        | {"start": first * TR, "stop": stop * TR, **cells}
        for v in viewers
        for split, (first, stop) in splits.items()
    ]
    return lab.write_table(path, rows)


def tested_scans(folder, viewer):
    return np.load(folder / f"{viewer}.npy")[slice(*SPLITS["test"])]


def tested_shots(folder):
    """The (onset, duration) of each shot in the test stretch, on its own clock, and the captions."""
    start = SPLITS["test"][0] * TR
    events = [
        (float(e["onset"]) - start, float(e["duration"]), e["caption"]) for e in lab.read_table(folder / "events.tsv")
    ]
    events = [event for event in events if event[0] + event[1] > 0]
    return [event[:2] for event in events], [event[2] for event in events]


def rank_accuracy(scores):
    """Of (n, n) scores whose diagonal is the truth."""
    return ((scores < scores.diagonal()[:, None]).sum(axis=1) / (len(scores) - 1)).mean()
