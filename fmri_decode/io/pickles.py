"""This module reads other people's pickled files without running any code from them."""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from fmri_decode.errors import UserError, first_line

# All that a pickled NumPy array or scalar needs, under the module names of NumPy 1 and 2.
NUMPY_NAMES: dict[str, Any] = {"numpy.ndarray": np.ndarray, "numpy.dtype": np.dtype} | {
    f"numpy.{core}.multiarray.{name}": value
    for core in ("core", "_core")
    for name, value in {"_reconstruct": np.empty(0).__reduce__()[0], "scalar": np.int64(0).__reduce__()[0]}.items()
}


class _Placeholder:
    """This stands in for a class or function that a file names, such as a trainer's settings, and does nothing."""

    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, _: Any) -> None:
        pass


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        """Look up what a NumPy array needs, and refuse every other class or function."""
        if f"{module}.{name}" not in NUMPY_NAMES:
            raise pickle.UnpicklingError(f"it would call {module}.{name}, which is not done")
        return NUMPY_NAMES[f"{module}.{name}"]


def load_numpy(path: Path) -> np.ndarray:
    """Read a .npy file, mapped from disk unless it holds pickled values, which must be plain ones."""
    with _reading(path), path.open("rb") as file:
        is_first_version = np.lib.format.read_magic(file) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
        if read_header(file)[2].hasobject:
            return np.asarray(_ArrayUnpickler(file).load())
        return np.load(path, mmap_mode="r")


def load_torch(path: Path) -> Any:
    """Read what `torch.save` wrote, with tensors mapped from disk. Only tensors, arrays and plain values are kept."""
    import torch

    with _reading(path):
        foreign = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        allowed: list[Any] = [(NUMPY_NAMES.get(name, _Placeholder), name) for name in foreign]
        with torch.serialization.safe_globals(allowed + [type(np.dtype(code)) for code in "UOfdiq"]):
            return torch.load(path, map_location="cpu", weights_only=True, mmap=True)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, ValueError) as error:
        raise UserError(f"{path} cannot be read as plain data ({first_line(error)}). Download it again.") from error
