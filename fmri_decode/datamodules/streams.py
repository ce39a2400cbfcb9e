"""Which samples training and validation see. A training sample depends on the seed and its index alone."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from torch.utils.data import Sampler

from fmri_decode.datamodules.samples import Piece, Sample, window
from fmri_decode.datamodules.synthesis import Splicer, Synthesis, spread
from fmri_decode.errors import UserError
from fmri_decode.store import Store

log = logging.getLogger(__name__)

N_PROBES = 256


class RunStream:
    """Endless windows of the training runs at random offsets, with synthetic clips spread among them."""

    def __init__(self, store: Store, n_scans: int, synthesis: Synthesis, seed: int) -> None:
        self._store, self._window, self._synthesis, self._seed = store, n_scans, synthesis, seed
        self._runs = store.select("train", "runs")
        self._ends = np.cumsum([run.n_scans for run in store.recordings("train", "runs")])
        self.one_pass = max(1, int(self._ends[-1]) // n_scans)
        ratios = synthesis.ratios if synthesis.share else []
        self._splicer = Splicer(store, store.recordings("train", "runs"), ratios)
        if missing := [ratio for ratio in ratios if tuple(ratio) not in self._splicer.ratios]:
            problem = f"{store.path}: the training shots are too short or too alike for the ratios {missing}"
            if synthesis.share == 1 and not self._splicer.ratios:
                raise UserError(f"{problem}. Give smaller data.synthesis.ratios, or a share below 1.")
            log.warning("%s, which are left out of synthesis.", problem)
        if self._splicer.ratios and synthesis.decoys and not self._splicer.decoy_ratios:
            log.warning("%s: the training runs allow no decoy splices.", store.path)

    def __getitem__(self, index: int) -> Sample:
        rng = np.random.default_rng([self._seed, index])
        is_synthetic, n_before = spread(index, self._synthesis.share)
        if is_synthetic and self._splicer.ratios:
            return self._splicer.draw(n_before, self._synthesis.decoys, rng)
        run = self._store.recording(self._runs[np.searchsorted(self._ends, rng.integers(self._ends[-1]), "right")])
        n_scans = min(self._window, run.n_scans)
        return window(run, int(rng.integers(run.n_scans - n_scans + 1)), n_scans)


class ShuffledStream:
    """Endless passes over ``samples``, each in a new order."""

    def __init__(self, samples: Sequence[Sample], seed: int) -> None:
        self._samples, self._seed = samples, seed
        self.one_pass = len(samples)
        self._turn, self._order = -1, np.empty(0, int)

    def __getitem__(self, index: int) -> Sample:
        turn, position = divmod(index, self.one_pass)
        if turn != self._turn:
            self._turn = turn
            self._order = np.random.default_rng([self._seed, turn]).permutation(self.one_pass)
        return self._samples[self._order[position]]


class EpochSampler(Sampler[int]):
    """Gives each epoch the next ``length`` indices of a stream."""

    def __init__(self, length: int, epoch: int) -> None:
        self._length, self._epoch = length, epoch

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[int]:
        return iter(range(self._epoch * self._length, (self._epoch + 1) * self._length))


def splice_probes(splicer: Splicer) -> list[Sample]:
    """Real changes and decoys, the same for every seed, to see whether a model finds cuts or only splices."""
    rng = np.random.default_rng(0)
    two_shots = [ratio for ratio in splicer.ratios if all(ratio)]
    return [
        make(ratios[index % len(ratios)], rng)
        for make, ratios in ((splicer.change, two_shots), (splicer.decoy, splicer.decoy_ratios))
        for index in range(N_PROBES if ratios else 0)
    ]


def limit_shots(samples: Sequence[Sample], max_shots: int) -> list[Sample]:
    """A fixed selection with about ``max_shots`` shots, shared equally among subjects. Runs may be cut short."""
    by_subject = defaultdict(list)
    for index in np.random.default_rng(0).permutation(len(samples)):
        by_subject[samples[index].subject].append(samples[index])
    kept = []
    for own in by_subject.values():
        room = max(2, max_shots // len(by_subject))
        for sample in own:
            if len(sample.shots) > room:
                shots = sample.shots[:room]
                piece = Piece(sample.pieces[0].start, sum(n_scans for n_scans, _ in shots))
                sample = replace(sample, pieces=(piece,), shots=shots)
            kept.append(sample)
            room -= len(sample.shots)
            if room <= 0:
                break
    return kept
