"""Time and memory of `prepare nsd` on simulated files of the real sizes: one scan session, then five, then ten.

It needs about 10 GB in OUT. Usage: python benchmarks/nsd_import.py OUT
"""

import argparse
import gzip
import json
from pathlib import Path

import h5py
import nibabel as nib
import numpy as np
from common import cli
from PIL import Image
from scipy.io import savemat

GRID, N_VOXELS, N_TRIALS, N_IMAGES, N_OBJECTS = (81, 104, 83), 15_724, 750, 73_000, 860_000
IMAGES_PER_SESSION = N_TRIALS // 3
ROI_SLICES = 2


def made(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def write_tables(root: Path, rng: np.random.Generator) -> None:
    order = np.concatenate([rng.permutation(N_TRIALS) // 3 + s * IMAGES_PER_SESSION for s in range(40)])
    design = {"masterordering": order[None] + 1, "subjectim": np.tile(np.arange(10_000) + 1, (8, 1))}
    savemat(made(root / "nsddata/experiments/nsd/nsd_expdesign.mat"), design)
    others = [f"column{number}" for number in range(35)]
    header = ",".join(["", "cocoId", "cocoSplit", "cropBox", "nsdId", "shared1000", *others])
    rows = (f'{i},{i},train2017,"(0, 0, 0.125, 0.125)",{i},{i % 10 == 0}' + ",0" * 35 for i in range(N_IMAGES))
    (root / "nsddata/experiments/nsd/nsd_stim_info_merged.csv").write_text("\n".join([header, *rows]))
    coco = root / "nsddata_stimuli/stimuli/nsd/annotations"
    images = [{"id": i, "width": 640, "height": 480} for i in range(118_287)]
    captions = [{"image_id": i // 5, "caption": f"Ten or so words that describe picture {i}."} for i in range(591_435)]
    made(coco / "captions_train2017.json").write_text(json.dumps({"images": images, "annotations": captions}))
    outline = [rng.uniform(100, 600, 56).round(2).tolist()]
    box = {"category_id": 1, "bbox": [200, 100, 90, 90], "segmentation": outline}
    objects = [{"image_id": i % len(images), **box} for i in range(N_OBJECTS)]
    instances = {"images": images, "annotations": objects, "categories": [{"id": 1, "name": "person"}]}
    (coco / "instances_train2017.json").write_text(json.dumps(instances))
    roi = np.zeros(GRID, np.int16)
    roi[..., :ROI_SLICES] = (np.arange(GRID[0] * GRID[1] * ROI_SLICES) < N_VOXELS).reshape(*GRID[:2], -1)
    nib.save(nib.Nifti1Image(roi, np.eye(4)), made(root / "nsddata/ppdata/subj01/func1pt8mm/roi/nsdgeneral.nii.gz"))


def write_session(root: Path, session: int, rng: np.random.Generator) -> None:
    """The slices outside the ROI are compressed once and repeated: they cost the same to read, and little to write."""
    header = nib.Nifti1Image(np.zeros((1, 1, 1, 1), np.int16), np.eye(4)).header
    header.set_data_shape((*GRID, N_TRIALS))
    header.set_data_offset(352)
    rest = rng.normal(0, 600, (GRID[2] - ROI_SLICES, GRID[1], GRID[0])).astype("<i2")
    rest[:, : GRID[1] // 2] = 0  # outside the brain
    packed = gzip.compress(rest.tobytes(), 1)
    folder = root / "nsddata_betas/ppdata/subj01/func1pt8mm/betas_fithrf_GLMdenoise_RR"
    with made(folder / f"betas_session{session:02d}.nii.gz").open("wb") as file:
        file.write(gzip.compress(header.binaryblock + bytes(4)))
        for _ in range(N_TRIALS):
            file.write(
                gzip.compress(rng.normal(0, 600, ROI_SLICES * GRID[1] * GRID[0]).astype("<i2").tobytes(), 1) + packed
            )
    with h5py.File(root / "nsddata_stimuli/stimuli/nsd/nsd_stimuli.hdf5", "a") as file:
        pictures = file.require_dataset("imgBrick", (N_IMAGES, 425, 425, 3), np.uint8, chunks=(1, 425, 425, 3))
        for image in range((session - 1) * IMAGES_PER_SESSION, session * IMAGES_PER_SESSION):
            pictures[image] = Image.fromarray(rng.integers(0, 256, (60, 60, 3), np.uint8)).resize((425, 425))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    out, rng = parser.parse_args().out, np.random.default_rng(0)
    write_tables(out / "nsd", rng)
    for session in range(1, 11):
        write_session(out / "nsd", session, rng)
        if session in (1, 5, 10):
            seconds, peak = cli(
                "prepare", "nsd", out / "nsd", "--out", out / "nsd.h5", "--overwrite", log=out / "log.txt"
            )
            size = (out / "nsd.h5").stat().st_size / 1e9
            print(f"{session} scan sessions: {seconds:.0f} s, peak {peak:.2f} GB, store {size:.2f} GB", flush=True)


if __name__ == "__main__":
    main()
