"""Does the boundary predictor help GLFA and MindVideo? Narrow versions of both on the phantom, three seeds each.

They are trained by their contrastive stage, on two-shot synthetic clips, and read out as the caption of the nearest
training picture. Usage: python benchmarks/baselines.py OUT
"""

import argparse
import json
from pathlib import Path

import numpy as np
import yaml
from common import cli, fit

from fmri_decode.store import Store

SIZES = {"width": 64, "depth": 1, "heads": 2, "out_tokens": 16, "out_width": 64, "checkpointing": False, "dropout": 0.1}
METHODS = {
    "glfa": ("stages/glfa-1", {"side": 32, "patch": 8, "lay_out_voxels": True}),
    "mindvideo": ("stages/mindvideo-2", {"patch": 64}),
}
NARROW = {
    "model": {
        "targets": {"text": {"name": "text"}, "image": None},
        "tasks": {"align": {"targets": ["text"], "dropout": 0.0}},
        "learning_rate": 0.002,
        "schedule": "cosine",
        "warmup": 0.05,
    },
    "data": {"clip": 5, "synthesis": {"share": 1, "n_test": 300}, "batch_size": 32, "samples_per_epoch": 6400},
    "trainer": {"max_steps": 600},
}
SCORES = ("caption_accuracy", "caption_similarity", "segmentation_ari")


def scores(checkpoint: Path, store: Path, out: Path) -> dict:
    log = out.parent / "log.txt"
    cli("predict", "--ckpt_path", checkpoint, "--data.store", store, "--out", out, log=log)
    captions = {stimulus.name: stimulus.caption for stimulus in Store(store).stimuli}
    lines = list(map(json.loads, (out / "predictions.jsonl").read_text().splitlines()))
    for shot in (shot for line in lines for shot in line["shots"]):
        shot["caption"] = captions[shot["retrieved"]]
    (out / "predictions.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    cli("evaluate", out, "--store", store, "--metrics", "shots", "captions", log=log)
    return json.loads((out / "metrics.json").read_text())["overall"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--methods", nargs="+", default=list(METHODS))
    options = parser.parse_args()
    out, store = options.out, options.out / "phantom.h5"
    cli("prepare", "phantom", "--subjects", 1, "--runs", 80, "--pictures", 3, "--out", store, log=out / "log.txt")
    (out / "narrow.yaml").write_text(yaml.safe_dump(NARROW))
    for method in options.methods:
        stage, own = METHODS[method]
        narrow = ["--config", stage, "--config", out / "narrow.yaml", "--model.encoder", json.dumps(SIZES | own)]
        for preset, extra in {method: [], f"{method}-sbp": ["--model.tasks.boundary.segmenter.hidden", 64]}.items():
            found = []
            for seed in range(3):
                best = fit(preset, store, out / f"{preset}-{seed}", *narrow, *extra, "--seed_everything", seed)
                found.append(scores(best, store, out / f"{preset}-{seed}-decoded"))
            for name in SCORES:
                values, floor = [own[name]["value"] for own in found], found[0][name]["floor"]
                print(
                    f"{preset} {name}: {np.mean(values):.3f} +- {np.std(values, ddof=1):.3f} ({floor:.3f})", flush=True
                )


if __name__ == "__main__":
    main()
