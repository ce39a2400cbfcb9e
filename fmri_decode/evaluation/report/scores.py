"""Choose the scores that suit the data, and judge each against its floor."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from enum import StrEnum
from typing import Any

from fmri_decode.evaluation.chance import N_NULL_DRAWS
from fmri_decode.evaluation.scoring import SIGNIFICANCE
from fmri_decode.evaluation.tested import Tested, has_known_classes

N_LEADING_OTHERWISE = 3

MEANINGS = {
    "stimulus_accuracy": "It is the share of the scans during a stimulus that were given its true caption.",
    "caption_accuracy": "It is the share of all scans or trials with their true caption, and counts any blanks.",
    "rank_accuracy": "It is the share of the test's other captions, or pictures, that the true one beats.",
    "picture_rank_accuracy": "It ranks the test's pictures by the decoded features, whatever is shown.",
    "retrieved_rank_accuracy": "It ranks the test's pictures by the retrieved one, and so judges what is shown.",
    "brain_retrieval": "It is how often the true stimulus is the nearest of those that it is compared with.",
    "stretch_rank_accuracy": "It is the share of the other stretches of the test that the true one beats.",
    "caption_rank_accuracy": "It ranks the test stimuli by the decoded caption, and so judges the words themselves.",
    "clip_text": "It is the cosine of the decoded and the true caption under CLIP.",
    "caption_similarity": "It is the cosine of the decoded and the true caption under a sentence model.",
    "stimulus_similarity": "It is the cosine of the decoded and the true caption under a sentence model.",
    "cider": "It counts the phrases that the decoded and the true captions share, rare ones most.",
    "boundary_f1": "It is 1 if every change of stimulus is found within one scan, and none is invented.",
    "false_cuts_on_decoys": "It is how often a splice is cut although the content does not change.",
    "clip": "It is the share of the other true pictures that are less like a reconstruction than its own is.",
    "video_50way": "It is how often a classifier finds the true clip's class in the generated one, among 50.",
    "pixcorr": "It is Pearson's r between the true and the decoded picture.",
    "frame_ssim": "It is 1 if the generated frames equal the true ones.",
}

# The lists below name the leading scores, which the report shows first. Each tuple holds alternatives, of which the
# first that was computed is taken. The order is fixed, so that no claim rests on whichever score came out best.
# Scores that leave the blanks out come first: telling a stimulus from rest says nothing of what it showed.
_CLASS = ("stimulus_accuracy", "caption_accuracy")
_RANK = ("rank_accuracy", "brain_retrieval")
_MEANING = ("caption_rank_accuracy", "clip_text", "stimulus_similarity", "caption_similarity")
_PICTURES = [("picture_rank_accuracy",), ("clip", "video_50way", "retrieved_rank_accuracy"), ("pixcorr", "frame_ssim")]
OF_KNOWN_CLASSES = [(*_CLASS, *_RANK), *_PICTURES]
OF_NEW_CLASSES = [_RANK, _CLASS, *_PICTURES]
OF_NEW_CONTENT = [_RANK, ("stretch_rank_accuracy",), _MEANING, ("cider",), *_PICTURES]
OF_CUTS = [("boundary_f1",), ("false_cuts_on_decoys",)]


class Verdict(StrEnum):
    """A verdict says, in the report's words, how a score stands to its floor."""

    BEATS = "beats its floor"
    UNCLEAR = "not clearly better than its floor"
    FAILS = "no better than its floor"
    UNTESTED = "has no interval to test it by"
    UNTESTABLE = "cannot be told from chance in this test"
    NO_FLOOR = "has no floor"


@dataclass(frozen=True)
class Score:
    """This is one score of metrics.json, under its ``key``. docs/evaluation.md describes the entries."""

    key: str
    value: float
    interval: list[float] | None
    floor: float | None
    lower_is_better: bool
    p: float | None = None
    chance_95: float | None = None
    floor_method: str | None = None
    floors: Mapping[str, float] = field(default_factory=dict)
    n_units: int = 0
    title: str = ""
    protocol: str = ""
    model: str | None = None
    needs_sentences: bool = False
    least_p: float = 0
    ceiling: float | None = None
    over_subjects: Mapping[str, Any] | None = None

    @classmethod
    def among(cls, scores: Mapping[str, Any], key: str) -> "Score":
        """Read the score ``key`` from a mapping such as `overall`."""
        names = {entry.name for entry in fields(cls)}
        return cls(key, **{name: value for name, value in scores[key].items() if name in names})

    @property
    def p_in_words(self) -> str:
        """Give the p-value as `p = 0.030`, or as a bound if it is the smallest that the test can give."""
        if self.p is None:
            return ""
        return f"p {'≤' if self.p <= 1 / (N_NULL_DRAWS + 1) else '='} {self.p:.3f}"

    @property
    def meaning(self) -> str:
        """Explain a leading score in one sentence, or give nothing for another."""
        return MEANINGS.get(self.key, "")

    @property
    def verdict(self) -> Verdict:
        """Judge the score. One above its floor beats it if its p-value says so or, where it has none, its interval."""
        if self.floor is None:
            return Verdict.NO_FLOOR
        if self.least_p > SIGNIFICANCE:
            return Verdict.UNTESTABLE
        sign = -1 if self.lower_is_better else 1
        if sign * (self.value - self.floor) <= 1e-9:  # a constant answer equals its floor but for rounding
            return Verdict.FAILS
        if self.p is not None:
            return Verdict.BEATS if self.p <= SIGNIFICANCE else Verdict.UNCLEAR
        if self.interval is None:
            return Verdict.UNTESTED
        return Verdict.BEATS if all(sign * (end - self.floor) > 0 for end in self.interval) else Verdict.UNCLEAR


@dataclass(frozen=True)
class SortedScores:
    """These are the scores that suit the data, the others, and those that mean nothing for its one-word captions."""

    leading: list[Score]
    others: list[Score]
    meaningless: list[Score]
    judges_content: bool
    """Whether the first leading score is one of what the stimuli showed. A score of the cuts, for example, is not."""


def sort_scores(overall: Mapping[str, Any], tested: Tested) -> SortedScores:
    """Sort the overall scores of an evaluation by what was tested, and never by their values."""
    scores = [Score.among(overall, key) for key in overall]
    # If all are meaningless, they were asked for by name.
    shown = [s for s in scores if not (s.needs_sentences and tested["captions_are_labels"])] or scores
    by_key = {score.key: score for score in shown}

    def first_computed(alternatives: Sequence[Sequence[str]]) -> list[Score]:
        computed = ([by_key[key] for key in keys if key in by_key] for keys in alternatives)
        return [choices[0] for choices in computed if choices]

    if has_known_classes(tested):
        of_content = first_computed(OF_KNOWN_CLASSES)
    else:
        of_content = first_computed(OF_NEW_CLASSES if tested["has_classes"] else OF_NEW_CONTENT)
    leading = (of_content + first_computed(OF_CUTS)) or shown[:N_LEADING_OTHERWISE]
    others, meaningless = [s for s in shown if s not in leading], [s for s in scores if s not in shown]
    return SortedScores(leading, others, meaningless, judges_content=bool(of_content))


def number(value: float) -> str:
    """Format a score with three decimals, or with two from 10 on."""
    return f"{value:z.2f}" if abs(value) >= 10 else f"{value:z.3f}"
