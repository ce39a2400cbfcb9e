"""`decode-cli adapt`: a fit of new subjects alone, on top of a trained model."""

import argparse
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
OPTIMISER_OPTIONS = {"learning_rate", "weight_decay", "warmup", "schedule", "loss_weights", "shard_optimizer"}


def as_fit(config: dict[str, Any], arguments: list[str]) -> tuple[dict[str, Any], list[str]]:
    """The config and the other arguments of the `fit` that does it."""
    parser = argparse.ArgumentParser(usage=USAGE, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--ckpt_path", type=Path, help="the trained model")
    parser.add_argument("--data.store", dest="store", help="its subjects that the model lacks are added")
    parser.add_argument("--data.subjects", help="add only these")
    parser.add_argument("--lora_rank", type=int, default=0, help="also train adapters on the shared layers")
    given, others = parser.parse_known_args(arguments)
    if not (given.ckpt_path and given.store) or given.lora_rank < 0:
        raise UserError(f"give a checkpoint, a store, and a --lora_rank of 0 or more if any: {USAGE}")
    parent, store = Checkpoint.read(given.ckpt_path), Store(given.store, OWN_CAPTIONS)
    wanted = config.get("data", {}).get("subjects") or list(store.subjects)
    if unknown := set(wanted) - store.subjects.keys():
        raise UserError(f"{store.path} has no subject {min(unknown)!r}. It has {list(store.subjects)}.")
    kind, known = parent.info.kind, parent.info.n_voxels
    if not (new := [s for s in store.subjects if s in wanted and s not in known and store.select("train", kind, s)]):
        raise UserError(
            f"{store.path} has no new subject with training {kind}; the model knows {list(known)}. "
            "Give a new person a name of their own."
        )
    if config.get("model", {}).keys() - OPTIMISER_OPTIONS:
        raise UserError("`adapt` keeps the model as it is. Of its options, change only those of the optimiser.")
    groups = [*(parent.config["model"].get("adapted") or ()), {"subjects": new, "lora_rank": given.lora_rank}]
    own = {
        "model": {"adapted": groups},
        "data": {"store": given.store, "prefer": kind},
        "adapt_from": str(given.ckpt_path),
    }
    return configs.merge(configs.merge(parent.config, config), own), others


def needs_no_steps(model: MultiTask, data: StoreDataModule) -> bool:
    """Say whether the new subjects bring nothing to validate on, which only a closed-form model can do without."""
    return model.is_closed_form and not (data.labelled("val") and data.labelled("train"))


def save(model: MultiTask, entry: dict[str, Any], path: Path) -> None:
    """Write the checkpoint of a model that took no steps, and the run's record. ``entry`` is from `describe_run`."""
    add_record(path.parents[1], entry["record"], entry["config"], step=0)
    path.with_name("last.ckpt").unlink(missing_ok=True)
    CheckpointFiles().save_checkpoint({KEY: entry, "state_dict": model.state_dict()}, path)
