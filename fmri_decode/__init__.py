"""Decode what a person saw from fMRI."""

from typing import Any


def __getattr__(name: str) -> Any:
    """`Decoder` is imported when it is first asked for, so that the command line starts at once."""
    if name != "Decoder":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from fmri_decode.api import Decoder

    return Decoder
