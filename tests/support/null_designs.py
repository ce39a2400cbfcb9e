"""Studies whose noise is tied to their design, so that a careless analysis finds a signal in them.

Each design takes a generator and the size of a planted signal, and gives a manifest and the options of `run`.
"""

import io

import numpy as np
import pandas as pd
from PIL import Image
from scipy.signal import lfilter

CLASSES = ["face", "house", "cat", "shoe", "chair", "bottle", "tree", "car"]
N_VOXELS = 40
MOTION = ["trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z"]


def drifting(rng, n_rows, correlation, width=N_VOXELS):
    noise = lfilter([(1 - correlation**2) ** 0.5], [1, -correlation], rng.normal(size=(n_rows + 100, width)), axis=0)
    return noise[100:]


def trials(rng, labels, noise, signal, subject="a", patterns=None, **columns):
    patterns = rng.normal(size=(len(CLASSES), N_VOXELS)) if patterns is None else patterns
    betas = list(noise + signal * patterns[labels])
    return pd.DataFrame(
        {"subject": subject, "betas": betas, "caption": [CLASSES[label] for label in labels], **columns}
    )


def balanced(rng, n_trials, n_classes):
    return rng.permutation(np.arange(n_trials) % n_classes)


def independent_trials(rng, signal):
    return trials(rng, balanced(rng, 400, 4), rng.normal(size=(400, N_VOXELS)), signal), {}


def independent_trials_in_folds(rng, signal):
    return trials(rng, balanced(rng, 120, 2), rng.normal(size=(120, N_VOXELS)), signal), {"folds": 5}


def eight_classes_in_ten_folds(rng, signal):
    return trials(rng, balanced(rng, 160, 8), rng.normal(size=(160, N_VOXELS)), signal), {"folds": 10}


def sorted_by_class(rng, signal):
    return trials(rng, np.repeat([0, 1], 150), rng.normal(size=(300, N_VOXELS)), signal), {}


def _unbalanced_runs(rng, signal):
    runs = np.repeat(np.arange(10), 40)
    labels = (rng.random(400) < np.where(rng.permutation(10) % 2, 0.8, 0.2)[runs]).astype(int)
    noise = rng.normal(size=(400, N_VOXELS)) + rng.normal(size=(10, N_VOXELS))[runs]
    return trials(rng, labels, noise, signal, run=runs)


def run_offsets(rng, signal):
    return _unbalanced_runs(rng, signal), {}


def run_offsets_in_folds(rng, signal):
    return _unbalanced_runs(rng, signal), {"folds": 5}


def run_offsets_with_no_run_column(rng, signal):
    return _unbalanced_runs(rng, signal).drop(columns="run"), {}


def run_offsets_across_a_declared_split(rng, signal):
    return _unbalanced_runs(rng, signal).assign(split=np.where(balanced(rng, 400, 4), "train", "test")), {}


def one_class_to_a_run(rng, signal):
    runs = np.repeat(np.arange(24), 8)
    noise = rng.normal(size=(192, N_VOXELS)) + 0.5 * rng.normal(size=(24, N_VOXELS))[runs]
    return trials(rng, balanced(rng, 24, 2)[runs], noise, signal, run=runs), {"folds": 4}


def one_class_to_a_group(rng, signal):
    groups = rng.permutation(np.repeat(np.arange(100), 4))
    noise = rng.normal(size=(400, N_VOXELS)) + rng.normal(size=(100, N_VOXELS))[groups]
    return trials(rng, balanced(rng, 100, 4)[groups], noise, signal, group=groups), {}


def _blocks(rng, signal):
    labels = np.repeat(np.concatenate([rng.permutation(4) for _ in range(20)]), 6)
    return trials(rng, labels, drifting(rng, len(labels), 0.9), signal)


def correlated_blocks(rng, signal):
    return _blocks(rng, signal), {}


def correlated_blocks_in_folds(rng, signal):
    return _blocks(rng, signal), {"folds": 5}


def blocks_across_a_declared_split(rng, signal):
    return _blocks(rng, signal).assign(split=np.where(balanced(rng, 480, 4), "train", "test")), {}


def stimuli_in_every_runs_blocks(rng, signal):
    shown = np.concatenate(
        [rng.permuted(np.arange(64).reshape(4, 16)[rng.permutation(4)], axis=1).ravel() for _ in range(4)]
    )
    return trials(rng, shown // 16, drifting(rng, 256, 0.7), signal, run=np.arange(256) // 64, stimulus=shown), {
        "folds": 4
    }


def correlated_trials_across_a_declared_split(rng, signal):
    frame = trials(rng, balanced(rng, 400, 4), drifting(rng, 400, 0.8), signal, run=np.arange(400) // 100)
    return frame.assign(split=np.where(balanced(rng, 400, 4), "train", "test")), {}


def five_subjects_in_one_order(rng, signal):
    labels = np.repeat(np.concatenate([rng.permutation(4) for _ in range(12)]), 4)
    runs = np.arange(len(labels)) // 32
    return pd.concat([trials(rng, labels, drifting(rng, 192, 0.7), signal, name, run=runs) for name in "abcde"]), {}


def pictures_saved_twice(rng, signal):
    """Each picture has a response of its own, which says nothing of its pixels."""
    fields, weights = rng.integers(0, 256, (100, 4, 4, 3), np.uint8), rng.normal(size=(48, N_VOXELS))
    responses = 2 * rng.normal(size=(100, N_VOXELS)) + signal * (fields.reshape(100, -1) - 128.0) @ weights / 200
    rows = []
    for field, response in zip(fields, responses, strict=True):
        picture = Image.fromarray(field).resize((16, 16), Image.Resampling.BILINEAR)
        picture.save(file := io.BytesIO(), "JPEG")
        rows += [{"image": copy, "betas": response + rng.normal(size=N_VOXELS)} for copy in (picture, Image.open(file))]
    return pd.DataFrame(rows).sample(frac=1, random_state=0).assign(subject="a"), {}


def _block_runs(rng, signal, motion_by_class):
    patterns, artefacts, rows = rng.normal(size=(4, N_VOXELS)), rng.normal(size=(6, N_VOXELS)), []
    for run in range(8):
        labels = balanced(rng, 8, 4)
        events = pd.DataFrame({"onset": 8 + 24 * np.arange(8), "duration": 16, "trial_type": np.array(CLASSES)[labels]})
        shown = np.pad(
            np.pad(np.eye(4)[labels][:, None].repeat(8, 1), [(0, 0), (0, 4), (0, 0)]).reshape(-1, 4), [(4, 0), (0, 0)]
        )
        motion = 0.3 * rng.normal(size=(100, 6)) + motion_by_class * shown @ np.eye(4, 6) * rng.choice(
            [-1, 1], (100, 1)
        )
        # Regression takes out what is linear in the motion, and leaves its square.
        bold = 100 + drifting(rng, 100, 0.6) + signal * shown @ patterns + motion**2 @ artefacts
        row = {"subject": "a", "run": run, "bold": bold, "events": events, "tr": 2}
        rows.append(row | ({"confounds": pd.DataFrame(motion, columns=MOTION)} if motion_by_class else {}))
    return pd.DataFrame(rows), {"folds": 4, "lag": 0}


def block_runs_in_folds(rng, signal):
    return _block_runs(rng, signal, 0)


def motion_that_follows_the_class(rng, signal):
    return _block_runs(rng, signal, 1)


DESIGNS = {
    design.__name__: (design, weak_signal)
    for design, weak_signal in [
        (independent_trials, 0.13),
        (independent_trials_in_folds, 0.12),
        (eight_classes_in_ten_folds, 0.14),
        (sorted_by_class, 0.13),
        (run_offsets, 0.3),
        (run_offsets_in_folds, 0.2),
        (run_offsets_with_no_run_column, 0.35),
        (run_offsets_across_a_declared_split, 0.2),
        (one_class_to_a_run, 0.16),
        (one_class_to_a_group, 0.35),
        (correlated_blocks, 0.3),
        (correlated_blocks_in_folds, 0.13),
        (correlated_trials_across_a_declared_split, 0.11),
        (blocks_across_a_declared_split, None),
        (stimuli_in_every_runs_blocks, None),
        (five_subjects_in_one_order, 0.14),
        (pictures_saved_twice, 0.9),
        (block_runs_in_folds, 0.13),
        (motion_that_follows_the_class, None),
    ]
}
"""Each design has the size of a weak signal. Those with none cannot show any."""
