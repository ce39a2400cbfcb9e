"""Work out which of a model's files are loaded, and which of those a folder lacks."""

import json
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from fmri_decode.pretrained.declarations import PretrainedModel
from fmri_decode.pretrained.hub import PIPELINE

WEIGHTS = (".safetensors", ".bin")
SETTINGS = (".json", ".txt", ".model", ".jinja")
PARTS_WITHOUT_WEIGHTS = ("scheduler", "tokenizer", "feature_extractor")
VOCABULARIES = ("tokenizer.json", "vocab.json", "vocab.txt", "*.model")


def wanted_files(files: Sequence[str], model: PretrainedModel) -> list[str]:
    """Choose what is loaded of a repository's ``files``: the settings, and one full-precision copy of each network."""
    if model.file:
        return [file for file in files if file == model.file]
    is_pipeline = PIPELINE in files
    paths = [path for path in map(PurePosixPath, files) if _is_in_loaded_part(path, model, is_pipeline)]
    weights = [path for path in paths if len(path.parts) == 1 + is_pipeline and _holds_weights(path.name, model)]
    with_safetensors = {path.parent for path in weights if path.suffix == ".safetensors"}
    wanted = {path for path in weights if path.suffix == ".safetensors" or path.parent not in with_safetensors}
    wanted |= {path for path in paths if path.suffix in SETTINGS and len(path.parts) <= 1 + is_pipeline}
    # diffusers wants all that lies below these folders, even a stray file.
    wanted |= {path for path in paths if len(path.parts) > 1 and path.parts[0].startswith(PARTS_WITHOUT_WEIGHTS)}
    return [file for file in files if PurePosixPath(file) in wanted]


def lacking_in(folder: Path, model: PretrainedModel) -> str | None:
    """Name something that loading needs and ``folder`` does not hold, if there is any."""
    if model.file:
        return None if (folder / model.file).is_file() else model.file
    if not (folder / PIPELINE).is_file():
        if not model.parts:
            return _lacking_weights(folder, model) or (None if model.open_clip else _lacking_vocabulary(folder))
        parts = list(model.parts)
    else:
        index = json.loads((folder / PIPELINE).read_bytes())
        listed = [part for part, source in index.items() if isinstance(source, list) and all(source)]
        parts = list(model.parts) or [part for part in listed if part not in ("safety_checker", "feature_extractor")]
    for part in parts:
        if not any((folder / part).glob("*config.json")):
            return f"the settings of {part}"
        is_network = (folder / part / "config.json").is_file() and not part.startswith(PARTS_WITHOUT_WEIGHTS)
        if lacking := (is_network and _lacking_weights(folder / part, model)) or _lacking_vocabulary(folder / part):
            return f"{lacking} of {part}"
    return None


def _is_in_loaded_part(path: PurePosixPath, model: PretrainedModel, is_pipeline: bool) -> bool:
    if len(path.parts) == 1:
        return True
    return is_pipeline and path.parts[0] in (model.parts or {path.parts[0]} - {"onnx", "safety_checker"})


def _holds_weights(name: str, model: PretrainedModel) -> bool:
    return (
        name.endswith(WEIGHTS)
        and name.startswith("open_clip") == model.open_clip
        and not re.search(r"\.(fp16|bf16|non_ema)\b|openvino|training_args", name)
    )


def _lacking_weights(folder: Path, model: PretrainedModel) -> str | None:
    names = {path.name for path in folder.iterdir() if path.is_file() and _holds_weights(path.name, model)}
    if not names:
        return "the weights"
    for name in sorted(names):
        if shard := re.fullmatch(r"(.+)-(\d+)-of-(\d+)(\.\w+)", name):
            stem, number, count, suffix = shard.groups()
            shards = {f"{stem}-{n:0{len(number)}}-of-{count}{suffix}" for n in range(1, int(count) + 1)}
            if absent := shards - names:
                return f"the weights {min(absent)}"
    return None


def _lacking_vocabulary(folder: Path) -> str | None:
    settings = folder / "tokenizer_config.json"
    if not settings.is_file() or b"ByT5Tokenizer" in settings.read_bytes():  # ByT5's tokens are bytes
        return None
    has_vocabulary = any(path.is_file() for pattern in VOCABULARIES for path in folder.glob(pattern))
    return None if has_vocabulary else "the vocabulary"
