"""This module defines the on-disk format that the reader and the writer share. docs/formats.md describes it."""

import h5py
import numpy as np

FORMAT = "fmri-decode-store"
VERSION = 2

TEXT = h5py.string_dtype()
BYTES = h5py.vlen_dtype(np.uint8)

RECORDING = np.dtype(
    [
        ("subject", "<i4"),
        ("split", "i1"),
        ("start", "<i8"),
        ("n_scans", "<i4"),
        ("tr", "<f8"),  # 0 marks a trial
        ("first_shot", "<i8"),
        ("n_shots", "<i4"),
        ("first_key", "<i8"),
        ("n_keys", "<i4"),
    ]
)
SHOT = np.dtype([("onset", "<f8"), ("duration", "<f8"), ("first_scan", "<i4"), ("n_scans", "<i4"), ("stimulus", "<i4")])
