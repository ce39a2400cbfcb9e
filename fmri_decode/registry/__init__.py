"""The registry gives every plug-in a short name, and checks its options against its typed constructor.

A spec is a name, or a mapping of ``name`` and the class's keyword-only constructor arguments. Configs and
checkpoints hold specs, never import paths, so they can only ever name a registered class.
"""

import functools
import importlib.util
import inspect
import os
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin, get_type_hints

from fmri_decode.errors import UserError
from fmri_decode.registry.files import FILES, digest

Spec = str | dict[str, Any]

BUILT_IN = {
    "importer": {
        "runs": "importers.built_in:RunsImporter",
        "bids": "importers.built_in:BidsImporter",
        "trials": "importers.built_in:TrialsImporter",
        "nsd": "importers.built_in:NsdImporter",
        "cc2017": "importers.built_in:Cc2017Importer",
        "webvid": "importers.built_in:WebVidImporter",
        "phantom": "importers.built_in:PhantomImporter",
    },
    "datamodule": {
        "store": "datamodules.store_data:StoreDataModule",
        "nsd": "datamodules.published:NsdDataModule",
        "cc2017": "datamodules.published:Cc2017DataModule",
        "cc2017-syn": "datamodules.published:Cc2017SynDataModule",
        "webvid": "datamodules.published:WebVidDataModule",
        "webvid-syn": "datamodules.published:WebVidSynDataModule",
    },
    "encoder": {
        "mlp": "models.encoders:MlpEncoder",
        "glfa": "models.glfa:GlfaEncoder",
        "mindvideo": "models.mindvideo:MindVideoEncoder",
        "none": "models.encoders:NoEncoder",
    },
    "segmenter": {"bilstm": "models.segmenters:BiLstmSegmenter"},
    "prior": {"transformer": "models.priors:TransformerPrior"},
    "task": {
        "boundary": "lightning_modules.boundary:BoundaryTask",
        "caption": "lightning_modules.caption:CaptionTask",
        "align": "lightning_modules.align:AlignTask",
        "noise": "lightning_modules.noise:NoiseTask",
        "functional": "lightning_modules.functional:FunctionalTask",
        "masked": "lightning_modules.masked:MaskedTask",
        "labels": "lightning_modules.labels:LabelsTask",
        "semantic": "lightning_modules.semantic:SemanticTask",
        "visual": "lightning_modules.visual:VisualTask",
        "evidence": "lightning_modules.evidence:EvidenceTask",
        "ridge": "lightning_modules.ridge:RidgeTask",
    },
    "optimizer": {"adamw": "models.optimiser:FusedAdamW", "sgd": "models.optimiser:Sgd"},
    "task_decoder": {"evidence": "inference.evidence:EvidenceDecoder"},
    "embedder": {
        "text": "pretrained.transformers_embedders:TextEmbedder",
        "image": "pretrained.transformers_embedders:ImageEmbedder",
        "open_clip_text": "pretrained.open_clip_embedders:OpenClipTextEmbedder",
        "open_clip_image": "pretrained.open_clip_embedders:OpenClipImageEmbedder",
        "prompt": "pretrained.stable_diffusion:PromptEmbedder",
        "vae": "pretrained.stable_diffusion:VaeEmbedder",
        "video_latent": "pretrained.video_diffusion:VideoLatentEmbedder",
        "pixels": "pretrained.embedders:PixelEmbedder",
    },
    "renderer": {
        "gallery": "renderers.gallery:GalleryRenderer",
        "auto": "renderers.auto:AutoRenderer",
        "none": "renderers.renderer:NoRenderer",
        "cards": "renderers.cards:CardRenderer",
        "direct": "renderers.direct:DirectRenderer",
        "diffusion": "renderers.diffusion:DiffusionRenderer",
        "video": "renderers.films:VideoRenderer",
        "pipeline": "renderers.films:PipelineRenderer",
    },
    "metric": {
        "shots": "evaluation.metrics.shots:ShotMetrics",
        "captions": "evaluation.metrics.captions:CaptionMetrics",
        "identification": "evaluation.metrics.identification:IdentificationMetrics",
        "clip_text": "evaluation.metrics.captions:ClipTextMetric",
        "ngrams": "evaluation.metrics.ngrams:NgramMetrics",
        "meteor": "evaluation.metrics.ngrams:MeteorMetric",
        "spice": "evaluation.metrics.ngrams:SpiceMetric",
        "chair": "evaluation.metrics.hallucination:ChairMetrics",
        "pixels": "evaluation.metrics.pixels:PixelMetrics",
        "alexnet": "evaluation.metrics.networks:AlexNetMetrics",
        "inception": "evaluation.metrics.networks:InceptionMetric",
        "clip": "evaluation.metrics.networks:ClipMetric",
        "effnet": "evaluation.metrics.networks:EffNetMetric",
        "swav": "evaluation.metrics.networks:SwavMetric",
        "retrieval": "evaluation.metrics.retrieval:RetrievalMetrics",
        "objects": "evaluation.metrics.hallucination:ObjectMetrics",
        "frames": "evaluation.metrics.pixels:FrameMetrics",
        "frame_n_way": "evaluation.metrics.n_way:FrameNWayMetrics",
        "video_n_way": "evaluation.metrics.n_way:VideoNWayMetrics",
    },
}


@dataclass(frozen=True)
class PlugIn:
    """This marks a constructor argument as a nested spec: ``Annotated[Spec, PlugIn("segmenter")]``."""

    kind: str


def _unimported_docstring(entry: metadata.EntryPoint) -> str | None:
    """Read the first line of a built-in class's docstring from its source, since importing them all takes seconds."""
    source = Path(__file__).parents[2].joinpath(*entry.module.split(".")).with_suffix(".py")
    found = re.search(rf'^class {entry.attr}\b[^:]*:\s+"""(.+?)(?:"""|$)', source.read_text("utf-8"), re.MULTILINE)
    return found[1] if found else None


@dataclass(frozen=True)
class TargetName:
    """This marks a task's option as naming one or more of `model.targets`, which are then computed for it."""


def entries(kind: str) -> dict[str, metadata.EntryPoint]:
    """List the plug-ins of a kind by name, without importing them.

    They are the built-in ones, those of other packages in the entry-point group ``fmri_decode.<kind>s``, and those of
    registered files.
    """
    group = f"fmri_decode.{kind}s"
    by_name = {name: metadata.EntryPoint(name, f"fmri_decode.{path}", group) for name, path in BUILT_IN[kind].items()}
    of_files = (entry for _, found in FILES.values() for entry in found if entry.group == group)
    for entry in (*_installed(_import_folders()).select(group=group), *of_files):
        first_claim = by_name.setdefault(entry.name, entry)
        if first_claim.value != entry.value:
            raise UserError(
                f"the {kind} name {entry.name!r} is claimed by both {first_claim.value} and "
                f"{entry.value}. Uninstall or rename one."
            )
    return by_name


def versions(config: Any) -> dict[str, str]:
    """Give the version and the source's hash of each plug-in, other than a built-in one, that a ``config`` names."""
    named, found = set(_words(config)), {}
    files = {entry: file for file, own in FILES.values() for entry in own}
    for kind, built_in in BUILT_IN.items():
        for name, entry in entries(kind).items():
            if name in built_in or name not in named:
                continue
            if entry in files:
                version, source = "", files[entry].source
            else:
                spec = importlib.util.find_spec(entry.module)
                source = Path(spec.origin).read_bytes() if spec and spec.has_location and spec.origin else b""
                version = f"{entry.dist.name} {entry.dist.version}, " if entry.dist else ""
            found[f"{kind} {name}"] = f"{version}sha256-{digest(source)}"
    return found


def _words(config: Any) -> Iterator[str]:
    """Yield a config's texts and the keys that are not null, since a task's or a target's label may be its name."""
    if isinstance(config, Mapping):
        config = [item for item in config.items() if item[1] is not None]
    if isinstance(config, list | tuple):
        yield from (word for part in config for word in _words(part))
    elif isinstance(config, str):
        yield config


def _import_folders() -> tuple[tuple[str, int], ...]:
    """List the folders on the import path with the times of their last change, which installing a package moves."""
    folders = map(os.path.abspath, sys.path)
    return tuple((folder, os.stat(folder).st_mtime_ns) for folder in folders if os.path.exists(folder))


@functools.lru_cache(1)
def _installed(import_folders: tuple[tuple[str, int], ...]) -> Any:
    """Read all packages' entry points, once for each state of the folders. Building one model asks some 20 times."""
    return metadata.entry_points()


def lookup(kind: str, name: object) -> Any:
    """Import the class that is registered under a name."""
    available = entries(kind)
    if not isinstance(name, str) or name not in available:
        raise UserError(
            f"there is no {kind} named {name!r}. Set `name` to one of {', '.join(sorted(available))}, or "
            "install the package that provides it, or pass its file as --plugin."
        )
    return available[name].load()


def data_settings(name: str | None) -> dict[str, Any]:
    """Give the options that the DataModule of this name brings with it, if one is named and it has any."""
    if name is None:
        return {}
    datamodule = lookup("datamodule", name)
    return datamodule.settings() if hasattr(datamodule, "settings") else {}


def trait(kind: str, name: object, attribute: str) -> bool:
    """Say whether a plug-in's class sets this attribute. One that is not installed sets none."""
    return name in entries(kind) and bool(getattr(lookup(kind, name), attribute, False))


def summary(kind: str, name: str) -> str:
    """Give the first line of a plug-in's docstring or, if it has none, its import path."""
    entry = entries(kind)[name]
    description = (name in BUILT_IN[kind] and _unimported_docstring(entry)) or lookup(kind, name).__doc__ or entry.value
    return description.strip().splitlines()[0]


def options_of(plug_in: type) -> dict[str, inspect.Parameter]:
    """Give the keyword-only parameters of a class's constructor, which are its options."""
    parameters = inspect.signature(plug_in.__init__).parameters  # type: ignore[misc]
    return {key: parameter for key, parameter in parameters.items() if parameter.kind is parameter.KEYWORD_ONLY}


def complete(kind: str, spec: object, default_name: str | None = None) -> dict[str, Any]:
    """Check a spec against its constructor and fill in the defaults, as plain values. Builds nothing."""
    import pydantic  # too slow to import for `decode-cli prepare --help`

    given = dict(spec) if isinstance(spec, Mapping) else {"name": spec}
    name = given.pop("name", default_name)
    constructor = lookup(kind, name).__init__
    hints = get_type_hints(constructor, include_extras=True)
    fields: dict[str, Any] = {
        key: (hints.get(key, Any), ... if parameter.default is parameter.empty else parameter.default)
        for key, parameter in options_of(lookup(kind, name)).items()
    }
    config = pydantic.ConfigDict(extra="forbid", protected_namespaces=(), allow_inf_nan=False)
    schema = pydantic.create_model(str(name), __config__=config, **fields)
    try:
        options = schema(**given).model_dump(mode="json")
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        key = problem["loc"][0]
        if problem["type"] == "extra_forbidden":
            raise UserError(
                f"the {kind} {name!r} has no option {key!r}. It has: {', '.join(fields) or 'none'}."
            ) from error
        raise UserError(f"option {key} of the {kind} {name!r} is {given.get(key)!r}. {problem['msg']}.") from error
    for key, marker in _marked(constructor, PlugIn).items():
        if options[key] is not None:
            default = fields[key][1]
            options[key] = complete(
                marker.kind, options[key], default["name"] if isinstance(default, dict) else default
            )
    return {"name": name, **options}


def target_names(task: Mapping[str, Any], kind: str = "task") -> list[str]:
    """List the targets that a task's completed spec asks for."""
    values = (task[key] for key in _marked(lookup(kind, task["name"]).__init__, TargetName))
    return [name for value in values for name in ([value] if isinstance(value, str) else value or ())]


def nested_kinds(kind: str, spec: Mapping[str, Any]) -> dict[str, str]:
    """Give the kind of each option of this completed ``spec`` that holds a plug-in."""
    markers = _marked(lookup(kind, spec["name"]).__init__, PlugIn)
    return {key: marker.kind for key, marker in markers.items() if spec[key] is not None}


def _marked(constructor: Any, marker_class: type) -> dict[str, Any]:
    hints = get_type_hints(constructor, include_extras=True)
    annotated = {key: get_args(hint) for key, hint in hints.items() if get_origin(hint) is Annotated}
    return {key: marker for key, markers in annotated.items() for marker in markers if isinstance(marker, marker_class)}


def build(kind: str, spec: Spec, *context: Any) -> Any:
    """Construct a plug-in. ``context`` is what its kind is handed by position, such as sizes from the data."""
    options = complete(kind, spec)
    return lookup(kind, options.pop("name"))(*context, **options)
