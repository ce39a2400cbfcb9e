"""`decode-cli compare` sets the scores of several methods side by side."""

import json
from pathlib import Path

from fmri_decode.commands.common.parser import Parser
from fmri_decode.evaluation.tables.published import published_tables


def main(arguments: list[str]) -> None:
    """Print evaluated folders in one table, with paired tests."""
    options = _parser().parse_args(arguments)

    from fmri_decode.evaluation.tables import formats
    from fmri_decode.evaluation.tables.comparison import compare_folders
    from fmri_decode.evaluation.tables.layout import tables_of

    comparison = compare_folders(options.folders, options.names, options.papers, options.scores)
    if options.style == "json":
        print(json.dumps(comparison, indent=2))
    else:
        print(*map(getattr(formats, options.style), tables_of(comparison, options.by_subject)), sep="\n\n")


def _parser() -> Parser:
    parser = Parser(prog="decode-cli compare", description=main.__doc__)
    parser.add_argument("folders", type=Path, nargs="+", metavar="DIR", help="each is tested against the first")
    parser.add_argument("--names", nargs="+", help="one for each folder; those with one name are a method's seeds")
    parser.add_argument("--scores", nargs="+", metavar="SCORE", help="the columns (default: all)")
    parser.add_argument("--by_subject", action="store_true", help="add a row for each subject")
    parser.add_argument(
        "--papers", choices=list(published_tables()), metavar="TABLE", help="add published rows: %(choices)s"
    )
    parser.add_argument("--format", dest="style", choices=["markdown", "latex", "json"], default="markdown")
    return parser
