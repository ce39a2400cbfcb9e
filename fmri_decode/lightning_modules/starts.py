"""A model and its data begin a command fresh, initialised, adapting, resuming, restored or loaded in Python."""

from __future__ import annotations

import logging
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, cast

import torch

from fmri_decode.checkpoints.checkpoint import Checkpoint
from fmri_decode.datamodules.provenance import Provenance
from fmri_decode.datamodules.store_data import StoreDataModule
from fmri_decode.errors import UserError
from fmri_decode.lightning_modules.ridge_start import residuals
from fmri_decode.lightning_modules.task import AddsSubjects
from fmri_decode.models.adapters import weights_that_fit
from fmri_decode.models.published_weights import RANDOM, REQUIRED, file_of

if TYPE_CHECKING:
    from fmri_decode.lightning_modules.multitask import MultiTask

log = logging.getLogger(__name__)


class Start:
    """A start says where a model's weights come from. It is `Fresh` unless `MultiTask.begin` sets another."""

    def load(self, model: MultiTask, data: StoreDataModule) -> None:
        """Do what must precede the first reading of the data."""

    def set_up(self, model: MultiTask, data: StoreDataModule, stage: str) -> None:
        """Do what must precede each ``stage`` of a `Trainer`."""

    def prepare(self, model: MultiTask, data: StoreDataModule) -> None:
        """Do what needs the data's targets, before the first batch."""

    def once_prepared(self) -> Start:
        """Give the start of any later stage, which must not build or fit the model again."""
        return Start()


class Fresh(Start):
    """This builds the layers from the data's sizes, and lets each task fit what needs no gradient steps."""

    def set_up(self, model: MultiTask, data: StoreDataModule, stage: str) -> None:
        if model.specs["encoder"].get("weights") == REQUIRED:
            raise UserError(
                "this preset's encoder starts from published weights. Name their file as --model.encoder.weights, or "
                f"pass `{RANDOM}` to train it from nothing."
            )
        self._check_weights(model)

    @staticmethod
    def _check_weights(model: MultiTask) -> None:
        """Refuse a missing file now, and not after the targets have been cached."""
        if (path := file_of(model.specs["encoder"].get("weights"))) and not path.exists():
            raise UserError(f"model.encoder.weights: {path} does not exist.")

    def prepare(self, model: MultiTask, data: StoreDataModule) -> None:
        model.build(data.info())
        model.encoder.load_pretrained()
        model.check_memory(data)
        self._initialise(model, data)
        for task in model.named_tasks().values():
            task.prepare(data)

    def _initialise(self, model: MultiTask, data: StoreDataModule) -> None:
        """Leave the weights as they were drawn, unless they are to start from ridge."""
        model.start_from_ridge(data, list(data.provenance.n_voxels), heads_too=True)


@dataclass
class Initialised(Fresh):
    """This copies the weights that a new model shares with its ``parent``. Other tasks and subjects start anew."""

    parent: Checkpoint

    def set_up(self, model: MultiTask, data: StoreDataModule, stage: str) -> None:
        self._check_weights(model)

    def _initialise(self, model: MultiTask, data: StoreDataModule) -> None:
        state, path = model.state_dict(), self.parent.path
        offered = weights_that_fit(self.parent.weights, model)
        shared = {key: value for key, value in offered.items() if torch.is_tensor(value)}
        if not shared:
            raise UserError(f"{path} has no weights in common with this model. Check --init_from.")
        for key, value in shared.items():
            if value.shape != state[key].shape:
                raise UserError(
                    f"{path}: {key} has shape {tuple(value.shape)}, but this model needs "
                    f"{tuple(state[key].shape)}. Use the same layer sizes and, for a subject, the same mask."
                )
        if model.ridge and "ridge._extra_state" in offered:
            model.ridge.set_extra_state(cast(dict, offered["ridge._extra_state"]))
            for module in residuals(model):  # so that those which the parent lacks change nothing at first
                module.zero_blocks()
        model.load_state_dict(shared, strict=False)
        log.info("Took %d of this model's %d tensors from %s.", len(shared), len(state), path)
        if new := [subject for subject in data.provenance.n_voxels if subject not in self.parent.info.n_voxels]:
            model.start_from_ridge(data, new, heads_too=False)
        data.provenance.inherit(self.parent.provenance)


@dataclass
class Adapting(Start):
    """This keeps all of the ``parent``'s layers and weights, and adds input layers or fits for the data's subjects."""

    parent: Checkpoint

    def load(self, model: MultiTask, data: StoreDataModule) -> None:
        known, new = self.parent.info, data.info()
        model.build(replace(known, n_voxels=known.n_voxels | new.n_voxels, flat_maps=known.flat_maps | new.flat_maps))
        model.load_state_dict(weights_that_fit(self.parent.weights, model), strict=False)
        if model.is_closed_form and not any(isinstance(task, AddsSubjects) for task in model.named_tasks().values()):
            raise UserError(
                f"{self.parent.path} has no layer for each subject. Pass --lora_rank 8 to train adapters instead."
            )
        data.provenance.extend(self.parent.provenance)
        data.separate_subjects = model.has_adapters

    def prepare(self, model: MultiTask, data: StoreDataModule) -> None:
        model.check_memory(data)
        model.start_from_ridge(data, model.adapted[-1]["subjects"], heads_too=False)
        for task in model.named_tasks().values():
            if isinstance(task, AddsSubjects):
                task.add_subjects(data, model.adapted[-1]["subjects"])


@dataclass
class Restored(Start):
    """This gives the model a ``checkpoint``'s layers and weights, and the data the normalisation of its training."""

    checkpoint: Checkpoint

    def load(self, model: MultiTask, data: StoreDataModule) -> None:
        model.restore_weights(self.checkpoint)
        data.provenance, data.separate_subjects = self.checkpoint.provenance, model.has_adapters


@dataclass
class Loaded(Start):
    """This is a model that Python code has loaded. Whatever data it meets is normalised as its training was."""

    provenance: Provenance

    def set_up(self, model: MultiTask, data: StoreDataModule, stage: str) -> None:
        data.adopt(self.provenance, stage)
        data.separate_subjects = model.has_adapters

    def once_prepared(self) -> Start:
        return self


class Resuming(Restored):
    """This restores a model for more training, which must be on the same store."""

    def load(self, model: MultiTask, data: StoreDataModule) -> None:
        path = self.checkpoint.path
        if path.is_dir():
            raise UserError(f"{path} is an export, which has no optimiser to resume. Pass it as --init_from.")
        if not self.checkpoint.has_trainer_state:
            raise UserError(f"{path} was fitted without training steps, so there is nothing to resume.")
        if data.store.fingerprint != self.checkpoint.provenance.fingerprint:
            raise UserError(
                f"{data.store.path} is not the store that {path} was trained on. Resume with that one, "
                "or start a new fit with --init_from."
            )
        super().load(model, data)
        data.provenance.store = str(data.store.path.resolve())
