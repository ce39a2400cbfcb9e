"""Describe samples by indices into a store: whole runs, windows and clips of runs, and trials."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from fmri_decode.predictions import POOLED
from fmri_decode.store import BLANK, Recording, Store

ClipRule = int | Literal["shots"]
"""This says how runs are cut into fixed clips: every so many scans, or one for each shot that is not blank."""
PROBE = "probe"


@dataclass(frozen=True)
class Take:
    """This is a run or trial, or several repeats of one that are averaged on reading."""

    repeats: tuple[Recording, ...]

    @property
    def first(self) -> Recording:
        """Give the recording whose name and shots stand for all the repeats."""
        return self.repeats[0]


@dataclass(frozen=True)
class Piece:
    """This is a stretch of consecutive scans of a take."""

    take: Take
    first_scan: int
    n_scans: int


@dataclass(frozen=True)
class Sample:
    """This is some scans of one subject, divided into shots.

    Its ``pieces`` are joined in time. Each of the ``shots`` is (n_scans, stimulus). A trial has no TR.

    A pooled sample has as ``viewers`` each subject's sample of one showing, and is otherwise the first of them.
    """

    subject: str
    name: str
    tr: float | None
    pieces: tuple[Piece, ...]
    shots: tuple[tuple[int, int], ...]
    pairing: int | None = None
    viewers: tuple["Sample", ...] = ()
    is_synthetic: bool = False

    @property
    def n_scans(self) -> int:
        """Count the scans of all the pieces."""
        return sum(piece.n_scans for piece in self.pieces)

    @property
    def clock(self) -> list[int]:
        """List the number of each scan in the run that it was recorded in."""
        firsts = (piece.take.first.source_offset + piece.first_scan for piece in self.pieces)
        return [first + scan for first, piece in zip(firsts, self.pieces, strict=True) for scan in range(piece.n_scans)]

    @property
    def key(self) -> tuple[str, str]:
        """Give the subject and the name under which its prediction is written."""
        return POOLED if self.viewers else self.subject, self.name

    @property
    def splice(self) -> int:
        """Give the first scan after the join of a synthetic clip, or 0 if there is no join."""
        return self.pieces[0].n_scans if len(self.pieces) > 1 else 0

    @property
    def is_whole(self) -> bool:
        """Say whether it has its recording's own name, as a whole run or trial does and a fixed clip does not."""
        return (self.viewers[0] if self.viewers else self).name == self.pieces[0].take.first.name


def takes(recordings: Iterable[Recording], average_repeats: bool = True) -> list[Take]:
    """Group recordings into takes. With ``average_repeats``, those of a subject that share a name form one."""
    repeats = defaultdict(list)
    for recording in recordings:
        repeats[recording.subject, recording.name if average_repeats else recording.start].append(recording)
    return [Take(tuple(group)) for group in repeats.values()]


def stimulus_key(store: Store, stimulus: int) -> str:
    """Identify a stimulus by its picture or else its caption, alike in any store."""
    picture = None if stimulus == BLANK else store.stimuli[stimulus].picture
    return f"caption {store.caption(stimulus)}" if picture is None else f"picture {store.picture_keys[picture]}"


def window(take: Take, first: int, n_scans: int) -> Sample:
    """Make a sample of the scans from ``first`` to ``first + n_scans``, with the shots cut to fit."""
    run = take.first
    shots = tuple((shot.n_scans, shot.stimulus) for shot in run.shots_within(first, n_scans))
    return Sample(run.subject, run.name, run.tr, (Piece(take, first, n_scans),), shots)


def samples_of(take: Take, clip: ClipRule | None) -> list[Sample]:
    """Give the whole take as one sample or, of a run, its fixed clips. Scans left over at the end make none."""
    run = take.first
    if clip is None or run.tr is None or (clip == "shots" and not run.shots):
        return [window(take, 0, run.n_scans)]
    if clip == "shots":
        spans = [(shot.first_scan, shot.n_scans) for shot in run.scanned_shots if shot.stimulus != BLANK]
    else:
        spans = [(first, clip) for first in range(0, run.n_scans - clip + 1, clip)]
    return [replace(window(take, *span), name=f"{run.name}-{number:03d}") for number, span in enumerate(spans)]
