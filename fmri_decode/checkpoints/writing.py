"""Write a checkpoint whole or not at all."""

from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins.io import CheckpointIO

from fmri_decode.checkpoints.file import load
from fmri_decode.io.files import atomic


class CheckpointFiles(CheckpointIO):
    """This writes checkpoints atomically, straight to their folder.

    Lightning's own plug-in would hold a second copy in memory, and stage a third in the node's temporary folder.
    """

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        with atomic(Path(path)) as scratch, scratch.open("wb") as file:
            try:
                torch.save(checkpoint, file)
            except RuntimeError as error:  # torch's writer hides a full disk behind its own failure to finish
                raise OSError(f"{path} could not be written ({error.__context__ or error})") from error

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: bool | None = None) -> dict[str, Any]:
        return load(Path(path))

    def remove_checkpoint(self, path: Any) -> None:
        Path(path).unlink(missing_ok=True)
