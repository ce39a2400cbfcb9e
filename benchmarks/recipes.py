"""Our recipes beside the papers' presets and ridge: python benchmarks/recipes.py DATA OUT

It takes about two hours on one core, nearly all for `mindshot-small`, and keeps what is done. `--fitted_only` reports
on the paper presets' fits that are there.
"""

import argparse
import contextlib
import io
import json
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from recipe_baselines import a_tenth, ridge_hmm
from recipe_fits import Case, cases, fitted, prepared
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from fmri_decode.checkpoints.checkpoint import Checkpoint
from fmri_decode.cli import main as decode_cli
from fmri_decode.datamodules.controls import with_shuffled_scans
from fmri_decode.datamodules.store_data import StoreDataModule
from fmri_decode.evaluation.results import score_folder
from fmri_decode.lightning_modules.multitask import MultiTask
from fmri_decode.lightning_modules.starts import Restored
from fmri_decode.store import Store

PRESETS = {"runs": ("video-small", "mindshot-small"), "trials": ("image-small", "synmind-small")}
SCORES = ("rank_accuracy", "caption_accuracy", "caption_similarity", "boundary_f1", "pixcorr")
PAPER_VALIDATION = {"runs": ("boundary/f1", "caption/word_f1"), "trials": ("visual/pixels_cosine",)}


def run(*arguments: object) -> str:
    with contextlib.redirect_stdout(printed := io.StringIO()), contextlib.redirect_stderr(printed):
        assert not decode_cli(list(map(str, arguments))), printed.getvalue()
    return printed.getvalue()


def predicted(fit: Path, case: Case) -> Path:
    if not (fit / "out/predictions.jsonl").exists():
        no_video = ["--model.renderer", "none"] * (case.kind == "runs")
        run("predict", "--ckpt_path", fit, "--data.store", case.test, "--out", fit / "out", *no_video)
    return fit / "out"


def scored(folder: Path, case: Case) -> dict[str, float]:
    found = score_folder(folder, Store(case.test), ["identification", "shots", "captions", "pixels"])
    overall, training = found.results["overall"], Store(case.store)
    row = {name: overall[name]["value"] for name in SCORES if name in overall}
    row |= {f"floor of {name}": overall[name]["floor"] for name in SCORES if name in overall}
    seen = {training.caption(stimulus) for stimulus in training.shown("train", case.kind)}
    unseen = [shot for match in found.matches for shot in match.pair.shots if shot.references[0] not in seen]
    if unseen and case.data == "phantom":
        row["unseen captions right"] = np.mean([shot.caption == shot.references[0] for shot in unseen])
    for group in found.results["by_confidence"]:
        if group["group"] == "supported":
            row["supported"] = group["n"] / sum(len(match.pair.shots) for match in found.matches)
        elif "third" in group["group"]:
            row[group["group"]] = group["captions_right" if case.kind == "runs" else "pixcorr"]
    return row


def decoy_auc(fit: Path, case: Case) -> float:
    if not (path := fit / "test.txt").exists():
        path.write_text(run("test", "--ckpt_path", fit, "--data.store", case.store, "--metrics", "shots"))
    return float(re.search(r"change_decoy_auc\W+([\d.]+)", path.read_text())[1])


def unsupported(fit: Path, case: Case) -> dict[str, float]:
    """The share of outputs so marked, over ten draws of each kind of spoilt test scans."""
    checkpoint, data = Checkpoint.read(fit), StoreDataModule(str(case.test))
    model = MultiTask(**checkpoint.config["model"])
    model.begin(Restored(checkpoint), data)
    torch.manual_seed(0)
    samples, marks = data.held_out("test"), defaultdict(list)
    spoilers = {"noise": torch.randn_like, "mixed voxels": lambda scans: scans[:, torch.randperm(scans.shape[1])]}
    batches = {
        name: [replace(b, scans=list(map(spoil, b.scans))) for b in [*data.in_order(samples)] * 10]
        for name, spoil in spoilers.items()
    }
    if case.kind == "runs":
        batches["shuffled scans"] = list(data.in_order(with_shuffled_scans(samples)))
    for name, own in batches.items():
        marks[name] = [
            not shot.notes["supported"] for b in own for sample in model.predict_step(b) for shot in sample.shots
        ]
    return {f"unsupported on {name}": np.mean(own) for name, own in marks.items()}


def validations(fit: Path, names) -> list[tuple[float, float]]:
    """(seconds since the command started, mean of these scores) at each validation."""
    events, started = (
        EventAccumulator(str(max((fit / "logs").iterdir()))).Reload(),
        json.loads((fit / "cost.json").read_text())["started"],
    )
    each = zip(*(events.Scalars(f"val/{name}") for name in names), strict=True)
    return [(own[0].wall_time - started, np.mean([event.value for event in own])) for own in each]


def adapted(case: Case, preset: str, parent: Path) -> dict[str, dict[str, float]]:
    if not (tenth := case.folder / "tenth.h5").exists():
        source = prepared(case.folder / "three.h5", "phantom", "--seed", case.seed, "--subjects", 3)
        a_tenth(Store(source), "phantom-3", tenth)
    rows, new = {}, replace(case, store=tenth, test=tenth)
    for name, start in {"alone": ["fit", "--config", preset], "adapted": ["adapt", "--ckpt_path", parent]}.items():
        if not ((fit := case.folder / f"{name}-{case.kind}") / "checkpoints/best.ckpt").exists():
            run(*start, "--data.store", tenth, "--trainer.default_root_dir", fit)
        rows[f"{preset}, a tenth, {name}"] = {k: v for k, v in scored(predicted(fit, new), new).items() if k in SCORES}
    return rows


def rows_of(case: Case, fitted_only: bool) -> dict[str, dict[str, float]]:
    """Closed-form fits draw nothing at random, so on real data one stands for all three seeds."""
    (ours, paper), rows, fits = PRESETS[case.kind], {}, {}
    is_there = (case.folder / f"{paper}-{case.kind}-{case.seed}/cost.json").exists()
    for preset in (ours, "ridge", *[paper] * (is_there or not fitted_only)):
        fits[preset] = fit = fitted(
            case if preset == paper else replace(case, seed=0 if case.data != "phantom" else case.seed), preset
        )
        if not (kept := fit / "row.json").exists():
            row = scored(predicted(fit, case), case) | json.loads((fit / "cost.json").read_text())
            row |= {"decoy AUC": decoy_auc(fit, case)} if case.data == "Haxby" and preset != "ridge" else {}
            kept.write_text(json.dumps(row | (unsupported(fit, case) if preset == ours else {}) | {"started": 0}))
        rows[preset] = json.loads(kept.read_text())
    if paper in fits:
        when, best = max(validations(fits[paper], PAPER_VALIDATION[case.kind]), key=lambda v: v[1])
        rows[paper] |= {"best validation": best, "seconds to it": when}
    if case.kind == "runs":
        if not (kept := case.folder / "hmm.json").exists():
            kept.write_text(
                json.dumps(scored(ridge_hmm(Store(case.store), Store(case.test), case.folder / "hmm"), case))
            )
        rows["ridge + HMM"] = json.loads(kept.read_text())
    return rows | (adapted(case, ours, fits[ours]) if case.data == "phantom" else {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--fitted_only", action="store_true")
    options, found = parser.parse_args(), defaultdict(lambda: defaultdict(list))
    for case in cases(options.data, options.out):
        for method, row in rows_of(case, options.fitted_only).items():
            for name, value in row.items():
                found[case.data, case.kind, method][name].append(value)
    for key, columns in sorted(found.items()):
        listed = [f"{name} {np.mean(v):.3f} ± {np.std(v):.3f}" for name, v in columns.items() if name != "started"]
        print(f"{', '.join(key)} ({len(columns['caption_accuracy'])} fits)\n    {'; '.join(listed)}")


if __name__ == "__main__":
    main()
