"""A view is a store that has only an index of its own: a fold of another store's scans, or a region of its voxels."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import h5py
import numpy as np

from fmri_decode.errors import UserError
from fmri_decode.io.files import atomic
from fmri_decode.store import layout
from fmri_decode.store.index import check_apart, write_index
from fmri_decode.store.reader import Store
from fmri_decode.store.records import Recording


def write_view(
    store: Store,
    out: Path,
    recordings: Sequence[Recording],
    notes: Sequence[str],
    voxels: Mapping[str, np.ndarray] | None = None,
) -> None:
    """Write the view ``out`` of some ``recordings`` of ``store``.

    ``voxels`` has the column indices to keep of each subject; one who is not in it keeps all.
    """
    if out.resolve() in (store.path.resolve(), store.origin.resolve()):
        raise UserError(f"{out} is the store that the folds are made from. Choose another --out.")
    check_apart(recordings)
    fingerprint = hashlib.sha256(store.fingerprint.encode())
    with atomic(out) as scratch, h5py.File(scratch, "w") as file:
        write_index(file.create_group("recordings"), recordings, list(store.subjects), fingerprint)
        for number, subject in enumerate(store.subjects):
            columns = store.columns.get(subject)
            if voxels and subject in voxels:
                chosen = _checked(voxels[subject], store, subject)
                columns = chosen if columns is None else columns[chosen]
            if columns is not None:
                file[f"columns/{number}"] = columns
                fingerprint.update(json.dumps([number, columns.tolist()]).encode())
        file.attrs.update(
            format=layout.FORMAT,
            version=layout.VERSION,
            origin=Path(os.path.relpath(store.origin.resolve(), out.resolve().parent)).as_posix(),
            origin_fingerprint=store.origin_fingerprint,
            notes=json.dumps(list(notes)),
            fingerprint=fingerprint.hexdigest(),
        )


def _checked(voxels: np.ndarray, store: Store, subject: str) -> np.ndarray:
    n_voxels, columns = store.subjects[subject].n_voxels, np.unique(voxels)
    if not len(columns) or columns.dtype.kind not in "iu" or columns[0] < 0 or columns[-1] >= n_voxels:
        raise UserError(
            f"the region has no voxels of subject {subject!r}, or some that are not among their {n_voxels}. "
            "Choose a region that overlaps the mask."
        )
    return columns
