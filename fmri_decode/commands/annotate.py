"""`decode-cli annotate` adds model-labelled captions to a store."""

from pathlib import Path

from fmri_decode.annotation.default_models import DEFAULT_MODELS
from fmri_decode.commands.common.parser import Parser


def main(arguments: list[str]) -> None:
    """Caption a store's pictures with a vision-language model."""
    options = _parser().parse_args(arguments)

    from fmri_decode.annotation.annotate import annotate

    keywords = vars(options)
    annotate(keywords.pop("store"), **keywords)


def _parser() -> Parser:
    parser = Parser(prog="decode-cli annotate", description=main.__doc__)
    parser.add_argument("store", type=Path)
    parser.add_argument("--method", required=True, choices=list(DEFAULT_MODELS))
    parser.add_argument("--model", help="a hub name or folder (default: BLIP-2 for keyframe, Qwen2-VL-2B for mimevis)")
    parser.add_argument("--revision", help="its hub commit")
    parser.add_argument("--words", type=int, nargs="+", help="word limits (default: 30 45 60 75)")
    parser.add_argument("--batch_size", type=int, default=8)
    parser.add_argument("--import", dest="source", metavar="DATASET", help="take captions that were exported before")
    parser.add_argument("--export", type=Path, metavar="DIR", help="also save them as a Hugging Face data set")
    parser.add_argument("--overwrite", action="store_true", help="replace the captions that are there")
    return parser
