"""Write the scores and the report of a folder of predictions."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock

from fmri_decode import registry
from fmri_decode.configs.metrics import EVALUATE_METRICS, metric_specs
from fmri_decode.errors import UserError
from fmri_decode.evaluation.folds import related_analyses
from fmri_decode.evaluation.importance import export_importance
from fmri_decode.evaluation.regions import listed_atlases
from fmri_decode.evaluation.report.page import write_report
from fmri_decode.evaluation.results import score_folder
from fmri_decode.io.files import write_json
from fmri_decode.io.progress import stage
from fmri_decode.predictions import (
    METRICS_FILE,
    UNITS_FILE,
    ModelSummary,
)
from fmri_decode.renderers.folder import EVALUATION_LOCK, earlier_evaluation
from fmri_decode.store import Store
from fmri_decode.workflows.results import Predicted, Results


def evaluate(
    predictions: Predicted | str | Path,
    store: Store | str | Path | None = None,
    metrics: Sequence[registry.Spec] = EVALUATE_METRICS,
    *,
    captions: str | None = None,
    audit: dict[str, Any] | None = None,
    rois: Sequence[str] = (),
) -> Results:
    """Score predictions, as `decode-cli evaluate` does, and write `metrics.json` and `report.html` beside them.

    Args:
        predictions: What `predict` returned, or a folder with a `predictions.jsonl`.
        store: The store with the true shots, or its path. By default, the one that a `Predicted` was decoded from.
        metrics: The metrics to compute, as names or as dicts of a `name` and options. By default, all the built-in ones
            but `meteor`, `spice` and `objects`.
        captions: Score against a set that `decode-cli annotate` wrote, such as `keyframe`.
        audit: List the test pictures that nearly duplicate training's, as with
            `{"threshold": 0.9, "embedder": "image"}`, which are the defaults. The threshold is a cosine.
        rois: Files of atlases, each as `ATLAS` or `SUBJECT=ATLAS`, in whose regions the voxels' weights are summed.

    Returns:
        The `Results`. They have no `decoder`.
    """
    folder = predictions.folder if isinstance(predictions, Predicted) else Path(predictions).expanduser()
    if not (store := store or (predictions.store if isinstance(predictions, Predicted) else None)):
        raise UserError("`evaluate` needs the store that was decoded. Pass it as `store`.")
    if not isinstance(store, Store):
        store = Store(Path(store).expanduser(), captions)
    elif captions and captions != store.captions:
        store = Store(store.path, captions)
    atlases = listed_atlases(rois)
    with _evaluating(folder):
        return Results(folder, _evaluate(folder, store, metric_specs(metrics), audit, atlases))


@contextmanager
def _evaluating(folder: Path) -> Iterator[None]:
    """Wait for any other evaluation of the folder, which would replace the same files."""
    if not folder.is_dir():
        raise UserError(f"{folder} is no folder. Give the one that `predict` wrote.")
    with FileLock(folder / EVALUATION_LOCK):
        yield


def _evaluate(
    folder: Path, store: Store, metrics: Sequence[registry.Spec], audit: dict[str, Any] | None, rois: Sequence[str]
) -> dict[str, Any]:
    earlier_files = earlier_evaluation(folder, list(store.subjects))
    model = ModelSummary.read(folder)
    maps = export_importance(model, store, rois)
    evaluation = score_folder(folder, store, metrics, audit, model)
    if not (evaluation.scores.overall or evaluation.scores.not_computed or evaluation.results["seen_in_training"]):
        raise UserError(f"none of the metrics applies to the predictions in {folder}. Choose other --metrics.")
    for path in earlier_files:
        path.unlink()
    write_json(folder / METRICS_FILE, evaluation.results)
    write_json(folder / UNITS_FILE, evaluation.scores.units, indent=None)
    for importance in maps:
        importance.save(folder)
    with stage("writing the report"):
        write_report(folder, store, evaluation, model, maps, related_analyses(folder))
    return evaluation.results
