"""Divide and decode: cut each sample into shots, then let every task describe them."""

import itertools
from collections.abc import Sequence

import numpy as np
import torch

from fmri_decode.batch import Batch, Features
from fmri_decode.lightning_modules.task import Task
from fmri_decode.predictions import Decoded, DecodedShot
from fmri_decode.store import content_key
from fmri_decode.text import words
from fmri_decode.timeline import lengths_of


def decode(
    tasks: Sequence[Task], features: Features, batch: Batch, window: int, merge_repeats: bool, seed: int
) -> list[Decoded]:
    """The first task that segments decides the cuts. With none, every ``window`` scans make a shot."""
    segmented = next(filter(None, (task.segment(features, batch) for task in tasks)), None)
    decoded = []
    for index, n_scans in enumerate(batch.lengths):
        cuts, probabilities = segmented[index] if segmented else (torch.arange(n_scans)[window::window], None)
        decoded.append(
            Decoded(
                subject=batch.subjects[index],
                name=batch.names[index],
                tr=batch.trs[index],
                shots=[DecodedShot(n) for n in lengths_of(cuts.cpu().numpy(), n_scans)],
                cut_probabilities=None if probabilities is None else probabilities.tolist(),
            )
        )
    for sample in decoded:
        for number, shot in enumerate(sample.shots):
            shot.seed = abs(content_key(f"{seed}:{sample.name}:{number}".encode()))
    shots = [shot for sample in decoded for shot in sample.shots]
    shot_lengths = torch.tensor([shot.n_scans for shot in shots], device=features.tokens.device)
    for task in tasks:
        task.decode(features, batch, shot_lengths, shots)
    for sample in decoded:
        sample.shots = merge_shots(sample.shots, merge_repeats)
    return decoded


def merge_shots(shots: Sequence[DecodedShot], repeats: bool) -> list[DecodedShot]:
    """Join neighbouring blanks and, with ``repeats``, neighbours that have the same caption."""

    def content(shot: DecodedShot) -> object:
        return words(shot.caption) if shot.caption is not None and (repeats or not shot.caption) else id(shot)

    merged = []
    for _, group in itertools.groupby(shots, content):
        parts = list(group)
        lengths = [part.n_scans for part in parts]
        embeddings = {
            name: np.average([part.embeddings[name] for part in parts], axis=0, weights=lengths).astype(np.float32)
            for name in parts[0].embeddings
        }
        merged.append(DecodedShot(sum(lengths), parts[0].caption, embeddings, parts[0].notes, parts[0].seed))
    return merged
