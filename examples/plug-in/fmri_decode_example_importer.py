"""This adds a data set to fmri-decode: `decode-cli prepare npz FOLDER --out STORE`."""

import argparse
from pathlib import Path

import numpy as np

from fmri_decode.errors import UserError
from fmri_decode.importers.importer import Importer
from fmri_decode.store import (
    SPLITS,
    Recording,
    Stimulus,
    StoredShot,
    StoreWriter,
    VoxelLayout,
    content_key,
    create_store,
)


class NpzImporter(Importer):
    """Import trials from a folder that has one SUBJECT.npz for each subject.

    Each file holds `betas` (n_trials, n_voxels), and for each trial its `category` and its `split`: train, val or test.
    """

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("folder", type=Path, help="the folder of SUBJECT.npz files")

    def prepare(self, folder: Path, out: Path, seed: int = 0, overwrite: bool = False) -> None:
        """Write the store. The files give the splits, so ``seed`` has nothing to draw."""
        files = sorted(folder.glob("*.npz"))
        if not files:
            raise UserError(f"{folder} has no .npz file. Name the folder that holds one for each subject.")
        with create_store(out, {"importer": "npz"}, overwrite=overwrite) as writer:
            for file in files:
                _add_subject(writer, file)


def _add_subject(writer: StoreWriter, file: Path) -> None:
    with np.load(file) as arrays:
        betas, categories, splits = arrays["betas"], arrays["category"].tolist(), arrays["split"].tolist()
    if not set(splits) <= set(SPLITS):
        raise UserError(f"{file} has the splits {sorted(set(splits))}. Use train, val and test.")
    subject, n_voxels = file.stem, betas.shape[1]
    writer.add_subject(subject, VoxelLayout(grid=(n_voxels,), indices=np.arange(n_voxels)))
    first_row = writer.add_scans(subject, betas)
    for trial, (pattern, category, split) in enumerate(zip(betas, categories, splits, strict=True)):
        stimulus = Stimulus(category, captions=(category,))
        if stimulus not in writer.stimuli:
            writer.stimuli.append(stimulus)
        shot = StoredShot(onset=0, duration=0, first_scan=0, n_scans=1, stimulus=writer.stimuli.index(stimulus))
        # The writer refuses a key that is in two splits, and so a pattern that was copied into the test split.
        keys = (content_key(pattern),)
        # Trials that share a name would be averaged as repeats.
        name = f"trial-{trial}"
        writer.recordings.append(
            Recording(subject, name, split, start=first_row + trial, n_scans=1, tr=None, shots=(shot,), keys=keys)
        )
