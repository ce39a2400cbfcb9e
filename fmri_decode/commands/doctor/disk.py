"""These checks ask whether the folders that a fit writes into can be written, and have room."""

import shutil
import tempfile
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fmri_decode import registry
from fmri_decode.commands.doctor.step import Measurements, open_store
from fmri_decode.datamodules.augmentation import Augmentation, AugmentedContents
from fmri_decode.datamodules.targets import Contents, bytes_to_cache, default_cache
from fmri_decode.errors import UserError
from fmri_decode.io.memory import size

CHECKPOINTS_AT_ONCE = 3
"""best.ckpt, last.ckpt, and the one being written to replace either."""


class Disks:
    """It adds up what the checks need of each file system, since several folders may lie on one."""

    def __init__(self) -> None:
        self._free: dict[int, int] = {}
        self._needed: Counter[int] = Counter()

    def check_model_cache(self, downloads: Mapping[Path, int]) -> str:
        remedy = "Free some space, or set HF_HOME and TORCH_HOME to another folder."
        lines = [self._reserve(folder, n_bytes, remedy) for folder, n_bytes in downloads.items()]
        return "; ".join(lines) or "nothing will be downloaded"

    def check_run_folder(self, config: Mapping[str, Any], step: Measurements | None) -> str:
        folder = Path(config["trainer"]["default_root_dir"] or "run")
        if any(folder.glob("checkpoints/*.ckpt")) and not (config["ckpt_path"] or config["overwrite"]):
            raise UserError(
                f"{folder} already holds a run. Choose another --trainer.default_root_dir, or pass --ckpt_path to "
                "resume it or --overwrite to replace it."
            )
        n_bytes = CHECKPOINTS_AT_ONCE * step.checkpoint_bytes if step else None
        return self._reserve(folder, n_bytes, "Free some space, or choose another --trainer.default_root_dir.")

    def check_target_cache(self, config: Mapping[str, Any], step: Measurements | None) -> str:
        data = config["data"]
        if not data["cache_targets"]:
            return "not used: data.cache_targets is false"
        if not (data["cache_dir"] or data["store"]):
            return "not known: it lies beside the store, and none is named"
        folder = Path(data["cache_dir"] or default_cache(Path(data["store"])))
        n_bytes = _uncached_bytes(config, step, folder) if step and data["store"] else None
        if n_bytes == 0:
            return f"{folder} lacks nothing"
        remedy = "Free some space, name another folder with --data.cache_dir, or pass --data.cache_targets false."
        return self._reserve(folder, n_bytes, remedy)

    def _reserve(self, folder: Path, n_bytes: int | None, remedy: str) -> str:
        """Check for ``n_bytes``, or None if unknown, beyond what was reserved before. The folder is not made."""
        existing = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
        try:
            with tempfile.TemporaryFile(dir=existing, buffering=0) as file:
                file.write(bytes(4096))
        except OSError as error:
            raise UserError(f"{folder} cannot be written ({error.strerror}). {remedy}") from error
        disk = existing.stat().st_dev
        free = self._free.setdefault(disk, shutil.disk_usage(existing).free) - self._needed[disk]
        if n_bytes is None:
            return f"{folder} has {size(free)} free; what it needs is not known"
        if n_bytes > free:
            raise UserError(f"{folder} needs {size(n_bytes)}, and its disk has {size(free)} left for it. {remedy}")
        self._needed[disk] += n_bytes
        return f"{folder} needs {size(n_bytes)} of the {size(free)} free"


def _uncached_bytes(config: Mapping[str, Any], step: Measurements, folder: Path) -> int:
    """Add up the tables that a fit of the whole store would have to cache, from the shapes that the step found."""
    store, augmentation = open_store(config["data"]), Augmentation(**config["data"]["augmentation"])
    kind, plain = store.kind_to_train(config["data"]["prefer"]) or "runs", Contents(store)
    training, validation = store.shown("train", kind), store.shown("val", kind)
    n_bytes = 0
    for name, shape in step.target_shapes.items():
        embedder = registry.build("embedder", config["model"]["targets"][name])
        tables = [(plain, training), (plain, validation)]
        if augmentation.views and name in augmentation.targets:
            tables.append((AugmentedContents(store, augmentation), training))
        n_bytes += sum(bytes_to_cache(contents, stimuli, embedder, shape, folder) for contents, stimuli in tables)
    return n_bytes
