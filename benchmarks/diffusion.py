"""The generators on the phantom, with a tiny one that has learned it: python benchmarks/diffusion.py OUT

Does meaning survive SynMind*'s diffusion path, and what do a first picture and several samples add in `image`?
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import yaml
from common import cli, fit, scores
from phantom_generator import SIZE, train_generator

from fmri_decode.store import Store, VoxelLayout, create_store

NARROW = {
    "model": {
        "encoder": {"width": 128, "voxel_dropout": 0.3, "scan_noise": 0.5},
        "tasks": {"semantic": {"temperature": 0.05, "prior": {"depth": 2, "head_width": 8, "sampling_steps": 10}}},
        "renderer": {"steps": 20, "guidance": 2.0, "negative_prompt": "", "batch_size": 24},
        "learning_rate": 0.002,
    },
    "data": {"captions": None, "samples_per_epoch": 9600},
    "trainer": {"max_epochs": 5},
}


def copied(store: Store, path: Path, shuffled: bool = False, n_words: int | None = None) -> Path:
    """Copy the trials, with captions cut to ``n_words``. If ``shuffled``, each has another one's responses."""
    with create_store(path, {"shuffled": shuffled, "n_words": n_words}, simulated=True) as writer:
        writer.stimuli = [replace(s, captions=(" ".join(s.caption.split()[:n_words]),)) for s in store.stimuli]
        for index in range(len(store.picture_keys)):
            writer.add_picture(store.picture(index))
        for name, subject in store.subjects.items():
            writer.add_subject(name, VoxelLayout((subject.n_voxels,), np.arange(subject.n_voxels)))
            trials = list(store.recordings("test" if shuffled else None, "trials", name))
            # Stimuli were drawn independently, so moving on by a whole stimulus is a random pairing.
            step = sum(trial.name == trials[0].name for trial in trials) if shuffled else 0
            for trial, other in zip(trials, trials[step:] + trials[:step], strict=True):
                writer.recordings.append(
                    replace(trial, start=writer.add_scans(name, store.scans(name, other.start, 1)))
                )
    return path


def guided(store: Path, generator: Path, out: Path) -> None:
    """Fit the recipe `image` with the tiny generator, and give that more and more of the decoded evidence."""
    models = {"prompt": {"model": str(generator)}, "vae": {"model": str(generator), "size": SIZE}}
    overlay = {"targets": models, "renderer": NARROW["model"]["renderer"]}
    best = fit("image", store, out / "recipe", "--model", json.dumps(overlay))
    for start, n_samples in (("null", 1), ("null", 4), ("vae", 1), ("vae", 4)):
        options = ["--model.renderer.start", start, "--model.renderer.samples", n_samples]
        scores(best, store, out / f"start-{start}-samples-{n_samples}", *options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    out = parser.parse_args().out
    cli("prepare", "phantom", "--out", store := out / "phantom.h5", log=out / "log.txt")
    train_generator(Store(store), out / "generator")
    (out / "narrow.yaml").write_text(yaml.safe_dump(NARROW))
    options = ["--config", out / "narrow.yaml", "--model.targets.prompt.model", out / "generator"]
    best = fit("synmind-semantic", store, out / "run", *options)
    scores(best, store, out / "decoded")
    scores(best, copied(Store(store), out / "shuffled.h5", shuffled=True), out / "shuffled")
    guided(store, out / "generator", out)
    # The phantom's captions say nearly all that its pictures show. Like people's captions, these leave out where.
    vague = copied(Store(store), out / "vague/phantom.h5", n_words=3)
    train_generator(Store(vague), out / "vague/generator")
    guided(vague, out / "vague/generator", out / "vague")


if __name__ == "__main__":
    main()
