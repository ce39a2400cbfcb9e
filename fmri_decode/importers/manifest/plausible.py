"""This module refuses values that cannot be a brain's responses, before they are stored."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fmri_decode.errors import UserError, some_of
from fmri_decode.io.table import Row

MIN_ROWS = 10
N_SAMPLED_VOXELS = 500
MAX_SIZE_RATIO = 10


def check_columns(values: np.ndarray, path: Path) -> None:
    """Refuse an array's (n_rows, n_columns) ``values`` if a few columns count or label, among others that measure."""
    if len(values) < MIN_ROWS:
        return
    is_whole = (values[:MIN_ROWS] == values[:MIN_ROWS].round()).all(axis=0)
    suspects = np.flatnonzero(is_whole & (is_whole.mean() < 0.5))
    if labels := [int(c) for c in suspects if np.ptp(values[:, c]) > 0 and not (values[:, c] % 1).any()]:
        raise UserError(
            f"{path} has whole numbers in the columns {some_of(labels)}, counted from 0, and fractions in the others. "
            "Those are labels or run numbers, and no voxels. Remove them, or give a mask that leaves them out."
        )


def sample_of(patterns: np.ndarray) -> np.ndarray:
    """Keep enough of (n_trials, n_voxels) patterns for `check_trial_sizes`."""
    return patterns[:, :: 1 + patterns.shape[1] // N_SAMPLED_VOXELS].copy()


def check_trial_sizes(rows: Sequence[Row], samples: np.ndarray, spreads: Sequence[float]) -> None:
    """Refuse the trials of one scan session that are many times as large as the others.

    Their ``spreads`` over all voxels show that, unless a baseline hides it. The ``samples`` show it beside a baseline.
    """
    samples = np.nan_to_num(samples.astype(float))
    distances = np.linalg.norm(samples - np.median(samples, axis=0), axis=1)
    # With little noise, a common class lies very near the median pattern, and the others are no less right.
    for sizes, quantile in ((np.array(spreads), 0.5), (distances, 0.9)):
        if wild := _wild(sizes, quantile):
            raise UserError(
                f"{rows[min(wild)]}: this trial is {wild[min(wild)]:.0f} times as large as the others, as after a "
                f"failed fit. Delete the lines of such trials ({some_of([rows[index].line for index in wild])}) or, if "
                "they are in other units, give them a `session` of their own."
            )


def check_scan_sizes(values: np.ndarray, path: Path) -> None:
    """Refuse a run's (n_scans, n_voxels) ``values`` if a scan is many times as large as the others."""
    finite = (scan[np.isfinite(scan)] for scan in values)
    if wild := _wild(np.array([scan.std(dtype=float) if len(scan) else 0 for scan in finite]), 0.9):
        raise UserError(
            f"in {path}, the scans {some_of(list(wild))}, counted from 0, are {min(wild.values()):.0f} times as large "
            "as the others. Interpolate them, or leave the run out."
        )


def _wild(sizes: np.ndarray, quantile: float) -> dict[int, float]:
    """Give, by index, each size that is far above the ``quantile`` of all, as a multiple of that."""
    if len(sizes) < MIN_ROWS or not (usual := np.quantile(sizes, quantile, method="lower")):
        return {}
    return {index: sizes[index] / usual for index in np.flatnonzero(sizes > MAX_SIZE_RATIO * usual).tolist()}
