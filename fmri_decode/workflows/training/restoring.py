"""This module describes a fit for its checkpoints, and refuses to resume one with other options."""

import inspect
import uuid
from dataclasses import asdict
from typing import Any

from lightning import Trainer

from fmri_decode.checkpoints.checkpoint import Checkpoint
from fmri_decode.checkpoints.file import plain_config
from fmri_decode.checkpoints.migrations import VERSION
from fmri_decode.checkpoints.record import record_of
from fmri_decode.configs import NO_BEARING_ON_WEIGHTS, flattened, merge
from fmri_decode.datamodules.augmentation import Augmentation
from fmri_decode.datamodules.store_data import StoreDataModule
from fmri_decode.datamodules.synthesis import Synthesis
from fmri_decode.errors import UserError
from fmri_decode.inference.model_config import complete_plug_ins
from fmri_decode.lightning_modules.multitask import MultiTask

# Of the trainer's options, those that change what a step does. Its limits may be raised.
FIXED_ON_RESUME = (
    "accumulate_grad_batches",
    "gradient_clip_val",
    "gradient_clip_algorithm",
    "limit_train_batches",
    "limit_val_batches",
)


def describe_run(config: dict[str, Any], model: MultiTask, data: StoreDataModule, trainer: Trainer) -> dict[str, Any]:
    """Make the entry that makes a checkpoint self-contained, from the run's full config as plain values."""
    assert model.info is not None
    pinned = {"model": config["model"] | model.specs, "data": config["data"] | {"store": data.provenance.store}}
    config = plain_config(config | pinned)
    record = record_of(config, trainer, data.store.fingerprint, data.training_batch_size)
    record["captions_digest"] = data.captions_digest
    return {
        "version": VERSION,
        "identity": uuid.uuid4().hex[:16],
        "config": config,
        "record": record,
        "info": asdict(model.info),
        "provenance": asdict(data.provenance),
    }


def check_unchanged(checkpoint: Checkpoint, entry: dict[str, Any]) -> None:
    """Refuse to resume with other options or captions than `describe_run` gave then."""
    # An option that is newer than the checkpoint had its default.
    defaults = {
        "model": _defaults(MultiTask),
        "data": _defaults(StoreDataModule) | {"synthesis": asdict(Synthesis()), "augmentation": asdict(Augmentation())},
    }
    trained_with = checkpoint.config | {"model": complete_plug_ins(checkpoint.config["model"])}
    old, new = _comparable(merge(defaults, trained_with)), _comparable(entry["config"])
    for key in sorted(old.keys() | new.keys()):
        is_free = key.startswith(NO_BEARING_ON_WEIGHTS) or (key.endswith(".revision") and old.get(key) is None)
        if old.get(key) != new.get(key) and not is_free:
            raise UserError(
                f"{checkpoint.path} was trained with {key} {old.get(key)!r}, not {new.get(key)!r}. Resume without "
                "changing it, or start a new fit with --init_from."
            )
    if changed := checkpoint.changed_plug_ins():
        raise UserError(f"the {changed[0]} has changed since {checkpoint.path} was trained. Start a new fit.")
    if checkpoint.record.get("captions_digest") not in (None, entry["record"]["captions_digest"]):
        raise UserError(
            f"the store's model-labelled captions have changed since {checkpoint.path} was trained. Restore them, or "
            "start a new fit with --init_from."
        )


def _comparable(config: dict[str, Any]) -> dict[str, Any]:
    """Give a config's options by their dotted names, with only those of the trainer that must not change."""
    trainer = {key: config["trainer"].get(key) for key in FIXED_ON_RESUME}
    return {key: value for key, value in flattened(config | {"trainer": trainer}) if value != {}}


def _defaults(constructor: type) -> dict[str, Any]:
    return {name: parameter.default for name, parameter in inspect.signature(constructor).parameters.items()}
