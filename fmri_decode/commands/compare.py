"""`decode-cli compare` sets the scores of several methods side by side."""

import json
from pathlib import Path

from fmri_decode.commands.common.parser import Parser
from fmri_decode.evaluation.published import published_tables


def main(arguments: list[str]) -> None:
    """Print evaluated folders in one table, with paired tests."""
    options = _parser().parse_args(arguments)

    from fmri_decode.evaluation.compare import as_text, compare

    comparison = compare(options.folders, options.names, options.papers)
    print(json.dumps(comparison, indent=2) if options.style == "json" else as_text(comparison, options.style))


def _parser() -> Parser:
    parser = Parser(prog="decode-cli compare", description=main.__doc__)
    parser.add_argument("folders", type=Path, nargs="+", metavar="DIR", help="each is tested against the first")
    parser.add_argument("--names", nargs="+", help="one for each folder")
    parser.add_argument("--papers", choices=list(published_tables()), help="add published rows")
    parser.add_argument("--format", dest="style", choices=["markdown", "latex", "json"], default="markdown")
    return parser
