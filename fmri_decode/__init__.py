"""Decode what a person saw from fMRI."""

import importlib
from typing import TYPE_CHECKING, Any

from fmri_decode.version import __version__ as __version__

if TYPE_CHECKING:
    from fmri_decode.api import Decoder
    from fmri_decode.registry.files import add_plugin
    from fmri_decode.workflows.evaluate import evaluate
    from fmri_decode.workflows.experiment import experiment
    from fmri_decode.workflows.fit import fit
    from fmri_decode.workflows.predict import predict
    from fmri_decode.workflows.run import run

__all__ = ["Decoder", "add_plugin", "evaluate", "experiment", "fit", "predict", "run"]


def __getattr__(name: str) -> Any:
    """Each of these is imported when it is first asked for, so that the command line starts at once."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = {"Decoder": ".api", "add_plugin": ".registry.files"}.get(name, f".workflows.{name}")
    return getattr(importlib.import_module(module, __name__), name)
