"""Say in plain sentences what was decoded from whom, whether it beats chance, and what limits that claim."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fmri_decode.errors import some_of
from fmri_decode.evaluation.report.scores import Score, SortedScores, Verdict, number
from fmri_decode.evaluation.scoring import CONFOUNDS, SIGNIFICANCE
from fmri_decode.evaluation.statistics import MIN_UNITS
from fmri_decode.evaluation.tested import Tested
from fmri_decode.predictions import CONTROLS

Results = Mapping[str, Any]

HEADLINES = {
    Verdict.BEATS: "the decoder beats chance",
    Verdict.UNCLEAR: "the decoder does not clearly beat chance",
    Verdict.FAILS: "the decoder does not beat chance",
    Verdict.UNTESTED: "this test cannot tell whether the decoder beats chance",
    Verdict.UNTESTABLE: "this test cannot tell whether the decoder beats chance",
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
        headline = "There is no score to show" if results["n_scored"] else "Training showed all of this test's film"
        return Answer(headline, [], list(_limits_of_data(results)))
    main = scores.leading[0]
    of_subjects = list(_by_subject(main, results))
    if (test := main.over_subjects) and main.verdict != Verdict.UNTESTABLE:
        low, high = map(number, test["interval"])
        holds = "holds" if test["p"] <= SIGNIFICANCE else "does not clearly hold"
        of_subjects.append(
            f"Over subjects, the margin is {number(test['margin'])} (95% interval {low} to {high}), so for these "
            f"stimuli the result {holds} for people in general."
        )
    if pooled and main.key in pooled:
        of_subjects.append(f"With the viewers pooled, the score is {number(pooled[main.key]['value'])}.")
    parts = _what_was_tested(results), _against_floor(main), of_subjects, _by_space(results["feature_spaces"])
    findings = list(map(" ".join, parts))
    limits = [*_limits_of_data(results), *_limits_of_scores(scores), *_limits_of_test(results["tested"], main)]
    return Answer(_headline(results, scores), list(filter(None, findings)), limits)


def _headline(results: Results, scores: SortedScores) -> str:
    if results["control"]:
        return f"This is a CONTROL, {CONTROLS[results['control']]}"
    main = scores.leading[0]
    claim = HEADLINES[main.verdict] if scores.judges_content else f"{_in_sentence(main.title)}: {main.verdict}"
    if scores.judges_content and main.verdict in (Verdict.FAILS, Verdict.UNCLEAR):
        if main.floor_method == CONFOUNDS and main.p is None:
            claim = "the decoder does not clearly beat what the confounds alone give"
        elif main.p is not None and main.p <= SIGNIFICANCE:
            claim = "the decoder follows the stimuli, but scores no higher than its floor"
    if results.get("split") == "val":
        claim += ", in validation"
    return f"On SIMULATED data, {claim}" if results["simulated"] else claim[0].upper() + claim[1:]


def _what_was_tested(results: Results) -> Iterator[str]:
    tested: Tested = results["tested"]
    subjects, is_pooled, n_scored = tested["subjects"], bool(results["n_viewers_pooled"]), results["n_scored"]
    if len(subjects) == 1:
        whom = f"subject {subjects[0]}"
    else:
        whom = f"{len(subjects)} subjects, {'pooled' if is_pooled else 'each decoded alone'}"
    if results["kind"] == "trials":
        in_all = f", which makes {n_scored:,} predictions" if n_scored != tested["n_stimuli"] else ""
        yield f"The test has {_counted(tested['n_stimuli'], 'stimulus', 'stimuli')}, seen by {whom}{in_all}."
    else:
        minutes = f"{tested['minutes']:,.{1 if tested['minutes'] < 10 else 0}f} minutes"
        each = " a subject, on average" if len(subjects) > 1 and not is_pooled else ""
        clips = f", cut into {_counted(n_scored, 'clip')} in all" if results["unit"] == "clips" else ""
        yield f"The test has the scans of {whom}: {minutes}{each}{clips}."
    if is_pooled:
        yield f"Each prediction is from {' or '.join(map(str, results['n_viewers_pooled']))} viewers."
    if outputs := tested["outputs"]:
        yield f"What {'they' if len(subjects) > 1 else 'the subject'} saw was decoded as {_listed(outputs)}."
    if new := tested["new_subjects"]:
        yield f"The decoder had no training data of {some_of(new)}."
    if tested["has_classes"]:
        yield f"The stimuli fall into {_counted(tested['n_captions'], 'class', 'classes')}."
    if folds := results["folds"]:
        yield f"The decoder was cross-validated in {len(folds['scores'])} folds by {folds['by']}."


def _against_floor(score: Score) -> Iterator[str]:
    interval = " (95% interval {} to {})".format(*map(number, score.interval)) if score.interval else ""
    yield f"The main score, {_in_sentence(score.title)}, is {number(score.value)}{interval}."
    yield score.meaning or f"Its protocol: {score.protocol}."
    if score.lower_is_better:
        yield "Lower is better."
    if score.floor is None:
        yield "It has no floor to be compared with."
        return
    yield f"Its floor, the best score reached without brain data, is {number(score.floor)}."
    if score.floor_method == CONFOUNDS:
        yield "That is what the confounds alone decode."
    if score.ceiling is not None:
        yield f"Its noise ceiling, estimated from the repeats, is {number(score.ceiling)}."
    # The margin is taken between the rounded values, so that a reader's own subtraction agrees.
    margin = number(abs(float(number(score.value)) - float(number(score.floor))))
    p = "" if score.p is None else f" ({score.p_in_words})"
    yield {
        Verdict.BEATS: f"The score is better than its floor by {margin}, and beats chance{p}.",
        Verdict.UNCLEAR: f"The score is better by {margin}, which could be luck{p}.",
        Verdict.FAILS: "The score is no better than its floor.",
        Verdict.UNTESTABLE: (
            "Even a perfect decoder could not be told from chance here. The test has too few stimuli or blocks, or "
            "only one class in each scan session, or its trials lie in runs or blocks whose class training has seen. "
            "Hold out more, and whole runs. Where stimuli recur in all runs, leave out their names and pictures."
        ),
        Verdict.UNTESTED: f"The score is better by {margin}, but without an interval that could be luck.",
    }[score.verdict]


def _by_subject(main: Score, results: Results) -> Iterator[str]:
    scores = [Score.among(own, main.key) for own in results["subjects"].values() if main.key in own]
    if len(scores) > 1:
        values = [score.value for score in scores]
        lowest, highest = number(min(values)), number(max(values))
        spread = f"are all {lowest}" if lowest == highest else f"range from {lowest} to {highest}"
        if any(score.verdict in (Verdict.UNTESTED, Verdict.UNTESTABLE) for score in scores):
            yield f"The subjects' own scores {spread}."
            return
        n_beating = sum(score.verdict == Verdict.BEATS for score in scores)
        how_many = {len(scores): "each", 0: "none"}.get(n_beating, f"{n_beating} of the {len(scores)}")
        beat = "beat their floors" if 1 < n_beating < len(scores) else "beats its floor"
        yield f"The subjects' own scores {spread}, and {how_many} clearly {beat}."


def _by_space(spaces: Mapping[str, Mapping[str, Any]]) -> Iterator[str]:
    """Say which feature spaces carried the signal, where there was a choice."""
    for modality, what in (("text", "captions"), ("image", "pictures")):
        shares = {name: space["share"] for name, space in spaces.items() if space["modality"] == modality}
        if len(shares) > 1:
            used = sorted(filter(shares.get, shares), key=shares.__getitem__, reverse=True)
            weighed = _listed([f"{name} ({_percent(shares[name])})" for name in used])
            yield f"Cross-validation within training chose to identify {what} by {weighed}."


def _limits_of_data(results: Results) -> Iterator[str]:
    """Say what was simulated, a control, model-labelled, left out or too like the training data."""
    if results["simulated"]:
        yield "The data is SIMULATED, so these scores say nothing about real brains."
    if results["control"]:
        yield "These are a control's scores, to set beside the decoder's own."
    if results.get("split") == "val":
        yield "These scores are of the validation split, on which settings were chosen. They are no test."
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


def _limits_of_scores(scores: SortedScores) -> Iterator[str]:
    """Name the leading scores that do not bear the main one out, and what weakens the main one."""
    main, *others = scores.leading
    if not scores.judges_content:
        yield "None of the leading scores says whether the content of the stimuli was decoded."
    for score in others:
        if score.floor is not None and score.verdict in (Verdict.FAILS, Verdict.UNCLEAR):
            floor = f"{number(score.floor)} ({score.floor_method})"
            yield f"{score.title} is {number(score.value)}, which is {score.verdict} of {floor}."
    if main.n_units < MIN_UNITS:
        yield f"The main score rests on {_counted(main.n_units, 'independent unit')}. An interval needs {MIN_UNITS}."


def _limits_of_test(tested: Tested, main: Score) -> Iterator[str]:
    """Say what the test cannot show, however good its scores are."""
    kind, n_known = "classes" if tested["has_classes"] else "captions", tested["n_captions_known"]
    if tested["retests"]:
        yield "The test is of another task or person than training, which may have shown the same stimuli."
    if tested["share_known"] == 1:
        yield f"Training had all of these {kind}, so this does not show that new content can be decoded."
    elif n_known:
        yield (
            f"Training had {n_known:,} of the test's {tested['n_captions']:,} {kind}, which make up "
            f"{_percent(tested['share_known'])} of the test. Those can be recognised without being understood."
        )
    if main.key == "rank_accuracy" and tested["n_candidates"]:
        counts = " to ".join(f"{count:,}" for count in dict.fromkeys(tested["n_candidates"]))
        yield f"The main score ranks {counts} given candidates, which is easier than describing what was seen."
    if share := tested["share_unsupported"]:
        yield f"For {_percent(share)} of the stimuli, the decoder marked its own output as unsupported."
    if share := tested["share_pictures_unsupported"]:
        yield f"For {_percent(share)} of the stimuli, the decoder marked its picture as unsupported."
    if galleries := tested["galleries"]:
        yield (
            f"The pictures are retrieved from {some_of(galleries)}, and no reconstructions. If that holds the test's "
            "own pictures, their scores are those of choosing among given candidates."
        )
    elif "retrieved pictures" in tested["outputs"]:
        yield "The pictures are retrieved from those of training, and no reconstructions. Their details mean nothing."
    if len(tested["subjects"]) == 1:
        yield "This is one subject, and says nothing about other people."
    elif not main.over_subjects:
        yield "No interval or p-value here allows for the choice of subjects, so the claim is about these people."


def _listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def _percent(share: float) -> str:
    """Format a share in whole percent, without rounding it to none or to all."""
    if 0 < share < 0.005:
        return "under 1%"
    return "over 99%" if 0.995 <= share < 1 else f"{share:.0%}"


def _in_sentence(title: str) -> str:
    """Lower a title's first letter, unless it opens an abbreviation such as F1 or CIDEr."""
    return title[0].lower() + title[1:] if title[1:2].islower() else title


def _counted(count: int, one: str, several: str = "") -> str:
    """Put a count before the right form of its noun."""
    return f"{count:,} {one if count == 1 else several or one + 's'}"
