"""The recipe's written captions: python benchmarks/writer.py DATA OUT [--parts one three ...] [--tuning]

It fits `image-small` on DATA/coco-sim, and scores against each picture's three references. With --tuning, the
validation pictures are scored in place of the test's. Fits that are in OUT already are kept.
"""

import argparse
import json
import random
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import coco_sim
import numpy as np
from common import cli, fit

from fmri_decode import registry
from fmri_decode.io.text import content_words, words
from fmri_decode.predictions import read_predictions
from fmri_decode.store import Store

JUDGE = "sentence-transformers/all-MiniLM-L12-v2"
N_FEW_PICTURES = 1000
ADDED_NOISE = (2, 4)


@dataclass
class Study:
    source: Path
    out: Path
    tuning: bool

    @property
    def captions(self) -> Path:
        return self.source / "captions.json"

    def trials(self, subject: str = coco_sim.SUBJECT) -> list[dict]:
        return coco_sim.trials(self.source, subject, self.tuning)

    def store(self, n_captions: str) -> Path:
        captions = self.captions if n_captions == "three" else None
        return coco_sim.prepared(self.trials(), self.out / f"{n_captions}.h5", captions)

    def fitted(self, name: str, store: Path, *options: object, preset: str = "image-small") -> Path:
        if not (self.out / name / "checkpoints" / "best.ckpt").exists():
            fit(preset, store, self.out / name, *options)
        return self.out / name

    def score(self, name: str, run: Path, *options: object, store: Path | None = None) -> Path:
        """Decode and print the scores. A sentence is new if no training picture has it among its three captions."""
        store, decoded, log = store or self.store("three"), self.out / f"{name}-decoded", self.out / "log.txt"
        if not (decoded / "metrics.json").exists():
            arguments = ["--ckpt_path", run, "--data.store", store, "--out", decoded, "--model.renderer", "none"]
            cli("predict", *arguments, *options, "--overwrite", log=log)
            cli("evaluate", decoded, "--store", store, "--metrics", "ngrams", "chair", log=log)
        results, lines = json.loads((decoded / "metrics.json").read_text()), read_predictions(decoded)
        references, opened = json.loads(self.captions.read_text()), Store(store)
        seen = {words(caption) for index in opened.shown("train") for caption in references[opened.stimuli[index].name]}
        written, true = [line.caption for line in lines], [references[line.stimulus] for line in lines]
        cider, chair = results["overall"]["cider"], results["overall"]["chair_i"]
        print(
            f"{name}: CIDEr {cider['value']:.1f} {np.round(cider['interval'], 1)} (floor {cider['floor']:.1f}); "
            f"CHAIR {chair['value']:.3f}; two-way {two_way(written, true, 1):.3f} against the first reference, "
            f"{two_way(written, true, 3):.3f} against the three; "
            f"new {np.mean([words(caption) not in seen for caption in written]):.0%}; "
            f"content words {np.mean([len(content_words(caption)) for caption in written]):.2f}, "
            f"{len({word for caption in written for word in content_words(caption)})} different; "
            f"supported outputs {np.mean([bool(line.supported) for line in lines]):.0%}; "
            + "; ".join(
                f"{row['n']} {row['group']} words, {row['right']:.0%} right"
                for row in results.get("by_word_support") or []
            ),
            flush=True,
        )
        return decoded


@cache
def judge() -> object:
    return registry.build("embedder", {"name": "text", "model": JUDGE})


def two_way(written: list[str], references: list[list[str]], n_references: int) -> float:
    """Give the share of other pictures that a caption's own beats, by the cosine with the references' mean."""

    def unit(vectors: np.ndarray) -> np.ndarray:
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    true = sum(embedded(tuple(captions[number] for captions in references)) for number in range(n_references))
    cosines = unit(embedded(tuple(written))) @ unit(true).T
    return float((cosines < cosines.diagonal()[:, None]).sum(axis=1).mean() / (len(written) - 1))


@cache
def embedded(captions: tuple[str, ...]) -> np.ndarray:
    return np.concatenate([judge().embed(captions[start : start + 50]) for start in range(0, len(captions), 50)])


def one(study: Study) -> None:
    run = study.fitted("one", study.store("one"))
    study.score("one", run)
    study.score("one-shuffled", run, "--control", "shuffled")
    without_writer(study, "one")


def three(study: Study) -> None:
    lines = read_predictions(study.score("three", study.fitted("three", study.store("three"))))
    references = json.loads(study.captions.read_text())
    for line in random.Random(0).sample(lines, 50):
        print(f"    {line.caption} | {references[line.stimulus][0]} | {line.word_support}")
    without_writer(study, "three")


def without_writer(study: Study, n_captions: str) -> None:
    """Score the recipe when it chooses among the training captions, and ridge's nearest training caption."""
    store, chosen, nearest = study.store(n_captions), f"{n_captions}-chosen", f"{n_captions}-ridge"
    study.score(chosen, study.fitted(chosen, store, "--model.tasks.evidence.write", "false"))
    study.score(nearest, study.fitted(nearest, store, preset="ridge"))


def weak(study: Study) -> None:
    """Add to the one-caption model the other subject, and copies of sim-1 with some multiples of noise added."""
    parent, betas = study.fitted("one", study.store("one")), np.load(study.source / f"{coco_sim.SUBJECT}.npy")
    subjects = {"sim-2": study.trials("sim-2")}
    for multiple in ADDED_NOISE:
        name, noise = f"noise-{multiple}", np.random.default_rng(0).normal(size=betas.shape)
        np.save(file := study.out.resolve() / f"{name}.npy", np.float32(betas + multiple * betas.std(axis=0) * noise))
        subjects[name] = [row | {"subject": name, "betas": file} for row in study.trials()]
    for name, rows in subjects.items():
        if not (run := study.out / name).exists():
            arguments = ["--data.store", coco_sim.prepared(rows, study.out / f"{name}.h5")]
            cli(
                "adapt", "--ckpt_path", parent, *arguments, "--trainer.default_root_dir", run, log=study.out / "log.txt"
            )
        study.score(name, run, store=coco_sim.prepared(rows, study.out / f"{name}-three.h5", study.captions))


def text(study: Study) -> None:
    """Keep the scans of a few training pictures, and give one caption of each other one as further text."""
    training = [row for row in study.trials() if row["split"] == "train"]
    rows = training[:N_FEW_PICTURES] + [row for row in study.trials() if row["split"] != "train"]
    store, file = coco_sim.prepared(rows, study.out / "few.h5"), study.out / "further.txt"
    file.write_text("\n".join(row["caption"] for row in training[N_FEW_PICTURES:]))
    scored = coco_sim.prepared(rows, study.out / "few-three.h5", study.captions)
    study.score("few", study.fitted("few", store), store=scored)
    with_text = study.fitted("few-and-text", store, "--model.tasks.evidence.further_text", file)
    study.score("few-and-text", with_text, store=scored)


def main() -> None:
    parts = {part.__name__: part for part in (one, three, weak, text)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--tuning", action="store_true")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    for name in arguments.parts:
        parts[name](Study(arguments.data / "coco-sim", arguments.out, arguments.tuning))


if __name__ == "__main__":
    main()
