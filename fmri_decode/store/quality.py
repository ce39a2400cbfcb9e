"""This module measures what `inspect` reports: shot lengths, repeat reliability and overlap between splits."""

import itertools
from typing import Any

import numpy as np

from fmri_decode.store.reader import Store
from fmri_decode.store.records import BLANK, SPLITS, Kind

# Enough for two decimals, and read in a moment whatever the store's size.
MAX_SCANS = 600
MAX_VOXELS = 4000

MIN_SCANS = 4


def shot_seconds(store: Store) -> dict[str, float] | None:
    """Return the shortest, median and longest duration of the runs' non-blank shots, or None if there are none."""
    seconds = [s.duration for run in store.recordings(kind="runs") for s in run.shots if s.stimulus != BLANK]
    if not seconds:
        return None
    return dict(zip(("min", "median", "max"), np.quantile(seconds, [0, 0.5, 1]).round(3).tolist(), strict=True))


def repeat_reliability(store: Store, subject: str, kind: Kind) -> dict[str, float] | None:
    """Summarise each voxel's Pearson correlation between the first two showings of the same runs or stimuli.

    The summary is the mean and the 90th percentile over voxels, from at most `MAX_SCANS` scans and `MAX_VOXELS` evenly
    spaced voxels. It is None if too few scans are repeated, or no voxel varies.
    """
    step = 1 + store.subjects[subject].n_voxels // MAX_VOXELS
    parts: list[np.ndarray] = []
    n_scans_left = MAX_SCANS
    for indices in store.repeats(kind, subject):
        if len(indices) > 1 and n_scans_left:
            repeats = list(map(store.recording, indices[:2]))
            n_scans = min(repeats[0].n_scans, n_scans_left)
            parts.append(np.stack([store.scans(subject, r.start, n_scans)[:, ::step].copy() for r in repeats]))
            n_scans_left -= n_scans
    if MAX_SCANS - n_scans_left < MIN_SCANS:
        return None
    showings = np.concatenate(parts, axis=1)
    is_finite = np.isfinite(showings).all(axis=(0, 1))
    varies = (np.ptp(showings, axis=1) > 0).all(axis=0)
    showings = showings[..., is_finite & varies]
    if not showings.size:
        return None
    first, second = (showings - showings.mean(axis=1, keepdims=True)) / showings.std(axis=1, keepdims=True)
    r = (first * second).mean(axis=0)
    return {
        "mean_r": round(float(r.mean()), 3),
        "best_tenth_r": round(float(np.quantile(r, 0.9)), 3),
        "n_scans": len(first),
    }


def split_overlap(store: Store) -> dict[str, dict[str, Any]]:
    """Count the pictures (keyframes included) and the captions that each pair of splits has in common."""
    content: dict[str, dict[str, set[Any]]] = {}
    for split in SPLITS:
        shown = [store.stimuli[index] for index in store.shown(split) if index != BLANK]
        content[split] = {
            "pictures": {stimulus.picture for stimulus in shown} - {None},
            "captions": {stimulus.caption for stimulus in shown} - {None},
        }
    return {
        f"{a}/{b}": {what: len(content[a][what] & content[b][what]) for what in content[a]}
        for a, b in itertools.combinations(SPLITS, 2)
    }
