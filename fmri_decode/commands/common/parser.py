"""This is the parser of every command that is not built on LightningCLI."""

import argparse
from typing import NoReturn

from fmri_decode.errors import UserError


class Parser(argparse.ArgumentParser):
    """This parser reports a wrong option as a `UserError`, like any other mistake."""

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message} (see `{self.prog} --help`)")
