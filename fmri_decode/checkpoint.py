"""What a checkpoint holds beyond Lightning's own state, and reading it back without running code."""

import inspect
import logging
import pickle
import uuid
import zipfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from lightning import Trainer
from safetensors import SafetensorError

from fmri_decode import checkpoint_file, export_format
from fmri_decode.batch import DataInfo
from fmri_decode.checkpoints.migrations import KEY, VERSION, migrated
from fmri_decode.checkpoints.record import record_of
from fmri_decode.config import merge
from fmri_decode.datamodules.augmentation import Augmentation
from fmri_decode.datamodules.provenance import Provenance
from fmri_decode.datamodules.store_data import StoreDataModule
from fmri_decode.datamodules.synthesis import Synthesis
from fmri_decode.errors import UserError
from fmri_decode.lightning_modules.multitask import MultiTask, complete_plug_ins
from fmri_decode.models.adapters import under_own_names

log = logging.getLogger(__name__)

FREE_ON_RESUME = (
    "data.store",
    "data.cache_dir",
    "data.cache_targets",
    "data.num_workers",
    "model.shard_optimizer",
    "model.compile_blocks",
    "model.renderer",
    "model.encoder.checkpointing",
    "model.decoding_seed",
)


# Of the trainer's options, those that change what a step does. Its limits may be raised.
FIXED_ON_RESUME = (
    "accumulate_grad_batches",
    "gradient_clip_val",
    "gradient_clip_algorithm",
    "limit_train_batches",
    "limit_val_batches",
)


def describe_run(config: dict[str, Any], model: MultiTask, data: StoreDataModule, trainer: Trainer) -> dict[str, Any]:
    """The entry that makes a checkpoint self-contained, from the run's full config as plain values."""
    assert model.info is not None
    pinned = {"model": config["model"] | model.specs, "data": config["data"] | {"store": data.provenance.store}}
    config = checkpoint_file.plain_config(config | pinned)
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


@dataclass
class Checkpoint:
    path: Path
    config: dict[str, Any]
    info: DataInfo
    provenance: Provenance
    weights: dict[str, Any]
    record: dict[str, Any]
    identity: str
    """Names these very weights, wherever the file is copied."""
    has_trainer_state: bool
    """Whether it holds the trainer's state."""

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        """``path`` is a file, a run's folder, which stands for its best.ckpt, or an exported folder."""
        is_export = (path / export_format.SETTINGS).is_file()
        path = path / "checkpoints" / "best.ckpt" if path.is_dir() and not is_export else path
        if not (is_export or path.is_file()):
            raise UserError(
                f"{path}: no such checkpoint. A fit writes RUN/checkpoints/best.ckpt; with --folds, RUN is DIR/fold-N."
            )
        try:
            content = migrated(export_format.load(path)) if is_export else checkpoint_file.load(path)
            entry = content[KEY]
            if entry["version"] != VERSION:
                raise UserError(
                    f"{path} has checkpoint format {entry['version']}, and this release reads format "
                    f"{VERSION}. Upgrade fmri-decode."
                )
            info, provenance = DataInfo(**entry["info"]), Provenance(**entry["provenance"])
            config, record = checkpoint_file.plain_config(entry["config"]), dict(entry.get("record", {}))
            return cls(
                path, config, info, provenance, content["state_dict"], record, entry["identity"], "loops" in content
            )
        except (
            pickle.UnpicklingError,
            RuntimeError,
            EOFError,
            OSError,
            LookupError,
            TypeError,
            ValueError,
            AttributeError,
            SafetensorError,
            zipfile.BadZipFile,
        ) as error:
            raise UserError(
                f"{path} is damaged or is not a checkpoint of fmri-decode ({type(error).__name__}). "
                "Copy it again, or name one that `decode-cli fit` wrote."
            ) from error

    def restore(self, model: MultiTask, data: StoreDataModule) -> None:
        """Give the model these layers and weights, and the data the normalisation that it was trained with."""
        self.restore_weights(model)
        data.provenance, data.separate_subjects = self.provenance, model.has_adapters

    def restore_weights(self, model: MultiTask) -> None:
        model.build(self.info)
        try:
            model.load_state_dict(self.weights)
        except RuntimeError as error:
            cause = str(error).splitlines()[1].strip()[:200]
            raise UserError(
                f"{self.path} does not fit the model as configured ({cause}). "
                "Leave out the options that change its layers, or start a new fit with --init_from."
            ) from error

    def resume(self, model: MultiTask, data: StoreDataModule) -> None:
        """Restore for more training, which must be on the same data."""
        if self.path.is_dir():
            raise UserError(f"{self.path} is an export, which has no optimiser to resume. Pass it as --init_from.")
        if not self.has_trainer_state:
            raise UserError(f"{self.path} was fitted without training steps, so there is nothing to resume.")
        if data.store.fingerprint != self.provenance.fingerprint:
            raise UserError(
                f"{data.store.path} is not the store that {self.path} was trained on. Resume with that one, "
                "or start a new fit with --init_from."
            )
        self.restore(model, data)
        data.provenance.store = str(data.store.path.resolve())

    def check_unchanged(self, entry: dict[str, Any]) -> None:
        """Refuse to resume with other options or captions than `describe_run` gave then."""
        # An option that is newer than the checkpoint had its default.
        defaults = {
            "model": _defaults(MultiTask),
            "data": _defaults(StoreDataModule)
            | {"synthesis": asdict(Synthesis()), "augmentation": asdict(Augmentation())},
        }
        then = merge(defaults, self.config | {"model": complete_plug_ins(self.config["model"])})
        old, new = (
            dict(_flattened(c | {"trainer": {key: c["trainer"].get(key) for key in FIXED_ON_RESUME}}))
            for c in (then, entry["config"])
        )
        for key in sorted(old.keys() | new.keys()):
            is_free = key.startswith(FREE_ON_RESUME) or (key.endswith(".revision") and old.get(key) is None)
            if old.get(key) != new.get(key) and not is_free:
                raise UserError(
                    f"{self.path} was trained with {key} {old.get(key)!r}, not {new.get(key)!r}. Resume without "
                    "changing it, or start a new fit with --init_from."
                )
        if self.record.get("captions_digest") not in (None, entry["record"]["captions_digest"]):
            raise UserError(
                f"the store's model-labelled captions have changed since {self.path} was trained. Restore them, or "
                "start a new fit with --init_from."
            )

    def initialise(self, model: MultiTask, data: StoreDataModule) -> None:
        """Copy the weights that a newly built model shares with this one. Other tasks and subjects start anew."""
        own = model.state_dict()
        shared = {key: value for key, value in under_own_names(self.weights, model).items() if torch.is_tensor(value)}
        if not shared:
            raise UserError(f"{self.path} has no weights in common with this model. Check --init_from.")
        for key, value in shared.items():
            if value.shape != own[key].shape:
                raise UserError(
                    f"{self.path}: {key} has shape {tuple(value.shape)}, but this model needs "
                    f"{tuple(own[key].shape)}. Use the same layer sizes and, for a subject, the same mask."
                )
        model.load_state_dict(shared, strict=False)
        log.info("Took %d of this model's %d tensors from %s.", len(shared), len(own), self.path)
        data.provenance.inherit(self.provenance)


def _defaults(constructor: type) -> dict[str, Any]:
    return {name: parameter.default for name, parameter in inspect.signature(constructor).parameters.items()}


def _flattened(options: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in options.items():
        yield from _flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else [(f"{prefix}{key}", value)]
