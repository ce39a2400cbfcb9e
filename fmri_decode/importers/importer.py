"""This is the base class of the plug-ins that `decode-cli prepare` runs."""

import argparse
from collections.abc import Callable
from typing import ClassVar


class Importer:
    """An importer turns a data set's files into a store. Its docstring's first line is its help.

    It is the plug-in kind `importer`. `decode-cli prepare --help` loads every one, so a slow import belongs inside
    `prepare`.
    """

    has_own_cleaning: ClassVar[bool] = False
    """Whether it cleans scans in a way that `Decoder` cannot repeat, so that only its stores can be decoded."""

    estimates_trials: ClassVar[bool] = False
    """Whether its trials come from a GLM of runs, so that `Decoder` must not take a scan's file for trials."""

    has_trusted_split: ClassVar[bool] = False
    """Whether its split is a published protocol, in which no copies of scans, pictures or film are looked for."""

    prepare: Callable[..., None]
    """This method writes the store. It is given ``out`` and the other options that the user set, all as keywords."""

    dry_run: Callable[..., list[str]] | None = None
    """This method, if there is one, takes those options but ``out``, and says how the tables would be read."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        """Add this importer's options. The ``parser`` already has --out, --seed and --overwrite."""
