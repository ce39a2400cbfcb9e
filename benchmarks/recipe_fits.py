"""The stores and fits of recipes.py. Whatever is there already is kept, so that they can be made bit by bit."""

import json
import time
from dataclasses import dataclass
from pathlib import Path

import haxby
from common import cli

SEEDS = range(3)


@dataclass(frozen=True)
class Case:
    """``store`` is fitted on, and ``test`` decoded."""

    data: str
    kind: str
    seed: int
    folder: Path
    store: Path
    test: Path


def prepared(store: Path, *source: object) -> Path:
    if not store.exists():
        cli("prepare", *source, "--out", store, log=store.parent / "log.txt")
    return store


def cases(data: Path, out: Path) -> list[Case]:
    """Each seed is also another simulated world, and has all three folds of Haxby."""
    found = []
    for turn in range(3):
        for seed in SEEDS:
            folder = out / f"haxby-{(fold := (seed + turn) % 3)}"
            manifest = haxby.fold_manifest(data / "haxby/runs.tsv", fold, folder)
            if not (cropped := folder / "cropped/store.h5").exists():
                haxby.cropped_store(manifest, cropped.parent)
            found.append(
                Case(
                    "Haxby", "runs", seed, folder, prepared(folder / "store.h5", "runs", manifest, "--lag", 0), cropped
                )
            )
            if turn == 0:
                store = prepared(out / f"phantom-{seed}/store.h5", "phantom", "--seed", seed)
                found += [Case("phantom", kind, seed, store.parent, store, store) for kind in ("runs", "trials")]
                store = prepared(out / "miyawaki/store.h5", "trials", data / "miyawaki/trials.tsv")
                found.append(Case("Miyawaki", "trials", seed, store.parent, store, store))
    return found


def fitted(case: Case, preset: str) -> Path:
    """The run's folder. Each fit has a cache of its own, so that it pays for its own targets."""
    run = case.folder / f"{preset}-{case.kind}-{case.seed}"
    if not (run / "cost.json").exists():
        options = [
            "--data.prefer",
            case.kind,
            "--seed_everything",
            case.seed,
            "--data.cache_dir",
            run / "cache",
            "--overwrite",
        ]
        started = time.time()
        seconds, peak = cli(
            "fit",
            "--config",
            preset,
            "--data.store",
            case.store,
            "--trainer.default_root_dir",
            run,
            *options,
            log=run / "log.txt",
        )
        (run / "cost.json").write_text(json.dumps({"started": started, "seconds": seconds, "peak_gb": peak}))
    return run
