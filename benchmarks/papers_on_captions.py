"""Do the papers' methods learn people's captions with real weights? python benchmarks/papers_on_captions.py DATA OUT

It fits MindShot's captioner and a narrow SynMind semantic branch on subject sim-1 of DATA/coco-sim, whose voxels are
simulated, and scores each on the 500 test pictures. Fits that are in OUT already are kept.
"""

import argparse
import json
import os
from pathlib import Path

import coco_sim
import numpy as np
import torch
import yaml
from common import cli
from torch import Tensor
from writer import Study

from fmri_decode import registry
from fmri_decode.datamodules.store_data import StoreDataModule
from fmri_decode.models.onednn import linear
from fmri_decode.store import Split

CLIP_TOKENS = {
    "name": "open_clip_text",
    "model": "timm/vit_large_patch14_clip_224.openai",
    "output": "tokens",
    "padding": "end",
}
NARROW_PRIOR = {"depth": 1, "heads": 4, "head_width": 32, "ratio": 1, "sampling_steps": 5, "residual": True}
NARROW = {
    "model": {
        "encoder": {"width": 128},
        "targets": {"prompt": CLIP_TOKENS},
        "tasks": {"semantic": {"depth": 1, "centred": True, "temperature": 0.03, "prior": NARROW_PRIOR}},
        "renderer": {"name": "none"},
        "learning_rate": 0.002,
        "warmup": 0.05,
    },
    "data": {"captions": None, "max_val_shots": 128},
    "trainer": {"max_epochs": 5},
}
PENALTIES = (3e2, 1e3, 3e3, 1e4, 3e4)


def prepared(source: Path, out: Path, n_captions: str) -> Path:
    """Import the subject's trials, with `one` caption for each picture or all `three`."""
    captions = source / "captions.json" if n_captions == "three" else None
    return coco_sim.prepared(coco_sim.trials(source), out / f"{n_captions}.h5", captions)


def fitted(preset: str, store: Path, run: Path, *options: object) -> Path:
    """Fit unless ``run`` has a checkpoint, and print the cost, which includes any targets not yet cached."""
    if not (run / "checkpoints" / "best.ckpt").exists():
        arguments = ["--config", preset, "--data.store", store, "--trainer.default_root_dir", run, *options]
        before = os.times()
        seconds, peak = cli("fit", *arguments, log=run.parent / "log.txt")
        after = os.times()
        cpu = after.children_user + after.children_system - before.children_user - before.children_system
        print(f"{run.name}: fit {seconds / 60:.1f} min, CPU {cpu / 60:.1f} min, peak {peak:.1f} GB", flush=True)
    return run


def predicted(run: Path, store: Path, out: Path, *options: object) -> list[dict]:
    """Decode the test split into ``out``, and return the lines of predictions.jsonl."""
    arguments = ["--ckpt_path", run, "--data.store", store, "--out", out, "--model.renderer", "none", *options]
    cli("predict", *arguments, "--overwrite", log=run.parent / "log.txt")
    return [json.loads(line) for line in (out / "predictions.jsonl").read_text().splitlines()]


def captioner(source: Path, out: Path, name: str, *options: object) -> None:
    """Train `mindshot-small` on three captions a picture, and score what it writes against three references."""
    run = fitted("mindshot-small", prepared(source, out, "three"), out / name, *options)
    Study(source, out, tuning=False).score(name, run)


def voxels_and_tokens(data: StoreDataModule, split: Split) -> tuple[list[str], Tensor, Tensor]:
    """Give a split's names, its (n, n_voxels) responses with repeats averaged, and its (n, 77 x 768) tokens."""
    batches = list(data.whole(split, coco_sim.SUBJECT))
    return (
        [name for batch in batches for name in batch.names],
        torch.cat([scans for batch in batches for scans in batch.scans]),
        torch.cat([batch.labels.targets["prompt"].values.flatten(1) for batch in batches if batch.labels]),
    )


def retrieval(decoded: Tensor, true: Tensor) -> dict[str, float]:
    """Score finding each row of ``true`` among them all by cosine. Both are (n, n_values) about the training mean."""
    cosines = linear(torch.nn.functional.normalize(decoded), torch.nn.functional.normalize(true))
    n_ahead = (cosines > cosines.diagonal()[:, None]).sum(dim=1).float()
    scores = {
        "top-1": (n_ahead < 1).float().mean(),
        "top-5": (n_ahead < 5).float().mean(),
        "two-way": 1 - n_ahead.mean() / (len(true) - 1),
        "cosine": cosines.diagonal().mean(),
        "variance over the truth's": decoded.square().mean() / true.square().mean(),
    }
    return {name: round(score.item(), 3) for name, score in scores.items()}


def ridge(data: StoreDataModule, test_voxels: Tensor) -> tuple[Tensor, Tensor]:
    """Give the training mean and ridge's deviations from it, with the penalty that retrieves best in validation."""
    (_, voxels, tokens), (_, val_voxels, val_tokens) = (voxels_and_tokens(data, split) for split in ("train", "val"))
    mean = tokens.mean(dim=0)
    gram, covariance = voxels.T @ voxels, linear(tokens.sub_(mean).T, voxels.T)

    def regressed(new_voxels: Tensor, penalty: float) -> Tensor:
        return linear(torch.linalg.solve(gram + penalty * torch.eye(len(gram)), new_voxels.T).T, covariance)

    best = max(PENALTIES, key=lambda penalty: retrieval(regressed(val_voxels, penalty), val_tokens - mean)["top-1"])
    return mean, regressed(test_voxels, best)


def semantic_branch(source: Path, out: Path, name: str, *options: object) -> None:
    """Train a narrow `synmind-semantic` on one caption a picture, and compare its two outputs with ridge's."""
    store, overlay = prepared(source, out, "one"), out / "narrow.yaml"
    overlay.write_text(yaml.safe_dump(NARROW))
    run = fitted("synmind-semantic", store, out / name, "--config", overlay, *options)
    data = StoreDataModule(str(store))
    for stage in ("fit", "test"):
        data.load_targets({"prompt": registry.build("embedder", CLIP_TOKENS)}, stage)
    names, voxels, tokens = voxels_and_tokens(data, "test")
    mean, regressed = ridge(data, voxels)
    print(f"ridge: {retrieval(regressed, tokens - mean)}")
    for output in ("regressed", "sampled"):
        decoded = out / f"{name}-{output}"
        lines = predicted(run, store, decoded, "--model.tasks.semantic.output", output)
        files = {line["stimulus"]: decoded / line["embeddings"] for line in lines}
        values = torch.from_numpy(np.stack([np.load(files[stimulus])["0/prompt"] for stimulus in names]))
        print(f"{name}, {output}: {retrieval(values.flatten(1) - mean, tokens - mean)}", flush=True)


PARTS = {
    "mindshot": (captioner,),
    "mindshot-input": (captioner, "--model.tasks.caption.every_layer", "false", "--model.tasks.caption.hidden", 512),
    "synmind": (semantic_branch,),
    "synmind-plain-prior": (semantic_branch, "--model.tasks.semantic.prior.residual", "false"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=["mindshot", "synmind"])
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    for name in arguments.parts:
        part, *options = PARTS[name]
        part(arguments.data / "coco-sim", arguments.out, name, *options)


if __name__ == "__main__":
    main()
