"""The recipe on a real film: python benchmarks/sherlock.py KIT OUT [--parts fixed folds ...] [--tuning]

KIT is the folder sherlock_nifti_kit_v2_withdata, as in docs/tutorial.md. Viewers 10 to 17 are scored. With --tuning,
only viewers 1 to 9 are read. What is done is kept.
"""

import argparse
import itertools
import json
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy.io
from common import cli
from scipy.ndimage import gaussian_filter
from scipy.signal import find_peaks

from fmri_decode import Decoder
from fmri_decode.predictions import read_predictions
from fmri_decode.store import Store
from fmri_decode.store.timeline import cuts_of, matched_cuts

sys.path.append(str(Path(__file__).parents[1] / "examples" / "sherlock"))
from make_manifest import FIRST_RUN_SECONDS, TR, descriptions, row_of, write_manifest, write_table

SPLIT = {"train": (0, 1271), "val": (1289, 1460), "test": (1470, 1976)}
SCORES = ("rank_accuracy", "top5_accuracy", "stretch_rank_accuracy", "stretch_top1_accuracy", "caption_rank_accuracy")
SCENE_TOLERANCE = 3
TEN_MINUTES = 400
LABEL_SHIFTS = (500, 1000, 1500)


@dataclass
class Study:
    """``viewers`` are scored. For adapting, a model of the ``parents`` gains the ``newcomers``."""

    kit: Path
    out: Path
    viewers: range
    parents: range
    newcomers: range

    def run(self, name: str, manifest: Path, *options: object) -> Path:
        folder = self.out / name
        if not (folder / "report.html").exists():
            arguments = [manifest, "--lag", 0, "--out", folder, "--metrics", "identification", *options]
            seconds, peak = cli("run", *arguments, log=self.out / "log.txt")
            print(f"{name}: {seconds:.0f} s, {peak:.1f} GB")
        return folder

    def split_manifest(self, name: str, viewers: range, events: list[dict]) -> Path:
        write_table(self.out / "manifests" / name / "events.tsv", events)
        rows = [
            row_of(self.kit, viewer, first * TR, stop * TR) | {"split": split}
            for viewer in viewers
            for split, (first, stop) in SPLIT.items()
        ]
        return write_table(self.out / "manifests" / name / "runs.tsv", rows)


def overall(folder: Path) -> dict:
    return json.loads((folder / "metrics.json").read_text())["overall"]


def show(folder: Path) -> None:
    for title, place in (("alone", folder), ("pooled", folder / "pooled")):
        scores = overall(place)
        listed = [
            f"{name} {scores[name]['value']:.3f} {np.round(scores[name]['interval'] or [], 3)}" for name in SCORES
        ]
        print(f"{folder.name}, {title}: {'; '.join(listed)}; chance under {scores[SCORES[0]]['chance_95']:.3f}")
        shots = [shot for line in read_predictions(place) for shot in line.shots]
        captions, seconds = [shot.caption or "" for shot in shots], [shot.duration for shot in shots]
        commonest = np.bincount(np.unique(captions, return_inverse=True)[1], seconds).max() / sum(seconds)
        groups = json.loads((place / "metrics.json").read_text())["by_confidence"]
        listed = [
            f"{g['group']} {g['n']}: confidence {g['confidence']:.2f}, rank {g['rank_accuracy']:.3f}" for g in groups
        ]
        print(f"    commonest caption {commonest:.1%} of the time; {'; '.join(listed)}", flush=True)


def fixed(study: Study) -> None:
    manifest = study.split_manifest("fixed", study.viewers, descriptions(study.kit))
    for preset in ("video-small", "ridge"):
        show(study.run(f"fixed-{preset}", manifest, "--config", preset))


def folds(study: Study) -> None:
    manifest = write_manifest(study.kit, study.out / "manifests" / "folds", study.viewers)
    for preset in ("video-small", "ridge"):
        show(study.run(f"folds-{preset}", manifest, "--config", preset, "--folds", 5))


def scene_events(kit: Path) -> list[dict]:
    """Give the authors' 50 scenes, each with the first description in it as its caption."""
    scenes = scipy.io.loadmat(kit / "subjects/sherlock_allsubs_events.mat", simplify_cells=True)["ev"]["s1"]
    first_run, second_run = ((scenes[name][:, 0].astype(int) - 1) * TR for name in ("fullSL1", "fullSL2"))
    edges, described = [*first_run, *(FIRST_RUN_SECONDS + second_run), SPLIT["test"][1] * TR], descriptions(kit)
    return [
        {
            "onset": onset,
            "duration": end - onset,
            "caption": next(e for e in described if e["onset"] >= onset)["caption"],
        }
        for onset, end in itertools.pairwise(edges)
    ]


def least_squares_cuts(scans: np.ndarray, n_segments: int) -> np.ndarray:
    """Find by dynamic programming the cuts that leave the least squared error about each segment's mean."""
    sums = np.vstack([np.zeros_like(scans[0]), scans.cumsum(axis=0)]).astype(float)
    gram, lengths = sums @ sums.T, np.arange(len(sums)) - np.arange(len(sums))[:, None]
    gains = np.where(lengths > 0, (np.diag(gram) + np.diag(gram)[:, None] - 2 * gram) / lengths.clip(min=1), -np.inf)
    best, choices, cuts = gains[0], [], [len(scans)]
    for _ in range(n_segments - 1):
        choices.append((best[:, None] + gains).argmax(axis=0))
        best = (best[:, None] + gains).max(axis=0)
    for chosen in reversed(choices):
        cuts.append(chosen[cuts[-1]])
    return np.array(cuts[:0:-1], int)


def scene_f1(divisions: list[tuple[np.ndarray, np.ndarray]]) -> str:
    """Describe the pooled F1 of (predicted, true) cuts."""
    n_matched = sum(matched_cuts(predicted, true, SCENE_TOLERANCE) for predicted, true in divisions)
    n_predicted, n_true = (sum(len(division[side]) for division in divisions) for side in (0, 1))
    return f"F1 {2 * n_matched / (n_predicted + n_true):.2f} ({n_matched} of {n_true} found with {n_predicted} cuts)"


def scenes(study: Study) -> None:
    manifest = write_manifest(study.kit, study.out / "manifests" / "scenes", study.viewers)
    write_table(manifest.with_name("events.tsv"), scene_events(study.kit))
    folder, rng = study.run("scenes", manifest, "--config", "video-small", "--folds", 5), np.random.default_rng(0)
    divisions: dict[str, list] = {
        name: [] for name in ("alone", "pooled", "pooled, told how many", "least squares", "random cuts")
    }
    for fold in sorted(folder.glob("fold-*")):
        store, true = Store(fold / "store.h5"), {}
        for run in store.recordings("test", subject=next(iter(store.subjects))):
            true[run.name] = cuts_of([shot.n_scans for shot in run.scanned_shots])
            viewers = [
                store.scans(r.subject, r.start, r.n_scans) for r in store.recordings("test") if r.name == run.name
            ]
            # Least squares is told how many scenes there are, which the decoders are not.
            divisions["least squares"].append(
                (least_squares_cuts(np.mean(viewers, 0), len(true[run.name]) + 1), true[run.name])
            )
            for _ in range(100):
                drawn = np.sort(rng.choice(np.arange(1, run.n_scans), len(true[run.name]), replace=False))
                divisions["random cuts"].append((drawn, true[run.name]))
        for name, place in (("alone", fold / "decoded"), ("pooled", folder / "pooled" / fold.name)):
            for line in read_predictions(place):
                divisions[name].append((np.round([shot.onset / TR for shot in line.shots[1:]]), true[line.name]))
        for line in read_predictions(folder / "pooled" / fold.name):
            probabilities = np.array(line.cut_probabilities)
            peaks = find_peaks(probabilities, distance=2 * SCENE_TOLERANCE)[0]
            highest = peaks[np.argsort(-probabilities[peaks])[: len(true[line.name])]]
            divisions["pooled, told how many"].append((np.sort(highest) + 1, true[line.name]))
    print(f"scenes: {'; '.join(f'{name} {scene_f1(each)}' for name, each in divisions.items())}", flush=True)


def adapt(study: Study) -> None:
    events, log = descriptions(study.kit), study.out / "log.txt"
    parent = study.run("parent", study.split_manifest("parent", study.parents, events))
    test = study.out / "newcomers.h5"
    cli(
        "prepare",
        "runs",
        study.split_manifest("newcomers", study.newcomers, events),
        "--lag",
        0,
        "--out",
        test,
        "--overwrite",
        log=log,
    )
    for first, stop in ((0, TEN_MINUTES), (435, 435 + TEN_MINUTES), (1271 - TEN_MINUTES, 1271), SPLIT["train"]):
        folder = study.out / f"adapted-{first}-{stop}"
        if not (folder / "decoded/metrics.json").exists():
            unlabelled = {"events": "", "split": "train", "voxels": 481}
            manifest = write_table(
                folder / "runs.tsv", [row_of(study.kit, v, first * TR, stop * TR) | unlabelled for v in study.newcomers]
            )
            cli("prepare", "runs", manifest, "--lag", 0, "--out", folder / "new.h5", "--overwrite", log=log)
            cli(
                "adapt",
                "--ckpt_path",
                parent,
                "--data.store",
                folder / "new.h5",
                "--trainer.default_root_dir",
                folder,
                "--overwrite",
                log=log,
            )
            cli(
                "predict",
                "--ckpt_path",
                folder,
                "--data.store",
                test,
                "--out",
                folder / "decoded",
                "--overwrite",
                log=log,
            )
            cli("evaluate", folder / "decoded", "--store", test, "--metrics", "identification", log=log)
        supported = np.mean([shot.supported for line in read_predictions(folder / "decoded") for shot in line.shots])
        rank = overall(folder / "decoded")["rank_accuracy"]["value"]
        print(f"adapted on scans {first} to {stop}, unlabelled: rank {rank:.3f}, supported {supported:.0%}", flush=True)


def controls(study: Study) -> None:
    events, rng = descriptions(study.kit), np.random.default_rng(0)
    manifest = study.split_manifest("fixed", study.viewers, events)
    decoder = Decoder.load(study.run("fixed-video-small", manifest, "--config", "video-small"))
    for name, smoothing in {"white noise": 0, "noise smooth in time": (3, 0), "noise smooth in both": 2}.items():
        noise = {s: gaussian_filter(rng.normal(size=(500, n)), smoothing) for s, n in decoder.subjects.items()}
        shots = [shot for subject in noise for shot in decoder.decode(noise[subject], subject, pictures=False)]
        print(f"{name}: {trust(shots)}; pooled {trust(decoder.decode(noise, pictures=False))}")
    end = events[-1]["onset"] + events[-1]["duration"]
    for shift in LABEL_SHIFTS:
        moved = [event | {"onset": (event["onset"] + shift * TR) % end} for event in events]
        moved = [event | {"duration": min(event["duration"], end - event["onset"])} for event in moved]
        folder = study.run(f"shifted-{shift}", study.split_manifest(f"shifted-{shift}", study.viewers, moved))
        alone, pooled = ([s for line in read_predictions(f) for s in line.shots] for f in (folder, folder / "pooled"))
        rank = overall(folder)["rank_accuracy"]["value"]
        print(f"labels shifted by {shift} scans: rank {rank:.3f}, {trust(alone)}; pooled {trust(pooled)}", flush=True)


def trust(shots: list) -> str:
    return (
        f"supported {np.mean([s.supported for s in shots]):.1%}, top confidence {max(s.confidence for s in shots):.2f}"
    )


PARTS = {
    "fixed": fixed,
    "folds": folds,
    "scenes": scenes,
    "adapt": adapt,
    "controls": controls,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kit", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--parts", nargs="+", choices=list(PARTS), default=list(PARTS))
    parser.add_argument("--tuning", action="store_true")
    options = parser.parse_args()
    groups = (
        (range(1, 10), range(1, 7), range(7, 10)) if options.tuning else (range(10, 18), range(1, 10), range(10, 18))
    )
    for part in options.parts:
        PARTS[part](Study(options.kit, options.out, *groups))


if __name__ == "__main__":
    main()
