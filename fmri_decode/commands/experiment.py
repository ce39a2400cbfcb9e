"""`decode-cli experiment` goes from one file to a paper's tables and figures."""

from pathlib import Path

from fmri_decode import configs
from fmri_decode.commands.common.parser import Parser
from fmri_decode.errors import UserError


def main(arguments: list[str]) -> None:
    """Run methods on data sets with several seeds, and write tables and figures. Repeat it to go on."""
    options = _parser().parse_args(arguments)

    from fmri_decode.workflows.experiment import RESULTS_FILE, experiment

    results = experiment(**vars(options))
    if not (options.status or options.slurm) and (results.folder / RESULTS_FILE).exists():
        tables = (path for path in sorted(results.folder.glob("tables/*.md")) if not path.stem.endswith("-tests"))
        print(*(f"\n{path.read_text(encoding='utf-8')}" for path in tables), sep="")
        print(f"The scores are in {results.folder / RESULTS_FILE}, with tables/ and figures/ beside it.")
    if results.failures:
        raise UserError("\n  ".join(["these failed, and repeating the command tries them again:", *results.failures]))


def _parser() -> Parser:
    parser = Parser(prog="decode-cli experiment", description=main.__doc__, allow_abbrev=False)
    parser.epilog = "--plugin FILE.py registers a file's plug-ins, as the experiment's `plugins` does."
    parser.add_argument("file", metavar="FILE_OR_NAME", help=f"a YAML file, or {' or '.join(configs.experiments())}")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="empty, or one to go on with")
    parser.add_argument("--rehearse", action="store_true", help="try it on simulated data with tiny random models")
    parser.add_argument("--slurm", action="store_true", help="submit it as job arrays")
    parser.add_argument("--status", action="store_true", help="show the plan and what is done, and run nothing")
    parser.add_argument("--only", nargs="+", default=[], metavar="NAME", help="run only these data sets and methods")
    parser.add_argument("--seeds", nargs="+", type=int, default=[], metavar="N", help="in place of the file's")
    parser.add_argument("--jobs", type=int, metavar="N", help="steps at a time (default: by GPUs, cores and memory)")
    return parser
