"""Score a folder of predictions against a store, for `decode-cli evaluate`."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from fmri_decode import registry
from fmri_decode.errors import UserError, located
from fmri_decode.evaluation.audit import near_duplicates
from fmri_decode.evaluation.folds import read_folds, related_analyses
from fmri_decode.evaluation.importance import export_importance
from fmri_decode.evaluation.pairing import Match, match, reference_of
from fmri_decode.evaluation.reliability import reliability, word_reliability
from fmri_decode.evaluation.report import write_report
from fmri_decode.evaluation.scoring import Fold, Scores, complete_metrics, score_pairs
from fmri_decode.evaluation.seen_shots import parted
from fmri_decode.importers.viewings import seen_in_test, training_viewings
from fmri_decode.io.files import write_json
from fmri_decode.predictions import (
    CONTROLS,
    FILE_NAME,
    METRICS_FILE,
    SYNTHETIC,
    UNITS_FILE,
    Control,
    ModelSummary,
    Prediction,
    predictions_digest,
    read_predictions,
)
from fmri_decode.renderers.folder import EVALUATION_LOCK, earlier_evaluation
from fmri_decode.store import Kind, Store, content_key


@dataclass
class Evaluation:
    """An evaluation holds a folder's scores and what they were computed from. ``results`` goes into `METRICS_FILE`."""

    results: dict[str, Any]
    matches: list[Match]
    scores: Scores


def evaluate(
    folder: Path,
    store: Store,
    metrics: Sequence[registry.Spec],
    audit: dict[str, Any] | None = None,
    rois: Sequence[str] = (),
) -> dict[str, Any]:
    """Write the scores and the report into ``folder``. ``audit`` holds the options of `near_duplicates`."""
    with _evaluating(folder):
        return _evaluate(folder, store, metrics, audit, rois)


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
    related = related_analyses(folder)
    write_report(folder, evaluation.results, evaluation.matches, evaluation.scores.of_pairs, model, maps, related)
    return evaluation.results


def score_folder(
    folder: Path,
    store: Store,
    metrics: Sequence[registry.Spec],
    audit: dict[str, Any] | None = None,
    model: ModelSummary | None = None,
) -> Evaluation:
    """Score a folder of one model's predictions, or of several folds' as `decode-cli run` joins them.

    ``model`` is the folder's summary, from a caller that has read it already.
    """
    specs = complete_metrics(metrics)
    validation = read_folds(folder, store)
    if validation:
        parts = [(fold.predictions, Store(fold.store, store.captions)) for fold in validation.folds]
    else:
        parts = [(folder, store)]
    if audit and len(parts) > 1:
        raise UserError("--audit compares one training split with its test. Evaluate a fold's own folder and store.")
    matches, folds, seen_folds, left_out = [], [], [], defaultdict[str, list[str]](list)
    for part, part_store in parts:
        predictions = read_predictions(part)
        kind, control, part_matches, part_left_out = _matched(predictions, part, part_store)
        part_model = model if model is not None and part == folder else ModelSummary.read(part)
        reference = reference_of(part_store, kind, part_model.targets)
        seen_seconds = seen_in_test(training_viewings(part_store), part_store)
        new_pairs, seen_pairs = zip(*(parted(item, seen_seconds) for item in part_matches), strict=True)
        folds.append(Fold(list(filter(None, new_pairs)), reference))
        seen_folds.append(Fold(list(filter(None, seen_pairs)), reference))
        matches += [item for item, pair in zip(part_matches, new_pairs, strict=True) if pair]
        for reason, names in part_left_out.items():
            left_out[reason] += names
    pairs = [pair for fold in folds for pair in fold.pairs]
    duplicates, duplicate_units = (
        (None, set()) if audit is None else near_duplicates(matches, parts[0][1], kind, **audit)
    )
    scores = score_pairs(folds, specs, duplicate_units) if pairs else Scores()
    example = part_matches[0].prediction
    truths = [[pair.key, [[s.unit, s.n_scans, s.references] for s in pair.shots]] for pair in pairs]
    results = {
        "store": {"name": store.path.name, "fingerprint": store.fingerprint},
        "simulated": store.simulated,
        "test_set": _test_set(store, example),
        "changed_protocols": scores.changed_protocols,
        "control": control,
        "kind": kind,
        "unit": "stimuli" if kind == "trials" else "clips" if example.parts else "runs",
        "captions_model_labelled_by": store.captioned_by,
        "n_scored": len(pairs),
        "n_viewers_pooled": sorted({len(item.prediction.viewers) for item in matches} - {0}),
        "left_out": dict(left_out),
        "decoded_from_other_scans": [
            m.pair.key for m in matches if m.prediction.signal not in (None, m.truth.parts[0][0].signal)
        ],
        "overall": scores.overall,
        "subjects": scores.subjects,
        "seen_in_training": _scored_apart(seen_folds, specs),
        "folds": {"by": validation.scheme, "scores": scores.folds} if validation and len(parts) > 1 else None,
        "not_computed": scores.not_computed,
        "not_applicable": scores.not_applicable,
        "by_confidence": reliability(pairs, scores.of_pairs.get("pixcorr", {}), scores.of_items),
        "by_word_support": word_reliability(pairs),
        "near_duplicates": duplicates and duplicates | {"scores_without": scores.without_excluded},
        # By these, `compare` knows that the scores are current and of the same items.
        "predictions_digest": predictions_digest(folder, None if validation else predictions),
        "truths_digest": content_key(json.dumps(truths).encode()),
    }
    return Evaluation(results, matches, scores)


def _scored_apart(folds: Sequence[Fold], specs: Sequence[dict[str, Any]]) -> dict[str, Any] | None:
    """Score the shots that show film from training, if there are any."""
    if not (n_shots := sum(len(pair.shots) for fold in folds for pair in fold.pairs)):
        return None
    return {"n_shots": n_shots, "overall": score_pairs(folds, specs).overall}


def _test_set(store: Store, example: Prediction) -> dict[str, Any]:
    """Say what was tested, for comparing with papers: the data set, and the kind and length of its clips."""
    return {
        "importer": store.settings.get("importer"),
        "synthetic": example.name.startswith(SYNTHETIC),
        "clip_seconds": round(sum(shot.duration for shot in example.shots)) if example.parts else None,
    }


def _matched(
    predictions: Sequence[Prediction], folder: Path, store: Store
) -> tuple[Kind, Control | None, list[Match], dict[str, list[str]]]:
    """Check a folder's predictions, and give their kind and control before what `match` gives."""
    with located(folder / FILE_NAME):
        kinds: set[Kind] = {"trials" if prediction.run is None else "runs" for prediction in predictions}
        if len(kinds) != 1:
            raise UserError("it must hold predictions of runs or of trials, and not both.")
        if len(controls := {prediction.control for prediction in predictions}) > 1:
            raise UserError("it mixes a control with other predictions. Keep each in a folder of its own.")
        kind = kinds.pop()
        matches, left_out = match(predictions, folder, store, kind)
        if not matches:
            reasons = "; ".join(f"{len(names)} {reason}" for reason, names in left_out.items())
            raise UserError(f"nothing can be scored ({reasons}). Give --store one with labelled test {kind}.")
    return kind, controls.pop(), matches, left_out


def describe(results: dict[str, Any]) -> str:
    """Format the overall scores as lines of text for the terminal."""
    lines = [f"{results['n_scored']} test {results['unit']}{' of SIMULATED data' * results['simulated']}"]
    if viewer_counts := results["n_viewers_pooled"]:
        lines[0] += f", each from {' or '.join(map(str, viewer_counts))} viewers"
    if results["control"]:
        lines.append(f"CONTROL: {CONTROLS[results['control']]}")
    lines.append(f"{'':<22} {'score':>7}  {'95% interval':^17} {'floor':>7}")
    for name, score in results["overall"].items():
        interval = "{:7.3f} to {:<6.3f}".format(*score["interval"]) if score["interval"] else "-"
        floor = "" if score["floor"] is None else f"{score['floor']:>7.3f}  ({score['floor_method']})"
        note = "; lower is better" * score["lower_is_better"] + (f"; p = {score['p']:.3f}" if "p" in score else "")
        lines.append(f"{name:<22} {score['value']:>7.3f}  {interval:^17} {floor}{note}")
    lines += [f"{name:<22} not computed: {reason}" for name, reason in results["not_computed"].items()]
    if results["not_applicable"]:
        lines.append(f"nothing to score for: {', '.join(results['not_applicable'])}")
    if seen := results.get("seen_in_training"):
        seen_scores = ", ".join(f"{name} {score['value']:.3f}" for name, score in seen["overall"].items())
        lines.append(f"seen in training, and so scored apart: {seen['n_shots']} shots of its films ({seen_scores})")
    lines += [f"not scored, {reason}: {len(names)}" for reason, names in results["left_out"].items()]
    marked = {row["group"]: row["n"] for row in results["by_confidence"] if row["group"].endswith("supported")}
    if n_unsupported := marked.get("unsupported"):
        items = "trials" if results["kind"] == "trials" else "true shots"
        lines.append(f"marked unsupported: what was decoded for {n_unsupported} of the {sum(marked.values())} {items}")
    if mismatched := results["decoded_from_other_scans"]:
        lines.append(f"decoded from other scans than this store holds: {', '.join(mismatched)}")
    if audit := results["near_duplicates"]:
        lines.append(f"{len(audit['pictures'])} of {audit['n_pictures']} test pictures nearly repeat a training one")
        lines += [f"  without them, {name} is {value:.3f}" for name, value in audit["scores_without"].items()]
        lines.append(f"{audit['n_captions_seen']} of {audit['n_captions']} test captions occur in training")
    return "\n".join(lines)
