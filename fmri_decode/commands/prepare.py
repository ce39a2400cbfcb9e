"""`decode-cli prepare` runs an importer, which is a plug-in that brings its own options."""

import argparse
from collections.abc import Iterable
from pathlib import Path

from fmri_decode import registry
from fmri_decode.commands.common.parser import Parser


def main(arguments: list[str]) -> None:
    """Import data into a store."""
    names = list(registry.entries("importer"))
    if arguments and arguments[0] in names:  # the others need not be loaded
        names = arguments[:1]
    parser = _parser(names)
    options = vars(parser.parse_args(arguments))
    importer = options.pop("importer")
    if options.pop("dry_run", False):
        options.pop("out", None)
        print("\n".join(importer.dry_run(**options)))
        return
    if "out" not in options:
        parser.error("name the store with --out STORE, or pass --dry_run")

    from fmri_decode.store import OWN_CAPTIONS, Store, summary

    importer.prepare(**options)
    print(summary.describe(Store(options["out"], OWN_CAPTIONS)))


def _parser(importer_names: Iterable[str]) -> Parser:
    parser = Parser(prog="decode-cli prepare", description=main.__doc__)
    sources = parser.add_subparsers(required=True, metavar="SOURCE")
    for name in importer_names:
        importer = registry.lookup("importer", name)()
        summary = registry.summary("importer", name).replace("%", "%%")
        # Options that are not given are left to the importer's own defaults.
        source = sources.add_parser(name, help=summary, argument_default=argparse.SUPPRESS)
        source.add_argument("--out", type=Path, required=not importer.dry_run, metavar="STORE")
        if importer.dry_run:
            source.add_argument("--dry_run", action="store_true", help="say how the tables are read, and read no scan")
        source.add_argument("--seed", type=int, help="for whatever is drawn, such as the validation split (default 0)")
        source.add_argument("--overwrite", action="store_true", help="replace STORE if it exists")
        source.set_defaults(importer=importer)
        importer.add_arguments(source)
    return parser
