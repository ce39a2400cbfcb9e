"""Read a checkpoint's file without running or importing anything that it names."""

import copy
import os
import zipfile
from pathlib import Path
from typing import Any

import torch
import yaml

from fmri_decode.checkpoints.migrations import migrated

CHECKPOINT_MINUTES = 15
# The trainer's other options that are not numbers can name any class to import.
WORD_OPTIONS = ("precision", "gradient_clip_algorithm", "deterministic", "benchmark")


def load(path: Path) -> dict[str, Any]:
    """Read a checkpoint's content in the present format, after testing its checksums.

    The weights and the optimiser's state stay on the disk until they are used, since each process reads the file.
    """
    # torch's reader passes over the archive's checksums.
    with zipfile.ZipFile(path) as archive:
        if damaged := archive.testzip():
            raise zipfile.BadZipFile(f"{damaged} fails its checksum")
    content = torch.load(path, map_location="cpu", weights_only=True, mmap=os.name == "posix")
    # The rest is kept for long, and the file may be replaced meanwhile.
    weights = {k: v if torch.is_tensor(v) else copy.deepcopy(v) for k, v in content["state_dict"].items()}
    small = {key: value for key, value in content.items() if key not in ("state_dict", "optimizer_states")}
    return migrated(content | copy.deepcopy(small) | {"state_dict": weights})


def plain_config(config: dict[str, Any]) -> dict[str, Any]:
    """Select the parts of a config that a checkpoint may hold.

    A `class_path` is refused, since the command line's parser would import it.
    """
    data = {**config["data"], "synthesis": {**config["data"]["synthesis"]}}
    kept = {"seed_everything": int(config["seed_everything"]), "model": {**config["model"]}, "data": data}
    if _names_class(kept):
        raise ValueError("its config names a class to import")
    given = config["trainer"] | {"num_nodes": None}  # the launcher decides those
    trainer = {
        k: v for k, v in given.items() if type(v) in (int, float) or (k in WORD_OPTIONS and type(v) in (str, bool))
    }
    if str(given.get("devices")).isdecimal():
        trainer["devices"] = int(given["devices"])
    return kept | {
        "trainer": trainer,
        "checkpoint_minutes": float(config.get("checkpoint_minutes", CHECKPOINT_MINUTES)),
    }


def _names_class(value: Any) -> bool:
    """Say whether a value names a class. Text counts as what it parses to, as the parser reads YAML in text too."""
    if isinstance(value, str):
        try:
            parsed = yaml.safe_load(value)
        except yaml.YAMLError:
            parsed = value
        return "class_path" in value or (parsed != value and _names_class(parsed))
    parts = [*value, *value.values()] if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    return any(map(_names_class, parts))
