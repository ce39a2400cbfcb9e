"""This module opens what `decode-cli run` starts from: a store, a manifest or a BIDS folder."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py

from fmri_decode.errors import UserError
from fmri_decode.importers.bids.prepare import prepare_bids
from fmri_decode.importers.runs import prepare_runs
from fmri_decode.importers.trials import prepare_trials
from fmri_decode.io.table import has_columns
from fmri_decode.store import Store

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Source:
    """This is the user's data, with the ``options`` that were given for importing it.

    ``for_runs`` and ``for_bids`` spell all the options that there are, by name.
    """

    path: Path
    captions: Path | None
    options: dict[str, Any]
    for_runs: dict[str, str]
    for_bids: dict[str, str]

    def open(self, imported: Path, seed: int, whole: bool) -> Store:
        """Open a store, or import the source as ``imported``. That is done each time, as its files may have changed."""
        path, common = self.path, {"captions": self.captions, "seed": seed, "overwrite": True}
        if path.is_dir():
            prepare_bids(path, imported, whole=whole, **common, **self.options)  # type: ignore[arg-type]
        elif not path.is_file():
            raise UserError(
                f"{path} is no file or folder. Give a BIDS folder, a manifest of runs or trials, or a store."
            )
        elif h5py.is_hdf5(path):
            self._refuse_unused(takes_run_options=False)
            if self.captions:
                raise UserError(f"--captions is for a manifest, and {path} is a store. Give it to `prepare` instead.")
            return Store(path)
        elif has_columns(path, ["bold"]):
            self._refuse_unused(takes_run_options=True)
            prepare_runs(path, imported, whole=whole, **common, **self.options)
        elif has_columns(path, ["betas"]):
            self._refuse_unused(takes_run_options=False)
            prepare_trials(path, imported, captions=self.captions, seed=seed, overwrite=True)
        else:
            raise UserError(
                f"{path} is no store, and has no column `bold` (for runs) or `betas` (for trials). Add one."
            )
        store = Store(imported)
        for note in store.notes:
            log.info("note: %s", note)
        return store

    def _refuse_unused(self, takes_run_options: bool) -> None:
        for name in self.options:
            if name in self.for_bids:
                raise UserError(f"{self.for_bids[name]} is for a BIDS folder, which {self.path} is not. Leave it out.")
            if not takes_run_options:
                option = self.for_runs[name]
                raise UserError(
                    f"{option} is for a manifest of runs or a BIDS folder, which {self.path} is not. Leave it out."
                )
