"""`decode-cli evaluate`: a folder of predictions against a store."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from fmri_decode import registry
from fmri_decode.errors import UserError, located
from fmri_decode.evaluation.metric import Metric, Pair, Reference
from fmri_decode.evaluation.pairing import match
from fmri_decode.evaluation.report import write_report
from fmri_decode.files import atomic
from fmri_decode.predictions import FILE_NAME, read_predictions
from fmri_decode.store import Kind, Store


def evaluate(folder: Path, store: Store, metrics: Sequence[registry.Spec]) -> dict[str, Any]:
    """Write ``metrics.json`` and ``report.html`` into ``folder``, and return what the first holds."""
    predictions = read_predictions(folder)
    with located(folder / FILE_NAME):
        kinds: set[Kind] = {"trials" if prediction.run is None else "runs" for prediction in predictions}
        if len(kinds) != 1:
            raise UserError("it must hold predictions of runs or of trials, and not both.")
        kind = kinds.pop()
        matches, left_out = match(predictions, folder, store, kind)
        if not matches:
            reasons = "; ".join(f"{len(names)} {reason}" for reason, names in left_out.items())
            raise UserError(f"nothing can be scored ({reasons}). Give --store one with labelled test {kind}.")
    reference = Reference(store, kind)
    built: list[Metric] = [registry.build("metric", spec) for spec in metrics]

    def scores(pairs: list[Pair]) -> dict[str, Any]:
        return {name: asdict(s) for metric in built for name, s in metric.score(pairs, reference).items()}

    pairs = [item.pair for item in matches]
    subjects = list(dict.fromkeys(pair.subject for pair in pairs))
    if not (overall := scores(pairs)):
        raise UserError(f"none of the metrics applies to the predictions in {folder}. Choose other --metrics.")
    results = {
        "store": {"name": store.path.name, "fingerprint": store.fingerprint},
        "simulated": store.simulated,
        "kind": kind,
        "unit": "stimuli" if kind == "trials" else "clips" if matches[0].prediction.parts else "runs",
        "captions_model_labelled_by": store.captioned_by,
        "n_scored": len(pairs),
        "left_out": left_out,
        # As in a control with shuffled scans, or by mistake.
        "decoded_from_other_scans": [
            f"{m.pair.subject}/{m.pair.name}" for m in matches if m.prediction.signal not in (None, m.truth.signal)
        ],
        "overall": overall,
        "subjects": {
            subject: overall if len(subjects) == 1 else scores([p for p in pairs if p.subject == subject])
            for subject in subjects
        },
    }
    with atomic(folder / "metrics.json") as scratch:
        scratch.write_text(json.dumps(results, indent=2, allow_nan=False) + "\n", encoding="utf-8")
    write_report(folder, results, matches, store)
    return results


def describe(results: dict[str, Any]) -> str:
    """The overall scores as lines for a person."""
    lines = [f"{results['n_scored']} test {results['unit']}{' of SIMULATED data' * results['simulated']}"]
    lines.append(f"{'':<20} {'score':>6} {'floor':>6}")
    for name, score in results["overall"].items():
        lines.append(f"{name:<20} {score['value']:>6.3f} {score['floor']:>6.3f}  ({score['floor_method']})")
    lines += [f"not scored, {reason}: {len(names)}" for reason, names in results["left_out"].items()]
    if others := results["decoded_from_other_scans"]:
        lines.append(f"decoded from other scans than this store holds: {', '.join(others)}")
    return "\n".join(lines)
