"""Record how a run was made, so that its numbers can be traced and repeated."""

import platform
from collections.abc import Iterator
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

import torch
from lightning import Trainer

from fmri_decode import registry
from fmri_decode.distributed.launch import job_id
from fmri_decode.io.files import append_lines, drop_torn_line
from fmri_decode.version import __version__

FILE_NAME = "run.jsonl"
PACKAGES = (
    "torch",
    "lightning",
    "transformers",
    "diffusers",
    "open-clip-torch",
    "timm",
    "peft",
    "numpy",
)


def record_of(config: dict[str, Any], trainer: Trainer, fingerprint: str, batch_size: int) -> dict[str, Any]:
    """Describe a run's job, seed, hardware, data and versions. ``config`` is the checkpoint's, with pinned models."""
    device = trainer.strategy.root_device
    return {
        "job": job_id(),
        "seed": config["seed_everything"],
        "global_batch": batch_size * trainer.accumulate_grad_batches,
        "processes": trainer.world_size,
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        "precision": str(trainer.precision),
        "store_fingerprint": fingerprint,
        "models": dict(_revisions(config["model"])),
        "plug_ins": registry.versions([config["model"], config["data"].get("name")]),
        "versions": {"python": platform.python_version(), "fmri-decode": __version__}
        | {name: metadata.version(name) for name in PACKAGES},
    }


def add_record(folder: Path, record: dict[str, Any], config: dict[str, Any], step: int) -> None:
    """Append a line to the run's record for this start of it. A start from step 0 replaces the earlier lines."""
    path, now = folder / FILE_NAME, datetime.now(UTC).isoformat(timespec="seconds")
    if not step:
        path.unlink(missing_ok=True)
    drop_torn_line(path)
    append_lines(path, [{"started": now, "from_step": step, **record, "config": config}])


def _revisions(options: dict[str, Any]) -> Iterator[tuple[str, str]]:
    if options.get("model") and options.get("revision"):
        yield options["model"], options["revision"]
    for value in options.values():
        if isinstance(value, dict):
            yield from _revisions(value)
