"""Other people's pickled files, read without running any code from them."""

import pickle
from pathlib import Path
from typing import Any

from fmri_decode.errors import UserError, first_line


class _Inert:
    """Stands in for a class or function that a file names, such as a trainer's settings."""

    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, _: Any) -> None:
        pass


def load_torch(path: Path) -> Any:
    """What `torch.save` wrote, with tensors mapped from disk. Anything but tensors and plain values is dropped."""
    import torch

    try:
        foreign = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        with torch.serialization.safe_globals([(_Inert, name) for name in foreign]):
            return torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, ValueError) as error:
        raise UserError(f"{path} cannot be read as tensors ({first_line(error)}). Download it again.") from error
