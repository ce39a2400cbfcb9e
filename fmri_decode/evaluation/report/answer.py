"""Say in plain sentences what was decoded from whom, whether it beats chance, and what limits that claim."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from fmri_decode.errors import some_of
from fmri_decode.evaluation.report.scores import Score, SortedScores, Verdict, number
from fmri_decode.evaluation.statistics import MIN_UNITS
from fmri_decode.predictions import CONTROLS

Results = Mapping[str, Any]

HEADLINES = {
    Verdict.BEATS: "the decoder beats chance",
    Verdict.UNCLEAR: "the decoder does not clearly beat chance",
    Verdict.FAILS: "the decoder does not beat chance",
    Verdict.UNTESTED: "this test cannot tell whether the decoder beats chance",
    Verdict.NO_FLOOR: "this test cannot tell whether the decoder beats chance",
}


@dataclass(frozen=True)
class Answer:
    """An answer has a ``headline``, the paragraphs of its ``findings``, and a sentence or two for each limit."""

    headline: str
    findings: list[str]
    limits: list[str]


def answer(results: Results, scores: SortedScores, pooled: Mapping[str, Any] | None = None) -> Answer:
    """Put an evaluation into words. The claim rests on the first leading score.

    ``pooled`` has the overall scores of the same subjects decoded together, if they were.
    """
    if not scores.leading:
        return Answer("There is no score to show", [], list(_limits_of_data(results)))
    main = scores.leading[0]
    of_subjects = list(_by_subject(main, results))
    if pooled and main.key in pooled:
        of_subjects.append(f"With the viewers pooled, the score is {number(pooled[main.key]['value'])}.")
    findings = [_what_was_tested(results), " ".join(_against_floor(main)), " ".join(of_subjects)]
    limits = [*_limits_of_data(results), *_limits_of_scores(results, scores)]
    return Answer(_headline(results, main), list(filter(None, findings)), limits)


def _headline(results: Results, main: Score) -> str:
    if results["control"]:
        return f"This is a CONTROL, {CONTROLS[results['control']]}"
    claim = HEADLINES[main.verdict]
    return f"On SIMULATED data, {claim}" if results["simulated"] else claim.capitalize()


def _what_was_tested(results: Results) -> str:
    tested, n_scored = results["tested"], results["n_scored"]
    subjects, is_pooled = tested["subjects"], bool(results["n_viewers_pooled"])
    if len(subjects) == 1:
        whom = f"subject {subjects[0]}"
    else:
        whom = f"{len(subjects)} subjects, {'pooled' if is_pooled else 'each decoded alone'}"
    if results["kind"] == "trials":
        what = f"{_counted(tested['n_stimuli'], 'stimulus', 'stimuli')}, seen by {whom}"
        what += f", which makes {n_scored:,} predictions" * (n_scored != tested["n_stimuli"])
    else:
        minutes = f"{tested['minutes']:,.{1 if tested['minutes'] < 10 else 0}f} minutes"
        pieces = _counted(n_scored, "clip") if results["unit"] == "clips" else _counted(tested["n_runs"], "run")
        what = f"scans of {whom}: {minutes} in all, from {pieces}"
    sentences = [f"The test has {what}."]
    if is_pooled:
        sentences.append(f"Each prediction is from {' or '.join(map(str, results['n_viewers_pooled']))} viewers.")
    if outputs := tested["outputs"]:
        listed = " and ".join(filter(None, [", ".join(outputs[:-1]), outputs[-1]]))
        sentences.append(f"What {'they' if len(subjects) > 1 else 'the subject'} saw was decoded as {listed}.")
    if tested["n_classes"]:
        sentences.append(f"The stimuli fall into {_counted(tested['n_classes'], 'class', 'classes')}.")
    if folds := results["folds"]:
        sentences.append(f"The decoder was cross-validated in {len(folds['scores'])} folds by {folds['by']}.")
    return " ".join(sentences)


def _against_floor(score: Score) -> Iterator[str]:
    interval = " (95% interval {} to {})".format(*map(number, score.interval)) if score.interval else ""
    yield f"The main score, {_in_sentence(score.title)}, is {number(score.value)}{interval}."
    if score.meaning:
        yield score.meaning
    if score.verdict == Verdict.NO_FLOOR:
        yield "It has no floor to be compared with."
        return
    yield f"Its floor, the best score reached without brain data, is {number(score.floor)}."
    # Of the rounded values, so that a reader's own subtraction agrees.
    margin = number(abs(float(number(score.value)) - float(number(score.floor))))
    p = "" if score.p is None else f" (p = {score.p:.3f})"
    yield {
        Verdict.BEATS: f"The score beats that by {margin}{p}.",
        Verdict.UNCLEAR: f"The score is better by {margin}, which could be luck{p}.",
        Verdict.FAILS: "The score is no better than that.",
        Verdict.UNTESTED: f"The score is better by {margin}, but without an interval that could be luck.",
    }[score.verdict]


def _by_subject(main: Score, results: Results) -> Iterator[str]:
    scores = [Score(main.key, own[main.key]) for own in results["subjects"].values() if main.key in own]
    if len(scores) > 1:
        lowest, highest = (number(end(score.value for score in scores)) for end in (min, max))
        spread = f"are all {lowest}" if lowest == highest else f"range from {lowest} to {highest}"
        n_beating = sum(score.verdict == Verdict.BEATS for score in scores)
        how_many = {len(scores): "each", 0: "none"}.get(n_beating, f"{n_beating} of the {len(scores)}")
        beat = "beat their floors" if 1 < n_beating < len(scores) else "beats its floor"
        yield f"The subjects' own scores {spread}, and {how_many} clearly {beat}."


def _limits_of_data(results: Results) -> Iterator[str]:
    """Name whatever keeps the test from being a plain one of real scans against people's own labels."""
    if results["simulated"]:
        yield "The data is SIMULATED, so these scores say nothing about real brains."
    if results["control"]:
        yield "These are a control's scores, to set beside the decoder's own."
    if annotator := results["captions_model_labelled_by"]:
        yield f"The true captions are model-labelled, by {annotator}."
    if seen := results["seen_in_training"]:
        yield (
            f"Scored apart: {_counted(seen['n_shots'], 'test shot')} of film that training showed too, which a decoder "
            "can recognise without reading its meaning."
        )
    for reason, names in results["left_out"].items():
        yield f"Not scored, {reason}: {some_of(names)}."
    if mismatched := results["decoded_from_other_scans"]:
        yield f"Decoded from other scans than this store holds: {some_of(mismatched)}."
    if (audit := results["near_duplicates"]) and audit["pictures"]:
        yield f"Test pictures that nearly repeat a training one: {len(audit['pictures'])} of {audit['n_pictures']}."
    if missing := list(results["not_computed"]):
        yield f"Not computed: {some_of(missing)}."


def _limits_of_scores(results: Results, scores: SortedScores) -> Iterator[str]:
    main, tested = scores.leading[0], results["tested"]
    for score in scores.leading[1:]:
        if score.verdict in (Verdict.FAILS, Verdict.UNCLEAR):
            floor = f"{number(score.floor)} ({score.floor_method})"
            yield f"{score.title} is {number(score.value)}, which is {score.verdict} of {floor}."
    if main.n_units < MIN_UNITS:
        yield f"The main score rests on {_counted(main.n_units, 'independent unit')}. An interval needs {MIN_UNITS}."
    if tested["n_classes"]:
        yield "Training had most or all of these classes, so this does not show that new content can be decoded."
    elif main.key == "rank_accuracy":
        counts = " to ".join(f"{count:,}" for count in dict.fromkeys(tested["n_candidates"]))
        yield f"The main score ranks {counts} given candidates, which is easier than describing what was seen."
    marked = {row["group"]: row["n"] for row in results["by_confidence"] if row["group"].endswith("supported")}
    if n_unsupported := marked.get("unsupported"):
        items = "trials" if results["kind"] == "trials" else "true shots"
        share = f"{n_unsupported:,} of the {sum(marked.values()):,} {items}"
        yield f"For {share}, the decoder marked its own output as unsupported."
    if len(tested["subjects"]) == 1:
        yield "This is one subject, and says nothing about other people."
    else:
        yield "The intervals allow for the choice of test stimuli, but not for the choice of subjects."


def _in_sentence(title: str) -> str:
    """Lower a title's first letter, unless it opens an abbreviation such as F1 or CIDEr."""
    return title[0].lower() + title[1:] if title[1:2].islower() else title


def _counted(count: int, one: str, several: str = "") -> str:
    """Put a count before the right form of its noun."""
    return f"{count:,} {one if count == 1 else several or one + 's'}"
