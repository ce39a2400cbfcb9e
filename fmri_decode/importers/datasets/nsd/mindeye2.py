"""This module reads MindEye2's NSD: an array of masked betas a subject, and tar files that say what each row is."""

import functools
import io
import tarfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fmri_decode.importers.datasets.downloads import chosen_subjects, hdf5_dataset, not_as_published, require
from fmri_decode.importers.datasets.nsd import coco
from fmri_decode.importers.datasets.nsd.download import Descriptions, Download, Session, TestSet, subject_name
from fmri_decode.io.pickles import load_numpy
from fmri_decode.store import VoxelLayout
from fmri_decode.store.work import WorkFolder

ORIGIN = "the Hugging Face data set pscotti/mindeyev2"
PICTURES = "coco_images_224_float16.hdf5"
CAPTIONS = "COCO_73k_annots_curated.npy"
TEST_FOLDERS = {"shared982": "test", "shared1000": "new_test"}
IMAGE = 0
SESSION = 2
BETA_ROW = 5
IS_SHARED = 16


def is_mindeye2(root: Path) -> bool:
    """Say whether a folder holds any part of MindEye2's packaging."""
    return any(root.glob("betas_all_subj*.hdf5")) or (root / "wds").is_dir() or (root / PICTURES).exists()


def open_mindeye2(
    root: Path, work: WorkFolder, subjects: Sequence[int] | None, test: TestSet | None, coco_folder: Path | None
) -> Download:
    """Check that MindEye2's packaging is complete for the subjects, and list its sessions without reading betas."""
    betas = {number: root / f"betas_all_{subject_name(number)}_fp32_renorm.hdf5" for number in range(1, 9)}
    numbers = chosen_subjects(subjects, (number for number in betas if betas[number].exists()), len(betas))
    folders = {number: root / "wds" / subject_name(number) for number in numbers}
    if test is None:
        only_new = any(root.glob("wds/*/new_test/0.tar")) and not any(root.glob("wds/*/test/0.tar"))
        test = "shared1000" if only_new else "shared982"
    tars = {
        number: [
            folder / TEST_FOLDERS[test] / "0.tar",
            *(sorted(folder.glob("train/*.tar")) or [folder / "train/0.tar"]),
            *folder.glob("new_test/0.tar"),  # also has the early images' later repeats
        ]
        for number, folder in folders.items()
    }
    info_file = root / "nsd_stim_info_merged.csv"
    needed = [root / PICTURES, *(path for n in numbers for path in (betas[n], *tars[n]))]
    if coco_folder:
        needed.append(info_file)
    require(root, {ORIGIN: needed})
    info = coco.read_stimulus_info(info_file) if coco_folder else {}
    coco_files = coco.coco_files(coco_folder, (row.coco_split for row in info.values())) if coco_folder else []
    require(root, {coco.ORIGIN: coco_files})
    work.add_sources(*needed, *coco_files)

    sessions, shared, tested = [], set(), set()
    for number in numbers:
        parts = [_read_tar(path) for path in tars[number]]
        tested |= set(parts[0][:, IMAGE].tolist())
        trials = np.concatenate(parts)
        trials = trials[np.unique(trials[:, BETA_ROW], return_index=True)[1]]
        shared |= set(trials[trials[:, IS_SHARED] == 1, IMAGE].tolist())
        with hdf5_dataset(betas[number], "betas", 2) as values:
            voxels = VoxelLayout(values.shape[1:], np.arange(values.shape[1]))
        for session in np.unique(trials[:, SESSION]).tolist():
            session_trials = trials[trials[:, SESSION] == session]
            read = functools.partial(_read_betas, betas[number], session_trials[:, BETA_ROW])
            sessions.append(
                Session(subject_name(number), session, session_trials[:, IMAGE], voxels, [betas[number]], read)
            )

    def describe(images: list[int]) -> Descriptions:
        if coco_folder:
            return coco.describe(coco_folder, info, images)
        if not (root / CAPTIONS).exists():
            return Descriptions({}, {}, [])
        work.add_sources(root / CAPTIONS)
        table = load_numpy(root / CAPTIONS)
        return Descriptions({i: [" ".join(text.split()) for text in table[i] if text.strip()] for i in images}, {}, [])

    settings: dict[str, object] = {"packaging": "mindeye2", "test": test}
    return Download(sessions, shared | tested, tested, (root / PICTURES, "images", 1), describe, settings)


def _read_tar(path: Path) -> np.ndarray:
    """Read the (n_trials, 17) whole numbers that describe a tar file's trials. Four of the columns are used."""
    try:
        with tarfile.open(path) as tar:
            members = (tar.extractfile(member) for member in tar if member.name.endswith(".behav.npy"))
            rows = [np.load(io.BytesIO(file.read())).reshape(17) for file in members if file]
            # tarfile takes a file that ends between two members for a whole one.
            if path.stat().st_size < tar.offset + tarfile.BLOCKSIZE:
                raise EOFError("it has no end marker")
        return np.nan_to_num(np.stack(rows), nan=-1).astype(np.int64)
    except (tarfile.TarError, ValueError, EOFError) as error:
        raise not_as_published(path, error) from error


def _read_betas(path: Path, rows: np.ndarray) -> np.ndarray:
    with hdf5_dataset(path, "betas", 2) as betas:
        return betas[rows[0] : rows[-1] + 1][rows - rows[0]].astype(np.float32)
