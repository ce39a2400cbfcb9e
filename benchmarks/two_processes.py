"""Time the steps of two CPU processes, under DDP and sharded: python benchmarks/two_processes.py [CHECKOUT ...]

Each CHECKOUT is a folder that holds another version of the package, to compare with this one. The model is SynMind's
visual branch on the phantom, 4,096 wide, which has no frozen model to download.
"""

import itertools
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml
from common import cli
from lightning import Callback

N_STEPS, N_WARM_UP = 25, 5
CONFIG = {
    "model": {
        "encoder": {"name": "mlp", "width": 4096},
        "targets": {"pixels": {}},
        "tasks": {"visual": {"latent": "pixels", "depth": 4, "channels": []}},
        "renderer": "none",
    },
    "data": {"prefer": "trials", "batch_size": 48, "samples_per_epoch": 48 * (N_STEPS + 1)},
    "trainer": {
        "accelerator": "cpu",
        "gradient_clip_val": 0.5,
        "max_epochs": 1,
        "callbacks": [{"class_path": "two_processes.StepTimer"}],
    },
}


class StepTimer(Callback):
    """Prints the median seconds from one step's start to the next, and the peak memory before any checkpoint."""

    def __init__(self) -> None:
        self.starts: list[float] = []

    def on_train_batch_start(self, trainer, pl_module, *_) -> None:
        self.starts.append(time.perf_counter())
        if len(self.starts) == N_STEPS + 1 and trainer.is_global_zero:
            starts = self.starts[N_WARM_UP:]
            seconds = statistics.median(after - before for before, after in itertools.pairwise(starts))
            weights = sum(parameter.numel() for parameter in pl_module.parameters())
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
            print(f"\nTIMED {seconds:.2f} s a step, peak {peak:.2f} GB a process, {weights / 1e6:.0f} M weights")


def timed(checkout: Path, folder: Path, *options: str) -> str:
    paths = os.pathsep.join(map(str, (checkout, Path(__file__).resolve().parent)))
    fit = ["fit", "--config", folder / "config.yaml", *options, "--data.store", folder / "store.h5"]
    command = [sys.executable, "-m", "fmri_decode", *fit, "--trainer.default_root_dir", folder / "run", "--overwrite"]
    env = os.environ | {"PYTHONPATH": paths, "OMP_NUM_THREADS": "1"}
    done = subprocess.run(command, cwd=checkout, env=env, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout.partition("TIMED ")[2].splitlines()[0]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        (scratch / "config.yaml").write_text(yaml.safe_dump(CONFIG))
        cli("prepare", "phantom", "--out", scratch / "store.h5", "--runs", 4, log=scratch / "log.txt")
        here, two = Path(__file__).resolve().parents[1], ["--trainer.devices", "2"]
        print(f"One process: {timed(here, scratch)}", flush=True)
        for version in (here, *(Path(path).resolve() for path in sys.argv[1:])):
            for engine, options in (("two processes", two), ("sharded", ["--config", "cluster/sharded", *two])):
                print(f"{version.name}, {engine}: {timed(version, scratch, *options)}", flush=True)
