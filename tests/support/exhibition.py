"""Simulated people who see many different pictures, each once, and whose voxels follow one embedding of them."""

import itertools
import json

import cinema
import lab
import numpy as np
from commands import cli
from PIL import Image
from scipy.stats import zscore

from fmri_decode import registry

N_TRAINING, N_TEST, N_VOXELS, SIDE = 100, 20, 120, 32
SENTENCES = [f"{' '.join(words).capitalize()}." for words in itertools.product(*cinema.WORDS)]
CAPTIONS = np.random.default_rng(1).permutation(SENTENCES)[: N_TRAINING + N_TEST].tolist()


def targets(tiny, painters):
    """Tiny stand-ins for all the feature spaces of the recipes."""
    image = {"model": tiny.image, "size": 28, "grid": 2}
    return {
        "text": {"model": tiny.text},
        "clip_text": {"model": painters.vit},
        "image": image,
        "layout": image | {"layer": 1},
        "clip_image": {"model": painters.vit},
        "pixels": {"size": 16},
    }


def write_config(folder, tiny, painters):
    (path := folder / "spaces.yaml").write_text(json.dumps({"model": {"targets": targets(tiny, painters)}}))
    return path


def pictures():
    """Each is fine noise, of which 16 by 16 pixels keep little, about one of a few colours."""
    rng = np.random.default_rng(0)
    colours = rng.uniform(70, 185, (N_TRAINING + N_TEST, 1, 1, 3))
    return [Image.fromarray((c + rng.uniform(-70, 70, (SIDE, SIDE, 3))).astype(np.uint8)) for c in colours]


def responses(embedder, subjects, is_alike=True, noise=1.0):
    """Each subject's (n_pictures, n_voxels). Subjects who are alike share how their voxels mix the embedding."""
    embedder, rng = registry.build("embedder", embedder), np.random.default_rng(2)
    features = embedder.embed(CAPTIONS if embedder.modality == "text" else pictures()).reshape(len(CAPTIONS), -1)
    common, betas = rng.normal(size=(features.shape[1], N_VOXELS)), {}
    for subject in subjects:
        signal = zscore(features @ (common if is_alike else rng.normal(size=common.shape)))
        betas[subject] = signal + noise * rng.normal(size=signal.shape) + 5 * rng.normal(size=N_VOXELS)
    return betas


def prepare(folder, betas, untrained=()):
    """Write the store. The last pictures are the test, which is all that ``untrained`` subjects have."""
    (folder / "pictures").mkdir(parents=True)
    for number, picture in enumerate(pictures()):
        picture.save(folder / f"pictures/{number}.png")
    rows = []
    for subject, values in betas.items():
        np.save(folder / f"{subject}.npy", values)
        rows += [
            {"subject": subject, "betas": f"{subject}.npy", "row": row, "stimulus": row, "caption": caption}
            | {"image": f"pictures/{row}.png", "split": "train" if row < N_TRAINING else "test"}
            for row, caption in enumerate(CAPTIONS)
            if row >= N_TRAINING or subject not in untrained
        ]
    cli("prepare", "trials", lab.write_table(folder / "trials.tsv", rows), "--out", folder / "store.h5")
    return folder / "store.h5"
