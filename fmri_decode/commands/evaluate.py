"""`decode-cli evaluate` scores a folder of predictions against a store."""

from pathlib import Path

from fmri_decode.commands.common.metric_options import EVALUATE_METRICS, METRICS_HELP, metric_specs
from fmri_decode.commands.common.parser import Parser
from fmri_decode.configs import parse_yaml


def main(arguments: list[str]) -> None:
    """Score predictions, and write DIR/metrics.json and DIR/report.html."""
    options = _parser().parse_args(arguments)

    from fmri_decode.evaluation.evaluate import evaluate
    from fmri_decode.evaluation.report.terminal import describe
    from fmri_decode.store import Store

    audit = None
    if options.audit is not None:
        audit = {"threshold": options.audit, "embedder": parse_yaml(options.audit_embedder, "--audit_embedder")}
    folder, store = options.folder, Store(options.store, options.captions)
    results = evaluate(folder, store, metric_specs(options.metrics), audit, options.rois)
    print(describe(results))
    print(f"\nWrote {folder / 'metrics.json'} and {folder / 'report.html'}")


def _parser() -> Parser:
    parser = Parser(prog="decode-cli evaluate", description=main.__doc__)
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("--store", type=Path, required=True, help="the store with the true shots")
    parser.add_argument(
        "--metrics",
        nargs="+",
        default=EVALUATE_METRICS,
        help=f"{METRICS_HELP} (default: all but meteor, spice, objects)",
    )
    parser.add_argument("--captions", help="score against a set that `annotate` wrote, such as keyframe")
    parser.add_argument(
        "--audit", type=float, nargs="?", const=0.9, metavar="COSINE", help="list near-duplicates of training (0.9)"
    )
    parser.add_argument("--audit_embedder", default="image", help="what compares the pictures (default: DINOv2)")
    parser.add_argument("--rois", nargs="+", default=[], metavar="[SUBJECT=]ATLAS", help="regions to sum weights in")
    return parser
