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

    estimates_trials: ClassVar[bool] = False
    """Whether its trials come from a GLM of runs, so that `Decoder` must not take a scan's file for trials."""

    prepare: Callable[..., None]
    """This method writes the store. It is given ``out`` and the other options that the user set, all as keywords."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        """Add this importer's options. The ``parser`` already has --out, --seed and --overwrite."""


def importer_named(name: str | None) -> type[Importer]:
    """Look up the importer that a store's settings name. One that is not installed has the base class's traits."""
    return registry.lookup("importer", name) if name in registry.entries("importer") else Importer
