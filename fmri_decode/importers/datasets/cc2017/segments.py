"""This module describes CC2017's film segments, and adds a viewing of one to a store."""

from dataclasses import dataclass

import numpy as np

from fmri_decode.errors import UserError
from fmri_decode.importers.datasets.downloads import draw_val
from fmri_decode.importers.events.timeline import Span, tile_run
from fmri_decode.store import Recording, Split, StoreWriter

TR = 2.0
N_REPEATS = {"seg": 2, "test": 10}
SEGMENTS = [f"seg{number}" for number in range(1, 19)] + [f"test{number}" for number in range(1, 6)]


@dataclass(frozen=True)
class Segment:
    """A segment is one of CC2017's films. ``spans`` are its shots, and ``key`` is the hash of the film."""

    name: str
    split: Split
    spans: list[Span]
    key: int

    def add_viewing(
        self, writer: StoreWriter, subject: str, scans: np.ndarray, signal: list[int], lag: float = 0
    ) -> None:
        """Add (n_scans, n_voxels) cleaned scans, whose raw form has the hashes ``signal``, as one more repeat."""
        if abs(self.spans[-1][1] - lag - len(scans) * TR) >= TR:
            raise UserError(
                f"{len(scans)} scans of {TR:g} s do not fit the {self.spans[-1][1]:g} s of the film {self.name}. "
                "One of them is truncated: download it again."
            )
        start, shots = writer.add_scans(subject, scans), tile_run(self.spans, len(scans), TR)
        writer.recordings.append(
            Recording(
                subject, self.name, self.split, start, len(scans), TR, shots, (*signal, self.key), signal=signal[0]
            )
        )


def splits_of(names: list[str], seed: int) -> dict[str, Split]:
    """Draw train or val for each training segment, and put the others in test."""
    drawn = draw_val([name for name in names if name.startswith("seg")], seed)
    return {name: drawn.get(name, "test") for name in names}
