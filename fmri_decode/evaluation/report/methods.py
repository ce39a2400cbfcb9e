"""Give what a paper takes from a report: a paragraph of methods, the scores as a table, and the mark that both bear."""

from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from fmri_decode.evaluation.chance import N_NULL_DRAWS
from fmri_decode.evaluation.metrics.identification import TIME_SHIFTS
from fmri_decode.evaluation.report.answer import CONTROLS
from fmri_decode.evaluation.report.scores import Score, SortedScores
from fmri_decode.evaluation.tables.formats import as_csv
from fmri_decode.predictions import ModelSummary
from fmri_decode.store import Store


def mark_of(results: Mapping[str, Any]) -> str:
    """Say what must stay with a figure or a table that leaves the report, if these are not plain test scores."""
    marks = {
        "SIMULATED data.": results["simulated"],
        f"CONTROL: {results['control']}.": results["control"],
        "Validation data.": results["split"] == "val",
        "Viewers pooled.": results["n_viewers_pooled"],
    }
    return " ".join(mark for mark, applies in marks.items() if applies)


def methods(store: Store, model: ModelSummary, results: Mapping[str, Any], scores: SortedScores) -> str:
    """Describe the data, the model and the test, from what the store and the predictions recorded."""
    return " ".join([*_of_data(store, results), *_of_model(model, results), *_of_test(results, scores)])


def _of_data(store: Store, results: Mapping[str, Any]) -> Iterator[str]:
    settings = store.settings
    source = settings.get("study") or settings.get("manifest") or settings.get("importer") or store.path.name
    source = "a table" if source == "DataFrame.tsv" else source
    fmri = "simulated fMRI" if store.simulated else "fMRI"
    people = "one subject" if len(store.subjects) == 1 else f"{len(store.subjects)} subjects"
    sizes = f"{_span({subject.n_voxels for subject in store.subjects.values()})} voxels"
    if trs := {run.tr for run in store.recordings(kind=results["kind"]) if run.tr}:
        sizes += f", at a TR of {_span(trs)} s"
    yield f"The data were {fmri} {results['kind']} of {people} ({sizes}), imported from {source}."
    if settings.get("confounds", "none") != "none":
        yield f"Confounds were regressed out by the strategy “{settings['confounds']}”."
    if settings.get("as") == "trials":
        yield "Each event's response was estimated by a general linear model with an HRF for each voxel."
    elif results["kind"] == "runs" and settings.get("importer") in ("runs", "bids"):
        shift = f", after the scans were shifted back by {settings['lag']:g} s" if settings["lag"] else ""
        yield f"Each voxel was detrended and z-scored within its run{shift}."


def _of_model(model: ModelSummary, results: Mapping[str, Any]) -> Iterator[str]:
    if model.method:
        yield f"The decoder was {model.method}."
    if model.targets:
        # A model's folder is named alone, since its path is no part of a method.
        names = (Path(spec.get("model") or spec.get("name", label)).name for label, spec in model.targets.items())
        yield f"The stimuli were represented by {', '.join(dict.fromkeys(names))}."
    if region := (results["decoded_from"] or "").removesuffix(", viewers pooled").partition("Region ")[2]:
        yield f"The decoder read only the voxels of the region {region}."
    if results["n_viewers_pooled"]:
        yield f"The {_span(results['n_viewers_pooled'])} viewers of each stimulus were decoded together."
    if results["control"]:
        yield f"These scores are those of a control, {CONTROLS[results['control']]}."


def _of_test(results: Mapping[str, Any], scores: SortedScores) -> Iterator[str]:
    if folds := results["folds"]:
        yield f"The decoder was cross-validated in {len(folds['scores'])} folds by {folds['by']}."
    else:
        split = "test" if results["split"] == "test" else "validation"
        yield f"The decoder was scored on the {split} split, for {', '.join(results['tested']['subjects'])}."
    for main in scores.leading[:1]:
        yield f"The main score was “{main.title}”. {main.meaning}".strip()
        if main.floor_method:
            yield f"Its floor, the best score reached without brain data, came from {main.floor_method}."
        if main.interval:
            yield f"Its 95% interval was bootstrapped over {main.n_units:,} independent units."
        if main.p is not None:
            is_shifted = TIME_SHIFTS in main.floors
            draws = TIME_SHIFTS if is_shifted else "permutations that kept the design's dependences"
            yield f"Its one-sided p-value came from {N_NULL_DRAWS} {draws}."
    yield f"The scores were computed with fmri-decode {results['version']}."


def _span(values: Collection[float]) -> str:
    """Write the one value that there is, or the least and the greatest."""
    return " to ".join(f"{value:,.7g}" for value in sorted({min(values), max(values)}))


def scores_as_csv(results: Mapping[str, Any]) -> str:
    """Give a row for each score of the whole test, of each subject, of each fold, and of film that training showed."""
    parts = [("overall", "", results["overall"])]
    parts += [("subject", name, scores) for name, scores in results["subjects"].items()]
    if folds := results["folds"]:
        parts += [("fold", str(number), scores) for number, scores in enumerate(folds["scores"], 1)]
    if seen := results["seen_in_training"]:
        parts.append(("seen in training", "", seen["overall"]))
    rows = []
    for part, name, scores in parts:
        for score in (Score.among(scores, key) for key in scores):
            low, high = score.interval or (None, None)
            figures = [score.value, low, high, score.floor, score.p]
            rows.append([part, name, score.key, *figures, str(score.verdict), mark_of(results)])
    return as_csv(["part", "name", "score", "value", "low", "high", "floor", "p", "verdict", "note"], rows)
