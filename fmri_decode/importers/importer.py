"""This is the base class of the plug-ins that `decode-cli prepare` runs."""

import argparse
from collections.abc import Callable
from typing import ClassVar


class Importer:
    """An importer turns a data set's files into a store, and `decode-cli prepare NAME` runs it.

    A subclass is a plug-in of the kind `importer`. It is constructed with no arguments and defines `prepare`. Its
    docstring's first line is its help. `decode-cli prepare --help` loads every importer, so a slow import belongs
    inside `prepare`.
    """

    has_own_cleaning: ClassVar[bool] = False
    """Whether it cleans scans in a way that `Decoder` cannot repeat, so that only its stores can be decoded."""

    estimates_trials: ClassVar[bool] = False
    """Whether its trials come from a GLM of runs, so that `Decoder` must not take a scan's file for trials."""

    has_trusted_split: ClassVar[bool] = False
    """Whether its split is a published protocol, in which no copies of scans, pictures or film are looked for."""

    prepare: Callable[..., None]
    """Write the store. It is given ``out`` and the other options that the user set, all as keywords."""

    dry_run: Callable[..., list[str]] | None = None
    """Optionally, return the lines that `--dry_run` prints. It is given the options of `prepare` but ``out``."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        """Add this importer's options. The ``parser`` already has `--out`, `--seed` and `--overwrite`."""
