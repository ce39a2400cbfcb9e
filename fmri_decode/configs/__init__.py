"""Presets, config files and command-line overrides, merged into one config. Imports no torch."""

import functools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from fmri_decode.errors import UserError

PRESETS = Path(__file__).parent
MAX_BYTES = 1 << 20
SECTIONS = ("model", "data", "trainer")


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, of which PyYAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def presets() -> dict[str, Path]:
    paths = sorted(PRESETS.glob("*.yaml")) + sorted(PRESETS.glob("*/*.yaml"))
    return {path.relative_to(PRESETS).with_suffix("").as_posix(): path for path in paths}


def read_config(name: str) -> dict[str, Any]:
    """A preset by name, or else a YAML file."""
    path = presets().get(name, Path(name))
    if not path.is_file():
        raise UserError(f"--config {name}: no such file or preset. `decode-cli modules` lists them.")
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is larger than the {MAX_BYTES >> 20} MB that a config may be. Check the path.")
    config = parse_yaml(path.read_bytes(), str(path))
    if not isinstance(config, dict) or not all(isinstance(config.get(key, {}), dict) for key in SECTIONS):
        raise UserError(f"{path} is not a config. It needs options under `model:`, `data:` or `trainer:`.")
    if config.get("data", {}).get("subjects") is not None:  # YAML reads 01 as the number 1, and 010 as 8
        names = yaml.load(path.read_bytes(), yaml.BaseLoader)["data"]["subjects"]
        config["data"]["subjects"] = _as_names(names, f"{path}: data.subjects")
    return config


def merge(base: Any, overlay: Any) -> Any:
    """``overlay`` on ``base``, key by key. Naming another plug-in or class drops the old one's options."""
    if isinstance(base, str) and isinstance(overlay, dict) and "class_path" not in overlay:
        base = {"name": base}
    if not (isinstance(base, dict) and isinstance(overlay, dict)):
        return overlay
    if any(key in base and key in overlay and base[key] != overlay[key] for key in ("name", "class_path")):
        return overlay
    return base | {key: merge(base.get(key), value) for key, value in overlay.items()}


def gather(arguments: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    """Merge each ``--config`` in order, and then each ``--model.*`` and ``--data.subjects``.

    It returns the config and the other arguments.
    jsonargparse would replace a mapping of plug-ins whole, where an overlay should change one option of one.
    """
    config: dict[str, Any] = {}
    others, names, single_options = [], [], []
    remaining = iter(arguments)
    for argument in remaining:
        option, has_value, value = argument.partition("=")
        if not re.fullmatch(r"-c|--config|--data\.subjects|--model(\..+)?", option):
            others.append(argument)
            continue
        if not has_value and (value := next(remaining, "--")).startswith("--"):
            raise UserError(f"{option} needs a value.")
        if option == "--data.subjects":
            single_options.append({"data": {"subjects": subject_names(value, option)}})
        elif option.startswith("--model"):
            overlay = parse_yaml(value, option)
            for key in reversed(option[2:].split(".")):
                overlay = {key: overlay}
            single_options.append(overlay)
        else:
            config = merge(config, read_config(value))
            names.append(value)
    config = functools.reduce(merge, single_options, config)
    _check_order([name for name in names if name in presets()])
    return config, others


def subject_names(text: str, source: str) -> list[str] | None:
    """Read `01`, `01,02` or `[01, 02]` as names, which stay text. `null` means all subjects."""
    if text.strip() == "null":
        return None
    if not text.lstrip().startswith("["):
        return [name.strip() for name in text.split(",")]
    parse_yaml(text, source)
    return _as_names(yaml.load(text, yaml.BaseLoader), source)


def _as_names(value: Any, source: str) -> list[str]:
    names = [value] if isinstance(value, str) else value
    if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
        raise UserError(f"{source} must be subjects' names, as in 01 or [01, 02].")
    return names


def _check_order(names: list[str]) -> None:
    """Refuse an order of presets in which a later one would silently undo an earlier one."""
    ranks = [2 if n.startswith("ablations/data-") else "/" in n or "model" not in read_config(n) for n in names]
    for index in range(1, len(names)):
        if ranks[index] < ranks[index - 1]:
            raise UserError(f"--config {names[index]} would undo {names[index - 1]}. Give them in the other order.")


def parse_yaml(text: str | bytes, source: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f", line {mark.line + 1}" if mark else ""
        cause = getattr(error, "problem", None) or "it is not UTF-8 text"
        raise UserError(f"{source}{where} is not valid YAML: {cause}. Correct it; indent with spaces.") from error
