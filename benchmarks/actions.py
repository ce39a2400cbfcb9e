"""The recipe on real action videos: python benchmarks/actions.py RESPONSES STIMULI OUT [--parts ...] [--tuning]

RESPONSES and STIMULI are the two downloads of docs/tutorial-pictures.md. Three folds each test a third of the actions.
Viewers 8 to 13 are fitted and scored or, with --tuning, viewers 1 to 7. What is done is kept.
"""

import argparse
import json
import random
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import fmean

import numpy as np
import timm
import torch
from common import cli, example
from PIL import Image
from sklearn.preprocessing import StandardScaler
from torch.nn.functional import normalize
from torchvision.transforms import functional

from fmri_decode import Decoder, registry
from fmri_decode.evaluation.pair import Pair, Shown
from fmri_decode.predictions import Prediction, read_predictions
from fmri_decode.store import Store

actions = example("actions")
FOLDS = range(actions.N_FOLDS)
JUDGE, JUDGE_SIDE = "resnet50.a1_in1k", 160
RANKS = ("rank_accuracy", "picture_rank_accuracy", "caption_rank_accuracy", "retrieved_rank_accuracy", "top1_accuracy")


@dataclass
class Study:
    """The ``viewers`` are scored. Each is also decoded as a new subject, by a model of the ``others``."""

    responses: Path
    stimuli: Path
    out: Path
    viewers: range
    others: range

    def store(self, fold: int, viewers: range | None = None) -> Path:
        viewers = viewers or self.viewers
        folder = self.out / f"viewers-{viewers[0]}-{viewers[-1]}-fold-{fold}"
        if not (folder / "store.h5").exists():
            manifest = actions.write_manifest(self.responses, self.stimuli, folder, fold, viewers)
            self.cli(
                "prepare", "trials", manifest, "--captions", folder / "captions.json", "--out", folder / "store.h5"
            )
        return folder / "store.h5"

    def cli(self, *arguments: object) -> None:
        cli(*arguments, log=self.out / "log.txt")

    def fitted(self, name: str, store: Path, *options: object, preset: str = "image-small") -> Path:
        run = store.parent / name
        if not (run / "checkpoints/best.ckpt").exists():
            self.cli("fit", "--config", preset, "--data.store", store, "--trainer.default_root_dir", run, *options)
        return run

    def decoded(self, name: str, model: str, *options: object, metrics: tuple = ("identification", "ngrams")) -> list:
        """Decode and evaluate each fold with its fitted ``model``, and give the folders."""
        folders = []
        for store in map(self.store, FOLDS):
            folders.append(out := store.parent / f"{name}-decoded")
            if not (out / "metrics.json").exists():
                arguments = ["--ckpt_path", store.parent / model, "--data.store", store, "--out", out, "--overwrite"]
                self.cli("predict", *arguments, *options)
                self.cli("evaluate", out, "--store", store, "--metrics", *metrics)
        return folders


@cache
def judge() -> torch.nn.Module:
    return timm.create_model(JUDGE, pretrained=True, num_classes=0).eval()


@torch.no_grad()
def judged(pictures: list[Image.Image]) -> torch.Tensor:
    """Give the unit directions of the judge's features, about their mean. The judge takes no part in decoding."""
    resized = [picture.convert("RGB").resize((JUDGE_SIDE,) * 2, Image.Resampling.BICUBIC) for picture in pictures]
    pixels = torch.stack(list(map(functional.to_tensor, resized)))
    features = judge()(functional.normalize(pixels, *(judge().pretrained_cfg[key] for key in ("mean", "std"))))
    return normalize(features - features.mean(dim=0))


def rank(scores: np.ndarray) -> float:
    """Give the rank accuracy of (n, n) scores whose diagonal is the truth."""
    return float((scores < scores.diagonal()[:, None]).sum(axis=1).mean() / (len(scores) - 1))


def shown_and_true(study: Study, folder: Path) -> Iterator[tuple[list[Image.Image], list[Image.Image]]]:
    """Yield each viewer's bare pictures and the true frames."""
    lines, frames = read_predictions(folder), actions.key_frames(study.stimuli)

    def bare(line: Prediction) -> Image.Image:
        return Image.open(line.retrieved_in(folder, line) or line.media_in(folder))

    for subject in sorted({line.subject for line in lines}):
        own = [line for line in lines if line.subject == subject]
        yield list(map(bare, own)), [Image.open(frames[line.stimulus]) for line in own]


def show(study: Study, name: str, folders: list[Path]) -> None:
    results = [json.loads((folder / "metrics.json").read_text()) for folder in folders]
    lines = [line for folder in folders for line in read_predictions(folder)]
    parts = [
        f"{score} {fmean(result['overall'][score]['value'] for result in results):.3f}"
        for score in (*RANKS, "cider", "pixcorr")
        if all(score in result["overall"] for result in results)
    ]
    if "pixcorr" in results[0]["overall"]:
        parts.append(f"its floor {fmean(result['overall']['pixcorr']['floor'] for result in results):.3f}")
    if lines[0].image:
        ranks = [rank((judged(a) @ judged(b).T).numpy()) for f in folders for a, b in shown_and_true(study, f)]
        parts.append(
            f"judge {fmean(ranks):.3f}; pictures {dict(Counter((p.origin, p.picture_supported) for p in lines))}"
        )
    words = [row for result in results for row in result["by_word_support"] if row["group"] == "supported"]
    if n_words := sum(row["n"] for row in words):
        parts.append(f"{n_words} supported words, {sum(row['n'] * row['right'] for row in words) / n_words:.1%} right")
    print(f"{name}: {'; '.join(parts)}", flush=True)


def recipe(study: Study) -> None:
    for store in map(study.store, FOLDS):
        study.fitted("recipe", store)
    show(study, "recipe", folders := study.decoded("recipe", "recipe"))
    show(study, "pooled", study.decoded("pooled", "recipe", "--pool"))
    pairs = [pair for folder in folders for both in shown_and_true(study, folder) for pair in zip(*both, strict=True)]
    sheet = Image.new("RGB", (10 * JUDGE_SIDE, 5 * (2 * JUDGE_SIDE + 16)), "white")
    for number, (shown, true) in enumerate(random.Random(0).sample(pairs, 50)):
        for row, picture in enumerate((true, shown)):
            place = number % 10 * JUDGE_SIDE, number // 10 * (2 * JUDGE_SIDE + 16) + row * JUDGE_SIDE
            sheet.paste(picture.resize((JUDGE_SIDE,) * 2), place)
    sheet.save(study.out / "fifty.png")


def pictures(study: Study) -> None:
    """Score the other ways to show a picture."""
    show(study, "nearest", study.decoded("nearest", "recipe", "--model.renderer.collage", 1))
    show(study, "drawn", study.decoded("drawn", "recipe", "--model.renderer", "direct", metrics=("pixels",)))


def chosen(study: Study) -> None:
    for store in map(study.store, FOLDS):
        study.fitted("chosen", store, "--model.tasks.evidence.write", "false")
    show(study, "chosen captions", study.decoded("chosen", "chosen", "--model.renderer", "none"))


def ridge(study: Study) -> None:
    """Score the preset `ridge`, and a few lines of ridge on all the training data with a penalty of 0.3 a voxel."""
    for store in map(study.store, FOLDS):
        study.fitted("ridge", store, preset="ridge")
    show(study, "the preset ridge", study.decoded("ridge", "ridge"))
    captions, embedder = actions.captions(study.stimuli), registry.build("embedder", "text")
    ranks, embedded = [], {video: embedder.embed(texts) for video, texts in captions.items()}
    for viewer in study.viewers:
        betas, videos = actions.responses_of(study.responses, viewer)
        means, firsts = (np.stack([f(embedded[v]) for v in videos]) for f in (lambda e: e.mean(axis=0), lambda e: e[0]))
        for fold in FOLDS:
            is_test, sets = np.arange(len(betas)) % actions.N_FOLDS == fold, np.split(betas, len(actions.SETS))
            known = [own[~is_test[: len(own)]] for own in sets]
            x = np.concatenate([StandardScaler().fit(k).transform(own) for own, k in zip(sets, known, strict=True)])
            gram, centre = x @ x[~is_test].T / x.shape[1], means[~is_test].mean(axis=0)
            duals = np.linalg.solve(gram[~is_test] + 0.3 * np.eye((~is_test).sum()), means[~is_test] - centre)
            candidates = firsts[is_test] - centre
            ranks.append(rank(gram[is_test] @ duals @ (candidates.T / np.linalg.norm(candidates, axis=1))))
    print(f"plain ridge on MiniLM: rank_accuracy {fmean(ranks):.3f}", flush=True)


def newcomers(study: Study) -> None:
    """Identify from Python, each scan session's test trials together, with a model that never met the viewer."""
    captions, frames, ranks = actions.captions(study.stimuli), actions.key_frames(study.stimuli), []
    for fold in FOLDS:
        decoder = Decoder.load(
            study.fitted("others", study.store(fold, study.others), "--model.tasks.evidence.write", "false")
        )
        for kind in (lambda video: captions[video][0], captions.__getitem__, frames.__getitem__):
            for viewer in (viewer for viewer in study.viewers if viewer not in study.others):
                betas, videos = actions.responses_of(study.responses, viewer)
                candidates = list(map(kind, videos[fold :: actions.N_FOLDS]))
                sessions = np.split(betas[fold :: actions.N_FOLDS], len(actions.SETS))
                ranks.append(
                    rank(np.concatenate([decoder.identify(x, candidates, new_subject=True) for x in sessions]))
                )
    first, all_captions, picture = np.reshape(ranks, (len(FOLDS), 3, -1)).mean(axis=(0, 2))
    print(
        f"new subjects: first caption {first:.3f}; all captions {all_captions:.3f}; picture {picture:.3f}", flush=True
    )


def people(study: Study) -> None:
    """Give the CIDEr of a video's first caption against its others, and of the best constant training caption."""

    def cider(written: list[str], references: list[tuple[str, ...]]) -> float:
        shots = [
            Shown(str(n), str(n), references=own, caption=text)
            for n, (text, own) in enumerate(zip(written, references, strict=True))
        ]
        return registry.build("metric", "ngrams")([Pair("s", s.unit, [s], [s.caption]) for s in shots])["cider"][
            "value"
        ]

    person, constant = [], []
    for store in map(Store, map(study.store, FOLDS)):
        training, test = ([store.stimuli[s].captions for s in store.shown(split)] for split in ("train", "test"))
        person.append(cider([own[0] for own in test], [own[1:] for own in test]))
        best = max((own[0] for own in training), key=lambda text: cider([text] * len(training), training))
        constant.append(cider([best] * len(test), test))
    print(f"CIDEr of one person {fmean(person):.1f}; of a constant caption {fmean(constant):.1f}", flush=True)


def main() -> None:
    parts = {part.__name__: part for part in (recipe, pictures, chosen, ridge, newcomers, people)}
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("responses", "stimuli", "out"):
        parser.add_argument(name, type=lambda path: Path(path).resolve())
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--tuning", action="store_true")
    options = parser.parse_args()
    groups = (range(1, 8), range(1, 5)) if options.tuning else (range(8, 14), range(1, 8))
    for name in options.parts:
        parts[name](Study(options.responses, options.stimuli, options.out, *groups))


if __name__ == "__main__":
    main()
