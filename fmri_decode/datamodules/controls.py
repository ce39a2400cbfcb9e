"""Make the samples for the controls of `predict`."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fmri_decode.datamodules.samples import Piece, Sample
from fmri_decode.errors import UserError


def with_shuffled_scans(samples: Sequence[Sample]) -> list[Sample]:
    """Give each trial or clip the scans of another of its subject and length, in one seeded cycle.

    A whole run, or a clip with no such partner, gets its own scans in a random order. Another run would not do: it
    may follow the same schedule.
    """
    # The floors' shuffles have the seed 0. With the same seed, their first one would undo this one.
    rng, groups = np.random.default_rng(1), defaultdict(list)
    for index, sample in enumerate(samples):
        is_run = sample.tr and sample.is_whole
        groups[index if is_run else (sample.subject, sample.n_scans)].append(index)
    shuffled = list(samples)
    for group in groups.values():
        cycle = rng.permutation(group)
        for index, other in zip(cycle, np.roll(cycle, 1), strict=True):
            pieces = samples[other].pieces
            if index == other:
                scans = [Piece(p.take, p.first_scan + scan, 1) for p in pieces for scan in range(p.n_scans)]
                if len(scans) == 1:
                    raise UserError(f"subject {samples[index].subject!r} has one test scan. Shuffling needs two.")
                pieces = tuple(scans[scan] for scan in rng.permutation(len(scans)))
            shuffled[index] = replace(samples[index], pieces=pieces)
    return shuffled
