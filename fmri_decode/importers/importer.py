"""This is the base class of the plug-ins that `decode-cli prepare` runs."""

import argparse
from collections.abc import Callable
from typing import ClassVar

from fmri_decode import registry


class Importer:
    """An importer turns a data set's files into a store. Its docstring's first line is its help.

    It is the plug-in kind `importer`. `decode-cli prepare --help` loads every one, so a slow import belongs inside
    `prepare`.
    """

    has_own_cleaning: ClassVar[bool] = False
    """Whether it cleans scans in a way that `Decoder` cannot repeat, so that only its stores can be decoded."""

    prepare: Callable[..., None]
    """This method writes the store. It is given ``out`` and the other options that the user set, all as keywords."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        """Add this importer's options. The ``parser`` already has --out, --seed and --overwrite."""


def has_own_cleaning(name: str | None) -> bool:
    """Say whether the importer that a store's settings name is installed, and cleans scans in its own way."""
    return name in registry.entries("importer") and registry.lookup("importer", name).has_own_cleaning
