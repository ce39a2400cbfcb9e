"""Load other people's encoder weights through a key map, strictly."""

import logging
from collections.abc import Mapping
from pathlib import Path

from torch import Tensor, nn

from fmri_decode.errors import UserError
from fmri_decode.io.pickles import load_torch

log = logging.getLogger(__name__)


REQUIRED = "required"
"""A preset gives this as an encoder's `weights`, for the user to replace by a file or by `RANDOM`."""
RANDOM = "random"


def file_of(weights: object) -> Path | None:
    """Give the file that an encoder's option `weights` names, if it names one."""
    return Path(weights).expanduser() if isinstance(weights, str) and weights not in (REQUIRED, RANDOM) else None


def read_weights(path: Path) -> dict[str, Tensor]:
    """Read a file's tensors by name, from under its "model" key if it has one, and drop "module." from the names."""
    content = load_torch(path.expanduser())
    weights = content.get("model", content) if isinstance(content, dict) else None
    if not isinstance(weights, dict):
        raise UserError(f"{path} holds no weights by name. Check the encoder's `weights`.")
    return {key.replace("module.", ""): value for key, value in weights.items()}


def load_parts(
    path: Path, weights: Mapping[str, Tensor], parts: Mapping[str, nn.Module], ignored: tuple[str, ...]
) -> None:
    """Fill each module from the keys under its prefix. Every other key must start with one of ``ignored``."""
    shapes = {prefix + key: value.shape for prefix, part in parts.items() for key, value in part.state_dict().items()}
    problems = [f"it lacks {key}" for key in shapes if key not in weights]
    for key, value in weights.items():
        if key in shapes and value.shape != shapes[key]:
            problems.append(f"{key} has shape {tuple(value.shape)}, where {tuple(shapes[key])} is needed")
        elif key not in shapes and not key.startswith(ignored):
            problems.append(f"the encoder has no place for {key}")
    if problems:
        more = f" (and {len(problems) - 1} more)" if len(problems) > 1 else ""
        raise UserError(
            f"{path} does not fit: {problems[0]}{more}. Give the encoder the sizes that it was trained with."
        )
    for prefix, part in parts.items():
        part.load_state_dict({key: weights[prefix + key] for key in part.state_dict()})
    log.info("Loaded %d tensors from %s.", len(shapes), path)
