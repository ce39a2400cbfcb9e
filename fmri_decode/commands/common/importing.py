"""Import the large libraries without the garbage collector going through all their objects again and again."""

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def importing() -> Iterator[None]:
    """Pause the collector for a block of imports, and exempt what they made from later collections.

    With torch and Lightning loaded, a full collection takes a quarter of a second. Imports and the exit cause a dozen.
    """
    n_modules = len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > n_modules:
            gc.freeze()
            atexit.register(gc.freeze)
        gc.enable()
