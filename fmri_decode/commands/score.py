"""`decode-cli score` scores loose files, which need not come from this program."""

import json
from pathlib import Path

from fmri_decode.commands.common.parser import Parser
from fmri_decode.configs.metrics import METRICS_HELP, SCORE_METRICS, metric_specs


def main(arguments: list[str]) -> None:
    """Score anyone's captions, pictures or videos, and print the scores as JSON."""
    options = _parser().parse_args(arguments)

    from fmri_decode.evaluation.score import score

    metrics = metric_specs(options.metrics or SCORE_METRICS[options.kind])
    print(json.dumps(score(options.kind, options.predicted, options.true, metrics), indent=2))


def _parser() -> Parser:
    parser = Parser(prog="decode-cli score", description=main.__doc__)
    parser.add_argument("kind", choices=list(SCORE_METRICS))
    parser.add_argument("predicted", type=Path, help="JSON of id to caption, or a folder of pictures or videos")
    parser.add_argument("true", type=Path, help="JSON of id to references, or a folder with the same file names")
    parser.add_argument("--metrics", nargs="+", help=METRICS_HELP)
    return parser
