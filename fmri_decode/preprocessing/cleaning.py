"""This module cleans a run of BOLD and puts it on the stimulus clock, which is shifted by the haemodynamic lag."""

import math

import numpy as np
import scipy

from fmri_decode.errors import UserError
from fmri_decode.io.hashing import content_key
from fmri_decode.preprocessing.nuisance import Nuisance
from fmri_decode.preprocessing.timing import Timing

MIN_SCANS = 3
MAX_LAG = 30.0
MAX_FILLED_SECONDS = 15.0
SCANS_PER_REGRESSOR = 4
VOXELS_PER_BLOCK = 4096


def check_lag(lag: float) -> None:
    """Refuse a haemodynamic lag that is not between 0 and `MAX_LAG` seconds."""
    if not 0 <= lag <= MAX_LAG:
        raise UserError(f"--lag is {lag:g}. Give it in seconds, from 0 to {MAX_LAG:g}.")


def scans_lost_to_lag(tr: float, lag: float) -> int:
    """Count the scans by which a lag shortens a run: ceil(lag / tr), with both in seconds."""
    return math.ceil(round(lag / tr, 6))


def n_scans_after_lag(n_raw_scans: int, tr: float, lag: float) -> int:
    """Count the scans that a run has on the stimulus clock, and refuse it if they are too few."""
    if (n_scans := n_raw_scans - scans_lost_to_lag(tr, lag)) < MIN_SCANS:
        raise UserError(
            f"{n_raw_scans} scans leave fewer than {MIN_SCANS} after a lag of {lag:g} s. Check the file and "
            "--lag; for one response pattern per trial, use `prepare trials`."
        )
    return n_scans


def clean_stretch(
    bold: np.ndarray, timing: Timing, lag: float, scans: range, nuisance: Nuisance
) -> tuple[np.ndarray, int]:
    """Clean some ``scans`` of the stimulus clock as `clean_run` does, from their own raw scans alone.

    The ``nuisance`` is removed first. Only a stretch that is too short to fit it borrows the rest of the run for that.
    """
    shift = round((lag - timing.start_time) / timing.tr, 6)
    # The raw scans that the lag skips answer to the stretch before this one.
    raw_first = max(0, scans.start + math.floor(shift)) if scans.start else 0
    raw = slice(raw_first, max(scans.stop + math.ceil(shift), raw_first + 1))
    is_usable = nuisance.usable[raw]
    check_scans(bold[raw], is_usable, raw_first)
    values = bold[raw]
    if nuisance.high_pass or not is_usable.all():
        is_enough = is_usable.sum() >= SCANS_PER_REGRESSOR * nuisance.regressors(raw).shape[1]
        values = _denoised(bold, nuisance, raw) if is_enough else _denoised(bold, nuisance, slice(None))[raw]
    return _standardised(values, scans.start + shift - raw_first, len(scans), order=1)


def clean_run(bold: np.ndarray, tr: float, lag: float, order: int = 1) -> tuple[np.ndarray, int]:
    """Shift (n_scans, n_voxels) BOLD back by ``lag`` seconds, remove a polynomial of ``order`` and z-score it.

    Row i of the result is the signal at ``i * tr + lag``, interpolated linearly; rows past the last scan are
    dropped. Voxels that are constant or not finite throughout become 0, and their number is returned.
    """
    n_scans = n_scans_after_lag(len(bold), tr, lag)
    check_scans(bold, np.ones(len(bold), bool), 0)
    return _standardised(bold, lag / tr, n_scans, order)


def long_gaps(nuisance: Nuisance, timing: Timing, lag: float, n_scans: int) -> np.ndarray:
    """Mark the scans of the stimulus clock that lie among unusable ones for too long to be filled in."""
    nearest = np.round(np.arange(n_scans) + (lag - timing.start_time) / timing.tr).astype(int)
    gaps, _ = scipy.ndimage.label(~nuisance.usable[nearest.clip(0, nuisance.n_scans - 1)])
    return (gaps > 0) & (np.bincount(gaps)[gaps] * timing.tr > MAX_FILLED_SECONDS)


def _denoised(bold: np.ndarray, nuisance: Nuisance, scans: slice) -> np.ndarray:
    """Regress the nuisance out of the usable ``scans``, keeping each voxel's mean, and fill in the others."""
    bold, basis, is_usable = bold[scans], nuisance.basis(scans), nuisance.usable[scans]
    usable, gaps = np.flatnonzero(is_usable), np.flatnonzero(~is_usable)
    # A gap is bridged by a straight line. Before the first usable scan and after the last, it is the mean.
    positions = np.interp(gaps, usable, np.arange(len(usable)))
    is_inner = ((gaps > usable[0]) & (gaps < usable[-1]))[:, None]
    before, after, fraction = np.floor(positions).astype(int), np.ceil(positions).astype(int), positions[:, None] % 1
    denoised = np.empty(bold.shape, np.float32)
    for start in range(0, bold.shape[1], VOXELS_PER_BLOCK):
        voxels = slice(start, start + VOXELS_PER_BLOCK)
        block = bold[usable, voxels].astype(np.float64)
        block[:, ~np.isfinite(block).all(axis=0)] = 0
        residuals, mean = block - basis @ (basis.T @ block), block.mean(axis=0)
        denoised[usable, voxels] = mean + residuals
        denoised[gaps, voxels] = mean + is_inner * ((1 - fraction) * residuals[before] + fraction * residuals[after])
    return denoised


def _standardised(bold: np.ndarray, shift: float, n_scans: int, order: int) -> tuple[np.ndarray, int]:
    """Resample ``n_scans`` from row ``shift`` on, which may be a fraction, then detrend and z-score them.

    The trend is a polynomial of ``order``. The number of voxels that were constant or not finite is returned too.
    """
    whole_scans, fraction = divmod(round(shift, 6), 1)
    before, after = (np.clip(np.arange(n_scans) + int(whole_scans) + step, 0, len(bold) - 1) for step in (0, 1))
    trends = np.linalg.qr(np.polynomial.legendre.legvander(np.linspace(-1, 1, n_scans), order))[0]
    cleaned = np.zeros((n_scans, bold.shape[1]), np.float32)
    n_dead = 0
    for start in range(0, bold.shape[1], VOXELS_PER_BLOCK):
        block = bold[:, start : start + VOXELS_PER_BLOCK].astype(np.float64)
        block[:, ~np.isfinite(block).all(axis=0)] = 0
        signal = (1 - fraction) * block[before] + fraction * block[after] if fraction else block[before]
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


def check_scans(bold: np.ndarray, is_usable: np.ndarray, first_scan: int = 0) -> None:
    """Refuse a run in which usable scans were censored to NaN or 0. Messages count scans from ``first_scan``."""
    numbers = first_scan + np.flatnonzero(is_usable)
    usable = bold if is_usable.all() else bold[is_usable]
    _check_missing_scans(np.isfinite(usable), numbers)
    _check_zeroed_scans(usable, numbers)


def _check_missing_scans(finite: np.ndarray, numbers: np.ndarray) -> None:
    """Refuse NaNs that come by scan: zeroing every voxel they touch would quietly empty the run."""
    n_with_data = finite.any(axis=0).sum()
    if finite.all(axis=0).sum() < n_with_data / 2:
        raise UserError(
            f"most voxels are NaN or infinite in some scans, such as scan {numbers[finite.sum(axis=1).argmin()]} "
            "(from 0). Interpolate censored scans before importing."
        )


def _check_zeroed_scans(bold: np.ndarray, numbers: np.ndarray) -> None:
    """Refuse scans censored to 0 in a signal that lies far from 0, whose spread they would swamp."""
    is_zero = np.array([not np.nan_to_num(scan).any() for scan in bold])
    if is_zero.any() and not is_zero.all():
        others = np.nan_to_num(bold[~is_zero, :: 1 + bold.shape[1] // VOXELS_PER_BLOCK], posinf=0, neginf=0)
        others = others[:, others.any(axis=0)]
        is_far_from_zero = np.abs(others.mean(axis=0)) > 5 * others.std(axis=0)
        if 2 * is_far_from_zero.sum() > others.shape[1]:
            raise UserError(
                f"{is_zero.sum()} scans are 0 in every voxel, such as scan {numbers[is_zero.argmax()]} "
                "(from 0). Interpolate censored scans before importing."
            )


def signal_keys(bold: np.ndarray) -> list[int]:
    """Hash the raw run and then each of its scans, so that even a trimmed copy is recognised."""
    scans = [content_key(scan) for scan in bold]
    # Scans repeat only in noise-free simulations, where they say nothing of which recording they are from.
    return [content_key(bold), *(scans if len(set(scans)) == len(scans) else [])]
