"""What each part of the recipe earns: python benchmarks/ablations.py DATA KIT RESPONSES STIMULI OUT

It takes one part out at a time, and prints the table of docs/results.md. Only data that the recipe was designed on is
read. What is done is kept. KIT is as for sherlock.py, and RESPONSES and STIMULI are as for actions.py.
"""

import argparse
import contextlib
import json
import math
import shutil
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from unittest.mock import patch

import coco_sim
import haxby
import sherlock
import torch
from common import example

from fmri_decode.cli import main as decode_cli
from fmri_decode.models.linear import fitting

actions = example("actions")
EVIDENCE = "--model.tasks.evidence"
NO_PICTURES = ["--model.renderer", "none"]
PIXELS = "{name: pixels, mindeye2: false}"


@dataclass
class Data:
    """The ``scores`` of `decode-cli run` are averaged over the ``sources``."""

    sources: list[Path]
    options: list[object]
    scores: list[str]


def data_sets(data: Path, kit: Path, responses: Path, stimuli: Path, out: Path) -> dict[str, Data]:
    folds = [actions.write_manifest(responses, stimuli, out / f"actions-{n}", n, range(1, 8)) for n in range(3)]
    film = sherlock.Study(kit, out, *[range(1, 10)] * 3).split_manifest(
        "film", range(1, 10), sherlock.descriptions(kit)
    )
    runs = haxby.read(haxby.fold_manifest(data / "haxby/runs.tsv", 2, out / "haxby"))[:6]
    figures = [
        row | {name: data / "miyawaki" / row[name] for name in ("betas", "image")}
        for row in haxby.read(data / "miyawaki/trials.tsv")
        if row["split"] != "test"
    ]
    coco = coco_sim.prepared(coco_sim.trials(data / "coco-sim", tuning=True), out / "coco.h5")
    if not (phantom := out / "phantom.h5").exists():
        decode_cli(["prepare", "phantom", "--seed", "10", "--out", str(phantom)])
    by_rank, by_class = ["--metrics", "identification"], ["--metrics", "shots", "captions"]
    return {
        "actions": Data(
            folds,
            ["--captions", folds[0].with_name("captions.json"), *by_rank, *NO_PICTURES],
            ["rank_accuracy", "picture_rank_accuracy", "caption_rank_accuracy"],
        ),
        "sherlock": Data([film], ["--lag", 0, *by_rank, "shots"], ["rank_accuracy", "caption_rank_accuracy"]),
        "haxby": Data(
            [haxby.write(out / "haxby/runs.tsv", runs)],
            ["--lag", 0, "--folds", 6, *by_class],
            ["caption_accuracy", "boundary_f1"],
        ),
        "miyawaki": Data(
            [haxby.write(out / "miyawaki.tsv", figures)], ["--folds", 4, "--metrics", PIXELS], ["pixcorr"]
        ),
        "coco-sim": Data([coco], by_rank, ["top1_accuracy", "caption_rank_accuracy"]),
        "phantom runs": Data([phantom], [*by_class, *NO_PICTURES], ["caption_accuracy", "boundary_f1"]),
        "phantom trials": Data(
            [phantom], ["--data.prefer", "trials", "--metrics", "captions", PIXELS], ["caption_accuracy", "pixcorr"]
        ),
    }


@dataclass
class Ablation:
    """A part is taken out by ``options`` or by ``patches``, on the data sets to which it ``applies``."""

    applies: tuple[str, ...] = ()
    options: tuple[object, ...] = ()
    patches: tuple[contextlib.AbstractContextManager, ...] = ()


def ablations() -> dict[str, Ablation]:
    def replacing(name: str, value: object) -> tuple[contextlib.AbstractContextManager]:
        return (patch(f"fmri_decode.models.linear.{name}", value),)

    def only_routes(*names: str) -> tuple[contextlib.AbstractContextManager]:
        stack = fitting._stacking_shares
        return replacing(
            "fitting._stacking_shares",
            lambda examples, routes: stack(examples, {name: routes[name] for name in routes if name in names}),
        )

    runs, pictures = ("sherlock", "haxby", "phantom runs"), ("miyawaki", "phantom trials")
    open_ended = ("actions", "sherlock", "coco-sim")
    return {
        "Nothing": Ablation(),
        "Further feature spaces": Ablation(open_ended, (f"{EVIDENCE}.spaces", "[pixels]")),
        "Voxel gains": Ablation(patches=replacing("cross_validation.voxel_gains", torch.ones_like)),
        "Whitening": Ablation(open_ended, patches=replacing("feature_spaces.WHITENING_FLOOR", math.inf)),
        "Shared space": Ablation(("actions", "sherlock"), patches=only_routes("own", "others")),
        "Others' maps": Ablation(("actions", "sherlock"), patches=only_routes("own", "shared")),
        "Validation data": Ablation(options=(f"{EVIDENCE}.fits_validation", "false")),
        "Correcting the lag": Ablation(runs, (f"{EVIDENCE}.max_shift", 0)),
        "Undoing the overlap": Ablation(runs, patches=replacing("temporal.MAX_OVERLAP", 0)),
        "Wiener filter": Ablation(("sherlock",), patches=replacing("readout.FILTER_REACH", 0)),
        "Matching by topic": Ablation(
            open_ended, patches=replacing("captions.retrieval_ranks", lambda *_: torch.ones(1))
        ),
        "Dropping weak directions": Ablation(
            ("haxby", "phantom runs", *pictures),
            patches=replacing("bayesian.LEAST_SIGNAL", 0) + replacing("bayesian.LEAST_SIGNAL_FOR_CUTS", 0),
        ),
        "Blending pictures": Ablation(pictures, patches=replacing("bayesian.BLENDS", (1e6,))),
        "Pixels from voxels": Ablation(pictures, patches=replacing("drawing.MAX_WEIGHTS", 0)),
        "Recombined captions": Ablation(("phantom runs", "phantom trials"), (f"{EVIDENCE}.recombine", "false")),
    }


def scores_of(data: Data, ablation: Ablation, folder: Path, cache: Path) -> dict[str, float]:
    if not (kept := folder / "scores.json").exists():
        found = []
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        for source in data.sources:
            # The writer takes minutes, changes only the captions' words, and has a table of its own.
            options = [*data.options, *ablation.options, f"{EVIDENCE}.write", "false", "--data.cache_dir", cache]
            with contextlib.ExitStack() as stack:
                log = stack.enter_context((folder / "log.txt").open("a"))
                for context in (contextlib.redirect_stdout(log), contextlib.redirect_stderr(log), *ablation.patches):
                    stack.enter_context(context)
                assert not decode_cli(list(map(str, ["run", source, "--out", folder / "run", *options]))), log.name
            found.append(json.loads((folder / "run/metrics.json").read_text())["overall"])
            shutil.rmtree(folder / "run")
        kept.write_text(json.dumps({name: fmean(each[name]["value"] for each in found) for name in found[0]}))
    return json.loads(kept.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "kit", "responses", "stimuli", "out"):
        parser.add_argument(name, type=lambda path: Path(path).resolve())
    parser.add_argument("--parts", nargs="+", choices=list(ablations()), default=list(ablations()))
    parser.add_argument("--only", nargs="+", help="these data sets")
    options = parser.parse_args()
    studies = data_sets(options.data, options.kit, options.responses, options.stimuli, options.out / "data")
    studies = {name: data for name, data in studies.items() if name in (options.only or studies)}
    print(f"| Taken out | {' | '.join(f'{name}: ' + ', '.join(data.scores) for name, data in studies.items())} |")
    for part in options.parts:
        ablation, cells = ablations()[part], []
        for name, data in studies.items():
            if name in (ablation.applies or studies):
                scores = scores_of(data, ablation, options.out / part / name, options.out / "cache")
                cells.append(", ".join(f"{scores[score]:.3f}" for score in data.scores if score in scores))
            else:
                cells.append("")
        print(f"| {part} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
