"""The single-trial GLM and cleaning beside nilearn, and the shared space beside BrainIAK's SRM.

BrainIAK needs MPI, so it runs in an environment of its own, whose interpreter BRAINIAK_PYTHON names:

    python -m venv brainiak-env && brainiak-env/bin/pip install brainiak mpich
    BRAINIAK_PYTHON=brainiak-env/bin/python python benchmarks/speed.py shared_space
"""

import os
import subprocess
import sys
import warnings
from pathlib import Path
from statistics import median

import glm
import nibabel as nib
import numpy as np
import torch
from common import race, report, seconds_of
from nilearn.maskers import NiftiMasker
from scipy import ndimage, stats

from fmri_decode.io.scans.masks import Mask
from fmri_decode.io.scans.volumes import Series
from fmri_decode.models.linear.examples import Examples
from fmri_decode.models.linear.shared_space import PrincipalComponents, SharedSpace
from fmri_decode.preprocessing.cleaning import clean_stretch
from fmri_decode.preprocessing.confounds import Confounds
from fmri_decode.preprocessing.glm.hrf import LIBRARY
from fmri_decode.preprocessing.glm.model import TrialDesign
from fmri_decode.preprocessing.nuisance import HIGH_PASS_SECONDS, Nuisance, faulty_scans
from fmri_decode.preprocessing.timing import Timing

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
from event_related import Brain, closeness, least_squares_separate

GLM_RUNS, GLM_VOXELS = 2, 5000
# fMRIPrep's 3 mm grid, with an ellipsoid of about a brain's size.
GRID, BRAIN_RADII, N_SCANS, TR, N_CONFOUNDS = (65, 77, 65), (23, 29, 22), 300, 2.0, 24
N_VIEWERS, N_TRAINING_SCANS, N_HELD_OUT_SCANS, N_PLANTED = 17, 1500, 300, 30
SCANS_PER_SHOT, N_CODES, N_MEANINGS = 3, 64, 384
SHARED_VARIANCE = 0.1


def single_trial_glm(_: Path) -> None:
    """Estimate every trial of runs in THINGS's timing. The models differ, so each is scored against the truth."""
    rng, (tr, step, duration, n_trials) = np.random.default_rng(0), glm.DESIGNS["THINGS"]
    onsets, durations = 6 + step * np.arange(n_trials), np.full(n_trials, duration)
    times = np.arange(0, onsets[-1] + duration + 12, tr)
    brain, true = Brain(GLM_VOXELS, rng), 1 + rng.normal(size=(GLM_RUNS, n_trials, GLM_VOXELS))
    runs = [brain.bold(times, onsets, durations, amplitudes, 0.5) for amplitudes in true]
    estimates = {}

    def with_nilearn() -> None:
        with warnings.catch_warnings(action="ignore"):
            estimates["LSS"] = np.concatenate([least_squares_separate(run, times, onsets, durations) for run in runs])

    def ours() -> None:
        estimates["ours"] = glm.ours(runs, TrialDesign(times, onsets, durations, np.ones(n_trials, bool)), tr, LIBRARY)

    what = f"single-trial GLM, {GLM_RUNS} runs of {n_trials} trials x {GLM_VOXELS:,} voxels, against nilearn's LSS"
    report(what, seconds_of(with_nilearn), median(seconds_of(ours) for _ in range(3)), 10)
    scores = {name: closeness(values, np.concatenate(true)) for name, values in estimates.items()}
    agreement = closeness(estimates["ours"], estimates["LSS"])
    print(f"  correlation with the truth: LSS {scores['LSS']:.3f}, ours {scores['ours']:.3f}; mutual {agreement:.3f}")
    assert scores["ours"] >= scores["LSS"] and agreement > 0.7


def cleaning(folder: Path) -> None:
    """Read a run under a mask, remove confounds, a line and slow cosines, and z-score it."""
    confounds, n_voxels = _write_run(folder)
    for name in ("bold.nii", "bold.nii.gz"):
        _race_cleaning(folder / name, folder / "mask.nii.gz", confounds, n_voxels)


def _race_cleaning(run: Path, mask: Path, confounds: np.ndarray, n_voxels: int) -> None:
    def with_nilearn() -> np.ndarray:
        masker = NiftiMasker(
            mask,
            detrend=True,
            high_pass=1 / HIGH_PASS_SECONDS,
            t_r=TR,
            standardize="zscore_sample",
            clean_args={"filter": "cosine"},
            reports=False,
        )
        return masker.fit().transform(run, confounds=confounds)

    def ours() -> np.ndarray:
        bold = Series(run, Mask.read(mask)).read()
        table = Confounds([str(column) for column in range(N_CONFOUNDS)], confounds, np.zeros(0), {})
        nuisance = Nuisance.of(faulty_scans(bold), TR, table, high_pass=True)
        return clean_stretch(bold, Timing(TR), 0.0, range(N_SCANS), nuisance)[0]

    # nilearn divides by the sample's standard deviation, and we by the population's.
    np.testing.assert_allclose(ours() * np.sqrt((N_SCANS - 1) / N_SCANS), with_nilearn(), atol=1e-3)
    what = f"masking and cleaning {run.name}, {N_SCANS} x {n_voxels:,}, against NiftiMasker"
    race(what, with_nilearn, ours, 1, repeats=3)


def _write_run(folder: Path) -> tuple[np.ndarray, int]:
    """Write a mask, and a run both plain and compressed. Give its (n_scans, n_confounds) confounds and mask's size."""
    rng, affine = np.random.default_rng(0), np.diag([3.0, 3.0, 3.0, 1.0])
    from_centre = (np.moveaxis(np.indices(GRID), 0, -1) - np.array(GRID) // 2) / BRAIN_RADII
    is_brain = np.square(from_centre).sum(axis=-1) < 1
    n_voxels = int(is_brain.sum())
    confounds = stats.zscore(ndimage.gaussian_filter1d(rng.normal(size=(N_SCANS, N_CONFOUNDS)), 1, axis=0))
    drift = np.linspace(-1, 1, N_SCANS) ** 3 * rng.normal(size=(n_voxels, 1))
    artefacts = 0.2 * rng.normal(size=(n_voxels, N_CONFOUNDS)) @ confounds.T
    volumes = np.zeros((*GRID, N_SCANS), np.float32, order="F")
    volumes[is_brain] = 1000 + 10 * (drift + artefacts + rng.normal(size=drift.shape))
    nib.save(nib.Nifti1Image(is_brain.astype(np.uint8), affine), folder / "mask.nii.gz")
    for name in ("bold.nii", "bold.nii.gz"):
        nib.save(nib.Nifti1Image(volumes, affine), folder / name)
    return confounds, n_voxels


def shared_space(folder: Path) -> None:
    """Align viewers of one film. The methods differ, so each is scored by how well it finds a planted response."""
    for n_voxels in (481, 3000):
        _race_shared_space(folder, n_voxels)


def _race_shared_space(folder: Path, n_voxels: int) -> None:
    planted, scans = _viewers(n_voxels)
    training, held_out = np.split(scans, [N_TRAINING_SCANS], axis=1)
    subjects = [_examples(viewer, planted[:N_TRAINING_SCANS]) for viewer in training]

    def ours() -> tuple[SharedSpace, list]:
        components = [PrincipalComponents.of(examples.scans) for examples in subjects]
        space = SharedSpace.fit(subjects, components, reach=0)
        return space, [space.align(*pair)[0] for pair in zip(subjects, components, strict=True)]

    space, maps = ours()
    seconds, n_components = median(seconds_of(ours) for _ in range(3)), space.responses.shape[1]
    projected = np.stack([x @ m.weight.numpy() + m.bias.numpy() for x, m in zip(held_out, maps, strict=True)])
    # SRM's shared response is its viewers' pooled projections. Ours is unshrunk, while each viewer's map shrinks.
    pooled = np.mean([x @ m.weight.numpy() + m.bias.numpy() for x, m in zip(training, maps, strict=True)], axis=0)
    recovery = (
        f"ours {_recovery(space.responses.numpy(), projected, planted)}; "
        f"ours by its pooled projections {_recovery(pooled, projected, planted)}"
    )
    what = f"shared space, {N_VIEWERS} x {N_TRAINING_SCANS:,} x {n_voxels:,}, {n_components} components"
    if python := os.environ.get("BRAINIAK_PYTHON"):
        np.save(folder / "training.npy", training)
        np.save(folder / "held_out.npy", held_out)
        subprocess.run([python, Path(__file__).with_name("brainiak_srm.py"), folder, str(n_components)], check=True)
        with np.load(folder / "srm.npz") as srm:
            report(f"{what}, against BrainIAK's SRM", float(srm["seconds"]), seconds, 2)
            recovery = f"SRM {_recovery(srm['shared'], srm['held_out'], planted)}; {recovery}"
    else:
        print(f"{what}: ours {seconds:.3g} s. BrainIAK is absent: name its interpreter in BRAINIAK_PYTHON.")
    print(f"  correlation with the planted response in held-out scans: {recovery}", flush=True)


def _viewers(n_voxels: int) -> tuple[np.ndarray, np.ndarray]:
    """Simulate a (n_scans, N_PLANTED) response, and its (n_viewers, n_scans, n_voxels) z-scored scans.

    Each viewer mixes it into voxels in their own way, beside as much activity of their own and white noise.
    """
    rng, n_scans = np.random.default_rng(0), N_TRAINING_SCANS + N_HELD_OUT_SCANS
    strengths = 1 / np.sqrt(np.arange(1, N_PLANTED + 1))

    def slow_signals() -> np.ndarray:
        return stats.zscore(ndimage.gaussian_filter1d(rng.normal(size=(n_scans, N_PLANTED)), 2, axis=0))

    def in_voxels(signals: np.ndarray) -> np.ndarray:
        return signals * (strengths / np.linalg.norm(strengths)) @ rng.normal(size=(N_PLANTED, n_voxels))

    planted, scans = slow_signals(), np.empty((N_VIEWERS, n_scans, n_voxels), np.float32)
    for viewer in scans:
        activity = np.sqrt(SHARED_VARIANCE) * (in_voxels(planted) + in_voxels(slow_signals()))
        viewer[:] = stats.zscore(activity + np.sqrt(1 - 2 * SHARED_VARIANCE) * rng.normal(size=activity.shape))
    return planted, scans


def _examples(scans: np.ndarray, planted: np.ndarray) -> Examples:
    """Label one run with targets that follow the planted response. They choose a penalty, and SRM has no such step."""
    by_shot = planted.reshape(-1, SCANS_PER_SHOT, N_PLANTED).mean(axis=1)
    targets = torch.from_numpy(by_shot @ np.random.default_rng(1).normal(size=(N_PLANTED, N_CODES + N_MEANINGS)))
    codes, meanings = targets.float().split([N_CODES, N_MEANINGS], dim=1)
    return Examples(
        scans=torch.from_numpy(scans),
        lengths=torch.full((len(by_shot),), SCANS_PER_SHOT),
        codes=codes,
        features=meanings,
        captions=[None] * len(by_shot),
        samples=[len(by_shot)],
        repeats=[1],
        names=[0],
        moments=torch.arange(len(scans)),
        places=torch.arange(len(scans)),
    )


def _recovery(shared: np.ndarray, projected: np.ndarray, planted: np.ndarray) -> str:
    """Score (n_viewers, n_held_out, k) projections, mapped to the planted response as (n, k) ``shared`` is."""
    training, held_out = np.split(planted, [N_TRAINING_SCANS])
    # The penalty keeps components that hold only noise from being scaled up.
    covariance = shared.T @ shared
    penalty = 1e-3 * np.trace(covariance) / len(covariance)
    recovered = projected @ np.linalg.solve(covariance + penalty * np.eye(len(covariance)), shared.T @ training)
    alone = np.mean([closeness(viewer, held_out) for viewer in recovered])
    return f"{alone:.3f} for one viewer, {closeness(recovered.mean(axis=0), held_out):.3f} pooled"
