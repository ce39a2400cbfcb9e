"""Cleaning a run of BOLD and putting it on the stimulus clock."""

import math

import numpy as np

from fmri_decode.errors import UserError
from fmri_decode.store import content_key

MIN_SCANS = 3
MAX_LAG = 30.0
VOXELS_PER_BLOCK = 4096


def check_lag(lag: float) -> None:
    if not 0 <= lag <= MAX_LAG:
        raise UserError(f"--lag is {lag:g}. Give it in seconds, from 0 to {MAX_LAG:g}.")


def scans_lost_to_lag(tr: float, lag: float) -> int:
    return math.ceil(round(lag / tr, 6))


def n_scans_after_lag(n_raw_scans: int, tr: float, lag: float) -> int:
    """Count the scans that a run has on the stimulus clock, and refuse it if they are too few."""
    if (n_scans := n_raw_scans - scans_lost_to_lag(tr, lag)) < MIN_SCANS:
        raise UserError(
            f"{n_raw_scans} scans leave fewer than {MIN_SCANS} after a lag of {lag:g} s. Check the file and "
            "--lag; for one response pattern per trial, use `prepare trials`."
        )
    return n_scans


def clean_stretch(bold: np.ndarray, tr: float, lag: float, first: int, stop: int) -> tuple[np.ndarray, int]:
    """Clean scans ``first`` to ``stop`` of the stimulus clock as `clean_run` does, from their own raw scans alone."""
    raw_stop = stop + scans_lost_to_lag(tr, lag)
    if first == 0:
        return clean_run(bold[:raw_stop], tr, lag)
    # The raw scans that the lag skips answer to the stretch before this one.
    n_skipped, fraction = divmod(round(lag / tr, 6), 1)
    raw_first = first + int(n_skipped)
    return clean_run(bold[raw_first:raw_stop], tr, fraction * tr, first_scan=raw_first)


def clean_run(bold: np.ndarray, tr: float, lag: float, order: int = 1, first_scan: int = 0) -> tuple[np.ndarray, int]:
    """Shift (n_scans, n_voxels) BOLD back by ``lag`` seconds, remove a polynomial of ``order`` and z-score it.

    Row i of the result is the signal at ``i * tr + lag``, interpolated linearly; rows past the last scan are
    dropped. Voxels that are constant or not finite throughout become 0, and their number is returned.
    Messages count scans from ``first_scan``.
    """
    shift = round(lag / tr, 6)
    whole, part = math.floor(shift), shift % 1
    n_scans = n_scans_after_lag(len(bold), tr, lag)
    _check_missing_scans(np.isfinite(bold), first_scan)
    _check_zeroed_scans(bold, first_scan)
    trends = np.linalg.qr(np.polynomial.legendre.legvander(np.linspace(-1, 1, n_scans), order))[0]
    cleaned = np.zeros((n_scans, bold.shape[1]), np.float32)
    n_dead = 0
    for start in range(0, bold.shape[1], VOXELS_PER_BLOCK):
        block = bold[:, start : start + VOXELS_PER_BLOCK].astype(np.float64)
        block[:, ~np.isfinite(block).all(axis=0)] = 0
        signal = block[whole : whole + n_scans]
        if part:
            signal = (1 - part) * signal + part * block[whole + 1 : whole + 1 + n_scans]
        signal = signal - signal.mean(axis=0)
        signal -= trends @ (trends.T @ signal)
        spread = signal.std(axis=0)
        # What remains of a constant or a pure trend is float32 rounding, which must not be scaled up.
        alive = spread > 1e-7 * np.abs(block).max(axis=0)
        np.divide(signal, spread, out=cleaned[:, start : start + VOXELS_PER_BLOCK], where=alive)
        n_dead += int((~alive).sum())
    if n_dead == bold.shape[1]:
        raise UserError("every voxel is constant or NaN. Check the file and its mask.")
    return cleaned, n_dead


def _check_missing_scans(finite: np.ndarray, first_scan: int) -> None:
    """Refuse NaNs that come by scan: zeroing every voxel they touch would quietly empty the run."""
    n_with_data = finite.any(axis=0).sum()
    if finite.all(axis=0).sum() < n_with_data / 2:
        raise UserError(
            f"most voxels are NaN or infinite in some scans, such as scan {first_scan + finite.sum(axis=1).argmin()} "
            "(from 0). Interpolate censored scans before importing."
        )


def _check_zeroed_scans(bold: np.ndarray, first_scan: int) -> None:
    """Refuse scans censored to 0 in a signal that lies far from 0, whose spread they would swamp."""
    is_zero = np.array([not np.nan_to_num(scan).any() for scan in bold])
    if is_zero.any() and not is_zero.all():
        others = np.nan_to_num(bold[~is_zero, :: 1 + bold.shape[1] // VOXELS_PER_BLOCK], posinf=0, neginf=0)
        others = others[:, others.any(axis=0)]
        if 2 * (np.abs(others.mean(axis=0)) > 5 * others.std(axis=0)).sum() > others.shape[1]:
            raise UserError(
                f"{is_zero.sum()} scans are 0 in every voxel, such as scan {first_scan + is_zero.argmax()} "
                "(from 0). Interpolate censored scans before importing."
            )


def signal_keys(bold: np.ndarray) -> list[int]:
    """Hashes of the raw run and then of each scan, by which even a trimmed copy is recognised."""
    scans = [content_key(scan) for scan in bold]
    # Scans repeat only in noise-free simulations, where they say nothing of which recording they are from.
    return [content_key(bold), *(scans if len(set(scans)) == len(scans) else [])]
