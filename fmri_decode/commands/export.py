"""`decode-cli export` turns a checkpoint into a folder that can be shared."""

from pathlib import Path

from fmri_decode.commands.common.parser import Parser


def main(arguments: list[str]) -> None:
    """Write a model as safetensors, with a model card."""
    options = _parser().parse_args(arguments)

    from fmri_decode.checkpoints.export import export

    export(**vars(options))
    print(f"Wrote {options.out}. Read its README.md before you share it.")


def _parser() -> Parser:
    parser = Parser(prog="decode-cli export", description=main.__doc__)
    parser.add_argument("--ckpt_path", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument("--scores", type=Path, metavar="DIR", help="its evaluated predictions, for the card")
    return parser
