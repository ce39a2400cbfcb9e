"""Whole analyses on real data, beside the scripts that a researcher would write, in CPU time with start-up included.

They need the stores that stores.py imports, and FMRI_DECODE_DATA for Haxby. Each starts from an empty cache.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from fmri_decode.store import Recording, Stimulus, StoredShot, VoxelLayout, create_store

ACTIONS = Path(__file__).with_name("stores") / "actions-1.h5"
PLAIN_SCRIPTS = Path(__file__).with_name("plain_analyses.py")
CLI = ("-m", "fmri_decode")


def timed(folder: Path, *arguments: object, n_cores: int = 1) -> tuple[float, float]:
    """Run Python on so many cores, with no cache but those in the ``folder``. Returns its CPU and wall seconds."""
    folder.mkdir(parents=True, exist_ok=True)
    cores = sorted(os.sched_getaffinity(0))[:n_cores]
    environment = os.environ | {"OMP_NUM_THREADS": str(n_cores), "XDG_STATE_HOME": str(folder / "state")}
    began = time.perf_counter()
    with (folder / "log.txt").open("a") as log:
        command = [sys.executable, *map(str, arguments)]
        process = subprocess.Popen(
            command, stdout=log, stderr=log, env=environment, preexec_fn=lambda: os.sched_setaffinity(0, cores)
        )
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit((folder / "log.txt").read_text()[-2000:])
    return usage.ru_utime + usage.ru_stime, time.perf_counter() - began


def report(what: str, ours: float, against: float, at_most: float) -> None:
    verdict = "met" if ours / against <= at_most else "MISSED"
    ratio = f"{ours / against:.2g}x as long (target {at_most:g}x: {verdict})"
    print(f"{what}: {ours:.3g} s against {against:.3g} s, {ratio}", flush=True)


def actions(folder: Path) -> None:
    if not ACTIONS.exists():
        return print(f"{ACTIONS} is absent: see stores.py.")
    run = (*CLI, "run", ACTIONS, "--folds", 5, "--out")
    script, _ = timed(folder / "one", PLAIN_SCRIPTS, "actions", ACTIONS)
    cpu, wall = timed(folder / "one", *run, folder / "one/out")
    report("run --folds 5 on the action videos, against ridge on MiniLM", cpu, script, 8)
    _, on_two = timed(folder / "two", *run, folder / "two/out", n_cores=2)
    report("the same on two cores, against one, by the clock", on_two, wall, round(1 / 1.7, 2))
    again, _ = timed(folder / "one", *run, folder / "one/again", "--seed", 1)
    print(f"the same with another seed, and so with the stimuli embedded: {again:.3g} s", flush=True)


def haxby(folder: Path) -> None:
    if not (data := os.environ.get("FMRI_DECODE_DATA")):
        return print("Haxby is absent: set FMRI_DECODE_DATA.")
    manifest, folder = Path(data, "haxby/runs.tsv"), folder / "haxby"
    script, _ = timed(folder, PLAIN_SCRIPTS, "haxby", manifest)
    ours, _ = timed(folder, *CLI, "run", manifest, "--lag", 0, "--folds", 3, "--out", folder / "out")
    report("run --folds 3 on Haxby, against nilearn's Decoder", ours, script, 1)


def commands(folder: Path) -> None:
    torch = min(timed(folder, "-c", "import torch")[0] for _ in range(3))
    for arguments in (["modules"], ["fit", "--help"], ["fit", "--config", "image-small", "--print_config"]):
        report(f"{' '.join(arguments)}, against `import torch`", timed(folder, *CLI, *arguments)[0], torch, 1)


def evaluating(folder: Path) -> None:
    seconds = []
    for n_tested in (300, 3000):
        own = folder / f"evaluate-{n_tested}"
        store = _captioned_trials(own, n_tested)
        timed(own, *CLI, "fit", "--config", "ridge", "--data.store", store, "--trainer.default_root_dir", own / "fit")
        timed(own, *CLI, "predict", "--ckpt_path", own / "fit", "--data.store", store, "--out", own / "decoded")
        metrics = ("--metrics", "identification", "captions", "ngrams")
        seconds.append(timed(own, *CLI, "evaluate", own / "decoded", "--store", store, *metrics)[0])
    report("evaluate, 3,000 test stimuli against 300", seconds[1], seconds[0], 10)


def _captioned_trials(folder: Path, n_tested: int, n_trained: int = 600, n_voxels: int = 500) -> Path:
    """Write trials of distinct sentences, whose voxels follow their words."""
    rng, n_trials = np.random.default_rng(0), n_trained + n_tested
    slots = [
        ["red", "green", "small", "old", "wet", "happy", "tall", "black"],
        ["dog", "cat", "man", "woman", "horse", "bird", "child", "robot"],
        ["runs", "sleeps", "eats", "jumps", "waits", "sings", "hides", "swims"],
        ["park", "kitchen", "street", "forest", "lake", "field", "shop", "garden"],
    ]
    words = np.array(np.unravel_index(rng.permutation(8**4)[:n_trials], (8,) * 4)).T
    patterns = rng.normal(size=(4, 8, n_voxels))
    scans = patterns[range(4), words].sum(axis=1) + 8 * rng.normal(size=(n_trials, n_voxels))
    with create_store(folder / "store.h5", {}, simulated=True) as writer:
        writer.add_subject("1", VoxelLayout((n_voxels,), np.arange(n_voxels)))
        writer.add_scans("1", scans.astype(np.float32))
        for row, chosen in enumerate(words):
            caption = "a {} {} {} in the {}".format(*(slot[word] for slot, word in zip(slots, chosen, strict=True)))
            split = "test" if row >= n_trained else "val" if row % 10 == 0 else "train"
            writer.stimuli.append(Stimulus(str(row), (caption,)))
            shots = (StoredShot(0, 0, 0, 1, row),)
            writer.recordings.append(Recording("1", str(row), split, row, 1, None, shots, (row,)))
    return folder / "store.h5"
