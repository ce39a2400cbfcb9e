"""Find out whether a declared model can be had, and download it. Nothing is loaded."""

import urllib.request
from pathlib import Path
from typing import Any

import huggingface_hub

from fmri_decode.errors import UserError, first_line
from fmri_decode.pretrained import hub
from fmri_decode.pretrained.declarations import PretrainedModel
from fmri_decode.pretrained.model_files import WEIGHTS, lacking_in, wanted_files


def bytes_to_download(model: PretrainedModel) -> int:
    """Give the size of what must yet be downloaded: 0 if all is on this machine. No weights are downloaded.

    Raises:
        UserError: If the model cannot be had. The message gives the cause, and leaves the remedy to the caller.
    """
    if (path := _local_path(model)) is not None:
        if not path.exists():
            raise UserError(f"{path} does not exist")
        if path.is_dir() and (lacking := lacking_in(path, model)):
            raise UserError(f"the folder {path} lacks {lacking}")
        if path.is_dir() and model.revision:
            hub.resolve(model.name, model.revision)
        return 0
    if _is_address(model):
        lacking = None if hub.download_path(model.name).exists() else "it"
    else:
        lacking = lacking_in(snapshot, model) if (snapshot := _cached_snapshot(model)) else "it"
    if not lacking:
        return 0
    if huggingface_hub.constants.HF_HUB_OFFLINE:
        raise UserError(f"{model.name} is needed, but HF_HUB_OFFLINE is set and {cache_of(model)} lacks {lacking}")
    try:
        return _size_at_address(model.name) if _is_address(model) else _size_on_hub(model)
    except UserError:
        raise
    except Exception as error:  # the errors of the hub's HTTP client share no base with OSError
        raise UserError(f"{model.name} is no folder, and cannot be reached ({first_line(error)})") from error


def download(model: PretrainedModel) -> Path:
    """Download what is loaded of the model, and give where it lies."""
    if (path := _local_path(model)) is not None:
        bytes_to_download(model)
        return path
    if _is_address(model):
        return hub.download(model.name)
    if model.file:
        with hub.loading(f"{model.name}/{model.file}", "huggingface_hub"):
            return Path(
                huggingface_hub.hf_hub_download(
                    model.name, model.file, revision=model.revision, repo_type=model.repo_type
                )
            )
    name, commit = hub.resolve(model.name, model.revision)
    with hub.loading(name, "huggingface_hub"):
        files = [file.rfilename for file in huggingface_hub.model_info(name, revision=commit).siblings or ()]
    return hub.snapshot(name, commit, wanted_files(files, model))


def cache_of(model: PretrainedModel) -> Path:
    """Give the folder that the model is downloaded into."""
    return hub.download_path(model.name).parent if _is_address(model) else Path(huggingface_hub.constants.HF_HUB_CACHE)


def _is_address(model: PretrainedModel) -> bool:
    return model.name.startswith("https:")


def _local_path(model: PretrainedModel) -> Path | None:
    """Give the path that the name stands for, unless it is an address or could be a repository's."""
    if _is_address(model):
        return None
    path = Path(model.name).expanduser()
    is_path = model.name.startswith((".", "/", "~")) or len(path.parts) > 2
    return path if is_path or path.exists() else None


def _cached_snapshot(model: PretrainedModel) -> Path | None:
    for name in [model.file] if model.file else hub.CONFIG_FILES:
        cached = huggingface_hub.try_to_load_from_cache(
            model.name, name, revision=model.revision, repo_type=model.repo_type
        )
        if isinstance(cached, str):
            return Path(cached).parents[name.count("/")]
    return None


def _size_on_hub(model: PretrainedModel) -> int:
    repository: dict[str, Any] = {"repo_id": model.name, "repo_type": model.repo_type, "revision": model.revision}
    if model.file:  # a data set's list of files can be very long
        weights = [model.file]
    else:
        info = huggingface_hub.model_info(model.name, revision=model.revision, timeout=hub.TIMEOUT_SECONDS)
        files = wanted_files([file.rfilename for file in info.siblings or ()], model)
        if not (weights := [file for file in files if file.endswith(WEIGHTS)]):
            raise UserError(f"{model.name} holds no weights of the kind that is loaded")
    absent = [
        f for f in weights if not isinstance(huggingface_hub.try_to_load_from_cache(filename=f, **repository), str)
    ]
    # A gated repository lists its files to anyone, and refuses only when one is asked for.
    addresses = [huggingface_hub.hf_hub_url(filename=file, **repository) for file in absent]
    return sum(huggingface_hub.get_hf_file_metadata(url, timeout=hub.TIMEOUT_SECONDS).size or 0 for url in addresses)


def _size_at_address(url: str) -> int:
    with urllib.request.urlopen(urllib.request.Request(url, method="HEAD"), timeout=hub.TIMEOUT_SECONDS) as response:
        return int(response.headers.get("Content-Length", 0))
