"""This module records which job a folder of `run` belongs to, so that only the same one is resumed in it."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from fmri_decode import registry
from fmri_decode.configs import Arguments
from fmri_decode.errors import UserError
from fmri_decode.io.files import exclusive, file_digest, write_json
from fmri_decode.store import Store, content_key

JOB_FILE = "job.json"
LOCK = ".lock"
FITTED = ".fitted"
NEW_STORE_FILE = ".new.store.h5"


@contextmanager
def locked(out: Path) -> Iterator[None]:
    """Hold the folder, which must be empty or one that `run` began."""
    # A kill before the job is recorded leaves the lock, the import and unfinished files.
    others = [
        path for path in out.glob("*") if path.name not in (LOCK, NEW_STORE_FILE) and not path.match(".*.partial")
    ]
    if out.is_file() or (others and not (out / JOB_FILE).exists()):
        raise UserError(f"{out} is not an empty folder, nor one that `run` began. Choose another --out.")
    with exclusive(out / LOCK, f"another `run` is writing to {out}. Choose another --out."):
        yield


def job_of(
    store: Store, arguments: Arguments, folds: object, seed: int, regions: Mapping[str, Mapping[str, np.ndarray]]
) -> dict[str, Any]:
    """List all that decides the predictions."""
    options = [arguments.merged(), arguments.others, arguments.data_name]
    voxels = {region: {s: content_key(columns) for s, columns in each.items()} for region, each in regions.items()}
    captions = content_key(json.dumps([stimulus.captions for stimulus in store.stimuli]).encode())
    job = {"data": [store.fingerprint, captions, *_text_digests(options)], "options": options, "folds": folds}
    job["plug-ins"] = registry.versions(options)
    return json.loads(json.dumps(job | {"seed": seed, "regions": voxels}, default=str))


def claim(out: Path, job: dict[str, Any]) -> None:
    """Record the job. An earlier one in the folder must be the same, unless it never got as far as a fitted model."""
    if (out / JOB_FILE).exists() and any([*out.glob(FITTED), *out.glob(f"fold-*/{FITTED}")]):
        earlier = json.loads((out / JOB_FILE).read_bytes())
        # Regions may be added or left out, but one name must keep its voxels.
        regions = earlier["regions"] | job["regions"]
        changed = [
            key for key in ("folds", "seed", "data", "options", "plug-ins") if job[key] != earlier.get(key, job[key])
        ]
        if any(earlier["regions"].get(name, voxels) != voxels for name, voxels in job["regions"].items()):
            changed.append("regions")
        if changed:
            what = "data or captions" if changed[0] == "data" else changed[0]
            raise UserError(f"{out} holds a run with other {what}. Repeat that command, or choose another --out.")
        job = job | {"regions": regions}
    write_json(out / JOB_FILE, job)


def _text_digests(options: Any) -> list[str]:
    """Give the digest of each text file that the nested ``options`` name, such as the writer's further text."""
    if isinstance(options, dict | list):
        values = options.values() if isinstance(options, dict) else options
        return [digest for value in values for digest in _text_digests(value)]
    value = re.sub(r"^--[^=]+=", "", str(options))
    if value.lower().endswith(".txt") and (path := Path(value).expanduser()).is_file():
        return [file_digest(path).hex()]
    return []
