"""`decode-cli run` goes from a study or a store to a report, cross-validated if asked."""

from pathlib import Path

from fmri_decode.commands.common.metric_options import LIGHT_METRICS, METRICS_HELP
from fmri_decode.commands.common.parser import Parser
from fmri_decode.importers.command_options import CAPTIONS_HELP, add_bids_options, add_run_options


def main(arguments: list[str]) -> None:
    """Import, fit, decode and score in one go."""
    options, config_arguments = _parser().parse_known_args(arguments)

    from fmri_decode.commands.run.analysis import analyse
    from fmri_decode.commands.run.sources import Source

    import_options = {name: getattr(options, name) for name in options.for_runs | options.for_bids if name in options}
    source = Source(options.source, options.captions, import_options, options.for_runs, options.for_bids)
    analyse(source, options.out, options.folds, options.rois, options.metrics, options.seed, config_arguments)


def _parser() -> Parser:
    parser = Parser(prog="decode-cli run", description=main.__doc__, allow_abbrev=False)
    parser.epilog = "--config and the other options of `fit` apply too. By default the recipe is chosen from the data."
    parser.add_argument(
        "source", type=Path, metavar="SOURCE", help="a BIDS folder, a manifest of runs or trials, or a store"
    )
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="empty, or one to go on with")
    parser.add_argument("--folds", type=int, metavar="K", help="cross-validate, in place of the data's own split")
    parser.add_argument("--rois", nargs="+", default=[], metavar="[SUBJECT=]ATLAS", help="also decode from each region")
    parser.add_argument("--metrics", nargs="+", default=LIGHT_METRICS, help=METRICS_HELP)
    parser.add_argument("--captions", type=Path, metavar="FILE", help=CAPTIONS_HELP)
    parser.add_argument("--seed", type=int, default=0, help="for the splits and the fit (default 0)")
    parser.set_defaults(for_runs=add_run_options(parser), for_bids=add_bids_options(parser))
    return parser
