"""`decode-cli doctor` says whether a config will run on this machine, or in this job."""

from fmri_decode.commands.common.parser import Parser


def main(arguments: list[str]) -> None:
    """Check that a fit will run on this machine or in this job: --config PRESET_OR_FILE [--data.store STORE]."""
    _, config_arguments = _parser().parse_known_args(arguments)

    from fmri_decode.commands.doctor.checks import check_all

    check_all(config_arguments)


def _parser() -> Parser:
    parser = Parser(prog="decode-cli doctor", description=main.__doc__, allow_abbrev=False)
    parser.epilog = "It takes all the options of `fit`. With no store, its one step is on simulated data."
    return parser
