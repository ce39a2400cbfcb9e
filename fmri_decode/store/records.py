"""This module defines the plain records that a store holds."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

Split = Literal["train", "val", "test"]
Kind = Literal["runs", "trials"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")
BLANK = -1
"""The stimulus index of a shot in which nothing was shown."""


def content_key(content: bytes | np.ndarray) -> int:
    """Compute the signed 64-bit hash by which a recording, picture or clip is recognised under any name."""
    data = np.ascontiguousarray(content).data if isinstance(content, np.ndarray) else content
    return int.from_bytes(hashlib.sha256(data).digest()[:8], "little", signed=True)


@dataclass(frozen=True, eq=False)
class VoxelLayout:
    """A layout says where a subject's voxels lie, as C-order ``indices`` into a ``grid``.

    A volume also has its 4 x 4 ``affine``.

    For a surface file, ``vertices`` has words that are equal only where the grid's columns mean the same places.
    """

    grid: tuple[int, ...]
    indices: np.ndarray
    affine: np.ndarray | None = None
    vertices: str | None = None

    def is_on_other_vertices(self, other: "VoxelLayout") -> bool:
        """Say whether both layouts name their surface vertices, and name different ones."""
        return len({self.vertices, other.vertices} - {None}) > 1

    @property
    def key(self) -> int | None:
        """Hash the selection of voxels, or return None for bare columns, whose places are unknown."""
        if self.affine is None and len(self.indices) == self.grid[0]:
            return None
        return content_key(np.concatenate([self.grid, self.indices]).astype("<i8"))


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
    which recordings know the stimulus, where that is not its picture's: that of a clip's file, or of a bare name.
    """

    name: str
    captions: tuple[str, ...] = ()
    picture: int | None = None
    labels: tuple[str, ...] = ()
    motion: int | None = None
    key: int | None = None

    @property
    def identity(self) -> int | None:
        """Return what keeps the stimulus in one split: its picture's index or, without a picture, its ``key``.

        A class has None, and may be in every split.
        """
        return self.key if self.picture is None else self.picture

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
class Recording:
    """A recording is a run or a trial. A trial has one scan, one shot and no TR, and is named after its stimulus.

    A subject's recordings with one name are repeats, and have the same shots.

    Scan i of a run answers to seconds ``i * tr`` to ``(i + 1) * tr`` of the stimulus. ``start`` is the
    first row among the subject's scans. ``shots`` is empty where the recording is unlabelled. ``keys``
    identify the whole signal, then its scans and each picture or clip shown, none of which may be in two splits.

    A stretch of a run has that run's name as ``source_run``, and its first scan on that run's stimulus clock as
    ``source_offset``. Its shots count from its own start. Any other recording has its ``name`` and 0.
    ``video_onset`` is the second on that clock at which the run's first video starts.
    A trial that was estimated from a run has its ``presentation``.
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

    def __post_init__(self) -> None:
        if not self.source_run:
            object.__setattr__(self, "source_run", self.name)

    @property
    def signal(self) -> str | None:
        """Return the hash of the raw scans in hexadecimal, or None if the recording has no keys."""
        return f"{self.keys[0] % 2**64:016x}" if self.keys else None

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
