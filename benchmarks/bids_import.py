"""How a BIDS import grows with its runs: python benchmarks/bids_import.py OUT [--runs 50 500]

It simulates small event-related runs for the time, and one run on the 2 mm grid for the memory.
"""

import argparse
import os
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
from common import cli

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
import studies

GRID, N_SCANS, N_MASKED = (97, 115, 97), 300, 60_000


def imported(root: Path, what: str) -> None:
    before = os.times()
    _, peak = cli("prepare", "bids", root, "--out", root / "store.h5", "--overwrite", log=root / "log.txt")
    after = os.times()
    seconds = after.children_user + after.children_system - before.children_user - before.children_system
    print(f"{what}: {seconds:.0f} s of CPU, peak {peak:.2f} GB", flush=True)


def write_whole_brain(root: Path) -> None:
    """Write one run of 70 trials, volume by volume, so that this process stays small."""
    stem, rng = root / "derivatives/fmriprep/sub-1/func/sub-1_task-a", np.random.default_rng(0)
    stem.parent.mkdir(parents=True, exist_ok=True)
    (root / "task-a_bold.json").write_text('{"RepetitionTime": 1.5}')
    events = "".join(f"{6 + 6 * trial}\t0.5\tthing {trial}\n" for trial in range(70))
    (root / "task-a_events.tsv").write_text(f"onset\tduration\tcaption\n{events}")
    distances = np.square(np.indices(GRID).T - np.array(GRID) / 2).sum(axis=3).T
    mask = nib.Nifti1Image(np.uint8(distances < np.sort(distances, axis=None)[N_MASKED]), np.diag([2, 2, 2, 1]))
    nib.save(mask, f"{stem}_space-T1w_desc-brain_mask.nii.gz")
    header = mask.header.copy()
    header.set_data_shape((*GRID, N_SCANS))
    header.set_data_dtype(np.float32)
    with Path(f"{stem}_space-T1w_desc-preproc_bold.nii").open("wb") as file:
        header.write_to(file)
        for _ in range(N_SCANS):
            file.write((100 + rng.standard_normal(GRID, np.float32)).tobytes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--runs", type=int, nargs="+", default=[50, 500])
    arguments = parser.parse_args()
    write_whole_brain(arguments.out / "whole")
    imported(
        arguments.out / "whole", f"one run of {4 * np.prod(GRID) * N_SCANS / 1e9:.1f} GB, {N_MASKED:,} voxels kept"
    )
    for n_runs in arguments.runs:
        imported(studies.small_study(arguments.out / f"runs-{n_runs}", n_runs=n_runs), f"{n_runs} runs")


if __name__ == "__main__":
    main()
