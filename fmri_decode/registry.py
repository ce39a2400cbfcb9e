"""Short names for every kind of plug-in, and their typed constructors as the config schema.

A spec is a name, or a mapping of ``name`` and the class's keyword-only constructor arguments. Configs and
checkpoints hold specs, never import paths, so they can only ever name a registered class.
"""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import metadata
from typing import Annotated, Any, get_args, get_origin, get_type_hints

import pydantic

from fmri_decode.errors import UserError

Spec = str | dict[str, Any]

BUILT_IN = {
    "encoder": {"mlp": "models.encoders:MlpEncoder", "none": "models.encoders:NoEncoder"},
    "segmenter": {"bilstm": "models.segmenters:BiLstmSegmenter"},
    "task": {
        "boundary": "lightning_modules.boundary:BoundaryTask",
        "caption": "lightning_modules.caption:CaptionTask",
        "align": "lightning_modules.align:AlignTask",
        "ridge": "lightning_modules.ridge:RidgeTask",
    },
    "embedder": {"text": "pretrained.embedders:TextEmbedder", "image": "pretrained.embedders:ImageEmbedder"},
    "renderer": {"gallery": "renderers.gallery:GalleryRenderer", "cards": "renderers.cards:CardRenderer"},
    "metric": {"shots": "evaluation.shots:ShotMetrics", "captions": "evaluation.captions:CaptionMetrics"},
}


@dataclass(frozen=True)
class PlugIn:
    """Marks a constructor argument as a nested spec: ``Annotated[Spec, PlugIn("segmenter")]``."""

    kind: str


def entries(kind: str) -> dict[str, metadata.EntryPoint]:
    """Ours, and those of other packages in the entry-point group ``fmri_decode.<kind>s``. Imports nothing."""
    group = f"fmri_decode.{kind}s"
    found = {name: metadata.EntryPoint(name, f"fmri_decode.{value}", group) for name, value in BUILT_IN[kind].items()}
    for entry in metadata.entry_points(group=group):
        if found.setdefault(entry.name, entry).value != entry.value:
            raise UserError(
                f"the {kind} name {entry.name!r} is claimed by both {found[entry.name].value} and "
                f"{entry.value}. Uninstall or rename one."
            )
    return found


def lookup(kind: str, name: object) -> Any:
    found = entries(kind)
    if not isinstance(name, str) or name not in found:
        raise UserError(
            f"there is no {kind} named {name!r}. Set `name` to one of {', '.join(sorted(found))}, or "
            "install the package that provides it."
        )
    return found[name].load()


def complete(kind: str, spec: object, default_name: str | None = None) -> dict[str, Any]:
    """Check a spec against its constructor and fill in the defaults, as plain values. Builds nothing."""
    given = dict(spec) if isinstance(spec, Mapping) else {"name": spec}
    name = given.pop("name", default_name)
    constructor = lookup(kind, name).__init__
    hints = get_type_hints(constructor, include_extras=True)
    fields: dict[str, Any] = {
        key: (hints.get(key, Any), ... if parameter.default is parameter.empty else parameter.default)
        for key, parameter in inspect.signature(constructor).parameters.items()
        if parameter.kind is parameter.KEYWORD_ONLY
    }
    config = pydantic.ConfigDict(extra="forbid", protected_namespaces=(), allow_inf_nan=False)
    try:
        options = pydantic.create_model(str(name), __config__=config, **fields)(**given).model_dump(mode="json")
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        key = problem["loc"][0]
        if problem["type"] == "extra_forbidden":
            raise UserError(
                f"the {kind} {name!r} has no option {key!r}. It has: {', '.join(fields) or 'none'}."
            ) from error
        raise UserError(f"option {key} of the {kind} {name!r} is {given.get(key)!r}. {problem['msg']}.") from error
    for key, (hint, _) in fields.items():
        for marker in get_args(hint) if get_origin(hint) is Annotated else ():
            if isinstance(marker, PlugIn):
                options[key] = complete(marker.kind, options[key])
    return {"name": name, **options}


def build(kind: str, spec: Spec, *context: Any) -> Any:
    """Construct a plug-in. ``context`` is what its kind is handed by position, such as sizes from the data."""
    options = complete(kind, spec)
    return lookup(kind, options.pop("name"))(*context, **options)
