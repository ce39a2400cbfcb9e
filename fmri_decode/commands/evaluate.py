"""`decode-cli evaluate` scores a folder of predictions against a store."""

from pathlib import Path

from fmri_decode.commands.common.parser import Parser
from fmri_decode.configs import parse_yaml
from fmri_decode.configs.metrics import EVALUATE_METRICS, METRICS_HELP


def main(arguments: list[str]) -> None:
    """Score predictions, and write DIR/metrics.json and DIR/report.html."""
    options = _parser().parse_args(arguments)

    from fmri_decode.evaluation.report.terminal import describe
    from fmri_decode.workflows.evaluate import evaluate

    audit = None
    if options.audit is not None:
        audit = {"threshold": options.audit, "embedder": parse_yaml(options.audit_embedder, "--audit_embedder")}
    results = evaluate(
        options.folder, options.store, options.metrics, captions=options.captions, audit=audit, rois=options.rois
    )
    print(describe(results.metrics))
    print(f"\nWrote {results.folder / 'metrics.json'} and {results.report}")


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
