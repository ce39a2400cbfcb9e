"""NSD in miniature, in the real layouts and dtypes. Each voxel responds to the colour of the image shown."""

import io
import json
import tarfile

import h5py
import lab
import nibabel as nib
import numpy as np
from scipy.io import savemat

GRID, N_IMAGES, N_SHARED, N_SLOTS, N_TRIALS, N_SESSIONS = (6, 5, 4), 120, 8, 60, 40, 3
CATEGORIES = {1: "person", 13: "stop sign", 90: "toothbrush"}
_rng = np.random.default_rng(0)
COLOURS = _rng.integers(0, 256, (N_IMAGES, 3)).astype(np.uint8)
ROI = _rng.choice([-1, 0, 1, 2], GRID)
WEIGHTS = _rng.normal(size=(2, 3, *GRID))
_ids = _rng.permutation(N_IMAGES)
SHARED = _ids[:N_SHARED]
# 0-based here: subject by slot to image, and trial to slot.
SLOTS = np.array([[*SHARED, *own] for own in _ids[N_SHARED:][: 2 * (N_SLOTS - N_SHARED)].reshape(2, -1)])
ORDER = _rng.permutation(np.tile(np.arange(N_SLOTS), 2))


def images_of(subject, session):
    return SLOTS[subject - 1, ORDER[(session - 1) * N_TRIALS : session * N_TRIALS]]


def betas(subject, session):
    """int16 (X, Y, Z, trials) of 300 times the percent signal change, with an offset for each session."""
    noise = np.random.default_rng([subject, session]).normal(size=(*GRID, N_TRIALS))
    signal = np.einsum("cxyz,tc->xyzt", WEIGHTS[subject - 1], COLOURS[images_of(subject, session)] / 255)
    return (300 * (signal + 0.05 * noise + session)).round().astype(np.int16)


def pictures():
    flat = np.broadcast_to(COLOURS[:, None, None], (N_IMAGES, 8, 8, 3)).copy()
    flat[:, 0, 1] = 255
    return flat


def made(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def write_tables(info_file, coco):
    rows = [
        {
            "": i,
            "cocoId": 5000 - i,
            "cocoSplit": ("train2017", "val2017")[i % 2],
            "cropBox": "(0, 0, 0.125, 0.125)",
            "loss": 0.1,
            "nsdId": i,
            "shared1000": i in SHARED,
        }
        for i in range(N_IMAGES)
    ]
    lab.write_table(made(info_file), rows, ",")
    for parity, split in enumerate(("train2017", "val2017")):
        own = range(parity, N_IMAGES, 2)
        images = [{"id": 5000 - i, "width": 640, "height": 480} for i in own]
        captions = [{"image_id": 5000 - i, "caption": f"image {i}, caption {k} \n"} for k in range(5) for i in own]
        # The crop keeps x from 80 to 560: the stop sign is cut off, and the toothbrush only in part.
        boxes = {1: [300, 10, 50, 50], 13: [10, 10, 69, 50], 90: [550, 10, 80, 50]}
        objects = [
            {"image_id": 5000 - i, "category_id": kind, "bbox": box, "segmentation": [[1, 2, 3, 4]]}
            for i in own
            for kind, box in boxes.items()
            if kind != 1 or i % 3 == 0
        ]
        categories = [{"id": key, "name": name} for key, name in reversed(CATEGORIES.items())]
        made(coco / f"captions_{split}.json").write_text(json.dumps({"images": images, "annotations": captions}))
        instances = {"images": images, "annotations": objects, "categories": categories}
        (coco / f"instances_{split}.json").write_text(json.dumps(instances))


def write_native(root, suffix=".nii.gz"):
    design = {"masterordering": ORDER[None].astype(np.uint16) + 1, "subjectim": np.tile(SLOTS, (4, 1)) + 1.0}
    savemat(made(root / "nsddata/experiments/nsd/nsd_expdesign.mat"), design)
    write_tables(
        root / "nsddata/experiments/nsd/nsd_stim_info_merged.csv", root / "nsddata_stimuli/stimuli/nsd/annotations"
    )
    with h5py.File(root / "nsddata_stimuli/stimuli/nsd/nsd_stimuli.hdf5", "w") as file:
        file["imgBrick"] = pictures()
    for subject in (1, 2):
        own = root / f"nsddata/ppdata/subj0{subject}"
        lab.write_nifti(made(own / "func1pt8mm/roi/nsdgeneral.nii.gz"), ROI)
        sessions = range(1, N_SESSIONS + 1)
        log = [
            {"SUBJECT": subject, "SESSION": s, "73KID": i + 1, "RT": "NaN"}
            for s in sessions
            for i in images_of(subject, s)
        ]
        lab.write_table(made(own / "behav/responses.tsv"), log)
        for session in sessions:
            path = made(session_file(root, subject, session, suffix))
            if suffix == ".hdf5":
                with h5py.File(path, "w") as file:
                    file["betas"] = betas(subject, session).T
            else:
                nib.save(nib.Nifti1Image(betas(subject, session), lab.AFFINE), path)
    return root


def session_file(root, subject, session, suffix=".nii.gz"):
    folder = root / f"nsddata_betas/ppdata/subj0{subject}/func1pt8mm/betas_fithrf_GLMdenoise_RR"
    return folder / f"betas_session{session:02d}{suffix}"


def write_mindeye2(root):
    with h5py.File(made(root / "coco_images_224_float16.hdf5"), "w") as file:
        file["images"] = (pictures().transpose(0, 3, 1, 2) / 255).astype(np.float16)
    np.save(root / "COCO_73k_annots_curated.npy", [["", f"image {i}", "", "more", ""] for i in range(N_IMAGES)])
    sessions = range(1, N_SESSIONS + 1)
    with h5py.File(root / "betas_all_subj01_fp32_renorm.hdf5", "w") as file:
        file["betas"] = np.concatenate([betas(1, s)[ROI > 0].T for s in sessions]).astype(np.float32)
    behaviour = np.full((N_SESSIONS * N_TRIALS, 17), -1.0)
    behaviour[:, 0] = np.concatenate([images_of(1, s) for s in sessions])
    behaviour[:, 2], behaviour[:, 5] = np.repeat(sessions, N_TRIALS), np.arange(len(behaviour))
    behaviour[:, 16] = shared = np.isin(behaviour[:, 0], SHARED)
    tars = {f"train/{s - 1}": ~shared & (behaviour[:, 2] == s) for s in sessions}
    tars |= {"new_test/0": shared, "test/0": np.isin(behaviour[:, 0], SHARED[:6])}
    for name, rows in tars.items():
        with tarfile.open(made(root / f"wds/subj01/{name}.tar"), "w") as tar:
            for number, row in enumerate(behaviour[rows]):
                for kind, values in {"behav": row[None], "past_behav": np.zeros((15, 17))}.items():
                    np.save(content := io.BytesIO(), values)
                    member = tarfile.TarInfo(f"sample{number:09d}.{kind}.npy")
                    member.size = content.tell()
                    tar.addfile(member, io.BytesIO(content.getvalue()))
    return root
