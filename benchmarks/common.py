"""Running `decode-cli` as a user would, and measuring it."""

import importlib.util
import json
import math
import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from statistics import median
from types import ModuleType, SimpleNamespace
from typing import Any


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


def example(name: str) -> ModuleType:
    """Import the script that writes the manifest of one of the tutorials."""
    spec = importlib.util.spec_from_file_location(
        name, Path(__file__).parents[1] / "examples" / name / "make_manifest.py"
    )
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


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


def race(what: str, plain: Callable[[], object], ours: Callable[[], object], target: float, repeats: int = 5) -> float:
    """Time the two in turn, after their caller has run each once. Prints the medians' ratio; returns our seconds."""
    slow, fast = map(median, zip(*([seconds_of(plain), seconds_of(ours)] for _ in range(repeats)), strict=True))
    report(what, slow, fast, target)
    return fast


def report(what: str, plain: float, ours: float, target: float) -> None:
    verdict = "met" if plain / ours >= target else "MISSED"
    print(
        f"{what}: plain {plain:.3g} s, ours {ours:.3g} s, {plain / ours:.3g}x (target {target:g}x: {verdict})",
        flush=True,
    )


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def stepper(model: Any) -> Callable[[Any], float]:
    """What Lightning does with a `MultiTask` for one batch, with clipping at 0.5. Returns the loss."""
    model.log = model.log_dict = lambda *_, **__: None
    model.trainer = SimpleNamespace(estimated_stepping_batches=math.inf, global_step=0)
    optimizer = model.configure_optimizers()["optimizer"]

    def step(batch: Any, precision: Any = nullcontext()) -> float:  # noqa: B008
        optimizer.zero_grad()
        with precision:
            loss = model.training_step(batch)
        loss.backward()
        optimizer.clip(0.5)
        optimizer.step()
        return loss.item()

    return step
