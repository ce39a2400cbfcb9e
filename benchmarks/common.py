"""Running `decode-cli` as a user would, and measuring it."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path


def cli(*arguments: object, log: Path) -> tuple[float, float]:
    """Run a command with its output added to ``log``. Returns its seconds and its peak resident GB (on Linux)."""
    start = time.perf_counter()
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("a") as file:
        command = [sys.executable, "-m", "fmri_decode", *map(str, arguments)]
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=file, stderr=file).pid, 0)
    if status:
        sys.exit(f"decode-cli {arguments[0]} failed: see {log}")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9


def fit(preset: str, store: Path, run: Path, *options: object) -> Path:
    """Fit, print the cost, and return the best checkpoint."""
    arguments = ["--config", preset, "--data.store", store, "--trainer.default_root_dir", run, *options]
    seconds, peak = cli("fit", *arguments, log=run.parent / "log.txt")
    best = run / "checkpoints" / "best.ckpt"
    print(f"{run.name}: fit {seconds:.0f} s, peak {peak:.1f} GB, checkpoint {best.stat().st_size / 1e6:.0f} MB")
    return best


def scores(checkpoint: Path, store: Path, out: Path, *options: object) -> dict:
    """Predict, evaluate, print the overall scores with their floors, and return metrics.json."""
    log = out.parent / "log.txt"
    cli("predict", "--ckpt_path", checkpoint, "--data.store", store, "--out", out, *options, log=log)
    cli("evaluate", out, "--store", store, "--metrics", "shots", "captions", "pixels", log=log)
    results = json.loads((out / "metrics.json").read_text())
    listed = (f"{name} {s['value']:.2f} ({s['floor']:.2f})" for name, s in results["overall"].items())
    print(f"{out.name}: {', '.join(listed)}", flush=True)
    return results
