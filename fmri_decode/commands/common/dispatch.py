"""This module runs the command that the arguments name, and turns whatever ends it into an exit status."""

import importlib
import os
import sys
import traceback
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

from fmri_decode.commands.common.importing import importing
from fmri_decode.commands.common.parser import Parser
from fmri_decode.distributed import failures
from fmri_decode.distributed.launch import is_first, launch
from fmri_decode.errors import UserError
from fmri_decode.io.progress import log_to_stderr, never_silent
from fmri_decode.registry.files import add_plugin, forgetting_files
from fmri_decode.version import __version__

DEBUG = "--debug"
PLUGIN = "--plugin"
EXPECTED_ENDS = (UserError, OSError, SystemExit, KeyboardInterrupt)


@dataclass(frozen=True)
class Command:
    """This is what must be known of a command before its module is imported."""

    summary: str
    in_every_process: bool = False
    """Whether all the processes that srun or torchrun starts run it. Otherwise the first runs it alone."""


def run_command_line(commands: Mapping[str, Command], argv: Sequence[str] | None) -> int:
    """Run one of the ``commands``, and return its exit status. `--debug` may stand anywhere in ``argv``."""
    # Huge pages for torch's large tensors: faulting in a gradient of a gigabyte costs more than computing it.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    given = sys.argv[1:] if argv is None else argv
    arguments = [argument for argument in given if argument != DEBUG]
    name = arguments[0] if arguments else ""
    failures.exit_on_stop_signals()
    try:
        log_to_stderr()
        with never_silent(name) if is_first() else nullcontext(), forgetting_files():
            if name not in commands:
                _overview(commands).parse_args(arguments[:1])  # which prints the help, or refuses the name
            if commands[name].in_every_process or not launch().rank:
                with importing():
                    command = importlib.import_module(f"fmri_decode.commands.{name}")
                command.main(_without_plugins(arguments[1:]))
    except BaseException as error:
        failures.announce(error)
        if not (isinstance(error, EXPECTED_ENDS) or failures.is_one_of_several()):
            raise
        return failures.leave(_report(error, debug=DEBUG in given))
    return failures.leave(0)


def _without_plugins(arguments: Sequence[str]) -> list[str]:
    """Register the file after each `--plugin`, and give the other arguments."""
    others, remaining = [], iter(arguments)
    for argument in remaining:
        option, _, path = argument.partition("=")
        if option == PLUGIN:
            add_plugin(path or next(remaining, ""))
        else:
            others.append(argument)
    return others


def _overview(commands: Mapping[str, Command]) -> Parser:
    parser = Parser(prog="decode-cli", description="Decode what a person saw from fMRI.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"fmri-decode {__version__}")
    parser.add_argument(DEBUG, action="store_true", help="with any command, show the traceback of an error")
    parser.add_argument(PLUGIN, metavar="FILE.py", help="after any command, register this file's plug-ins")
    choices = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, command in commands.items():
        choices.add_parser(name, help=command.summary)
    return parser


def _report(error: BaseException, debug: bool) -> int:
    """Print what ended the command, and give its exit status."""
    if isinstance(error, SystemExit):
        return error.code if isinstance(error.code, int) else int(error.code is not None)
    if debug or not isinstance(error, EXPECTED_ENDS):
        traceback.print_exception(error)
    if isinstance(error, KeyboardInterrupt):
        return 130
    if isinstance(error, UserError):
        # A loader worker's error arrives wrapped in its traceback.
        message = str(error).rpartition("UserError: ")[2].strip()
        print(f"decode-cli: {message}", file=sys.stderr)
    elif isinstance(error, OSError):
        print(f"decode-cli: {error}. Check the path, its permissions and the free space.", file=sys.stderr)
    return 1
