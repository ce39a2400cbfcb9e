"""Reading and starting up, each beside a plain version."""

import functools
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from common import race, seconds_of, stepper
from speed_steps import NSD_VOXELS

from fmri_decode.configs import read_config
from fmri_decode.datamodules.store_data import StoreDataModule
from fmri_decode.lightning_modules.multitask import MultiTask
from fmri_decode.store import Recording, Stimulus, Store, StoredShot, VoxelLayout, create_store

N_TRIALS, BATCH_SIZE = 30_000, 48
EPOCH = """
import re, sys, time
from lightning import Callback, Trainer
from fmri_decode.datamodules.store_data import StoreDataModule
from fmri_decode.lightning_modules.multitask import MultiTask

class Meter(Callback):
    def on_train_epoch_start(self, *_):
        self.start = time.perf_counter()
    def on_train_epoch_end(self, *_):
        own = re.search(r"RssAnon:\\s*(\\d+)", open("/proc/self/status").read())[1]
        print(time.perf_counter() - self.start, int(own) * 1024 / 1e9)

quiet = dict(logger=False, enable_checkpointing=False, enable_progress_bar=False, enable_model_summary=False)
data = StoreDataModule(sys.argv[1], average_repeats=False, batch_size=48)
Trainer(max_epochs=1, callbacks=[Meter()], **quiet).fit(MultiTask(tasks={"labels": {}}), data)
"""


@functools.cache
def nsd_sized(folder: Path, n_trials: int = N_TRIALS) -> Path:
    """One subject's trials: three repeats of each stimulus, in scan sessions of 750."""
    rng, path = np.random.default_rng(0), folder / f"{n_trials}.h5"
    with create_store(path, {}, simulated=True) as writer:
        writer.add_subject("1", VoxelLayout((NSD_VOXELS,), np.arange(NSD_VOXELS)))
        for _ in range(n_trials // 750):
            writer.add_scans("1", rng.standard_normal((750, NSD_VOXELS), np.float32))
        writer.stimuli += [Stimulus(str(i), (f"picture {i}",), labels=(str(i % 80),)) for i in range(n_trials // 3)]
        for row, index in enumerate(rng.permutation(n_trials) // 3):
            split, shots = {0: "test", 1: "val"}.get(index % 20, "train"), (StoredShot(0, 0, 0, 1, int(index)),)
            writer.recordings.append(Recording("1", str(index), split, row, 1, None, shots, (row,), str(row // 750)))
    return path


def store_reads(folder: Path) -> None:
    store, rng = Store(nsd_sized(folder)), np.random.default_rng(0)
    mapped = np.lib.format.open_memmap(folder / "rows.npy", "w+", np.float32, (N_TRIALS, NSD_VOXELS))
    for start in range(0, N_TRIALS, 750):
        mapped[start : start + 750] = Store(store.path).scans("1", start, 750)
    mapped.flush()
    mapped, batches = np.load(folder / "rows.npy", mmap_mode="r"), rng.permutation(N_TRIALS).reshape(-1, BATCH_SIZE)

    def plain() -> None:
        for rows in batches:
            mapped[rows]

    def ours() -> None:
        for rows in batches:
            store.gather("1", rows)

    np.testing.assert_array_equal(store.gather("1", batches[0]), mapped[batches[0]])
    print(f"an epoch of random batches: a memmap {seconds_of(plain):.2f} s, ours {seconds_of(ours):.2f} s", flush=True)

    data = StoreDataModule(str(store.path), average_repeats=False, batch_size=BATCH_SIZE)
    model = MultiTask(encoder=read_config("synmind-semantic")["model"]["encoder"], tasks={"labels": {}})
    model.build(data.info())
    step, loader, waiting, start = stepper(model), iter(data.train_dataloader()), 0.0, time.perf_counter()
    for _ in range(20):
        asked, batch = time.perf_counter(), next(loader)
        waiting += time.perf_counter() - asked
        step(batch)
    share = waiting / (time.perf_counter() - start)
    print(f"waiting for a batch: {waiting / 20 * 1e3:.1f} ms, {share:.1%} of a step of SynMind's first layer")


def scaling(folder: Path) -> None:
    found = []
    for n_trials in (N_TRIALS // 10, N_TRIALS):
        path = nsd_sized(folder) if n_trials == N_TRIALS else nsd_sized(folder, n_trials)
        printed = subprocess.run([sys.executable, "-c", EPOCH, path], capture_output=True, text=True, check=True).stdout
        found.append([float(word) for word in printed.split()[-2:]])
    (short, small), (long, large) = found
    print(f"10x the trials: epoch {long / short:.1f}x ({long:.1f} s); own memory {small:.2f} to {large:.2f} GB")


def start_up(folder: Path) -> None:
    def command(*arguments: object) -> functools.partial:
        return functools.partial(
            subprocess.run, [sys.executable, *map(str, arguments)], check=True, capture_output=True
        )

    for arguments in (["--help"], ["inspect", nsd_sized(folder)]):
        race(
            f"decode-cli {arguments[0]}",
            command("-c", "import lightning"),
            command("-m", "fmri_decode", *arguments),
            5,
            3,
        )
