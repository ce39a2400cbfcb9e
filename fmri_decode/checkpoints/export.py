"""Write a model to share, as safetensors with a model card, for `decode-cli export`."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import jinja2

from fmri_decode import registry
from fmri_decode.checkpoints import export_format
from fmri_decode.checkpoints.checkpoint import Checkpoint
from fmri_decode.checkpoints.migrations import KEY, VERSION
from fmri_decode.errors import UserError
from fmri_decode.io.folders import require_empty, whole_folder
from fmri_decode.io.text import escape_markdown
from fmri_decode.predictions import read_predictions, read_scores


def export(ckpt_path: Path, out: Path, scores: Path | None) -> None:
    """Write a checkpoint's weights, config and model card into the new folder ``out``.

    ``scores`` is an evaluated folder of this model's predictions. No path to the data or the run is kept.
    """
    require_empty(out)
    checkpoint = Checkpoint.read(ckpt_path)
    results = scores and _results(scores, checkpoint)
    provenance, store_name = checkpoint.provenance, Path(checkpoint.provenance.store).name
    gallery = provenance.gallery and (Path(provenance.gallery[0]).name, provenance.gallery[1])
    config = checkpoint.config | {"data": checkpoint.config["data"] | {"store": store_name, "cache_dir": None}}
    if augmentation := config["data"].get("augmentation"):
        config["data"]["augmentation"] = augmentation | {"wordnet": None}
    if weights := config["model"]["encoder"].get("weights"):
        config["model"] = config["model"] | {"encoder": config["model"]["encoder"] | {"weights": Path(weights).name}}
    config["model"] = config["model"] | {"tasks": _without_folders(config["model"]["tasks"])}
    # The sketches are derived from the participants' scans, which an export does not share.
    memory = {"viewings": provenance.memory.get("viewings", [])}
    entry = {
        "version": VERSION,
        "identity": checkpoint.identity,
        "config": config,
        "record": checkpoint.record | {"job": None},
        "info": asdict(checkpoint.info),
        "provenance": asdict(replace(provenance, store=store_name, gallery=gallery, memory=memory)),
    }
    pages = jinja2.Environment(loader=jinja2.PackageLoader(__package__, ""), trim_blocks=True, finalize=_as_text)
    needs_store = registry.trait("importer", provenance.importer, "has_own_cleaning")
    card = pages.get_template("model_card.md.jinja").render(entry, results=results, needs_store=needs_store)
    with whole_folder(out) as folder:
        export_format.save(folder, {KEY: entry, "state_dict": checkpoint.weights})
        (folder / "README.md").write_text(card + "\n", encoding="utf-8")


def _results(folder: Path, checkpoint: Checkpoint) -> dict[str, Any]:
    """Read the scores in ``folder``, which must be current and of this checkpoint's own predictions."""
    predictions = read_predictions(folder)
    if any(prediction.model != checkpoint.identity or prediction.control for prediction in predictions):
        raise UserError(f"{folder} is a control, or was not decoded by {checkpoint.path}. Give --scores its own.")
    return read_scores(folder, predictions)


def _as_text(value: object) -> str:
    return f"{value:.3g}" if isinstance(value, float) else escape_markdown(str(value))


def _without_folders(tasks: dict[str, Any]) -> dict[str, Any]:
    """Leave only the name of a task's file of further text, which decoding does not read."""
    return {
        label: task | {"further_text": Path(task["further_text"]).name} if task.get("further_text") else task
        for label, task in tasks.items()
    }
