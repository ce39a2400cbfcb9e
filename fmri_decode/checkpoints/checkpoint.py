"""Read back what a checkpoint holds beyond Lightning's own state, without running code."""

import pickle
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from fmri_decode import registry
from fmri_decode.batch import DataInfo
from fmri_decode.checkpoints import export_format
from fmri_decode.checkpoints.file import load, plain_config
from fmri_decode.checkpoints.migrations import KEY, VERSION, migrated
from fmri_decode.datamodules.provenance import Provenance
from fmri_decode.errors import UserError


@dataclass
class Checkpoint:
    """This is a trained model's config, weights and provenance, as read from a file or an export."""

    path: Path
    config: dict[str, Any]
    info: DataInfo
    provenance: Provenance
    weights: dict[str, Any]
    record: dict[str, Any]
    identity: str
    """This names these very weights, wherever the file is copied."""
    has_trainer_state: bool
    """Whether it holds the trainer's state."""

    @property
    def cache_dir(self) -> Path | None:
        """Give the folder in which the fit cached its targets, if it named one that is still there."""
        folder = self.config.get("data", {}).get("cache_dir")
        return Path(folder) if folder and Path(folder).is_dir() else None

    def changed_plug_ins(self) -> list[str]:
        """Name the plug-ins whose version or source is another than when the model was trained."""
        then, now = self.record.get("plug_ins", {}), registry.versions(self.config)
        return [name for name in then if now.get(name, then[name]) != then[name]]

    @classmethod
    def read(cls, path: Path, *, needs_run: bool = True) -> "Checkpoint":
        """Read a checkpoint's file, an exported folder, or a run's folder, which stands for its best.ckpt.

        A checkpoint that a plain `Trainer` saved has neither the data's options nor an identity. It is refused unless
        ``needs_run`` is false.
        """
        is_export = (path / export_format.SETTINGS).is_file()
        path = path / "checkpoints" / "best.ckpt" if path.is_dir() and not is_export else path
        if not (is_export or path.is_file()):
            raise UserError(
                f"{path}: no such checkpoint. A fit writes RUN/checkpoints/best.ckpt; with --folds, RUN is DIR/fold-N."
            )
        try:
            content = migrated(export_format.load(path)) if is_export else load(path)
            entry = content[KEY]
            if entry["version"] != VERSION:
                raise UserError(
                    f"{path} has checkpoint format {entry['version']}, and this release reads format "
                    f"{VERSION}. Upgrade fmri-decode."
                )
            has_run = "identity" in entry
            if needs_run and not has_run:
                raise UserError(f"{path} was saved by a plain Trainer. Load it with `MultiTask.load_from_checkpoint`.")
            info, provenance = DataInfo(**entry["info"]), Provenance(**entry["provenance"])
            config = plain_config(entry["config"]) if has_run else {"model": entry["config"]["model"]}
            record = dict(entry.get("record", {}))
            weights, identity = content["state_dict"], entry.get("identity", "")
            return cls(path, config, info, provenance, weights, record, identity, "loops" in content)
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
