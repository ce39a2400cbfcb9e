"""This module draws a folder of predictions again with another renderer. It needs no scans and decodes nothing."""

import logging
from collections.abc import Sequence
from pathlib import Path

import torch
from lightning import Trainer

from fmri_decode import configs
from fmri_decode.checkpoints.checkpoint import Checkpoint
from fmri_decode.distributed import collectives
from fmri_decode.distributed.strategies import connect, placement
from fmri_decode.errors import UserError, located
from fmri_decode.io.files import file_digest
from fmri_decode.io.progress import progress
from fmri_decode.lightning_modules.multitask import MultiTask
from fmri_decode.predictions import FILE_NAME, MARKS, Decoded, read_predictions
from fmri_decode.renderers.folder import prediction_folder
from fmri_decode.renderers.renderer import build_renderer
from fmri_decode.renderers.writer import FolderWriter

log = logging.getLogger(__name__)


def redraw(
    folder: Path, ckpt_path: Path, out: Path, gallery: Path | None, overwrite: bool, options: Sequence[str]
) -> None:
    """Render the predictions in ``folder`` into ``out``.

    ``options`` are overlays and --model.renderer settings, on top of the checkpoint's own.
    """
    overlay, unknown = configs.gather(options)
    changes = overlay.get("model", {})
    if unknown or overlay.keys() - {"model"} or not isinstance(changes, dict) or changes.keys() - {"renderer"}:
        raise UserError(
            "`render` can change only model.renderer. For other options, run `predict` again; for several devices, "
            "start it with srun or torchrun."
        )
    if out.resolve() == folder.resolve():
        raise UserError(f"{out} is the folder that is read. Choose another --out.")
    predictions, checkpoint = read_predictions(folder), Checkpoint.read(ckpt_path)
    if any(prediction.model not in (None, checkpoint.identity) for prediction in predictions):
        raise UserError(
            f"{folder} was not decoded by {ckpt_path}. Name the checkpoint that `predict` was given. "
            "Of folds, render each DIR/fold-N/decoded with its own."
        )
    model = MultiTask.trained(checkpoint, changes)
    job = [checkpoint.identity, file_digest(folder / FILE_NAME), model.specs["renderer"], gallery]
    trainer = Trainer(**placement(), logger=False, enable_checkpointing=False)
    connect(trainer)
    with collectives.held_by_first(prediction_folder(out, overwrite, job)) as scratch:
        device = trainer.strategy.root_device if torch.cuda.is_available() else torch.device("cpu")
        simulated = any(prediction.simulated for prediction in predictions)
        renderer = build_renderer(model, checkpoint.provenance, device, gallery, simulated, checkpoint.cache_dir)
        marks = {(p.subject, p.name): p.model_dump(include=MARKS, exclude_defaults=True) for p in predictions}
        writer = FolderWriter(scratch, renderer, marks)
        batch_starts = collectives.dealt(range(0, len(predictions), renderer.batch_size))
        for start in progress(batch_starts, "Rendering", "batch"):
            batch = predictions[start : start + renderer.batch_size]
            with located(folder / FILE_NAME):
                samples = [Decoded.load(prediction.embeddings_in(folder)) for prediction in batch]
            writer.write(samples)
        collectives.on_first(lambda: model.summary(checkpoint.provenance).write(scratch))
        collectives.on_first(lambda: writer.write_centres(model.centres))
        writer.finish()
    log.info("Wrote %s", out)
