"""Give what a paper takes from a report: a paragraph of methods, and the scores as a table."""

from collections.abc import Mapping
from typing import Any

from fmri_decode.evaluation.tables.formats import as_csv
from fmri_decode.predictions import ModelSummary
from fmri_decode.store import Store


def methods(store: Store, model: ModelSummary, results: Mapping[str, Any]) -> str:
    """Describe the data, the model and the test, from what the store and the predictions recorded."""
    settings, subjects = store.settings, results["tested"]["subjects"]
    source = settings.get("study") or settings.get("manifest") or settings.get("importer") or store.path.name
    simulated = "simulated " if store.simulated else ""
    people = "one subject" if len(store.subjects) == 1 else f"{len(store.subjects)} subjects"
    sentences = [f"The data were {simulated}fMRI {results['kind']} of {people}, imported from {source}."]
    if settings.get("confounds", "none") != "none":
        sentences.append(f"Confounds were regressed out by the strategy “{settings['confounds']}”.")
    if settings.get("as") == "trials":
        sentences.append("Each event's response was estimated by a general linear model with an HRF for each voxel.")
    elif results["kind"] == "runs" and settings.get("importer") in ("runs", "bids"):
        sentences.append(f"Runs were shifted by a lag of {settings['lag']:g} s, and each voxel detrended and z-scored.")
    if model.method:
        spaces = dict.fromkeys(spec.get("model", spec.get("name", name)) for name, spec in model.targets.items())
        sentences.append(f"The decoder ({model.method}) was fitted to predict {', '.join(spaces)}.")
    if folds := results["folds"]:
        sentences.append(f"It was cross-validated in {len(folds['scores'])} folds by {folds['by']}.")
    else:
        split = "test" if results["split"] == "test" else "validation"
        sentences.append(f"It was scored on the {split} split, for {', '.join(subjects)}.")
    sentences.append(f"The scores, their floors and their 95% intervals are from fmri-decode {results['version']}.")
    return " ".join(sentences)


def scores_as_csv(results: Mapping[str, Any]) -> str:
    """Give a row for each score of the whole test, of each subject and of each fold."""
    parts = [("overall", "", results["overall"])]
    parts += [("subject", name, scores) for name, scores in results["subjects"].items()]
    parts += [
        ("fold", str(number), scores) for number, scores in enumerate((results["folds"] or {}).get("scores", ()), 1)
    ]
    rows = (
        [part, name, key, score["value"], *(score["interval"] or [None, None]), score["floor"], score.get("p")]
        for part, name, scores in parts
        for key, score in scores.items()
    )
    return as_csv(["part", "name", "score", "value", "low", "high", "floor", "p"], rows)
