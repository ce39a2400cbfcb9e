"""Splice multi-shot clips from the shots of one split (MindShot section 3.1), and make decoy splices."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from fmri_decode.datamodules.samples import Piece, Sample, Take
from fmri_decode.errors import UserError
from fmri_decode.store import BLANK, Store

# Scans skipped between two parts of one long shot. Any closer, and the join would be no splice at all.
DECOY_GAP = 3

T = TypeVar("T")


@dataclass
class Synthesis:
    """These options say how training clips are synthesised from runs.

    Args:
        share: Proportion of training samples that are synthetic, from 0 (real windows only) to 1.
        ratios: Scans in the first and the second shot, used equally often. A 0 gives a clip of one shot.
        decoys: Proportion of two-part clips that join the same content and are labelled as no cut.
        seconds: A clip's duration, which its shots share in proportion to their scans. By default, its scans' own.
        n_train: Train on one fixed set of this many samples, in place of new ones throughout.
        n_test: Validate, test and predict on this many fixed clips from that split, in place of the real ones.
            The test's are drawn from all of the store's subjects, and `data.subjects` keeps their own.
    """

    share: float = 0.0
    ratios: list[list[int]] = field(default_factory=lambda: [[0, 5], [2, 3], [3, 2]])
    decoys: float = 0.5
    seconds: float | None = None
    n_train: int | None = None
    n_test: int | None = None

    def __post_init__(self) -> None:
        if not (0 <= self.share <= 1 and 0 <= self.decoys <= 1):
            raise UserError("data.synthesis.share and .decoys are proportions. Give 0 to 1.")
        if any(value is not None and not value > 0 for value in (self.seconds, self.n_train, self.n_test)):
            raise UserError("data.synthesis.seconds, .n_train and .n_test must be above 0, or null.")
        if not self.ratios or any(len(r) != 2 or min(r) < 0 or sum(r) < 2 for r in self.ratios):
            raise UserError("data.synthesis.ratios must be pairs that add up to 2 or more, as in [[0, 5], [2, 3]].")


def spread(index: int, share: float) -> tuple[bool, int]:
    """Choose ``share`` of 0, 1, 2... evenly. Returns whether ``index`` is chosen, and how many were before."""
    before = int(index * share + 1e-9)
    return int((index + 1) * share + 1e-9) > before, before


@dataclass(frozen=True, slots=True, eq=False)
class _Source:
    """This is a shot to cut pieces from. Shots with equal ``content`` show the same thing."""

    take: Take
    first_scan: int
    n_scans: int
    stimulus: int
    content: Hashable


class _Pool:
    """This holds the shots of one subject and TR that can make one ratio."""

    def __init__(self, sources: Sequence[_Source], first: int, second: int) -> None:
        self.first, self.second = first, second
        self.seconds = [source for source in sources if source.n_scans >= second]
        self.alike = defaultdict(list)
        for source in self.seconds:
            self.alike[source.content].append(source)
        firsts = [source for source in sources if source.n_scans >= first]
        self.changes = [s for s in firsts if len(self.alike.get(s.content, ())) < len(self.seconds)]
        self.decoys = [
            s for s in firsts if self.is_long(s) or any(other is not s for other in self.alike.get(s.content, ()))
        ]

    def is_long(self, source: _Source) -> bool:
        """Say whether one shot is long enough to give both parts of a decoy."""
        return source.n_scans >= self.first + DECOY_GAP + self.second


class Splicer:
    """This draws clips from ``runs``. Parts of a clip share a subject and a TR, and no scan is read or copied.

    ``ratios`` keeps those asked for that the shots are long enough to make, and ``decoy_ratios`` those for
    which a decoy exists: another showing of the stimulus or caption, or distant parts of one long shot.
    Blank shots are used only with ``blanks``.
    """

    def __init__(self, store: Store, runs: Iterable[Take], synthesis: Synthesis, blanks: bool) -> None:
        self._seconds, ratios = synthesis.seconds, synthesis.ratios
        groups = defaultdict(list)
        for run in runs:
            for shot in run.first.scanned_shots:
                if blanks or shot.stimulus != BLANK:
                    source = _Source(run, shot.first_scan, shot.n_scans, shot.stimulus, _content(store, shot.stimulus))
                    groups[run.first.subject, run.first.tr].append(source)
        # Per ratio, each possible first shot with the pool that its partner comes from.
        self._changes: dict[tuple[int, int], list[tuple[_Source, _Pool]]] = {}
        self._decoys: dict[tuple[int, int], list[tuple[_Source, _Pool]]] = {}
        for first, second in ratios:
            pools = [_Pool(sources, first, second) for sources in groups.values()]
            if first and second:
                self._changes[first, second] = [(s, pool) for pool in pools for s in pool.changes]
                self._decoys[first, second] = [(s, pool) for pool in pools for s in pool.decoys]
            else:
                pools = [_Pool(sources, 0, first + second) for sources in groups.values()]
                self._changes[first, second] = [(s, pool) for pool in pools for s in pool.seconds]
        self.ratios = [(a, b) for a, b in ratios if self._changes[a, b]]
        self.missing_ratios = [[a, b] for a, b in ratios if not self._changes[a, b]]
        self.decoy_ratios = [ratio for ratio in self.ratios if self._decoys.get(ratio)]

    def draw(self, index: int, decoys: float, rng: np.random.Generator) -> Sample:
        """Draw the ``index``-th clip of a sequence that is balanced over ratios, with a share of ``decoys``."""
        turn, position = divmod(index, len(self.ratios))
        ratio = self.ratios[position]
        is_decoy = ratio in self.decoy_ratios and spread(turn, decoys)[0]
        return self.decoy(ratio, rng) if is_decoy else self.change(ratio, rng)

    def change(self, ratio: tuple[int, int], rng: np.random.Generator) -> Sample:
        """Draw a clip of two shots of different content or, where the ratio has a 0, of one shot."""
        first, pool = _choose(self._changes[ratio], rng)
        if not all(ratio):
            return self._clip([_cut(first, sum(ratio), rng)], [(sum(ratio), first.stimulus)])
        second = first
        while second.content == first.content:
            second = _choose(pool.seconds, rng)
        pieces = [_cut(first, ratio[0], rng), _cut(second, ratio[1], rng)]
        return self._clip(pieces, [(ratio[0], first.stimulus), (ratio[1], second.stimulus)])

    def decoy(self, ratio: tuple[int, int], rng: np.random.Generator) -> Sample:
        """Draw a splice with no change of content, which is labelled as one shot."""
        first, pool = _choose(self._decoys[ratio], rng)
        second = _choose(pool.alike[first.content], rng)
        while second is first and not pool.is_long(first):
            second = _choose(pool.alike[first.content], rng)
        if second is first:
            early, late = sorted(rng.integers(first.n_scans - sum(ratio) - DECOY_GAP + 1, size=2).tolist())
            pieces = [
                Piece(first.take, first.first_scan + early, ratio[0]),
                Piece(first.take, first.first_scan + late + ratio[0] + DECOY_GAP, ratio[1]),
            ]
        else:
            pieces = [_cut(first, ratio[0], rng), _cut(second, ratio[1], rng)]
        return self._clip(pieces, [(sum(ratio), first.stimulus)])

    def _clip(self, pieces: list[Piece], shots: list[tuple[int, int]]) -> Sample:
        run = pieces[0].take.first
        tr = self._seconds / sum(piece.n_scans for piece in pieces) if self._seconds else run.tr
        return Sample(run.subject, "synthetic", tr, tuple(pieces), tuple(shots), is_synthetic=True)


def _content(store: Store, stimulus: int) -> Hashable:
    return BLANK if stimulus == BLANK else store.caption(stimulus) or stimulus


def _choose(options: Sequence[T], rng: np.random.Generator) -> T:
    return options[int(rng.integers(len(options)))]


def _cut(source: _Source, n_scans: int, rng: np.random.Generator) -> Piece:
    return Piece(source.take, source.first_scan + int(rng.integers(source.n_scans - n_scans + 1)), n_scans)
