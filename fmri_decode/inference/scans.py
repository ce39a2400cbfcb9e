"""Bring a caller's scans into the form that a model was trained on: its voxels, its cleaning and its clock."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from fmri_decode import registry
from fmri_decode.datamodules.normalise import is_known, of_new_trials, with_own_session, z_score
from fmri_decode.datamodules.provenance import Provenance
from fmri_decode.errors import UserError
from fmri_decode.io.bids_names import confounds_beside
from fmri_decode.io.scans.masks import AFFINE_TOLERANCE_MM, Mask
from fmri_decode.io.scans.scan_files import ScanFile
from fmri_decode.io.scans.volumes import Series, open_given
from fmri_decode.preprocessing.cleaning import clean_stretch, long_gaps, n_scans_after_lag
from fmri_decode.preprocessing.confounds import Confounds, read_confounds
from fmri_decode.preprocessing.nuisance import Nuisance, faulty_scans
from fmri_decode.preprocessing.timing import Sidecar, Timing
from fmri_decode.store import VoxelLayout


class Viewer(NamedTuple):
    """This is one subject's cleaned run or normalised trials, from ``n_rows`` scans."""

    samples: list[torch.Tensor]
    tr: float | None
    n_rows: int
    lacks_baseline: bool = False


def read_run(
    provenance: Provenance, scans: Any, subject: str, tr: float | None, confounds: str | Path | None
) -> Viewer:
    """Clean a run as `prepare` cleaned those of training, with the timing of its sidecar if it has one."""
    path, file = open_given(scans)
    rows, lag = _rows(provenance, subject, path, file), provenance.lag or 0
    timing = _timing(provenance, tr, file, Sidecar.of(path) if path else Sidecar())
    regressors = _confounds(provenance, confounds, path, len(rows))
    nuisance = Nuisance.of(faulty_scans(rows), timing.tr, regressors, high_pass=regressors is not None)
    n_scans = n_scans_after_lag(len(rows), timing.tr, lag)
    if nuisance.left_out and (is_missing := long_gaps(nuisance, timing, lag, n_scans)).any():
        raise UserError(
            f"{is_missing.sum()} scans from {is_missing.argmax() * timing.tr:g} s on are "
            f"{' or '.join(nuisance.left_out)}, which is too long to fill in. Cut them off, or use `prepare` and "
            "`predict`, which cut them out."
        )
    cleaned, _ = clean_stretch(rows, timing, lag, range(n_scans), nuisance)
    return Viewer([torch.from_numpy(cleaned)], timing.tr, len(rows))


def read_trials(provenance: Provenance, scans: Any, subject: str, session: str, average: bool) -> Viewer:
    """Normalise trials with the statistics of their scan session in training or, if it is new, with their own."""
    path, file = open_given(scans)
    if (path or file.image) and registry.trait("importer", provenance.importer, "estimates_trials"):
        raise UserError(
            "this model reads trials that `prepare` estimated from runs and their events. Import the run in the same "
            "way and use `predict`, or give that store's trials as an array."
        )
    rows = _rows(provenance, subject, path, file)
    betas = torch.from_numpy(rows)
    sessions = provenance.statistics[subject] or of_new_trials(betas[:1] if average else betas)
    # The mean of one stimulus's repeats is its response, and no baseline.
    sessions = sessions if average else with_own_session(sessions, session, betas)
    trials = z_score(betas, sessions, session)
    provenance.check_scale(trials, subject)
    samples = [trials.mean(dim=0, keepdim=True)] if average else list(trials.split(1))
    return Viewer(samples, tr=None, n_rows=len(rows), lacks_baseline=not is_known(sessions, session))


def _rows(provenance: Provenance, subject: str, path: Path | None, file: ScanFile) -> np.ndarray:
    """Read the subject's voxels as (n_scans, n_voxels) float32, with NaN where a value is not finite."""
    provenance.check_vertices(subject, file.vertices)
    name = path or Path("scans")
    if file.affine is not None or len(file.shape) > 2:
        rows = _rows_of_volumes(provenance, subject, name, file)
    else:
        rows = _rows_of_matrix(provenance, subject, name, file, may_transpose=path is not None and not file.vertices)
    if rows.shape[1] != (n_voxels := provenance.n_voxels[subject]) or not len(rows):
        raise UserError(f"the scans have shape {rows.shape}. Give (n_scans, {n_voxels}).")
    rows[np.isinf(rows)] = np.nan
    return rows


def _rows_of_volumes(provenance: Provenance, subject: str, name: Path, file: ScanFile) -> np.ndarray:
    """Mask one volume, or a series a block at a time, which must lie on the training grid."""
    voxels, trained_affine = _trained_voxels(provenance, subject), provenance.affines[subject]
    if not voxels or file.shape[:3] != voxels.grid or len(file.shape) not in (3, 4):
        raise UserError(
            f"the model does not know {subject!r} on a grid of {file.shape[:3]}. Resample the image to the "
            f"training grid, or give an array of (n_scans, {provenance.n_voxels[subject]})."
        )
    affine = file.affine
    if affine is not None and trained_affine and not np.allclose(affine, trained_affine, 0, AFFINE_TOLERANCE_MM):
        raise UserError("the image lies on another grid than in training. Resample it to that grid.")
    if len(file.shape) == 3:
        return file.values(name).reshape(1, -1)[:, voxels.indices].astype(np.float32)
    return Series(name, Mask(name, voxels), file=file).read()


def _rows_of_matrix(
    provenance: Provenance, subject: str, name: Path, file: ScanFile, may_transpose: bool
) -> np.ndarray:
    """Copy a matrix that is masked already. One with all the columns of training's files is masked as it is read."""
    voxels, n_voxels = _trained_voxels(provenance, subject), provenance.n_voxels[subject]
    # MATLAB users save voxels x time as often as the reverse.
    is_transposed = may_transpose and len(file.shape) == 2 and file.shape[0] == n_voxels != file.shape[1]
    if voxels and file.shape[1:] == voxels.grid and not is_transposed:
        return Series(name, Mask(name, voxels), file=file).read()
    values = file.values(name)
    rows = np.atleast_2d(values.T if is_transposed else values)
    if voxels and rows.shape[1:] == voxels.grid:
        rows = rows[:, voxels.indices]
    return rows.astype(np.float32, order="C")


def _trained_voxels(provenance: Provenance, subject: str) -> VoxelLayout | None:
    """Give the subject's mask, which a checkpoint of release 0.1.0 does not hold."""
    layout = provenance.voxels.get(subject)
    return VoxelLayout(tuple(layout["grid"]), layout["indices"].numpy()) if layout else None


def _timing(provenance: Provenance, given: float | None, file: ScanFile, sidecar: Sidecar) -> Timing:
    only_tr = provenance.trs[0] if len(provenance.trs) == 1 else None
    tr = given if given is not None else sidecar.tr or file.header_tr or only_tr
    if tr is None or not provenance.was_trained_at(tr):
        raise UserError(
            f"the model was trained at a TR of {provenance.trs} s, and this is {tr}. Resample, or correct `tr`."
        )
    # Scans that come with no sidecar are taken to have been corrected as those of training were.
    if not sidecar.files:
        return Timing(tr, provenance.start_time)
    return sidecar.timing(sidecar.files[-1], tr, None)


def _confounds(provenance: Provenance, given: str | Path | None, run: Path | None, n_scans: int) -> Confounds | None:
    if provenance.confounds in (None, "none"):
        if given:
            raise UserError("no confounds were removed from this model's training data. Leave out `confounds`.")
        return None
    path = Path(given).expanduser() if given else run and confounds_beside(run)
    if not path:
        raise UserError(
            f"this model's training runs were cleaned with the confounds {provenance.confounds!r}. Give the run's "
            "table as `confounds`."
        )
    return read_confounds(path, str(provenance.confounds), n_scans)
