"""This module merges presets, config files and single options into one config. It imports no torch."""

import copy
import functools
import itertools
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from fmri_decode.errors import UserError

PRESETS = Path(__file__).parent
EXPERIMENTS = PRESETS / "experiments"
MAX_BYTES = 1 << 20
SECTIONS = ("model", "data", "trainer")
ROLES = {"method": 0, "data": 1, "variant": 1, "decoding": 1, "data_variant": 2}
"""A preset says what it is under the key `role`. It must not follow one with a higher number, which it would undo."""
RECIPES = {"runs": "video-small", "trials": "image-small"}

NO_BEARING_ON_WEIGHTS = (
    "data.store",
    "data.cache_dir",
    "data.cache_targets",
    "data.num_workers",
    "model.shard_optimizer",
    "model.compile_blocks",
    "model.renderer",
    "model.encoder.checkpointing",
    "model.decoding_seed",
)
"""A fit of the same data gives the same weights, whatever these options are."""

Configs = str | os.PathLike | Sequence[str | os.PathLike]


class _Loader(yaml.SafeLoader):
    """This refuses a repeated key, of which PyYAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


# PyYAML follows YAML 1.1, in which 1e-4 is text.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?\d+\.?\d*[eE][-+]?\d+$"), list("-+0123456789")
)


def presets() -> dict[str, Path]:
    """List the presets' files by the names that `--config` takes."""
    paths = sorted(PRESETS.glob("*.yaml")) + sorted(PRESETS.glob("*/*.yaml"))
    return {p.relative_to(PRESETS).with_suffix("").as_posix(): p for p in paths if p.parent != EXPERIMENTS}


def experiments() -> dict[str, Path]:
    """List the shipped experiments' files by the names that `decode-cli experiment` takes."""
    return {path.stem: path for path in sorted(EXPERIMENTS.glob("*.yaml"))}


def read_config(name: str) -> dict[str, Any]:
    """Read the options of the preset with this name, or else of a YAML file."""
    config, _ = read_with_role(name)
    return config


def read_with_role(name: str) -> tuple[dict[str, Any], str | None]:
    """Do as `read_config`, and give the config's role too."""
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
    role = config.pop("role", None)
    if role not in (None, *ROLES):
        raise UserError(f"{path}: role is {role!r}. Set it to one of {', '.join(ROLES)}, or leave it out.")
    return config, role


def merge(base: Any, overlay: Any) -> Any:
    """Put ``overlay`` on ``base``, key by key. Naming another plug-in or class drops the old one's options."""
    if isinstance(base, str) and isinstance(overlay, dict) and "class_path" not in overlay:
        base = {"name": base}
    if not (isinstance(base, dict) and isinstance(overlay, dict)):
        return overlay
    if any(key in base and key in overlay and base[key] != overlay[key] for key in ("name", "class_path")):
        return overlay
    return base | {key: merge(base.get(key), value) for key, value in overlay.items()}


@dataclass(frozen=True)
class Arguments:
    """These are a command's arguments, sorted into layers of config and those that are left for another parser."""

    methods: list[dict[str, Any]]
    """These are the configs up to the last whose role is `method`."""
    overlays: list[dict[str, Any]]
    """These are the later configs, and then the single options."""
    data_name: Any
    """This is the last `data.name` given, or None. The layers lack it, as a new name must not drop other options."""
    others: list[str]

    def merged(self, data_settings: dict[str, Any] | None = None) -> dict[str, Any]:
        """Merge the layers in order. A DataModule's ``data_settings`` go between the methods and the overlays."""
        settings = [{"data": data_settings}] if data_settings else []
        return functools.reduce(merge, [*self.methods, *settings, *self.overlays], {})

    def with_options(self, options: Mapping[str, Any]) -> "Arguments":
        """Add single options on top, as values under dotted names such as `trainer.max_steps`."""
        layers, data_name = [], self.data_name
        for name, value in options.items():
            value = [value] if name == "data.subjects" and isinstance(value, str) else value
            layers.append(_nested(name, os.fspath(value) if isinstance(value, os.PathLike) else copy.deepcopy(value)))
            data_name = layers[-1].get("data", {}).pop("name", data_name)
            _null_as_no_renderer(layers[-1].get("model"))
        return replace(self, overlays=[*self.overlays, *layers], data_name=data_name)

    def after(self, method: str) -> "Arguments":
        """Put the preset of a ``method`` before all else."""
        return replace(self, methods=[read_config(method), *self.methods])


def arguments_of(config: Configs, options: Mapping[str, Any]) -> Arguments:
    """Make the arguments that Python gives: presets or files in order, and then single ``options``."""
    names = [config] if isinstance(config, str | os.PathLike) else config
    return read_arguments([f"--config={os.fspath(name)}" for name in names]).with_options(options)


def read_arguments(arguments: Sequence[str], verbatim: Collection[str] = ()) -> Arguments:
    """Read each ``--config``, ``--model.*``, ``--data.subjects`` and ``--data.name``, and the ``verbatim`` options.

    The values of the last stay text. jsonargparse cannot be left to read the others, because it would replace a mapping
    of plug-ins whole, where an overlay should change one option of one.
    """
    files, single_options, others = [], [], []
    roles: list[tuple[str, str]] = []
    n_methods = 0
    remaining = iter(arguments)
    for argument in remaining:
        option, has_value, value = argument.partition("=")
        if not (option in verbatim or re.fullmatch(r"-c|--config|--data\.(subjects|name)|--model(\..+)?", option)):
            others.append(argument)
            continue
        if not has_value and (value := next(remaining, "--")).startswith("--"):
            raise UserError(f"{option} needs a value.")
        if option not in ("-c", "--config"):
            single_options.append(_single_option(option, value))
            continue
        config, role = read_with_role(value)
        files.append(config)
        if role:
            roles.append((value, role))
        # A user's own method, with no role, is the first file that names an encoder.
        if role == "method" or (not role and not n_methods and "encoder" in config.get("model", {})):
            n_methods = len(files)
    _check_order(roles)
    # A method that names its DataModule means its own data options to stand.
    restated = [{"data": file["data"]} for file in files[:n_methods] if "name" in file.get("data", {})]
    data_name = None
    for layer in (*files, *single_options):
        data_name = layer.get("data", {}).pop("name", data_name)
        _null_as_no_renderer(layer.get("model"))
    return Arguments(files[:n_methods], restated + files[n_methods:] + single_options, data_name, others)


def gather(arguments: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    """Merge each ``--config`` in order and then the single options. Return that config and the other arguments."""
    given = read_arguments(arguments)
    config = given.merged()
    if given.data_name is not None:
        config = merge(config, {"data": {"name": given.data_name}})
    return config, given.others


def _null_as_no_renderer(model: Any) -> None:
    """Let `renderer: null` leave the renderer out, as null does a task. It would otherwise choose the default one."""
    if isinstance(model, dict) and "renderer" in model and model["renderer"] is None:
        model["renderer"] = "none"


def _single_option(option: str, text: str) -> dict[str, Any]:
    """Turn ``--a.b value`` into the config ``{a: {b: value}}``."""
    value: Any = text
    if option == "--data.subjects":
        value = subject_names(text, option)
    elif option.startswith("--model"):
        value = parse_yaml(text, option)
    return _nested(option.removeprefix("--"), value)


def flattened(options: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Give each of the nested ``options`` under its dotted name."""
    for key, value in options.items():
        is_group = isinstance(value, dict) and value
        yield from flattened(value, f"{prefix}{key}.") if is_group else [(f"{prefix}{key}", value)]


def _nested(name: str, value: Any) -> dict[str, Any]:
    for key in reversed(name.split(".")):
        value = {key: value}
    return value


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


def _check_order(roles: Sequence[tuple[str, str]]) -> None:
    """Refuse an order of (name, role) pairs in which a later config would silently undo an earlier one."""
    for (earlier, earlier_role), (later, later_role) in itertools.pairwise(roles):
        if ROLES[later_role] < ROLES[earlier_role]:
            raise UserError(f"--config {later} would undo {earlier}. Give them in the other order.")


def parse_yaml(text: str | bytes, source: str) -> Any:
    """Parse YAML without building any object that it names. An error says that the text came from ``source``."""
    try:
        return yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f", line {mark.line + 1}" if mark else ""
        cause = getattr(error, "problem", None) or "it is not UTF-8 text"
        raise UserError(f"{source}{where} is not valid YAML: {cause}. Correct it; indent with spaces.") from error
