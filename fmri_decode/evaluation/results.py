"""Score a folder of predictions against a store, and collect all that goes into metrics.json."""

import itertools
import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from fmri_decode import registry
from fmri_decode.errors import UserError, located
from fmri_decode.evaluation.audit import near_duplicates
from fmri_decode.evaluation.ceiling import noise_ceiling
from fmri_decode.evaluation.confounds import ConfoundDecoder
from fmri_decode.evaluation.folds import FoldFiles, read_folds
from fmri_decode.evaluation.pair import Pair
from fmri_decode.evaluation.pairing import MET_IN_TRAINING, Match, in_blocks, match, reference_of
from fmri_decode.evaluation.reliability import reliability, word_reliability
from fmri_decode.evaluation.scoring import Fold, Scores, complete_metrics, score_pairs
from fmri_decode.evaluation.seen_shots import parted
from fmri_decode.evaluation.tallies import confusion, rank_distribution
from fmri_decode.evaluation.tested import describe_test
from fmri_decode.io.text import natural_order
from fmri_decode.predictions import (
    FILE_NAME,
    SYNTHETIC,
    Control,
    ModelSummary,
    Prediction,
    predictions_digest,
    read_predictions,
)
from fmri_decode.splitting.overlap import own_overlap
from fmri_decode.store import Kind, Store, content_key
from fmri_decode.version import __version__


@dataclass
class Evaluation:
    """An evaluation holds a folder's scores and what they were computed from. ``results`` goes into `METRICS_FILE`.

    ``pairs`` are those of the ``matches``, less any shots that show film from training.
    """

    results: dict[str, Any]
    matches: list[Match]
    pairs: list[Pair]
    scores: Scores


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
    listed = validation.folds if validation else [FoldFiles(folder, store.path)]
    stores = {files.store: Store(files.store, store.captions) if validation else store for files in listed}
    if audit is not None and len(stores) > 1:
        raise UserError("--audit compares one training split with its test. Evaluate a fold's own folder and store.")
    parts, by_part, left_out = [], [], defaultdict[str, list[str]](list)
    for files in listed:
        part, part_store = files.predictions, stores[files.store]
        predictions = read_predictions(part)
        if files.subject:
            part_store = part_store.with_subjects([files.subject])
        if predictions and all(prediction.split == "val" for prediction in predictions):
            part_store = part_store.with_validation_as_test()
        parts.append((part, part_store))
        kind, control, part_matches, part_left_out = _matched(predictions, part, part_store)
        by_part.append(part_matches)
        for reason, names in part_left_out.items():
            left_out[reason] += names
    blocked = iter(in_blocks(list(itertools.chain(*by_part))))
    matches, folds, seen_folds, confound_folds = [], [], [], []
    for files, (part, part_store), unblocked in zip(listed, parts, by_part, strict=True):
        part_matches, overlap = list(itertools.islice(blocked, len(unblocked))), own_overlap(part_store, kind)
        copies = [m.pair.key for m in part_matches if not overlap.recordings.isdisjoint(m.prediction.recordings)]
        if copies:
            left_out[MET_IN_TRAINING] += copies
        of_clips = any(item.prediction.parts for item in part_matches)
        part_model = model if model is not None and part == folder else ModelSummary.read(part)
        reference = reference_of(part_store, kind, part_model, of_clips)
        divided = [(item, *parted(item, overlap.seconds)) for item in part_matches if item.pair.key not in copies]
        number = list(stores).index(files.store)
        folds.append(Fold([new for _, new, _ in divided if new], reference, number))
        seen_folds.append(Fold([seen for _, _, seen in divided if seen], reference, number))
        matches += (scored := [item for item, new, _ in divided if new])
        if not of_clips and (confounds := ConfoundDecoder(part_store, kind, reference)).has_confounds:
            of_confounds = (parted(confounds.decoded(item), overlap.seconds)[0] for item in scored)
            confound_folds.append(Fold(list(filter(None, of_confounds)), reference, number))
    pairs = [pair for fold in folds for pair in fold.pairs]
    duplicates, duplicate_units = (
        (None, set()) if audit is None else near_duplicates(matches, parts[0][1].with_subjects(None), kind, **audit)
    )
    scores = score_pairs(folds, specs, duplicate_units) if pairs else Scores()
    if pairs and len(confound_folds) == len(folds):
        floor_specs = [spec for spec in specs if registry.lookup("metric", spec["name"]).has_confound_floor]
        scores.add_confound_floors(score_pairs(confound_folds, floor_specs))
    scores.add_tests_over_subjects()
    if not (of_clips or any(item.prediction.viewers for item in matches)):
        _add_ceiling(scores, [part_store for _, part_store in parts], kind)
    example = part_matches[0].prediction
    truths = [[pair.key, [[s.unit, s.n_scans, s.references] for s in pair.shots]] for pair in pairs]
    tested = describe_test(folds, matches, scores.rankings.values())
    is_by_run = validation is not None and validation.scheme == "run"
    tested_runs = [_run_names(of_fold) if is_by_run else [] for of_fold in by_part]
    results = {
        "version": __version__,
        "store": {"name": store.path.name, "fingerprint": store.fingerprint},
        "simulated": store.simulated,
        "test_set": _test_set(store, example),
        "changed_protocols": scores.changed_protocols,
        "control": control,
        "split": example.split,
        "kind": kind,
        "unit": "stimuli" if kind == "trials" else "clips" if example.parts else "runs",
        "captions": store.captions,
        "captions_model_labelled_by": store.captioned_by,
        "n_scored": len(pairs),
        "tested": tested,
        "feature_spaces": _feature_spaces(folds),
        "decoded_from": validation and validation.title,
        "n_viewers_pooled": sorted({len(item.prediction.viewers) for item in matches} - {0}),
        "left_out": dict(left_out),
        "decoded_from_other_scans": [
            m.pair.key for m in matches if m.prediction.signal not in (None, m.truth.parts[0][0].signal_name)
        ],
        "overall": scores.overall,
        "subjects": scores.subjects,
        "seen_in_training": _scored_apart(seen_folds, specs),
        "folds": {"by": validation.scheme, "scores": scores.folds, "runs": tested_runs}
        if validation and len(stores) > 1
        else None,
        "not_computed": scores.not_computed,
        "not_applicable": scores.not_applicable,
        "by_confidence": reliability(pairs, scores.of_pairs.get("pixcorr", {}), scores.rankings),
        "confusion": confusion(pairs) if tested["has_classes"] else [],
        "rank_distribution": rank_distribution(scores.rankings.values()),
        "by_word_support": word_reliability(pairs),
        "near_duplicates": duplicates and duplicates | {"scores_without": scores.without_excluded},
        # By these, `compare` knows that the scores are current and of the same items.
        "predictions_digest": predictions_digest(folder, None if validation else predictions),
        "truths_digest": content_key(json.dumps(truths).encode()),
    }
    return Evaluation(results, matches, pairs, scores)


def _run_names(matches: Sequence[Match]) -> list[str]:
    """Name the runs that these predictions are of or, for trials, were scanned in."""
    return sorted({item.truth.parts[0][0].run or item.prediction.name for item in matches}, key=natural_order)


def _add_ceiling(scores: Scores, stores: Sequence[Store], kind: Kind) -> None:
    if rank := scores.overall.get("rank_accuracy"):
        ceiling = noise_ceiling(stores, kind)
        # A score above the estimate shows that the decoder has found more order in the noise than that allows for.
        rank["ceiling"] = ceiling if ceiling is not None and ceiling >= rank["value"] else None


def _feature_spaces(folds: Sequence[Fold]) -> dict[str, dict[str, Any]]:
    """Give each feature space's share and its own rank accuracy within training, as means over the folds' models."""
    summaries = {}
    for name, space in {name: s for fold in folds for name, s in fold.reference.spaces.items()}.items():
        weights = [fold.reference.spaces[name] for fold in folds if name in fold.reference.spaces]
        ranks = [weight.rank for weight in weights if weight.rank is not None]
        share = sum(weight.share for weight in weights) / len(folds)
        summaries[name] = {"modality": space.modality, "share": share, "rank": fmean(ranks) if ranks else None}
    return summaries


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
