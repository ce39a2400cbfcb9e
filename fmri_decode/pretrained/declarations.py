"""Plug-ins declare the pretrained models that they load, so that those can be fetched and checked beforehand.

A plug-in of any kind may define the classmethod ``needed_models(options, config)``. One that does not needs what
`named_in` finds in its options.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from fmri_decode import registry

Options = Mapping[str, Any]


@dataclass(frozen=True)
class PretrainedModel:
    """This declares a model that a plug-in loads.

    Args:
        name: A hub name, a local folder or file, or the https address of one file.
        revision: Its hub commit.
        parts: The folders of a diffusers pipeline that are loaded. By default all are.
        open_clip: Whether open_clip loads it, and so reads other files than transformers would.
        file: The one file that is loaded of the repository.
        repo_type: `dataset` if that file lies in a data set's repository.
    """

    name: str
    revision: str | None = None
    parts: tuple[str, ...] = ()
    open_clip: bool = False
    file: str | None = None
    repo_type: str = "model"


def named_in(options: Options, **details: Any) -> list[PretrainedModel]:
    """List the model that the options `model` and `revision` name, if there are both. ``details`` describe it."""
    if options.get("model") and "revision" in options:
        return [PretrainedModel(options["model"], options["revision"], **details)]
    return []


def models_of(kind: str, spec: Options, config: Options) -> list[PretrainedModel]:
    """List what a plug-in and those nested in it need. ``spec`` is complete, as are those in the model ``config``."""
    plug_in = registry.lookup(kind, spec["name"])
    models = list(plug_in.needed_models(spec, config)) if hasattr(plug_in, "needed_models") else named_in(spec)
    for key, nested_kind in registry.nested_kinds(kind, spec).items():
        models += models_of(nested_kind, spec[key], config)
    return models


def used_targets(config: Options) -> dict[str, Options]:
    """Give, by label, the specs of the targets that some task of the model ``config`` names."""
    names = {name for task in config["tasks"].values() for name in registry.target_names(task)}
    return {name: spec for name, spec in config["targets"].items() if name in names}


def training_models(config: Options) -> list[PretrainedModel]:
    """List what the encoder, the tasks and their targets need."""
    plug_ins = [("encoder", config["encoder"])]
    plug_ins += [("task", spec) for spec in config["tasks"].values()]
    plug_ins += [("embedder", spec) for spec in used_targets(config).values()]
    return merged(model for kind, spec in plug_ins for model in models_of(kind, spec, config))


def rendering_models(config: Options) -> list[PretrainedModel]:
    """List what the renderer needs."""
    return merged(models_of("renderer", config["renderer"], config))


def merged(models: Iterable[PretrainedModel]) -> list[PretrainedModel]:
    """List each model once, with all the parts that any of its declarations names."""
    parts: dict[PretrainedModel, list[tuple[str, ...]]] = {}
    for model in models:
        parts.setdefault(replace(model, parts=()), []).append(model.parts)
    return [
        replace(whole, parts=tuple(sorted(set().union(*named)))) if all(named) else whole
        for whole, named in parts.items()
    ]
