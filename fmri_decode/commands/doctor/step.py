"""This check runs `fit` itself for one training step and one validation batch, in a scratch folder."""

import copy
import json
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
import yaml
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.utilities.memory import is_oom_error

from fmri_decode.commands.doctor import memory
from fmri_decode.distributed import collectives, failures
from fmri_decode.errors import UserError, first_line
from fmri_decode.importers.datasets.phantom import prepare_phantom
from fmri_decode.io.scans import flat_map
from fmri_decode.store import Split, Store
from fmri_decode.store.excerpt import write_excerpt
from fmri_decode.workflows.fit import FitCommand
from fmri_decode.workflows.training import lightning_cli

N_SHOTS: dict[Split, int] = {"train": 48, "val": 16}
ADAM_MOMENTS = 2
PATIENCE_SECONDS = failures.GRACE_SECONDS - 5
"""A failed fit soon ends the whole job, and its line must be printed before."""


@dataclass
class Measurements:
    """These are what one step shows of a whole fit."""

    seconds: float
    n_trained_weights: int
    checkpoint_bytes: int
    target_shapes: dict[str, list[int]]


class Probe(Callback):
    """This writes a step's `Measurements` to ``path``. `fit` builds it from a config, so it can return no object."""

    def __init__(self, path: str) -> None:
        self._path, self._start = Path(path), 0.0

    def on_train_batch_start(self, *_: Any, **__: Any) -> None:
        self._start = time.perf_counter()

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any, **__: Any) -> None:
        if pl_module.device.type != "cpu":
            torch.get_device_module(pl_module.device).synchronize()
        seconds = time.perf_counter() - self._start
        trained = [parameter for parameter in pl_module.parameters() if parameter.requires_grad]
        measurements = Measurements(
            seconds,
            n_trained_weights=sum(parameter.numel() for parameter in trained),
            checkpoint_bytes=_tensor_bytes(pl_module.state_dict()) + ADAM_MOMENTS * _tensor_bytes(trained),
            target_shapes=pl_module.info.targets,  # type: ignore[arg-type, union-attr]
        )
        self._path.write_text(json.dumps(asdict(measurements)))


class TrialFit:
    """This takes one step of the resolved fit ``config``, on an excerpt of its store or else on a phantom.

    All processes share ``scratch``, and nothing is written elsewhere but the models that are downloaded.
    """

    def __init__(self, config: Mapping[str, Any], scratch: Path) -> None:
        self._config, self._scratch, self._store = config, scratch, scratch / "store.h5"
        store = config["data"]["store"]
        self._source = f"an excerpt of {store}" if store else "a small SIMULATED store (no --data.store is named)"
        self.measurements: Measurements | None = None

    def check(self) -> str:
        """Take the step, keep its `measurements`, and say how it went."""
        try:
            self.measurements = step = self._fit()
        finally:
            if self._scratch.is_dir():
                (self._scratch / f"{collectives.rank()}.ended").touch()
        if not step.n_trained_weights:
            return f"fitted in closed form and validated on {self._source}"
        return f"trained {step.n_trained_weights:,} weights in {step.seconds:.1f} s and validated, on {self._source}"

    def has_ended_everywhere(self) -> bool:
        """Wait a while for the other processes, and with no collective: they may be stuck in one of the step's."""
        marks = [self._scratch / f"{rank}.ended" for rank in range(collectives.world_size())]
        give_up = time.monotonic() + PATIENCE_SECONDS
        while not all(map(Path.exists, marks)) and self._scratch.is_dir() and time.monotonic() < give_up:
            time.sleep(0.1)
        return all(map(Path.exists, marks))

    def _fit(self) -> Measurements:
        collectives.on_first(self._write_store)
        if not all(collectives.all_gather_object(self._store.exists())):
            raise UserError(f"not all nodes see {self._scratch.parent}. Start the job in a folder that they share.")
        config, measured = (self._scratch / f"{collectives.rank()}.{suffix}" for suffix in ("yaml", "json"))
        config.write_text(yaml.safe_dump(self._shortened(measured), sort_keys=False))
        try:
            lightning_cli.run(FitCommand, ["--config", str(config)])
        except UserError as error:
            raise UserError(str(error).replace(str(self._store), self._source)) from error
        except (RuntimeError, MemoryError) as error:
            if isinstance(error, MemoryError | torch.OutOfMemoryError) or is_oom_error(error):
                raise UserError(f"memory ran out ({first_line(error)[:200]}). {memory.REMEDY}") from error
            raise
        return Measurements(**json.loads(measured.read_text()))

    def _write_store(self) -> None:
        data = self._config["data"]
        if data["store"]:
            store = open_store(data)
            write_excerpt(store, store.kind_to_train(data["prefer"]) or data["prefer"], N_SHOTS, self._store)
        else:
            # Any encoder can read flat maps, and some only one subject's.
            subjects = len(data["subjects"] or ()) or 1 + data["same_clips"]
            prepare_phantom(
                self._store, subjects=subjects, runs=4, pictures=40, voxels=256, flat_map_side=flat_map.SIDE
            )

    def _shortened(self, measured: Path) -> dict[str, Any]:
        """Give the config of a new fit of one whole batch, which keeps to the scratch folder."""
        config: dict[str, Any] = copy.deepcopy(dict(self._config)) | {"ckpt_path": None}
        data, trainer = config["data"], config["trainer"]
        if not data["store"]:
            config["init_from"] = None  # whose layers are for other voxels
        data["augmentation"]["views"] = min(1, data["augmentation"]["views"])
        data.update(store=str(self._store), cache_dir=str(self._scratch / "targets"), subjects=None, captions=None)
        data["samples_per_epoch"] = data["samples_per_epoch"] or data["batch_size"]
        probe = {"class_path": f"{__name__}.{Probe.__name__}", "init_args": {"path": str(measured)}}
        given = trainer["callbacks"] or []
        trainer.update(
            callbacks=[*(given if isinstance(given, list) else [given]), probe],
            default_root_dir=str(self._scratch / "run"),
            fast_dev_run=1,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        return config


def open_store(data: Mapping[str, Any]) -> Store:
    """Open the store that the ``data`` section of a config names."""
    return Store(data["store"], data["captions"], data["subjects"])


def _tensor_bytes(value: Any) -> int:
    if isinstance(value, torch.Tensor):
        return value.numel() * value.element_size()
    parts = value.values() if isinstance(value, Mapping) else value if isinstance(value, list | tuple) else ()
    return sum(map(_tensor_bytes, parts))
