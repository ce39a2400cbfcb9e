"""The recipes on a whole brain, beside one product of the scans with themselves.

Each fit runs `decode-cli fit` in a process of its own, with its targets already cached. Its time is that of the
closed-form fit, reading included, and its memory is the process's peak.
"""

import functools
import itertools
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from common import seconds_of
from PIL import Image
from simulated_film import PARTS, ar1, caption_of, draw_scenes, draw_shots, haemodynamic_response

from fmri_decode.store import Recording, Stimulus, StoredShot, VoxelLayout, create_store

RUN_SCANS, TR = 300, 2.0
NSD_TRIALS, NSD_VOXELS, SESSION_TRIALS = 30_000, 15_724, 750
N_RESPONSIVE, N_SOURCES = 300, 8
TIMED_FIT = """
import sys, time
from fmri_decode.cli import main
from fmri_decode.lightning_modules.evidence import EvidenceTask

def timed(task, data, fit=EvidenceTask.fit):
    start = time.perf_counter()
    fit(task, data)
    print("FITTED", time.perf_counter() - start)

EvidenceTask.fit = timed
status = main(sys.argv[1:])
print("PEAK", open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
sys.exit(status)
"""


class Cost(NamedTuple):
    fit_seconds: float
    command_seconds: float
    peak_gb: float


@functools.cache
def film(folder: Path, n_scans: int, n_voxels: int, n_subjects: int = 1) -> Path:
    """Write a store of ``n_scans`` for training and a run each for validation and test. Few of its voxels respond."""
    rng, path = np.random.default_rng(0), folder / f"film-{n_scans}-{n_voxels}-{n_subjects}.h5"
    splits, scenes = ["train"] * (n_scans // RUN_SCANS) + ["val", "test"], draw_scenes("unique", rng)
    runs = [draw_shots(scenes, RUN_SCANS, (3, 8), rng) for _ in splits]
    with create_store(path, {}, simulated=True) as writer:
        shots = []
        for shown, lengths in runs:
            spans = zip(np.cumsum(lengths) - lengths, lengths, itertools.count(len(writer.stimuli)))
            shots.append(tuple(StoredShot(TR * first, TR * n, int(first), int(n), index) for first, n, index in spans))
            writer.stimuli += [Stimulus(caption_of(scene), (caption_of(scene),)) for scene in shown]
        for subject in map(str, range(n_subjects)):
            writer.add_subject(subject, VoxelLayout((n_voxels,), np.arange(n_voxels)))
            tuning = [rng.standard_normal((len(words), N_RESPONSIVE)) for words in PARTS]
            loadings = rng.standard_normal((N_SOURCES, n_voxels), np.float32) / np.float32(N_SOURCES**0.5)
            for run, (split, (shown, lengths)) in enumerate(zip(splits, runs, strict=True)):
                activity = sum(weights[np.repeat(shown[:, part], lengths)] for part, weights in enumerate(tuning))
                signal = np.roll(haemodynamic_response(activity - activity.mean(axis=0), TR), -2, axis=0)
                scans = rng.standard_normal((RUN_SCANS, n_voxels), np.float32)
                scans += 0.5 * ar1((RUN_SCANS, N_SOURCES), 0.4, rng).astype(np.float32) @ loadings
                scans[:, :N_RESPONSIVE] += 0.5 * signal / signal.std()
                first = writer.add_scans(subject, (scans - scans.mean(axis=0)) / scans.std(axis=0))
                keys = (len(writer.recordings),)
                writer.recordings.append(
                    Recording(subject, f"run-{run}", split, first, RUN_SCANS, TR, shots[run], keys)
                )
    return path


def nsd_subject(folder: Path) -> Path:
    """Write three repeats of 10,000 captioned pictures, of which 27,000 trials are for training."""
    rng, path, n_stimuli = np.random.default_rng(0), folder / "nsd-subject.h5", NSD_TRIALS // 3
    scenes = draw_scenes("unique", rng)[rng.integers(4096, size=n_stimuli)]
    colours = rng.random((n_stimuli, 4, 4, 3), np.float32)
    words = [np.eye(len(part), dtype=np.float32)[scenes[:, index]] for index, part in enumerate(PARTS)]
    features = np.hstack([colours.reshape(n_stimuli, -1) - 0.5, *words])
    tuning = 0.03 * rng.standard_normal((features.shape[1], NSD_VOXELS), np.float32)
    with create_store(path, {}, simulated=True) as writer:
        writer.add_subject("1", VoxelLayout((NSD_VOXELS,), np.arange(NSD_VOXELS)))
        for index, (scene, patches) in enumerate(zip(scenes, colours, strict=True)):
            picture = Image.fromarray((255 * patches).astype(np.uint8)).resize((48, 48))
            caption = f"{caption_of(scene)} on day {index}"
            writer.stimuli.append(Stimulus(str(index), (caption,), writer.add_picture(picture)))
        for session, shown in enumerate((rng.permutation(NSD_TRIALS) // 3).reshape(-1, SESSION_TRIALS)):
            noise = rng.standard_normal((SESSION_TRIALS, NSD_VOXELS), np.float32)
            for row, index in enumerate(shown.tolist(), writer.add_scans("1", features[shown] @ tuning + noise)):
                split, shots = {0: "test", 1: "val"}.get(index % 20, "train"), (StoredShot(0, 0, 0, 1, index),)
                writer.recordings.append(Recording("1", str(index), split, row, 1, None, shots, (row,), str(session)))
    return path


def fit_cost(preset: str, store: Path) -> Cost:
    run = ["--data.store", store, "--trainer.default_root_dir", store.with_suffix(""), "--overwrite"]
    options = ["--config", preset, "--model.tasks.evidence.write", "false", "--trainer.accelerator", "cpu", *run]
    command, printed = [sys.executable, "-c", TIMED_FIT, "fit", *options], []
    if not store.with_name(f"{store.name}.cache").exists():
        cache = "from fmri_decode.cli import main; import sys; sys.exit(main(sys.argv[1:]))"
        stop = "import fmri_decode.lightning_modules.evidence as e, os; e.EvidenceTask.fit = lambda *_: os._exit(0)"
        subprocess.run([sys.executable, "-c", f"{stop}; {cache}", "fit", *options], check=True, capture_output=True)
    seconds = seconds_of(lambda: printed.append(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout))
    fitted, peak = (float(printed[0].partition(mark)[2].split()[0]) for mark in (b"FITTED", b"PEAK"))
    return Cost(fitted, seconds, peak * 1024 / 1e9)


def product_seconds(n_rows: int, width: int) -> float:
    """Time ``x @ x.T`` in fp32, as the quicker of two tries where that takes under half a minute."""
    x = torch.randn(n_rows, width)
    first = seconds_of(lambda: x @ x.T)
    return first if first > 30 else min(first, seconds_of(lambda: x @ x.T))


def verdict(ratio: float, limit: float) -> str:
    return f"{ratio:.2f}x (target {limit:g}x: {'met' if ratio <= limit else 'MISSED'})"


def against_product(cost: Cost, product: float) -> str:
    return f"fit {cost.fit_seconds:.1f} s, product {product:.1f} s, {verdict(cost.fit_seconds / product, 3)}"


def whole_brain(folder: Path) -> None:
    """Start-up is the peak of the same fit on 500 voxels."""
    small, cost = (fit_cost("video-small", film(folder, 2400, n_voxels)) for n_voxels in (500, 60_000))
    product, scans_gb = product_seconds(2400, 60_000), 2400 * 60_000 * 4 / 1e9
    print(f"2,400 x 60,000: {against_product(cost, product)}")
    beyond = cost.peak_gb - small.peak_gb
    print(f"  memory {cost.peak_gb:.2f} GB, {beyond:.2f} beyond start-up, {verdict(beyond / scans_gb, 1.5)}")
    print(f"  the whole command {cost.command_seconds:.0f} s, and {small.command_seconds:.0f} s on 500 voxels")


def nsd(folder: Path) -> None:
    cost, product = fit_cost("image-small", nsd_subject(folder)), product_seconds(NSD_VOXELS, 27_000)
    print(f"27,000 x 15,724: {against_product(cost, product)}")
    print(f"  memory {cost.peak_gb:.2f} GB (target 6); the whole command {cost.command_seconds:.0f} s")


def laptop(folder: Path) -> None:
    cost = fit_cost("video-small", film(folder, 9000, 200_000))
    print(f"9,000 x 200,000: {cost.command_seconds / 60:.1f} minutes, memory {cost.peak_gb:.1f} GB (target under 16)")


def tenfold(folder: Path) -> None:
    """Ten times the scans brings ten times the captions."""
    base = fit_cost("video-small", film(folder, 600, 10_000))
    print(f"600 x 10,000: fit {base.fit_seconds:.1f} s, {base.peak_gb:.2f} GB")
    for what, sizes in {"scans": (6000, 10_000), "voxels": (600, 100_000), "subjects": (600, 10_000, 10)}.items():
        cost = fit_cost("video-small", film(folder, *sizes))
        more = cost.peak_gb - base.peak_gb
        print(f"  10x the {what}: {cost.fit_seconds / base.fit_seconds:.1f}x the time, {more:.2f} GB more", flush=True)
