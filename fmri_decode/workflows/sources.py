"""This module opens what a workflow starts from, and chooses the recipe for it."""

import argparse
import logging
import os
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import h5py

from fmri_decode import configs, registry
from fmri_decode.configs import RECIPES
from fmri_decode.errors import UserError
from fmri_decode.importers.bids.prepare import prepare_bids
from fmri_decode.importers.command_options import add_bids_options, add_run_options, add_split_options
from fmri_decode.importers.manifest.runs import prepare_runs
from fmri_decode.importers.manifest.trials import prepare_trials
from fmri_decode.inference.model_config import complete_plug_ins
from fmri_decode.io.table import has_columns
from fmri_decode.store import Kind, Store

log = logging.getLogger(__name__)

STORE_FILE = "store.h5"
FOR_ALL = add_split_options(argparse.ArgumentParser()) | {"captions": "--captions"}
FOR_RUNS = add_run_options(argparse.ArgumentParser())
FOR_BIDS = add_bids_options(argparse.ArgumentParser())
IMPORT_OPTIONS = FOR_ALL | FOR_RUNS | FOR_BIDS
"""This has each option's spelling on the command line, by its name in Python."""
PATHS = ("captions", "stimuli", "derivatives", "mask", "video")
LISTS = ("blank", "keep", "test", "task", "subjects", "sessions")


@dataclass(frozen=True)
class Source:
    """This is the user's ``data``, a path or a DataFrame, with the ``options`` that were given for importing it."""

    data: Any
    options: dict[str, Any]

    @classmethod
    def of(cls, data: Any, options: Mapping[str, Any]) -> tuple["Source", dict[str, Any]]:
        """Take the options of the import out of ``options``, and return the others too."""
        others, own = {"kind" if name == "as" else name: value for name, value in options.items()}, {}
        for name in others.keys() & IMPORT_OPTIONS.keys():
            if (value := others.pop(name)) is not None and value is not False:
                value = Path(value).expanduser() if name in PATHS else value
                own[name] = [value] if name in LISTS and isinstance(value, str | int) else value
        return cls(Path(data).expanduser() if isinstance(data, str | os.PathLike) else data, own), others

    def open(self, imported: Path, seed: int, for_folds: bool, overwrite: bool = True) -> Store:
        """Open a store, or import the source as ``imported``. That is done each time, as its files may have changed."""
        if isinstance(self.data, Path):
            return self._open(self.data, imported, {"seed": seed, "overwrite": overwrite, "for_folds": for_folds})
        import pandas as pd

        from fmri_decode.importers.manifest.frames import write_manifest

        if not isinstance(self.data, pd.DataFrame):
            raise UserError(f"the source is a {type(self.data).__name__}. Give a path, or a manifest as a DataFrame.")
        imported.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(".partial", ".", imported.parent) as folder:
            manifest = write_manifest(self.data, Path(folder).resolve())
            try:
                return Source(manifest, self.options).open(imported, seed, for_folds, overwrite)
            except UserError as error:  # whose files are about to go
                message = str(error).replace(str(manifest), "the DataFrame").replace(f"{manifest.parent}{os.sep}", "")
                raise UserError(message) from error

    def _open(self, path: Path, imported: Path, common: dict[str, Any]) -> Store:
        if path.is_dir():
            prepare_bids(path, imported, **common, **self.options)
        elif not path.is_file():
            raise UserError(
                f"{path} is no file or folder. Give a BIDS folder, a manifest of runs or trials, or a store."
            )
        elif h5py.is_hdf5(path):
            self._refuse_all_but({}, "is a store. Give it to `prepare` instead")
            return Store(path)
        elif has_columns(path, ["bold"]):
            self._refuse_all_but(FOR_ALL | FOR_RUNS, "is no BIDS folder. Leave it out")
            prepare_runs(path, imported, **common, **self.options)
        elif has_columns(path, ["betas"]):
            self._refuse_all_but(FOR_ALL, "lists trials. Leave it out")
            prepare_trials(path, imported, **common, **self.options)
        else:
            raise UserError(
                f"{path} is no store, and has no column `bold` (for runs) or `betas` (for trials). Add one."
            )
        store = Store(imported)
        for note in store.notes:
            log.info("note: %s", note)
        return store

    def _refuse_all_but(self, allowed: Mapping[str, str], cause: str) -> None:
        for name in self.options.keys() - allowed.keys():
            what = "a BIDS folder" if name in FOR_BIDS else "importing runs" if name in FOR_RUNS else "importing"
            raise UserError(f"{IMPORT_OPTIONS[name]} is for {what}, and {self.data} {cause}.")


def with_recipe(store: Store, given: configs.Arguments) -> tuple[Kind, configs.Arguments]:
    """Decide between the store's runs and trials, and put their recipe first unless a method is ``given``."""
    config = given.merged(registry.data_settings(given.data_name))
    prefer = config.get("data", {}).get("prefer", "runs")
    labelled = [kind for kind in get_args(Kind) if any(recording.shots for recording in store.recordings(kind=kind))]
    if not labelled:
        raise UserError("nothing in the data is labelled. Give each run its events, or each trial its stimulus.")
    kind = prefer if prefer in labelled else labelled[0]
    # Every method names its encoder. An overlay, such as a data set's settings, does not.
    if "encoder" not in config.get("model", {}):
        log.info("Using the recipe %s, for %s.", RECIPES[kind], kind)
        given = given.after(RECIPES[kind])
    renderer = complete_plug_ins(given.merged()["model"])["renderer"]["name"]
    # Without pictures these draw nothing, which every fold would otherwise announce.
    if not len(store.picture_keys) and registry.lookup("renderer", renderer).needs_training_pictures:
        given = given.with_options({"model.renderer": "none"})
    return kind, given
