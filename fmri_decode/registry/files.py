"""Register the classes of a user's Python file as plug-ins, with no package to install."""

import hashlib
import importlib.util
import linecache
import re
import sys
import traceback
import types
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from fmri_decode.errors import UserError, first_line

BASES = {
    "fmri_decode.importers.importer.Importer": "importer",
    "fmri_decode.datamodules.store_data.StoreDataModule": "datamodule",
    "fmri_decode.models.encoders.Encoder": "encoder",
    "fmri_decode.models.segmenters.Segmenter": "segmenter",
    "fmri_decode.models.priors.Prior": "prior",
    "fmri_decode.lightning_modules.task.Task": "task",
    "fmri_decode.pretrained.embedders.Embedder": "embedder",
    "fmri_decode.renderers.renderer.Renderer": "renderer",
    "fmri_decode.evaluation.metric.Metric": "metric",
    "torch.optim.optimizer.Optimizer": "optimizer",
}
"""A class in a plug-in's file is of the kind of the base class that it derives from."""


@dataclass(frozen=True)
class PlugInFile:
    """This is a Python file of plug-ins, as its ``source`` was when it was read."""

    path: Path
    source: bytes

    @classmethod
    def read(cls, path: str | Path) -> "PlugInFile":
        """Read the file, and run nothing."""
        if not ((path := Path(path).expanduser().resolve()).suffix == ".py" and path.is_file()):
            raise UserError(f"{path}: no such Python file. A plug-in's file ends in .py.")
        return cls(path, path.read_bytes())

    def register(self) -> None:
        """Run the file, and register each of its public classes of a known kind. `ConvSegmenter` is named `conv`."""
        if FILES.get(self.path, (None,))[0] == self:
            return
        module = types.ModuleType(f"fmri_decode_plug_in_{digest(bytes(self.path))}")
        module.__file__, sys.modules[module.__name__] = str(self.path), module
        # The classes' docstrings and tracebacks are looked up there, and the file may have been edited since.
        linecache.cache[str(self.path)] = 0, None, importlib.util.decode_source(self.source).splitlines(True), ""
        try:
            exec(compile(self.source, self.path, "exec"), vars(module))
        except Exception as error:
            lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == str(self.path)]
            where = f", line {lines[-1]}" if lines else ""
            raise UserError(f"{self.path}{where}: {type(error).__name__}: {first_line(error)}.") from error
        own = (c for c in vars(module).values() if isinstance(c, type) and c.__module__ == module.__name__)
        found = [entry for plug_in in own if not plug_in.__name__.startswith("_") for entry in _entry_of(plug_in)]
        if not found:
            raise UserError(f"{self.path} defines no plug-in. Derive a class from a base class such as `Segmenter`.")
        FILES[self.path] = self, found


FILES: dict[Path, tuple[PlugInFile, list[metadata.EntryPoint]]] = {}


def add_plugin(path: str | Path) -> None:
    """Run a Python file and register its plug-ins, as `--plugin` does. Call it again after an edit.

    Each class that derives from a plug-in's base class is registered, unless its name starts with `_`. It is named in
    lower case and without the word for its kind, so `ConvSegmenter` is `conv` in a config.

    Args:
        path: The `.py` file.

    Raises:
        UserError: If the file is missing, fails to run, or defines no plug-in.
    """
    PlugInFile.read(path).register()


def registered_files() -> list[PlugInFile]:
    """List the files that this process has registered."""
    return [file for file, _ in FILES.values()]


@contextmanager
def forgetting_files() -> Iterator[None]:
    """Let the files that are registered inside count only until the end."""
    before = dict(FILES)
    try:
        yield
    finally:
        FILES.clear()
        FILES.update(before)


def _entry_of(plug_in: type) -> list[metadata.EntryPoint]:
    kinds = (BASES.get(f"{base.__module__}.{base.__name__}") for base in plug_in.__mro__)
    if not (kind := next(filter(None, kinds), None)):
        return []
    stem = re.sub(f"(?i)(?<=.){kind}s?$", "", plug_in.__name__)
    name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", stem).lower()
    return [metadata.EntryPoint(name, f"{plug_in.__module__}:{plug_in.__name__}", f"fmri_decode.{kind}s")]


def digest(content: bytes) -> str:
    """Hash a plug-in's source."""
    return hashlib.sha256(content).hexdigest()[:16]
