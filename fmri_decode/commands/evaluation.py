"""The options of `evaluate`, `score`, `compare` and `study`."""

import argparse
import json
from pathlib import Path
from typing import Any

PICTURE_METRICS = ["pixels", "alexnet", "inception", "clip", "effnet", "swav"]
VIDEO_METRICS = ["frames", "frame_n_way", "video_n_way"]
SCORE_METRICS = {"captions": ["ngrams", "chair"], "images": PICTURE_METRICS, "videos": VIDEO_METRICS}
TEST_METRICS = ["shots", "captions", "ngrams", "chair"]
# Those that need no download beyond the small presets' own.
LIGHT_METRICS = ["identification", "shots", "captions", "ngrams", "pixels"]
EVALUATE_METRICS = ["identification", *TEST_METRICS, "clip_text", *PICTURE_METRICS, "retrieval", *VIDEO_METRICS]
METRICS_HELP = "registered names, YAML with a name and options, or `all`"


def add_commands(commands: Any) -> None:
    evaluate = commands.add_parser("evaluate", help="score predictions: DIR/metrics.json and DIR/report.html")
    evaluate.add_argument("folder", type=Path, metavar="DIR")
    evaluate.add_argument("--store", type=Path, required=True, help="the store with the true shots")
    evaluate.add_argument(
        "--metrics",
        nargs="+",
        default=EVALUATE_METRICS,
        help=f"{METRICS_HELP} (default: all but meteor, spice, objects)",
    )
    evaluate.add_argument("--captions", help="score against a set that `annotate` wrote, such as keyframe")
    evaluate.add_argument(
        "--audit", type=float, nargs="?", const=0.9, metavar="COSINE", help="list near-duplicates of training (0.9)"
    )
    evaluate.add_argument("--audit_embedder", default="image", help="what compares the pictures (default: DINOv2)")
    evaluate.add_argument("--rois", nargs="+", default=[], metavar="[SUBJECT=]ATLAS", help="regions to sum weights in")
    evaluate.set_defaults(handler=_evaluate)

    score = commands.add_parser("score", help="score anyone's captions, pictures or videos; prints JSON")
    score.add_argument("kind", choices=list(SCORE_METRICS))
    score.add_argument("predicted", type=Path, help="JSON of id to caption, or a folder of pictures or videos")
    score.add_argument("true", type=Path, help="JSON of id to references, or a folder with the same file names")
    score.add_argument("--metrics", nargs="+", help=METRICS_HELP)
    score.set_defaults(handler=_score)

    compare = commands.add_parser("compare", help="evaluated folders in one table, with paired tests")
    compare.add_argument("folders", type=Path, nargs="+", metavar="DIR", help="each is tested against the first")
    compare.add_argument("--names", nargs="+", help="one for each folder")
    compare.add_argument("--papers", choices=["nsd", "cc2017", "cc2017-syn", "webvid-syn"], help="add published rows")
    compare.add_argument("--format", dest="style", choices=["markdown", "latex", "json"], default="markdown")
    compare.set_defaults(handler=_compare)

    _add_study(commands.add_parser("study", help="a two-alternative human study of two methods' pictures"))


def _add_study(parser: argparse.ArgumentParser) -> None:
    steps = parser.add_subparsers(required=True, metavar="STEP")
    make = steps.add_parser("make", help="write the page for participants, and its key")
    make.add_argument("first", type=Path, help="what `predict` wrote, or a folder of pictures")
    make.add_argument("second", type=Path, help="the same, of another method")
    make.add_argument("--true", type=Path, required=True, help="the store, or a folder with the same file names")
    make.add_argument("--out", type=Path, required=True)
    make.add_argument("--trials", type=int, default=100, help="for each participant (default: 100)")
    make.set_defaults(handler=_make_study)
    score = steps.add_parser("score", help="score the participants' files; prints JSON")
    score.add_argument("study", type=Path, help="the folder that `make` wrote")
    score.add_argument("responses", type=Path, nargs="+", help="their files, or a folder of them")
    score.set_defaults(handler=_score_study)


def metric_specs(metrics: list[str]) -> list[Any]:
    from fmri_decode.configs import parse_yaml

    return [parse_yaml(metric, "--metrics") for metric in metrics]


def _evaluate(
    folder: Path,
    store: Path,
    metrics: list[str],
    captions: str | None,
    audit: float | None,
    audit_embedder: str,
    rois: list[str],
) -> None:
    from fmri_decode.configs import parse_yaml
    from fmri_decode.evaluation.evaluate import describe, evaluate
    from fmri_decode.store import Store

    auditing = (
        None if audit is None else {"threshold": audit, "embedder": parse_yaml(audit_embedder, "--audit_embedder")}
    )
    print(describe(evaluate(folder, Store(store, captions), metric_specs(metrics), auditing, rois)))
    print(f"Wrote {folder / 'metrics.json'} and {folder / 'report.html'}")


def _score(kind: str, predicted: Path, true: Path, metrics: list[str] | None) -> None:
    from fmri_decode.evaluation.score import score

    print(json.dumps(score(kind, predicted, true, metric_specs(metrics or SCORE_METRICS[kind])), indent=2))


def _compare(style: str, **options: Any) -> None:
    from fmri_decode.evaluation.compare import as_text, compare

    comparison = compare(**options)
    print(json.dumps(comparison, indent=2) if style == "json" else as_text(comparison, style))


def _make_study(**options: Any) -> None:
    from fmri_decode.evaluation.study import make_study

    make_study(**options)
    print(f"Give participants the folder {options['out'] / 'page'}, and keep {options['out'] / 'key.json'} from them.")


def _score_study(**options: Any) -> None:
    from fmri_decode.evaluation.study import score_study

    print(json.dumps(score_study(**options), indent=2))
