"""This module turns `decode-cli adapt` into a fit of new subjects alone, on top of a trained model."""

from pathlib import Path
from typing import Any

from fmri_decode import configs
from fmri_decode.checkpoints.checkpoint import Checkpoint
from fmri_decode.checkpoints.migrations import KEY
from fmri_decode.checkpoints.record import add_record
from fmri_decode.checkpoints.writing import CheckpointFiles
from fmri_decode.datamodules.store_data import StoreDataModule
from fmri_decode.errors import UserError
from fmri_decode.lightning_modules.multitask import MultiTask
from fmri_decode.store import OWN_CAPTIONS, Store

USAGE = "decode-cli adapt --ckpt_path CKPT --data.store STORE --trainer.default_root_dir RUN [--lora_rank N] ..."
OPTIMISER_OPTIONS = {
    "optimizer",
    "learning_rate",
    "learning_rates",
    "ridge_rate",
    "monitor",
    "weight_decay",
    "warmup",
    "schedule",
    "loss_weights",
    "shard_optimizer",
}


def as_fit(given: dict[str, Any]) -> dict[str, Any]:
    """Turn the config that `adapt` was ``given`` into that of the fit which adds the new subjects."""
    config = dict(given)
    parent_path, lora_rank = config.pop("ckpt_path", None), str(config.pop("lora_rank", 0))
    store_path = config.get("data", {}).get("store")
    if not (parent_path and store_path and lora_rank.isdecimal()):
        raise UserError(f"give a checkpoint, a store, and a --lora_rank of 0 or more if any: {USAGE}")
    parent, store = Checkpoint.read(Path(parent_path)), Store(store_path, OWN_CAPTIONS)
    wanted = config.get("data", {}).get("subjects") or list(store.subjects)
    if unknown := set(wanted) - store.subjects.keys():
        raise UserError(f"{store.path} has no subject {min(unknown)!r}. It has {list(store.subjects)}.")
    kind, known = parent.info.kind, parent.info.n_voxels
    untrained = [subject for subject in store.subjects if subject in wanted and subject not in known]
    new_subjects = [subject for subject in untrained if store.select("train", kind, subject)]
    if not new_subjects:
        raise UserError(
            f"{store.path} has no new subject with training {kind}; the model knows {list(known)}. "
            "Give a new person a name of their own."
        )
    if config.get("model", {}).keys() - OPTIMISER_OPTIONS:
        raise UserError("`adapt` keeps the model as it is. Of its options, change only those of the optimiser.")
    earlier_groups = parent.config["model"].get("adapted") or ()
    adaptation = {
        "model": {"adapted": [*earlier_groups, {"subjects": new_subjects, "lora_rank": int(lora_rank)}]},
        "data": {"prefer": kind},
        "adapt_from": str(parent_path),
    }
    # The parent's rates name parts that are now frozen.
    inherited = configs.merge(parent.config, {"model": {"learning_rates": None}})
    return configs.merge(configs.merge(inherited, config), adaptation)


def needs_no_steps(model: MultiTask, data: StoreDataModule) -> bool:
    """Say whether the new subjects bring nothing to validate on, which only a closed-form model can do without."""
    return model.is_closed_form and not (data.labelled("val") and data.labelled("train"))


def save(model: MultiTask, entry: dict[str, Any], path: Path) -> None:
    """Write the checkpoint of a model that took no steps, and the run's record. ``entry`` is from `describe_run`."""
    add_record(path.parents[1], entry["record"], entry["config"], step=0)
    path.with_name("last.ckpt").unlink(missing_ok=True)
    CheckpointFiles().save_checkpoint({KEY: entry, "state_dict": model.state_dict()}, path)
