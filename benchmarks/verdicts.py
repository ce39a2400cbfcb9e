"""How often noise beats chance, and how often a weak signal does: python benchmarks/verdicts.py [--seeds 100]

Each design of tests/support/null_designs.py goes through the package's import, planner, normalisation, scores and
answer. A few lines of ridge stand in for the fit, which keeps a seed under a second. With --config, `run` does it all.
"""

import argparse
import functools
import json
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np

import fmri_decode
from fmri_decode import registry
from fmri_decode.datamodules.store_data import StoreDataModule
from fmri_decode.evaluation import statistics
from fmri_decode.evaluation.folds import FoldFiles, join_folds
from fmri_decode.evaluation.report.scores import Score, Verdict, sort_scores
from fmri_decode.evaluation.results import score_folder
from fmri_decode.predictions import CENTRES_FILE, FILE_NAME, Decoded, DecodedShot, ModelSummary
from fmri_decode.splitting.catalogue import Catalogue
from fmri_decode.splitting.planner import Plan, Planner
from fmri_decode.store import BLANK, Store
from fmri_decode.store.views import write_view
from fmri_decode.workflows.sources import Source

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
from null_designs import CLASSES, DESIGNS

METRICS = [{"name": "identification", "top_k": []}, "captions"]
TARGETS = {
    "text": registry.complete("embedder", "text"),
    "pixels": registry.complete("embedder", {"name": "pixels", "size": 16}),
}
EXCHANGEABLE = ("independent_trials", "independent_trials_in_folds", "eight_classes_in_ten_folds", "sorted_by_class")
N_PERMUTATIONS = 399


@functools.cache
def class_vectors() -> dict[str, np.ndarray]:
    return dict(zip(["a", *CLASSES], registry.build("embedder", "text").embed(["a", *CLASSES]), strict=True))


def read(data: StoreDataModule, split: str, subject: str) -> list[tuple]:
    """List each sample of a split with its normalised scans, and the stimulus of each scan."""
    samples = data.labelled(split, subject)
    scans = (scans.numpy() for batch in data.unlabelled(samples) for scans in batch.scans)
    return [(s, x, np.repeat(*np.array(s.shots).T[::-1])) for s, x in zip(samples, scans, strict=True)]


def decode(store: Store, folder: Path) -> list[tuple[np.ndarray, list[int], list[int]]]:
    """Write ridge's predictions. Returns each subject's (n_test, n_train) smoother, and the rows that it joins."""
    data, lines, smoothers = StoreDataModule(str(store.path)), [], []
    target = "pixels" if len(store.picture_keys) else "text"
    if target == "pixels":
        pictures = [store.picture(stimulus.picture) for stimulus in store.stimuli]
        vectors = registry.build("embedder", TARGETS[target]).embed(pictures).reshape(len(pictures), -1)
    else:
        vectors = np.stack([class_vectors()[stimulus.caption] for stimulus in store.stimuli])
    for subject in store.subjects:
        training, test = read(data, "train", subject), read(data, "test", subject)
        x, shown = (np.concatenate([sample[part] for sample in training]) for part in (1, 2))
        x, shown = x[shown != BLANK] - x[shown != BLANK].mean(axis=0), shown[shown != BLANK]
        solved = np.linalg.solve(x.T @ x + len(x) * np.eye(x.shape[1]), x.T)
        centre, captions = vectors[shown].mean(axis=0), np.array([store.caption(s) or "" for s in shown])
        (own := folder / subject).mkdir(parents=True)
        np.savez(own / CENTRES_FILE, **{target: centre})
        for number, (sample, scans, _) in enumerate(test):
            weights, lengths = scans @ solved, [n_scans for n_scans, _ in sample.shots]
            votes = np.add.reduceat(weights @ (captions[:, None] == CLASSES), np.cumsum([0, *lengths[:-1]]))
            shots = [
                DecodedShot(n, CLASSES[best] if target == "text" else None)
                for n, best in zip(lengths, votes.argmax(1), strict=True)
            ]
            decoded = Decoded(
                subject,
                sample.name,
                sample.tr,
                shots,
                scan_embeddings={target: np.float32(centre + weights @ vectors[shown])},
            )
            decoded.save(own / f"{number}.npz")
            lines.append(decoded.as_json(None) | {"embeddings": f"{subject}/{number}.npz"})
        rows = ([sample.pieces[0].take.first.start for sample, *_ in split] for split in (test, training))
        smoothers.append((np.concatenate([scans for _, scans, _ in test]) @ solved, *rows))
    (folder / FILE_NAME).write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    ModelSummary(targets={target: TARGETS[target]}).write(folder)
    return smoothers


def exact_p(smoothers: list[tuple[np.ndarray, list[int], list[int]]], captions: list[str]) -> float:
    """Permute all the labels and fit every fold again, which is exact where the trials are independent."""
    rng, labels = np.random.default_rng(0), np.unique(captions, return_inverse=True)[1]
    drawn = np.stack([labels, *(rng.permutation(labels) for _ in range(N_PERMUTATIONS))])
    one_hot = np.eye(labels.max() + 1)[drawn]
    n_right = sum(
        ((weights @ one_hot[:, training]).argmax(2) == drawn[:, test]).sum(1) for weights, test, training in smoothers
    )
    return float(np.mean(n_right >= n_right[0]))


def analyse(name: str, seed: int, signal: float, config: str | None) -> tuple[Score, Score, float]:
    """Give the main score, the rank accuracy and, where it applies, the exact p."""
    frame, options = DESIGNS[name][0](np.random.default_rng([seed, bool(signal)]), signal)
    with tempfile.TemporaryDirectory() as scratch:
        folder, p = Path(scratch), np.nan
        if config:
            results = fmri_decode.run(
                frame, folder, config, metrics=METRICS, options={"model.renderer": "none"}, **options
            ).metrics
        else:
            n_folds = options.pop("folds", None)
            store = Source(frame, options).open(folder / "store.h5", seed, for_folds=bool(n_folds))
            plan, files, smoothers = Plan(None, [list(store.recordings())]), [], []
            if n_folds:
                plan = Planner(Catalogue.of(store, store.kind_to_train("runs")), seed).folds(n_folds)
            for number, recordings in enumerate(plan.folds):
                files.append(FoldFiles(folder / str(number), folder / f"{number}.h5"))
                write_view(store, files[-1].store, recordings, [])
                smoothers += decode(Store(files[-1].store), files[-1].predictions)
            join_folds(folder, files, store, plan.scheme, "")
            results = score_folder(folder, store, METRICS).results
            p = exact_p(smoothers, list(frame["caption"])) if name in EXCHANGEABLE else p
    main = sort_scores(results["overall"], results["tested"]).leading[0]
    return main, Score.among(results["overall"], "rank_accuracy"), p


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--signal_seeds", type=int, default=50)
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=list(DESIGNS))
    parser.add_argument("--config")
    options, vectors = parser.parse_args(), class_vectors()
    # These only save time: the sentence model is not loaded for each seed, and intervals take fewer draws.
    patch.object(
        registry.lookup("embedder", "text"), "embed", lambda _, texts: np.stack([vectors[t] for t in texts])
    ).start()
    patch.object(statistics, "N_DRAWS", 200).start()
    print("| Design | Noise beats chance | By rank accuracy | Signal found | By the exact test at 0.025, 0.05 |")
    for name in options.designs:
        weak = DESIGNS[name][1]
        null = [analyse(name, seed, 0, options.config) for seed in range(options.seeds)]
        planted = [analyse(name, seed, weak, options.config) for seed in range(options.signal_seeds if weak else 0)]
        cells = [
            f"{np.mean([r[i].verdict == Verdict.BEATS for r in rs]):.0%}" if rs else ""
            for rs, i in ((null, 0), (null, 1), (planted, 0))
        ]
        exact = [
            f"{np.mean([p <= level for *_, p in planted]):.0%}"
            for level in (0.025, 0.05)
            if planted and name in EXCHANGEABLE
        ]
        print(f"| {name} | {' | '.join(cells)} | {', '.join(exact)} |", flush=True)


if __name__ == "__main__":
    main()
