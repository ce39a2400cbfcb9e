"""`decode-cli inspect` describes a store."""

import json
import sys
from pathlib import Path

from fmri_decode.commands.common.parser import Parser


def main(arguments: list[str]) -> None:
    """Show what a store holds."""
    options = _parser().parse_args(arguments)

    from fmri_decode.store import OWN_CAPTIONS, Store, summary

    store = Store(options.store, OWN_CAPTIONS)
    print(json.dumps(summary.summarise(store), indent=2) if options.as_json else summary.describe(store))
    if options.report:
        from fmri_decode.evaluation.import_report import write_import_report

        page = write_import_report(store, options.report if isinstance(options.report, Path) else None)
        print(f"Open {page.resolve().as_uri()}", file=sys.stderr if options.as_json else sys.stdout)


def _parser() -> Parser:
    parser = Parser(prog="decode-cli inspect", description=main.__doc__)
    parser.add_argument("store", type=Path)
    parser.add_argument("--json", dest="as_json", action="store_true")
    parser.add_argument("--report", nargs="?", const=True, type=Path, metavar="FILE", help="write a page (STORE.html)")
    return parser
