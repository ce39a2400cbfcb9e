"""`decode-cli fetch`: every model that a config needs, for nodes that cannot reach the internet."""

import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import huggingface_hub

from fmri_decode import config as configs
from fmri_decode import registry
from fmri_decode.annotation.methods import DEFAULT_MODELS
from fmri_decode.checkpoint import Checkpoint
from fmri_decode.errors import UserError
from fmri_decode.lightning_modules.multitask import complete_plug_ins
from fmri_decode.pretrained import hub, unclip
from fmri_decode.pretrained.video_diffusion import MODELSCOPE

log = logging.getLogger(__name__)

Model = tuple[str, str | None, bool]
"""A hub name, folder or address; its revision; and whether open_clip loads it."""


def fetch(
    ckpt_path: Path | None, metrics: Sequence[registry.Spec], annotate: str | None, options: Sequence[str]
) -> None:
    """Nothing is loaded, so a login node will do. All models are tried before a failure is reported."""
    config, unknown = configs.gather(options)
    if unknown:
        raise UserError(f"`fetch` takes --config and --model options, and not {unknown[0]}. Leave it out.")
    if ckpt_path:
        config = configs.merge(Checkpoint.read(ckpt_path).config, config)
    models = [*_of_model(config["model"])] if "model" in config else []
    models += [(DEFAULT_MODELS[annotate], None, False)] if annotate else []
    for spec in metrics:
        models += _named_in(spec := registry.complete("metric", spec))
        if default := getattr(registry.lookup("metric", spec["name"]), "default_weights", None):
            models += [] if spec["weights"] else [(default, None, spec["name"] == "clip")]
    failures = []
    for model in dict.fromkeys(models):
        try:
            log.info("%s: %s", model[0], _download(*model))
        except UserError as error:
            failures.append(f"  {error}")
    if failures:
        raise UserError("\n".join([f"{len(failures)} of {len(set(models))} models could not be fetched:", *failures]))


def wanted_files(files: Sequence[str], for_open_clip: bool) -> list[str]:
    """Of a repository, what is loaded: the settings, and one full-precision copy of each network."""
    paths = [PurePosixPath(file) for file in files]
    is_pipeline = hub.PIPELINE in files
    whole_parts = _in_parts_without_weights(paths) if is_pipeline else []
    paths = [p for p in paths if len(p.parts) <= 1 + is_pipeline and p.parts[0] not in ("onnx", "safety_checker")]
    weights = [
        path
        for path in paths
        if path.suffix in (".safetensors", ".bin")
        and len(path.parts) == 1 + is_pipeline
        and path.name.startswith("open_clip") == for_open_clip
        and not re.search(r"\.(fp16|bf16|non_ema)\b|openvino|training_args", path.name)
    ]
    safe = {path.parent for path in weights if path.suffix == ".safetensors"}
    weights = [path for path in weights if path.suffix == ".safetensors" or path.parent not in safe]
    settings = [path for path in paths if path.suffix in (".json", ".txt", ".model", ".jinja")]
    wanted = {*weights, *settings, *whole_parts}
    return [file for file in files if PurePosixPath(file) in wanted]


def _in_parts_without_weights(paths: Sequence[PurePosixPath]) -> list[PurePosixPath]:
    """List all below a pipeline's schedulers, tokenizers and processors. diffusers wants even a stray file there."""
    return [
        path
        for path in paths
        if len(path.parts) > 1 and path.parts[0].startswith(("scheduler", "tokenizer", "feature_extractor"))
    ]


def _of_model(config: dict[str, Any]) -> Iterator[Model]:
    specs = complete_plug_ins(config)
    used = {name: specs["targets"][name] for task in specs["tasks"].values() for name in registry.target_names(task)}
    renderer = specs["renderer"]
    for spec in (specs["encoder"], *specs["tasks"].values(), *used.values(), renderer):
        yield from _named_in(spec)
    embedders = {name: registry.lookup("embedder", spec["name"]) for name, spec in used.items()}
    if renderer["name"] == "gallery" and all(embedder.modality != "text" for embedder in embedders.values()):
        yield from _named_in(registry.complete("embedder", "text"))
    if (
        renderer["name"] == "video"
        and not renderer["model"]
        and all(t["name"] != "noise" for t in specs["tasks"].values())
    ):
        yield MODELSCOPE, None, False
    start = renderer["name"] == "diffusion" and not renderer["unclip"] and embedders.get(renderer["start"])
    if start and not hasattr(start, "draw"):
        yield unclip.REPOSITORY, None, False


def _named_in(spec: dict[str, Any]) -> Iterator[Model]:
    if spec.get("model") and "revision" in spec:
        yield spec["model"], spec["revision"], spec["name"].startswith("open_clip")
    for value in spec.values():
        if isinstance(value, dict) and "name" in value:
            yield from _named_in(value)


def _download(model: str, revision: str | None, for_open_clip: bool) -> Path:
    if model.startswith("https:"):
        return hub.download(model)
    if model == unclip.REPOSITORY:
        return unclip.download()
    name, commit = hub.resolve(model, revision)
    if Path(name).is_dir():
        return Path(name)
    with hub.loading(model, "huggingface_hub"):
        files = [file.rfilename for file in huggingface_hub.model_info(name, revision=commit).siblings or ()]
    return hub.snapshot(name, commit, wanted_files(files, for_open_clip))
