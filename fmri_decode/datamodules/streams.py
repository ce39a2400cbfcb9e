"""Choose the samples that training and validation see. A training sample depends on the seed and its index alone."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from fmri_decode.datamodules.samples import PROBE, Sample, Take, window
from fmri_decode.datamodules.synthesis import Splicer, Synthesis, spread
from fmri_decode.errors import UserError
from fmri_decode.predictions import SYNTHETIC

log = logging.getLogger(__name__)

N_PROBES = 256


class Samples(Protocol):
    """This is anything that gives a sample for an index, such as a list or a `Stream`."""

    def __getitem__(self, index: int, /) -> Sample: ...


class Stream(Samples, Protocol):
    """This gives samples without end, of which ``one_pass`` show the data about once."""

    one_pass: int


class WindowStream:
    """This gives windows of runs at random offsets."""

    def __init__(self, runs: Sequence[Take], n_scans: int, seed: int) -> None:
        self._runs, self._window, self._seed = runs, n_scans, seed
        self._ends = np.cumsum([run.first.n_scans for run in runs])
        self.one_pass = max(1, int(self._ends[-1]) // n_scans)

    def __getitem__(self, index: int) -> Sample:
        rng = np.random.default_rng([self._seed, 0, index])
        run = self._runs[np.searchsorted(self._ends, rng.integers(self._ends[-1]), "right")]
        n_scans = min(self._window, run.first.n_scans)
        return window(run, int(rng.integers(run.first.n_scans - n_scans + 1)), n_scans)


class ShuffledStream:
    """This passes again and again over the first ``length`` of the ``samples``, each time in a new order."""

    def __init__(self, samples: Samples, length: int, seed: int) -> None:
        self._samples, self._seed, self.one_pass = samples, seed, length
        self._turn, self._order = -1, np.empty(0, int)

    def __getitem__(self, index: int) -> Sample:
        turn, position = divmod(index, self.one_pass)
        if turn != self._turn:
            self._turn = turn
            self._order = np.random.default_rng([self._seed, 1, turn]).permutation(self.one_pass)
        return self._samples[int(self._order[position])]


class MixedStream:
    """This gives the ``real`` samples with synthetic clips spread evenly among them."""

    def __init__(self, real: Stream, splicer: Splicer, synthesis: Synthesis, seed: int) -> None:
        self._real, self._splicer, self._synthesis, self._seed = real, splicer, synthesis, seed
        self.one_pass = real.one_pass
        if splicer.missing_ratios:
            problem = f"the training shots are too short or too alike for the ratios {splicer.missing_ratios}"
            if synthesis.n_train or (synthesis.share == 1 and not splicer.ratios):
                raise UserError(f"{problem}. Give smaller data.synthesis.ratios; prepare CC2017 with --clip 6.")
            log.warning("%s, which are left out of synthesis.", problem.capitalize())
        if splicer.ratios and synthesis.decoys and not splicer.decoy_ratios:
            log.warning("The training runs allow no decoy splices.")

    def __getitem__(self, index: int) -> Sample:
        is_synthetic, n_before = spread(index, self._synthesis.share if self._splicer.ratios else 0)
        if not is_synthetic:
            return self._real[index - n_before]
        return self._splicer.draw(n_before, self._synthesis.decoys, np.random.default_rng([self._seed, 2, index]))


class PairedStream:
    """This gives each sample of ``stream`` for every subject in turn, or as it is for one who did not see it.

    A sample comes ``group_size`` times. Where the subjects outnumber that, they take turns in the groups.
    """

    def __init__(self, stream: Stream, runs: Sequence[Take], group_size: int) -> None:
        self._stream, self._group_size, self.one_pass = stream, group_size, stream.one_pass
        self._subjects = list(dict.fromkeys(run.first.subject for run in runs))
        self._runs = {(run.first.subject, run.first.name): run for run in runs}

    def __getitem__(self, index: int) -> Sample:
        number, subject = index // self._group_size, self._subjects[index % len(self._subjects)]
        sample = replace(self._stream[number], pairing=number)
        pieces = []
        for piece in sample.pieces:
            subject_run = self._runs.get((subject, piece.take.first.name))
            # One name does not mean one film: runs are often just numbered.
            if subject == sample.subject or subject_run is None or subject_run.first.shots != piece.take.first.shots:
                return sample
            pieces.append(replace(piece, take=subject_run))
        return replace(sample, subject=subject, pieces=tuple(pieces))


def held_out_clips(splicer: Splicer, n_clips: int) -> list[Sample]:
    """Draw a synthetic validation or test set, balanced over the ratios, without decoys, and alike for any seed."""
    if splicer.missing_ratios:
        raise UserError(
            f"the held-out shots are unlabelled, too short or too alike for the ratios {splicer.missing_ratios}. "
            "To use the real clips, pass --data.synthesis.n_test null."
        )
    rng = np.random.default_rng(0)
    return [replace(splicer.draw(index, 0, rng), name=f"{SYNTHETIC}{index:04d}") for index in range(n_clips)]


def splice_probes(splicer: Splicer) -> list[Sample]:
    """Draw real changes and decoys, alike for any seed, to see whether a model finds cuts or only splices."""
    rng = np.random.default_rng(0)
    two_shots = [ratio for ratio in splicer.ratios if all(ratio)]
    return [
        replace(make(ratios[index % len(ratios)], rng), name=PROBE)
        for make, ratios in ((splicer.change, two_shots), (splicer.decoy, splicer.decoy_ratios))
        for index in range(N_PROBES if ratios else 0)
    ]


def limit_shots(samples: Sequence[Sample], max_shots: int) -> list[Sample]:
    """Make a fixed selection of about ``max_shots`` shots, shared equally among subjects. Runs may be cut short."""
    by_subject = defaultdict(list)
    for index in np.random.default_rng(0).permutation(len(samples)):
        by_subject[samples[index].subject].append(samples[index])
    kept = []
    for subject_samples in by_subject.values():
        n_shots_left = max(2, max_shots // len(by_subject))
        for sample in subject_samples:
            if len(sample.shots) > n_shots_left and sample.is_whole:
                sample = window(sample.pieces[0].take, 0, sum(n_scans for n_scans, _ in sample.shots[:n_shots_left]))
            kept.append(sample)
            n_shots_left -= len(sample.shots)
            if n_shots_left <= 0:
                break
    return kept
