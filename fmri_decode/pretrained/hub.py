"""Find and load a pretrained model, by hub name or folder, at one exact revision."""

import functools
import hashlib
import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
from safetensors import SafetensorError

from fmri_decode.errors import UserError, first_line
from fmri_decode.io.files import file_digest
from fmri_decode.models.onednn import use_onednn

PIPELINE = "model_index.json"
CONFIG_FILES = ("config.json", PIPELINE, "open_clip_config.json")
"""Any model's repository has one of these."""
TIMEOUT_SECONDS = 20
MODEL_FILES = {".json", ".jinja", ".txt", ".model", ".safetensors", ".bin"}


def resolve(model: str, revision: str | None) -> tuple[str, str]:
    """Identify a model exactly: as a hub name and its commit, or an absolute folder and a digest of its files."""
    folder = Path(model).expanduser()
    if not folder.is_dir():
        return model, _commit(model, revision)
    # A diffusers pipeline keeps each of its parts in a folder.
    files = sorted(p for p in folder.glob("*/*" if (folder / PIPELINE).exists() else "*") if p.suffix in MODEL_FILES)
    digest = _digest(tuple((path, path.stat().st_mtime_ns) for path in files))
    if revision not in (None, digest):
        raise UserError(
            f"the files in {folder} are not those of revision {revision}, which the config or checkpoint "
            "asks for. Restore them or, if this is the model meant, set its `revision` to null."
        )
    return str(folder.resolve()), digest


def source(model: str, revision: str | None) -> str:
    """Give a model's name and revision, for a result to cite."""
    name, revision = resolve(model, revision)
    return f"{Path(name).name if Path(name).is_dir() else name}@{revision}"


def download_path(url: str) -> Path:
    """Give the place of a downloaded file in torch's cache."""
    return Path(torch.hub.get_dir(), "checkpoints", url.rpartition("/")[2])


def download(url: str) -> Path:
    """Give a file's path in torch's cache, and fetch it if it is not there, unless HF_HUB_OFFLINE is set.

    A hash in its name is checked.
    """
    path = download_path(url)
    if path.exists():
        return path
    timeout, digest = socket.getdefaulttimeout(), re.search(r"-([a-f0-9]{8,})\.", path.name)
    try:
        if huggingface_hub.constants.HF_HUB_OFFLINE:
            raise OSError("HF_HUB_OFFLINE is set")
        path.parent.mkdir(parents=True, exist_ok=True)
        socket.setdefaulttimeout(TIMEOUT_SECONDS)  # a cluster's firewall may drop packets without an answer
        torch.hub.download_url_to_file(url, str(path), digest and digest[1])
    except (OSError, RuntimeError) as error:
        raise UserError(f"{url} could not be fetched ({first_line(error)}). Copy it into {path.parent}.") from error
    finally:
        socket.setdefaulttimeout(timeout)
    return path


def snapshot(model: str, revision: str | None, patterns: list[str]) -> Path:
    """Give a folder with the model's files that match ``patterns``."""
    model, revision = resolve(model, revision)
    if Path(model).is_dir():
        return Path(model)
    with loading(model, "huggingface_hub"):
        return Path(huggingface_hub.snapshot_download(model, revision=revision, allow_patterns=patterns))


def pinned(spec: dict[str, Any]) -> dict[str, Any]:
    """Give a plug-in's spec with its ``model`` and ``revision`` options, if it has them, made exact."""
    if "model" not in spec or "revision" not in spec:
        return spec
    model, revision = resolve(spec["model"], spec["revision"])
    return {**spec, "model": model, "revision": revision}


@contextmanager
def loading(model: str, loader: str) -> Iterator[None]:
    """Turn a library's failure to load ``model`` into a `UserError` that names both."""
    try:
        yield
    except ImportError as error:  # some tokenizers and pipelines need a package that their library leaves optional
        raise UserError(
            f"{model} needs another package to be loaded with {loader} ({first_line(error)}). "
            "Install that package with `pip install`."
        ) from error
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise UserError(
            f"{model} cannot be loaded with {loader} ({first_line(error)}). "
            "Check that it is the right kind of model, and that its download is complete."
        ) from error


def load(loader: Any, model: str, revision: str | None, **options: Any) -> Any:
    """Call ``loader.from_pretrained`` at the resolved revision, without trusting remote code."""
    import transformers  # here, since it takes seconds and most users of this module load no network

    model, revision = resolve(model, revision)
    transformers.utils.logging.disable_progress_bar()
    with loading(model, loader.__name__):
        return loader.from_pretrained(model, revision=revision, trust_remote_code=False, **options)


def load_frozen(
    loader: Any, model: str, revision: str | None, dtype: torch.dtype = torch.float32, **options: Any
) -> Any:
    """Load a network in eval mode, with no trainable weight. Most CPUs are hundreds of times slower in bf16."""
    network, report = load(loader, model, revision, dtype=dtype, output_loading_info=True, **options)
    # transformers fills missing weights at random. Only a pooling head, which we do not use, may be absent.
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
        raise UserError(f"{model} lacks weights such as {missing[0]}. Check that it is the right kind of model.")
    use_onednn(network)
    return network.eval().requires_grad_(False)


@functools.cache
def _digest(files: tuple[tuple[Path, int], ...]) -> str:
    content = b"".join(path.name.encode() + file_digest(path) for path, _ in files)
    return f"sha256-{hashlib.sha256(content).hexdigest()[:32]}"


@functools.cache
def _commit(model: str, revision: str | None) -> str:
    # A commit that is in the cache cannot have changed, so no client need be started to ask.
    if revision and re.fullmatch(r"[0-9a-f]{40}", revision):
        cached = (huggingface_hub.try_to_load_from_cache(model, name, revision=revision) for name in CONFIG_FILES)
        with suppress(ValueError):  # a malformed name is reported below
            if any(isinstance(path, str) for path in cached):
                return revision
    errors = []
    for name in CONFIG_FILES:
        try:
            # The hub's cache files a download under its commit.
            return Path(huggingface_hub.hf_hub_download(model, name, revision=revision)).parent.name
        except (OSError, ValueError) as error:
            errors.append(error)
    raise UserError(
        f"the model {model!r} is not a folder and could not be fetched from Hugging Face "
        f"({first_line(errors[0])}). Check the name and the connection, or give a folder that holds it."
    ) from errors[0]
