"""`decode-cli render` draws a folder of predictions with another renderer."""

from pathlib import Path

from fmri_decode.commands.common.parser import Parser


def main(arguments: list[str]) -> None:
    """Draw predictions again without decoding. It takes --config and --model.renderer as `predict` does."""
    options, config_arguments = _parser().parse_known_args(arguments)

    from fmri_decode.commands.render.redrawing import redraw

    redraw(**vars(options), options=config_arguments)


def _parser() -> Parser:
    parser = Parser(prog="decode-cli render", description=main.__doc__, allow_abbrev=False)
    parser.add_argument("folder", type=Path, metavar="DIR", help="what `predict` wrote")
    parser.add_argument("--ckpt_path", type=Path, required=True, help="the checkpoint that it was given")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--gallery", type=Path, help="pictures to retrieve: a store, folder or list")
    parser.add_argument("--overwrite", action="store_true", help="replace the predictions in --out")
    return parser
