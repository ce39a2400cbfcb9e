"""Keep a checkpoint's content as a folder: its tensors in safetensors, and all else in JSON that points to them."""

import json
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file

from fmri_decode.io.files import atomic, file_digest, write_json

TENSORS = "model.safetensors"
SETTINGS = "config.json"
DIGEST = "tensors_sha256"


def save(folder: Path, content: dict[str, Any]) -> None:
    """Write the ``content`` to a ``folder``. The JSON marks tensors and tuples, and has the tensors' checksum."""
    tensors: dict[str, torch.Tensor] = {}

    def plain(value: Any, name: str) -> Any:
        if torch.is_tensor(value):
            name = name.removeprefix("/state_dict/").removeprefix("/")
            name = f"{name}#{len(tensors)}" if name in tensors else name
            tensors[name] = value.clone(memory_format=torch.contiguous_format)
            return {"$tensor": name}
        if isinstance(value, dict):
            return {key: plain(item, f"{name}/{key}") for key, item in value.items()}
        if isinstance(value, list | tuple):
            parts = [plain(item, f"{name}/{index}") for index, item in enumerate(value)]
            return {"$tuple": parts} if isinstance(value, tuple) else parts
        return value

    settings = plain(content, "")
    with atomic(folder / TENSORS) as scratch:
        save_file(tensors, scratch)
    write_json(folder / SETTINGS, settings | {DIGEST: file_digest(folder / TENSORS).hex()}, indent=1)


def load(folder: Path) -> dict[str, Any]:
    """Read back what `save` wrote, and raise a `ValueError` if the tensors fail their checksum."""
    tensors = load_file(folder / TENSORS)

    def restored(value: dict[str, Any]) -> Any:
        if value.keys() == {"$tensor"}:
            return tensors[value["$tensor"]]
        return tuple(value["$tuple"]) if value.keys() == {"$tuple"} else value

    content = json.loads((folder / SETTINGS).read_bytes(), object_hook=restored)
    # Exports of format 1 and 2 have no digest.
    if content.pop(DIGEST, None) not in (None, file_digest(folder / TENSORS).hex()):
        raise ValueError(f"{TENSORS} fails its checksum")
    return content
