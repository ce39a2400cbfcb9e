"""This module defines the plain records that a store holds."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

Split = Literal["train", "val", "test"]
Kind = Literal["runs", "trials"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")
BLANK = -1
"""The stimulus index of a shot in which nothing was shown."""


@dataclass(frozen=True)
class Subject:
    """This describes a subject's voxels without listing them. ``layout_key`` is their `VoxelLayout.key`."""

    name: str
    n_voxels: int
    layout_key: int | None
    affine: list[list[float]] | None


@dataclass(frozen=True)
class Stimulus:
    """A stimulus is a picture, a clip, a shot of a film or a named thing that was shown.

    Training uses all its captions, and the first stands for it wherever one is needed.

    ``picture`` indexes the store's pictures and, for a shot of a film, ``motion`` its frames. ``key`` is the hash by
    which the stimulus is known, where that is not its picture's: that of a clip's file, or of a bare name. One with
    neither is a class, and may be in every split.
    """

    name: str
    captions: tuple[str, ...] = ()
    picture: int | None = None
    labels: tuple[str, ...] = ()
    motion: int | None = None
    key: int | None = None

    @property
    def caption(self) -> str | None:
        """Return the first caption, or None if there is none."""
        return self.captions[0] if self.captions else None


@dataclass(frozen=True)
class StoredShot:
    """A shot is the part of a recording during which one stimulus, or a blank, was shown.

    ``onset`` and ``duration`` are seconds on the stimulus clock. A short shot may own no scan.
    """

    onset: float
    duration: float
    first_scan: int
    n_scans: int
    stimulus: int


@dataclass(frozen=True)
class Presentation:
    """A presentation says when a trial was shown, in seconds into a ``run`` whose raw scans hash to ``signal``."""

    run: str
    signal: int
    onset: float
    end: float


@dataclass(frozen=True)
class Screening:
    """A screening plays the video with the hash ``key`` from ``onset`` to ``end``, in seconds on a run's clock."""

    name: str
    key: int
    onset: float
    end: float = math.inf


@dataclass(frozen=True)
class Recording:
    """A recording is a run or a trial. A trial has one scan, one shot and no TR, and is named after its stimulus.

    A subject's recordings with one name are repeats, and have the same shots.

    Scan i of a run answers to seconds ``i * tr`` to ``(i + 1) * tr`` of the stimulus.

    Attributes:
        start: The first row among the subject's scans.
        shots: What was shown, counted from the recording's own start. It is empty where that is not known.
        keys: Hashes of whatever it holds or shows that may not be in two splits, in no order.
        source_run: The run that it is a stretch of, or else its own name.
        source_offset: Its first scan on that run's stimulus clock.
        presentation: When a trial was shown, if it was estimated from a run.
        video_onset: The second on the run's clock at which its first video starts.
        signal: The hash of its raw scans.
        scan_keys: The hash of each raw scan, up to the last that the lag brings in. A copy has its original's.
        acquisition: A hash that all stretches of one file share, under any mask.
        screenings: The videos that its run shows.
        run: A name for the trials that share their baseline. It is empty for a trial that stands alone.
        order: A trial's place in its run, where neighbours share their noise.
        group: The user's name for rows that must stay in one split.
        fold: The user's name for the fold that tests it.
        is_drawn: Whether its split is left to be drawn.
        retests: Whether it is a test of another task or person, on stimuli that training may show.
        is_cut: Whether it is part of a longer recording's rows, and so is standardised again when it is read.
        place: Words that lead the user to its row. They are not stored.
    """

    subject: str
    name: str
    split: Split
    start: int
    n_scans: int
    tr: float | None
    shots: tuple[StoredShot, ...] = ()
    keys: tuple[int, ...] = ()
    session: str = ""
    source_run: str = ""
    source_offset: int = 0
    presentation: Presentation | None = None
    video_onset: float = 0.0
    signal: int | None = None
    scan_keys: tuple[int, ...] = ()
    acquisition: int | None = None
    screenings: tuple[Screening, ...] = ()
    run: str = ""
    order: float | None = None
    group: str = ""
    fold: str = ""
    is_drawn: bool = False
    retests: bool = False
    is_cut: bool = False
    place: str = field(default="", compare=False)

    def __post_init__(self) -> None:
        if not self.source_run:
            object.__setattr__(self, "source_run", self.name)

    @property
    def signal_name(self) -> str | None:
        """Give the ``signal`` in hexadecimal, as predictions have it."""
        return None if self.signal is None else f"{self.signal % 2**64:016x}"

    @cached_property
    def scanned_shots(self) -> list[StoredShot]:
        """List the shots as the scans show them: drop those without a scan, and join the blanks that then meet."""
        kept: list[StoredShot] = []
        for shot in self.shots:
            if not shot.n_scans:
                continue
            if kept and kept[-1].stimulus == shot.stimulus == BLANK:
                last = kept.pop()
                duration = shot.onset + shot.duration - last.onset
                shot = replace(last, duration=duration, n_scans=last.n_scans + shot.n_scans)
            kept.append(shot)
        return kept

    def shots_within(self, first: int, n_scans: int) -> list[StoredShot]:
        """Cut the `scanned_shots` to the scans from ``first`` to ``first + n_scans``, and count them from there."""
        kept, tr = [], self.tr or 0
        for shot in self.scanned_shots:
            start, end = max(shot.first_scan - first, 0), min(shot.first_scan + shot.n_scans - first, n_scans)
            if end > start:
                kept.append(StoredShot(start * tr, (end - start) * tr, start, end - start, shot.stimulus))
        return kept
