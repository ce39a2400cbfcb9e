"""BIDS studies with a planted signal, which is found again only under the right timing, names and cleaning."""

import json
import shutil
import zlib

import lab
import nibabel as nib
import numpy as np
import pandas as pd
from event_related import Brain
from PIL import Image

from fmri_decode.renderers.video import stills, write_video

GRID = (5, 4, 3)
N_VOXELS = int(np.prod(GRID))
MOTION = ["trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z"]
OLD_MOTION = ["X", "Y", "Z", "RotX", "RotY", "RotZ"]
MNI = "MNI152NLin2009cAsym"


def colour_of(name):
    return np.random.default_rng(zlib.crc32(name.encode())).integers(0, 256, 3)


def pattern_of(name):
    """The (N_VOXELS,) peak responses to a stimulus."""
    return 1 + np.random.default_rng(zlib.crc32(name.encode())).normal(size=N_VOXELS)


def write_stimulus(path, name):
    path.parent.mkdir(parents=True, exist_ok=True)
    picture = Image.fromarray(np.random.default_rng(colour_of(name)).integers(0, 256, (4, 4, 3), np.uint8))
    if path.suffix == ".mp4":
        write_video(path, stills([picture.resize((16, 16))], [0.4]))
    else:
        picture.save(path, "PNG")


def read_events(path):
    return pd.read_csv(path, sep="\t", dtype={"stimulus_name": str})


class Scanner:
    """It scans one subject. Head motion and the first scans' brightness each swamp the signal unless removed."""

    def __init__(self, seed=0, noise=0.3, peaks=(3.5, 7)):
        self.rng, self.noise = np.random.default_rng(seed), noise
        self.brain = Brain(N_VOXELS, self.rng, peaks)

    def scan(self, events, column, tr, n_scans=None, start_time=0.0, motion=None, n_bright=2):
        events = events.dropna(subset=column)
        n_scans = n_scans or int((events.onset + events.duration).max() / tr) + 8
        times, patterns = start_time + tr * np.arange(n_scans), [pattern_of(str(name)) for name in events[column]]
        bold = self.brain.bold(times, events.onset, events.duration, patterns, self.noise)
        if motion is not None:
            bold += 3 * (motion - motion.mean(axis=0)) / motion.std(axis=0) @ self.rng.normal(size=(6, N_VOXELS))
        bold[:n_bright] *= np.linspace(1.4, 1.1, n_bright)[:, None]
        return bold

    def motion(self, n_scans):
        return self.rng.normal(size=(n_scans, 6)) * [0.1, 0.1, 0.1, 0.002, 0.002, 0.002]


def write_volumes(path, bold, tr=1.0):
    """The header's TR is wrong unless it is given."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return lab.write_nifti(path, bold.T.reshape(*GRID, -1), tr=tr)


def write_gifti(path, values):
    nib.save(nib.GiftiImage(darrays=[nib.gifti.GiftiDataArray(np.float32(scan)) for scan in values]), path)


def write_cifti(path, values, vertices=None, structure="cortex_left"):
    vertices = np.arange(values.shape[1]) if vertices is None else vertices
    surface = nib.cifti2.BrainModelAxis.from_surface(vertices, 100, structure)
    nib.Cifti2Image(np.float32(values), (nib.cifti2.SeriesAxis(0, 1, len(values)), surface)).to_filename(path)


def write_confounds(path, motion, names=MOTION):
    displacement = np.r_[np.nan, np.abs(np.diff(motion, axis=0)).sum(axis=1)]
    column = "framewise_displacement" if names is MOTION else "FramewiseDisplacement"
    pd.DataFrame(motion, columns=names).assign(**{column: displacement}).to_csv(
        path, sep="\t", index=False, na_rep="n/a"
    )


def preprocess(root, column, tr, folder="derivatives/fmriprep", is_old=False, start_time=0.0, **scanner_options):
    """Write what fMRIPrep would for each events file. Each run's mask lacks voxel 0, and one of the next three."""
    scanners = {}
    for number, file in enumerate(sorted(root.glob("sub-*/**/*_events.tsv"))):
        events, subject = read_events(file), file.name.partition("_")[0]
        scanner = scanners.setdefault(subject, Scanner(len(scanners), **scanner_options))
        n_scans = int((events.onset + events.duration).max() / tr) + 8
        motion = scanner.motion(n_scans)
        bold = scanner.scan(events, column, tr, n_scans, start_time, motion)
        stem = root / folder / file.relative_to(root).parent / file.name.removesuffix("_events.tsv")
        if is_old:
            endings = ("_bold_space-T1w_preproc.nii.gz", "_bold_space-T1w_brainmask.nii.gz", "_bold_confounds.tsv")
        else:
            stem = stem.with_name(stem.name.replace("run-0", "run-"))
            space = f"_space-{MNI}_res-2_desc"
            endings = (f"{space}-preproc_bold.nii.gz", f"{space}-brain_mask.nii.gz", "_desc-confounds_timeseries.tsv")
        bold_file, mask_file, confounds_file = (stem.with_name(stem.name + ending) for ending in endings)
        write_volumes(bold_file, bold)
        lab.write_nifti(mask_file, ~np.isin(np.arange(N_VOXELS), [0, 1 + number % 3]).reshape(GRID))
        write_confounds(confounds_file, motion, OLD_MOTION if is_old else MOTION)
        if start_time:
            bold_file.with_name(bold_file.name.replace(".nii.gz", ".json")).write_text(
                json.dumps({"StartTime": start_time})
            )


def copy_of(study, root):
    """A published study's raw files, without what it has of derivatives."""
    shutil.copytree(study, root, ignore=shutil.ignore_patterns("derivatives"), copy_function=shutil.copyfile)
    for folder in (root, *root.rglob("*/")):
        folder.chmod(0o755)
    return root


def small_study(root, subjects=("01",), n_runs=4, n_trials=24, step=6.0, n_repeated=4, **options):
    """Brief pictures, each shown once but for the first few, which are in every run. Each subject has an order."""
    root.mkdir(parents=True, exist_ok=True)
    (root / "dataset_description.json").write_text("{}")
    (root / "task-view_bold.json").write_text(json.dumps({"RepetitionTime": 1.5}))
    n_new = n_trials - n_repeated
    names = [f"p{number}.png" for number in range(n_repeated + n_runs * n_new)]
    for name in names:
        write_stimulus(root / "stimuli" / "set" / name, name)
    for seed, subject in enumerate(subjects):
        rng = np.random.default_rng(seed)
        order = rng.permutation(names[n_repeated:]).reshape(n_runs, n_new)
        for run in range(n_runs):
            folder = root / f"sub-{subject}" / f"ses-{1 + run % 2}" / "func"
            folder.mkdir(parents=True, exist_ok=True)
            shown = rng.permutation([*names[:n_repeated], *order[run]]).tolist()
            rows = [
                {
                    "onset": 6 + step * i,
                    "duration": 0.5,
                    "trial_type": "test" if name in names[:n_repeated] else "exp",
                    "stim_file": name,
                }
                for i, name in enumerate(shown)
            ]
            lab.write_table(folder / f"sub-{subject}_ses-{1 + run % 2}_task-view_run-0{run + 1}_events.tsv", rows)
    preprocess(root, "stim_file", 1.5, **options)
    return root


def planted_and_stored(store, subject):
    """The (n_trials, n_voxels) planted patterns of a subject's stored trials, and their estimates."""
    trials = list(store.recordings(subject=subject))
    names = [store.stimuli[trial.shots[0].stimulus].name for trial in trials]
    true = np.array([pattern_of(name) for name in names])[:, store.voxels(subject).indices]
    return true, store.gather(subject, np.array([trial.start for trial in trials]))
