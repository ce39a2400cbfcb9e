"""`decode-cli run` goes from a study or a store to a report, cross-validated if asked."""

import re
from pathlib import Path

from fmri_decode.commands.common.importing import importing
from fmri_decode.commands.common.parser import Parser
from fmri_decode.configs import read_arguments
from fmri_decode.configs.metrics import LIGHT_METRICS, METRICS_HELP
from fmri_decode.distributed.launch import is_first
from fmri_decode.errors import UserError
from fmri_decode.importers.command_options import CAPTIONS_HELP, add_bids_options, add_run_options, add_split_options

OPTIONS_OF_FIT = ("model", "data", "trainer", "ckpt_path", "init_from", "checkpoint_minutes", "seed_everything")
"""With these, a mistyped option is refused before torch is imported."""


def main(arguments: list[str]) -> None:
    """Import, fit, decode and score in one go."""
    options, config_arguments = _parser().parse_known_args(arguments)
    for name in (re.split("[.=+]", text)[0] for text in config_arguments if text.startswith("--")):
        if name[2:] not in (*OPTIONS_OF_FIT, "config", "overwrite"):
            raise UserError(f"`run` has no option {name}. See `decode-cli run --help`.")

    with importing():
        from fmri_decode.evaluation.report.terminal import describe
        from fmri_decode.workflows.run import REGIONS_FILE, SET_HERE, run

    given = {name: value for name, value in vars(options).items() if name not in ("source", "out")}
    # `run` refuses these by name.
    given |= {name: None for name in SET_HERE if f"--{name}" in (text.partition("=")[0] for text in config_arguments)}
    results = run(options.source, options.out, read_arguments(config_arguments, ["--data.prefer"]), **given)
    if not is_first():
        return
    if results.pooled:
        print(f"\nVIEWERS POOLED\n{describe(results.pooled.metrics)}")
    print(f"\nEACH SUBJECT ALONE\n{describe(results.metrics)}")
    if results.regions:
        scores_table = (results.folder / REGIONS_FILE).read_text(encoding="utf-8").partition("\n\n")[0]
        print(f"\n{scores_table}\nPaired tests of the regions are in {results.folder / REGIONS_FILE}")
    print(f"\nOpen {results.report.resolve().as_uri()}")


def _parser() -> Parser:
    parser = Parser(prog="decode-cli run", description=main.__doc__, allow_abbrev=False)
    parser.epilog = "--config and the other options of `fit` apply too. By default the recipe is chosen from the data."
    parser.add_argument(
        "source", type=Path, metavar="SOURCE", help="a BIDS folder, a manifest of runs or trials, or a store"
    )
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="empty, or one to go on with")
    parser.add_argument("--folds", type=int, metavar="K", help="cross-validate, in place of the data's own split")
    parser.add_argument("--fold_by", choices=["auto", "subject"], default="auto", help="subject: test new people")
    parser.add_argument("--rois", nargs="+", default=[], metavar="[SUBJECT=]ATLAS", help="also decode from each region")
    parser.add_argument("--metrics", nargs="+", default=LIGHT_METRICS, help=METRICS_HELP)
    parser.add_argument("--captions", type=Path, metavar="FILE", help=CAPTIONS_HELP)
    parser.add_argument("--seed", type=int, default=0, help="for the splits and the fit (default 0)")
    for add_options in (add_run_options, add_split_options, add_bids_options):
        add_options(parser)
    return parser
