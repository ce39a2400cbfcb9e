"""This package reads and writes the HDF5 store. No code outside it knows the layout."""

from fmri_decode.io.hashing import content_key
from fmri_decode.io.scans.layout import VoxelLayout
from fmri_decode.store.pictures import MAX_FRAMES, MOTION_FPS, encode_motions, encode_pictures, join_encoded
from fmri_decode.store.reader import OWN_CAPTIONS, Store
from fmri_decode.store.records import (
    BLANK,
    SPLITS,
    Kind,
    Presentation,
    Recording,
    Screening,
    Split,
    Stimulus,
    StoredShot,
    Subject,
)
from fmri_decode.store.run_log import RunLog
from fmri_decode.store.writer import StoreWriter, create_store

__all__ = [
    "BLANK",
    "MAX_FRAMES",
    "MOTION_FPS",
    "OWN_CAPTIONS",
    "SPLITS",
    "Kind",
    "Presentation",
    "Recording",
    "RunLog",
    "Screening",
    "Split",
    "Stimulus",
    "Store",
    "StoreWriter",
    "StoredShot",
    "Subject",
    "VoxelLayout",
    "content_key",
    "create_store",
    "encode_motions",
    "encode_pictures",
    "join_encoded",
]
