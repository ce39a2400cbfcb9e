"""Divide and decode: cut each sample into shots, then let every task describe them."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from fmri_decode.batch import Batch, Features
from fmri_decode.inference.task_decoder import FindsCuts, TaskDecoder
from fmri_decode.io.text import words
from fmri_decode.models.encoders import Encoder
from fmri_decode.predictions import POOLED, Decoded, DecodedShot, embeddings_of
from fmri_decode.store import content_key
from fmri_decode.store.timeline import lengths_of

# Larger embeddings, such as a prompt's tokens, are kept for each decoded shot and not for each scan.
MAX_VALUES_PER_SCAN = 4096


def pooled_features(encoder: Encoder, batch: Batch) -> Features:
    """Encode all the viewers of each sample, and average their features scan by scan."""
    subjects = [subject for viewers in batch.viewers for subject in viewers]
    features = encoder([scans for viewers in batch.viewers for scans in viewers.values()], subjects)
    n_viewers, lengths = torch.tensor([len(viewers) for viewers in batch.viewers]), torch.tensor(batch.lengths)
    # For each encoded row, the scan of the pooled batch that it belongs to.
    scans = torch.arange(sum(batch.lengths)).split(batch.lengths)
    owners = torch.cat([rows.repeat(count) for rows, count in zip(scans, n_viewers.tolist(), strict=True)])
    return features.averaged(owners.to(features.tokens.device), n_viewers.repeat_interleave(lengths))


def scan_embeddings(
    tasks: Sequence[TaskDecoder], features: Features, batch: Batch, names: Sequence[str]
) -> dict[str, Tensor]:
    """Decode each scan as a shot of its own, to (n_scans, n_values) of each of the named targets."""
    shots = [DecodedShot(1) for _ in range(sum(batch.lengths))]
    ones = torch.ones(len(shots), dtype=torch.long, device=features.tokens.device)
    for task in tasks:
        if task.centres(batch.subjects[0]).keys() & set(names):
            task.decode_embeddings(features, batch, ones, shots)
    return {name: torch.from_numpy(embeddings_of(shots, name)).flatten(1) for name in names}


def segment(
    tasks: Sequence[TaskDecoder], features: Features, batch: Batch, window: int
) -> list[tuple[Tensor, Tensor | None]]:
    """Give each sample's cuts and their probabilities, from the first task that finds cuts.

    Without such a task, every ``window`` scans make a shot.
    """
    answers = (task.segment(features, batch) for task in tasks if isinstance(task, FindsCuts))
    segmented = next(filter(None, answers), None)
    return segmented or [(torch.arange(n_scans)[window::window], None) for n_scans in batch.lengths]


def predicted_lengths(cuts: Sequence[Tensor], batch: Batch) -> list[int]:
    """Count the scans in each shot of the batch, given each sample's ``cuts``."""
    return [
        length
        for sample_cuts, n_scans in zip(cuts, batch.lengths, strict=True)
        for length in lengths_of(sample_cuts.cpu().numpy(), n_scans)
    ]


def decode(
    tasks: Sequence[TaskDecoder], features: Features, batch: Batch, window: int, merge_repeats: bool, seed: int
) -> list[Decoded]:
    """Cut each sample into shots, let every task describe them, and join neighbours as `merge_shots` does.

    A run also gets its smaller embeddings scan by scan.
    """
    decoded = []
    segmented = segment(tasks, features, batch, window)
    for index, ((cuts, probabilities), n_scans) in enumerate(zip(segmented, batch.lengths, strict=True)):
        decoded.append(
            Decoded(
                subject=POOLED if batch.viewers else batch.subjects[index],
                name=batch.names[index],
                tr=batch.trs[index],
                shots=[DecodedShot(n) for n in lengths_of(cuts.cpu().numpy(), n_scans)],
                cut_probabilities=None if probabilities is None else probabilities.tolist(),
            )
        )
    seed_shots(decoded, seed)
    shots = [shot for sample in decoded for shot in sample.shots]
    shot_lengths = torch.tensor([shot.n_scans for shot in shots], device=features.tokens.device)
    for task in tasks:
        task.decode(features, batch, shot_lengths, shots)
    for sample in decoded:
        sample.shots = merge_shots(sample.shots, merge_repeats)
    if batch.trs[0] is not None:
        centres = {name: centre for task in tasks for name, centre in task.centres(batch.subjects[0]).items()}
        names = [name for name, centre in centres.items() if centre.numel() <= MAX_VALUES_PER_SCAN]
        for name, rows in scan_embeddings(tasks, features, batch, names).items():
            for sample, sample_rows in zip(decoded, rows.split(batch.lengths), strict=True):
                sample.scan_embeddings[name] = sample_rows.numpy()
    return decoded


def seed_shots(decoded: Sequence[Decoded], seed: int) -> None:
    """Give each shot a seed that depends only on ``seed``, its sample's name and its place there."""
    for sample in decoded:
        for number, shot in enumerate(sample.shots):
            shot.seed = abs(content_key(f"{seed}:{sample.name}:{number}".encode()))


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
        merged.append(replace(parts[0], n_scans=sum(lengths), embeddings=embeddings))
    return merged
