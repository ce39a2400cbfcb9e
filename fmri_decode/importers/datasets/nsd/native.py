"""This module reads NSD in its own layout, at 1.8 mm."""

import functools
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.io import loadmat
from scipy.io.matlab import MatReadError

from fmri_decode.errors import UserError
from fmri_decode.importers.datasets.downloads import chosen_subjects, hdf5_dataset, not_as_published, require
from fmri_decode.importers.datasets.nsd import coco
from fmri_decode.importers.datasets.nsd.download import (
    EARLY_TRIALS,
    Descriptions,
    Download,
    Session,
    TestSet,
    subject_name,
)
from fmri_decode.io.scans.masks import Mask
from fmri_decode.io.scans.volumes import Series
from fmri_decode.io.table import read_table
from fmri_decode.store import VoxelLayout
from fmri_decode.store.work import WorkFolder

ORIGIN = "s3://natural-scenes-dataset (see naturalscenesdataset.org)"
EXPERIMENT = "nsddata/experiments/nsd"
STIMULI = "nsddata_stimuli/stimuli/nsd"
PER_PERCENT = 300


def open_native(
    root: Path,
    work: WorkFolder,
    subjects: Sequence[int] | None,
    test: TestSet,
    coco_folder: Path,
    betas: str,
    roi: str,
    roi_labels: Sequence[int] | None,
) -> Download:
    """Check that NSD's own files are complete for the subjects, and list their sessions without reading betas."""
    folders = {n: root / f"nsddata_betas/ppdata/{subject_name(n)}/func1pt8mm/{betas}" for n in range(1, 9)}
    files = {number: _session_files(folder) for number, folder in folders.items()}
    numbers = chosen_subjects(subjects, (number for number in files if files[number]), len(files))
    masks = {number: _mask_file(root, subject_name(number), roi) for number in numbers}
    design_file, info_file = root / EXPERIMENT / "nsd_expdesign.mat", root / EXPERIMENT / "nsd_stim_info_merged.csv"
    pictures = root / STIMULI / "nsd_stimuli.hdf5"
    info = coco.read_stimulus_info(info_file) if info_file.is_file() else {}
    coco_files = coco.coco_files(coco_folder, {row.coco_split for row in info.values()} or ["train2017", "val2017"])
    first_sessions = [folders[number] / "betas_session01.nii.gz" for number in numbers if not files[number]]
    require(
        root, {ORIGIN: [design_file, info_file, pictures, *masks.values(), *first_sessions], coco.ORIGIN: coco_files}
    )
    work.add_sources(design_file, info_file, *coco_files)

    design = _read_design(design_file)
    sessions = []
    for number in numbers:
        voxels = Mask.read(masks[number], roi_labels).voxels
        responses = _read_responses(root / f"nsddata/ppdata/{subject_name(number)}/behav/responses.tsv")
        counts = {session: _n_trials(path, masks[number], voxels) for session, path in files[number].items()}
        n_trials = max(counts.values())
        for session, path in sorted(files[number].items()):
            images = design[number - 1, (session - 1) * n_trials : session * n_trials]
            if len(images) != counts[session] or responses.get(session, images.tolist()) != images.tolist():
                raise UserError(
                    f"the {counts[session]} trials of {path} are not those of {design_file.name} and responses.tsv. "
                    "Download them again."
                )
            read = functools.partial(_read_betas, path, masks[number], voxels)
            sessions.append(Session(subject_name(number), session, images, voxels, [path, masks[number]], read))
    shared = {image for image, row in info.items() if row.is_shared}

    def describe(images: list[int]) -> Descriptions:
        return coco.describe(coco_folder, info, images)

    return Download(
        sessions,
        shared,
        shared & set(design[0, :EARLY_TRIALS].tolist()) if test == "shared982" else shared,
        (pictures, "imgBrick", 255),
        describe,
        {"packaging": "nsd", "test": test, "betas": betas, "roi": roi, "roi_labels": roi_labels},
    )


def _session_files(folder: Path) -> dict[int, Path]:
    """Find the file of betas of each scan session. Where there are both, HDF5 wins over NIfTI: it is read faster."""
    matches = (re.fullmatch(r"betas_session(\d\d)\.(hdf5|nii|nii\.gz)", path.name) for path in folder.glob("betas_*"))
    hdf5_last = sorted(filter(None, matches), key=lambda match: match[0], reverse=True)
    return {int(match[1]): folder / match[0] for match in hdf5_last}


def _mask_file(root: Path, subject: str, roi: str) -> Path:
    if roi.endswith((".nii", ".nii.gz")):
        return Path(roi.replace("{subject}", subject))
    return root / f"nsddata/ppdata/{subject}/func1pt8mm/roi/{roi}.nii.gz"


def _read_design(path: Path) -> np.ndarray:
    """Read the (n_subjects, n_trials) 0-based image of every planned trial. The file counts from 1 throughout."""
    try:
        design = loadmat(path)
        images = design["subjectim"].astype(np.int64)
        order = design["masterordering"].astype(np.int64).ravel() - 1
        return images[:, order] - 1
    except (MatReadError, OSError, LookupError, ValueError) as error:
        raise not_as_published(path, error) from error


def _read_responses(path: Path) -> dict[int, list[int]]:
    """Read the images that the log of the scanning lists for each scan session, if it was downloaded."""
    images: dict[int, list[int]] = {}
    for row in read_table(path, ["session", "73kid"], []) if path.is_file() else ():
        images.setdefault(int(row.number("session")), []).append(int(row.number("73kid")) - 1)
    return images


def _n_trials(path: Path, mask: Path, voxels: VoxelLayout) -> int:
    if path.suffix != ".hdf5":
        return Series(path, Mask(mask, voxels)).n_rows
    with hdf5_dataset(path, "betas", 4) as betas:
        if betas.shape[:0:-1] != voxels.grid:
            raise UserError(f"{path} has shape {betas.shape}, but {mask} is on a grid of {voxels.grid}. Check --roi.")
        return len(betas)


def _read_betas(path: Path, mask: Path, voxels: VoxelLayout) -> np.ndarray:
    """Read (n_trials, n_voxels) betas in percent signal change, with the voxels in C order over (X, Y, Z)."""
    if path.suffix != ".hdf5":
        return Series(path, Mask(mask, voxels)).read() / PER_PERCENT
    x, y, z = np.unravel_index(voxels.indices, voxels.grid)
    with hdf5_dataset(path, "betas", 4) as betas:
        values = np.empty((len(betas), len(x)), np.float32)
        # h5py sees MATLAB's axes reversed. A voxel's trials lie together on the disk, so it is read slice by slice.
        for height in np.unique(z):
            in_slice = z == height
            rows, columns = (
                slice(y[in_slice].min(), y[in_slice].max() + 1),
                slice(x[in_slice].min(), x[in_slice].max() + 1),
            )
            values[:, in_slice] = betas[:, height, rows, columns][
                :, y[in_slice] - rows.start, x[in_slice] - columns.start
            ]
    return values / PER_PERCENT
