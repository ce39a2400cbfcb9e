"""Write `report.html`, which needs no network, and the files that it shows."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from fmri_decode.evaluation.importance import ImportanceMap
from fmri_decode.evaluation.pages import render_page
from fmri_decode.evaluation.pairing import Match
from fmri_decode.evaluation.report import media
from fmri_decode.evaluation.report.answer import answer
from fmri_decode.evaluation.report.brain import draw_weights, inline
from fmri_decode.evaluation.report.charts import Charts
from fmri_decode.evaluation.report.comparisons import Axis, comparable_scores, comparisons
from fmri_decode.evaluation.report.confusion import lay_out
from fmri_decode.evaluation.report.examples import Examples, choose_examples
from fmri_decode.evaluation.report.methods import mark_of, methods, scores_as_csv
from fmri_decode.evaluation.report.scores import number, sort_scores
from fmri_decode.evaluation.report.timeline import OUTCOMES, Judge, timeline_of
from fmri_decode.evaluation.report.true_beside_decoded import write_grid
from fmri_decode.evaluation.results import Evaluation
from fmri_decode.evaluation.statistics import MIN_UNITS
from fmri_decode.evaluation.tested import has_known_classes
from fmri_decode.io.text import TOKEN, natural_order
from fmri_decode.predictions import MIN_WORD_SUPPORT, POOLED, ModelSummary
from fmri_decode.store import Store

HELPERS = {
    "Axis": Axis,
    "number": number,
    "true_picture": media.true_picture,
    "candidate_picture": partial(media.true_picture, side=media.CANDIDATE_SIDE),
    "decoded_picture": media.decoded_picture,
    "min_units": MIN_UNITS,
    "min_word_support": MIN_WORD_SUPPORT,
}


def write_report(
    folder: Path,
    store: Store,
    evaluation: Evaluation,
    model: ModelSummary,
    maps: Sequence[ImportanceMap],
    related: Mapping[str, Path],
) -> None:
    """Write the report into ``folder``. ``related`` has the evaluated folders inside it, by their titles."""
    results = evaluation.results
    scores, seen = sort_scores(results["overall"], results["tested"]), results["seen_in_training"]
    pooled = comparable_scores(folder / POOLED, results) if folder / POOLED in related.values() else None
    examples = choose_examples(evaluation.matches, results, scores.leading, evaluation.scores.of_pairs)
    scored = {id(shot) for pair in evaluation.pairs for shot in pair.shots}
    judge = Judge(
        has_known_classes(results["tested"]) and "captions" in results["tested"]["outputs"],
        evaluation.scores.rankings,
        scored,
    )
    pictured = [match for match in examples.at_random if match.media and results["kind"] == "trials"]
    if pictured:
        write_grid(pictured, folder / "grid.png")
    (folder / "scores.csv").write_text(scores_as_csv(results), encoding="utf-8")
    parts = comparisons(results, related, folder)
    confusion = lay_out(results["confusion"]) if results["confusion"] else None
    charts = Charts(folder, mark_of(results))
    is_told_by_matrix = confusion and confusion.rows and judge.rule == "classes"
    rank_shares = [] if is_told_by_matrix else results["rank_distribution"]
    charts.draw(results["kind"], scores.leading, parts, confusion, rank_shares)
    brains = [(m, _brain(m, store, charts)) for m in sorted(maps, key=lambda m: natural_order(m.subject))]
    render_page(
        "report/page.html.jinja",
        folder / "report.html",
        **HELPERS,
        with_support=_with_support,
        results=results,
        methods=methods(store, model, results, scores),
        scores=scores,
        seen_scores=seen and sort_scores(seen["overall"], results["tested"]),
        answer=answer(results, scores, pooled),
        shows_words=bool(results["by_word_support"]) and not results["tested"]["captions_are_labels"],
        comparisons=parts,
        charts=charts.files,
        confusion=confusion,
        rank_shares=rank_shares,
        examples=examples,
        has_grid=bool(pictured),
        runs=_runs(examples, judge, folder) if results["kind"] == "runs" else {},
        judge=judge,
        outcomes=OUTCOMES[judge.rule],
        ranking_of=lambda shot: judge.rankings.get(id(shot)),
        is_scored=lambda shot: id(shot) in scored,
        loss_weights=model.loss_weights,
        maps=brains,
    )


def _brain(importance: ImportanceMap, store: Store, charts: Charts) -> str | None:
    """Write a subject's voxel weights as a chart, and give that as an inline picture, if it can be drawn."""
    if not (figure := draw_weights(importance, store)):
        return None
    picture = inline(figure)  # before the figure gains its caption
    charts.add(f"weights-{importance.subject}", figure, f"The voxel weights of subject {importance.subject}.")
    return picture


def _runs(examples: Examples, judge: Judge, folder: Path) -> dict[str, dict[str, Any]]:
    """Give the timeline and the video of each example by its `Pair.key`, and write the videos."""
    chosen: dict[str, Match] = {m.pair.key: m for m in (*examples.at_random, *examples.best, *examples.worst)}
    runs = {}
    for count, (key, match) in enumerate(chosen.items(), 1):
        timeline = timeline_of(match, judge)
        video = media.write_example_video(match, timeline, folder / f"side-by-side-{count}.mp4")
        runs[key] = {"timeline": timeline, "video": video}
    return runs


def _with_support(caption: str, word_support: Mapping[str, float]) -> list[tuple[str, float | None]]:
    """Divide a caption into its words and what lies between them, each with its support if it has one."""
    return [(part, word_support.get(part.lower())) for part in re.split(f"({TOKEN.pattern})", caption)]
