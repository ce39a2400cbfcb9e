"""Make decodings that know the true shots, for scoring a test and for the ceiling control."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from fmri_decode.batch import Batch, Features, covering_shots
from fmri_decode.inference.decoding import predicted_lengths, seed_shots
from fmri_decode.lightning_modules.task import labels_of
from fmri_decode.predictions import Decoded, DecodedShot


def as_decoded(features: Features, batch: Batch, cuts: Sequence[Tensor]) -> tuple[Features, Batch]:
    """Give each true shot, in place of its own scans, those of the predicted shot that covers most of it.

    A task that scores the result shot by shot then pays for wrong ``cuts`` as it would in `predict`.
    """
    labels, device = labels_of(batch), features.tokens.device
    predicted = predicted_lengths(cuts, batch)
    scans_of = torch.arange(sum(predicted)).split(predicted)
    chosen = [scans_of[shot] for shot in covering_shots(torch.tensor(predicted), labels.shot_lengths.tolist())]
    lengths = torch.tensor([len(scans) for scans in chosen])
    per_sample = torch.bincount(torch.tensor(batch.samples_of(labels.shot_lengths)), lengths).long().tolist()
    rows, all_scans = torch.cat(chosen).to(device), [scan for scans in batch.scans for scan in scans]
    scans = [torch.stack([all_scans[row] for row in sample_rows.tolist()]) for sample_rows in rows.split(per_sample)]
    return features.of_scans(rows), replace(batch, scans=scans, labels=replace(labels, shot_lengths=lengths.to(device)))


def from_labels(batch: Batch, seed: int) -> list[Decoded]:
    """Give what a faultless decoder would: the true shots, captions and targets."""
    labels = labels_of(batch)
    decoded = [Decoded(*sample, shots=[]) for sample in zip(batch.subjects, batch.names, batch.trs, strict=True)]
    for shot, sample in enumerate(batch.samples_of(labels.shot_lengths)):
        known = {name: t.values[shot].numpy() for name, t in labels.targets.items() if t.ids[shot] >= 0}
        decoded[sample].shots.append(DecodedShot(int(labels.shot_lengths[shot]), labels.captions[shot], known))
    seed_shots(decoded, seed)
    return decoded
