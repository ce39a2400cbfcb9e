"""`decode-cli study` asks people which of two methods' pictures is closer to the truth."""

import json
import logging
from pathlib import Path

from fmri_decode.commands.common.parser import Parser
from fmri_decode.errors import some_of

log = logging.getLogger(__name__)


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
    make.add_argument("--out", type=Path, required=True, help="a new or empty folder for the study")
    make.add_argument("--trials", type=int, default=100, help="for each participant (default: 100)")
    make.set_defaults(handler=_make_study)
    score = steps.add_parser("score", help="score the participants' files; prints JSON")
    score.add_argument("study", type=Path, help="the folder that `make` wrote")
    score.add_argument("responses", type=Path, nargs="+", help="their files, or a folder of them")
    score.set_defaults(handler=_score_study)
    return parser


def _make_study(first: Path, second: Path, true: Path, out: Path, trials: int) -> None:
    from fmri_decode.evaluation.study.formats import KEY_FILE
    from fmri_decode.evaluation.study.making import PAGE_FOLDER, indistinguishable_items, make_study

    key = make_study(first, second, true, out, trials)
    print(f"Each participant gets {key.trials} of the {len(key.items)} items, and catch trials ({key.n_sentinels}).")
    if names := indistinguishable_items(key, out):
        log.warning(
            "In %d of the items, two of the three pictures are the same (%s). Where those two are the options, "
            "participants can only guess, even in a catch trial. Check the folders.",
            len(names),
            some_of(names),
        )
    print(f"Give participants the folder {out / PAGE_FOLDER}, and keep {out / KEY_FILE} from them.")


def _score_study(study: Path, responses: list[Path]) -> None:
    from fmri_decode.evaluation.study.scoring import score_study

    print(json.dumps(score_study(study, responses), indent=2))
