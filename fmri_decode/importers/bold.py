"""Cleaning a run of BOLD and putting it on the stimulus clock."""

import math

import numpy as np

from fmri_decode.errors import UserError

MIN_SCANS = 3
VOXELS_PER_BLOCK = 4096


def clean_run(bold: np.ndarray, tr: float, lag: float) -> tuple[np.ndarray, int]:
    """Shift (n_scans, n_voxels) BOLD back by ``lag`` seconds, detrend it linearly and z-score it.

    Row i of the result is the signal at ``i * tr + lag``, interpolated linearly; rows past the last scan are
    dropped. Voxels that are constant or not finite throughout become 0, and their number is returned.
    """
    shift = round(lag / tr, 6)
    whole, part = math.floor(shift), shift % 1
    n_scans = len(bold) - math.ceil(shift)
    if n_scans < MIN_SCANS:
        raise UserError(
            f"{len(bold)} scans leave fewer than {MIN_SCANS} after a lag of {lag:g} s. Check the file and "
            "--lag; for one response pattern per trial, use `prepare trials`."
        )
    _check_missing_scans(np.isfinite(bold))
    time = np.linspace(-1, 1, n_scans)[:, None]
    cleaned = np.zeros((n_scans, bold.shape[1]), np.float32)
    n_dead = 0
    for start in range(0, bold.shape[1], VOXELS_PER_BLOCK):
        block = bold[:, start : start + VOXELS_PER_BLOCK].astype(np.float64)
        block[:, ~np.isfinite(block).all(axis=0)] = 0
        signal = block[whole : whole + n_scans]
        if part:
            signal = (1 - part) * signal + part * block[whole + 1 : whole + 1 + n_scans]
        signal = signal - signal.mean(axis=0)
        signal -= time * (time * signal).sum(axis=0) / (time**2).sum()
        spread = signal.std(axis=0)
        # What remains of a constant or a pure trend is float32 rounding, which must not be scaled up.
        alive = spread > 1e-7 * np.abs(block).max(axis=0)
        np.divide(signal, spread, out=cleaned[:, start : start + VOXELS_PER_BLOCK], where=alive)
        n_dead += int((~alive).sum())
    if n_dead == bold.shape[1]:
        raise UserError("every voxel is constant or NaN. Check the file and its mask.")
    return cleaned, n_dead


def _check_missing_scans(finite: np.ndarray) -> None:
    """Refuse NaNs that come by scan: zeroing every voxel they touch would quietly empty the run."""
    n_with_data = finite.any(axis=0).sum()
    if finite.all(axis=0).sum() < n_with_data / 2:
        raise UserError(
            f"most voxels are NaN or infinite in some scans, such as scan {finite.sum(axis=1).argmin()} "
            "(from 0). Interpolate censored scans before importing."
        )
