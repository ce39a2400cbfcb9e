"""Format an evaluation as text: the answer, and then the scores under the keys that metrics.json has."""

import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

from fmri_decode.evaluation.report.answer import answer
from fmri_decode.evaluation.report.scores import Score, sort_scores

WIDTH = 100


def describe(results: Mapping[str, Any]) -> str:
    """Format the answer and the overall scores for the terminal. The scores that suit the data come first."""
    scores = sort_scores(results["overall"], results["tested"])
    said = answer(results, scores)
    opening = [f"{said.headline}.", *(textwrap.fill(finding, WIDTH) for finding in said.findings)]
    limits = [textwrap.fill(limit, WIDTH, initial_indent="- ", subsequent_indent="  ") for limit in said.limits]
    header = [f"{'':<22} {'score':>7}  {'95% interval':^17} {'floor':>7}"] if scores.leading else []
    notes = list(_notes(results))
    if scores.meaningless:
        notes.append(f"not shown, as the captions are mere labels: {len(scores.meaningless)} scores of sentences")
    blocks = [opening + limits, [*header, *map(_row, scores.leading)], list(map(_row, scores.others)), notes]
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _row(score: Score) -> str:
    interval = f"{score.interval[0]:z7.3f} to {score.interval[1]:<z6.3f}" if score.interval else "-"
    floor = "" if score.floor is None else f"{score.floor:>z7.3f}  ({score.floor_method})"
    direction = "; lower is better" if score.lower_is_better else ""
    p_value = "" if score.p is None else f"; p = {score.p:.3f}"
    return f"{score.key:<22} {score.value:>z7.3f}  {interval:^17} {floor}{direction}{p_value}"


def _notes(results: Mapping[str, Any]) -> Iterator[str]:
    for name, reason in results["not_computed"].items():
        yield f"{name:<22} not computed: {reason}"
    if results["not_applicable"]:
        yield f"nothing to score for: {', '.join(results['not_applicable'])}"
    if seen := results["seen_in_training"]:
        values = ", ".join(f"{name} {score['value']:.3f}" for name, score in seen["overall"].items())
        yield f"seen in training, and so scored apart: {values}"
    if audit := results["near_duplicates"]:
        yield f"{len(audit['pictures'])} of {audit['n_pictures']} test pictures nearly repeat a training one"
        yield from (f"  without them, {name} is {value:.3f}" for name, value in audit["scores_without"].items())
        yield f"{audit['n_captions_seen']} of {audit['n_captions']} test captions occur in training"
