"""Samples as indices into a store: whole runs, windows of runs, and trials."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from fmri_decode.store import Recording


@dataclass(frozen=True)
class Piece:
    """Consecutive rows of a subject's scans."""

    start: int
    n_scans: int
    session: str = ""


@dataclass(frozen=True)
class Sample:
    """``pieces`` are joined in time or, for a trial (no TR), averaged. ``shots`` are (n_scans, stimulus)."""

    subject: str
    name: str
    tr: float | None
    pieces: tuple[Piece, ...]
    shots: tuple[tuple[int, int], ...]

    @property
    def splice(self) -> int:
        """The first scan after the join of a synthetic clip, or 0."""
        return self.pieces[0].n_scans if self.tr and len(self.pieces) > 1 else 0


def window(run: Recording, first: int, n_scans: int) -> Sample:
    """Scans ``first`` to ``first + n_scans`` of a run, with its shots cut to fit."""
    shots = []
    for shot in run.scanned_shots:
        inside = min(shot.first_scan + shot.n_scans, first + n_scans) - max(shot.first_scan, first)
        if inside > 0:
            shots.append((inside, shot.stimulus))
    return Sample(run.subject, run.name, run.tr, (Piece(run.start + first, n_scans),), tuple(shots))


def whole_samples(recordings: Iterable[Recording], average_repeats: bool = True) -> list[Sample]:
    """One sample per run, and one per trial or, averaging, per subject and stimulus."""
    samples = []
    repeats = defaultdict(list)
    for recording in recordings:
        if recording.tr:
            samples.append(window(recording, 0, recording.n_scans))
        else:
            repeats[recording.subject, recording.name if average_repeats else recording.start].append(recording)
    for trials in repeats.values():
        pieces = tuple(Piece(trial.start, 1, trial.session) for trial in trials)
        shots = tuple((1, shot.stimulus) for shot in trials[0].shots)
        samples.append(Sample(trials[0].subject, trials[0].name, None, pieces, shots))
    return samples
