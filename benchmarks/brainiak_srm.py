"""BrainIAK's side of the shared space's benchmark, for an interpreter of its own: python brainiak_srm.py FOLDER K

It fits K components to FOLDER/training.npy, projects FOLDER/held_out.npy, and writes FOLDER/srm.npz. Both inputs are
(n_viewers, n_scans, n_voxels).
"""

import sys
import time
from pathlib import Path

import numpy as np
from brainiak.funcalign.srm import SRM

if __name__ == "__main__":
    folder, n_components = Path(sys.argv[1]), int(sys.argv[2])
    training, held_out = (
        [np.ascontiguousarray(scans.T, np.float64) for scans in np.load(folder / f"{name}.npy")]
        for name in ("training", "held_out")
    )
    start = time.perf_counter()
    model = SRM(features=n_components).fit(training)
    seconds = time.perf_counter() - start
    projected = np.stack(model.transform(held_out)).transpose(0, 2, 1)
    np.savez(folder / "srm.npz", seconds=seconds, shared=model.s_.T, held_out=projected)
