"""`decode-cli study` asks people which of two methods' pictures is closer to the truth."""

import json
from pathlib import Path
from typing import Any

from fmri_decode.commands.common.parser import Parser


def main(arguments: list[str]) -> None:
    """Make or score a two-alternative human study of two methods' pictures."""
    options = _parser().parse_args(arguments)
    step_options = vars(options)
    step = step_options.pop("handler")
    step(**step_options)


def _parser() -> Parser:
    parser = Parser(prog="decode-cli study", description=main.__doc__)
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
    return parser


def _make_study(**options: Any) -> None:
    from fmri_decode.evaluation.study import make_study

    make_study(**options)
    print(f"Give participants the folder {options['out'] / 'page'}, and keep {options['out'] / 'key.json'} from them.")


def _score_study(**options: Any) -> None:
    from fmri_decode.evaluation.study import score_study

    print(json.dumps(score_study(**options), indent=2))
