"""Choose the scores that suit the data, and judge each against its floor."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

SIGNIFICANCE = 0.05
N_LEADING_OTHERWISE = 3

MEANINGS = {
    "caption_accuracy": "It is the share of the scans or trials that were given their true caption.",
    "rank_accuracy": "It is the share of the other test stimuli that the true one beats.",
    "brain_retrieval": "It is how often the true stimulus is the nearest of those that it is compared with.",
    "stretch_rank_accuracy": "It is the share of the other stretches of the test that the true one beats.",
    "caption_rank_accuracy": "It ranks the test stimuli by the decoded caption, and so judges the words themselves.",
    "clip_text": "It is the cosine of the decoded and the true caption under CLIP.",
    "caption_similarity": "It is the cosine of the decoded and the true caption under a sentence model.",
    "cider": "It counts the phrases that the decoded and the true captions share, rare ones most.",
    "boundary_f1": "It is 1 if every change of stimulus is found within one scan, and none is invented.",
    "false_cuts_on_decoys": "It is how often a splice is cut although the content does not change.",
    "clip": "It is the share of the other true pictures that are less like a reconstruction than its own is.",
    "video_50way": "It is how often a classifier finds the true clip's class in the generated one, among 50.",
    "pixcorr": "It is Pearson's r between the true and the decoded picture.",
    "frame_ssim": "It is 1 if the generated frames equal the true ones.",
}

# Each tuple answers one question, with the first of its scores that was computed. The order is fixed beforehand, so
# that the report's claim never rests on whichever score came out best.
_OF_CUTS_AND_PICTURES = [
    ("boundary_f1",),
    ("false_cuts_on_decoys",),
    ("clip", "video_50way"),
    ("pixcorr", "frame_ssim"),
]
LEADING_FOR_CLASSES = [("caption_accuracy", "rank_accuracy", "brain_retrieval"), *_OF_CUTS_AND_PICTURES]
LEADING_FOR_NEW_CONTENT = [
    ("rank_accuracy", "brain_retrieval"),
    ("stretch_rank_accuracy",),
    ("caption_rank_accuracy", "clip_text", "caption_similarity"),
    ("cider",),
    *_OF_CUTS_AND_PICTURES,
]


class Verdict(StrEnum):
    """A verdict says, in the report's words, how a score stands to its floor."""

    BEATS = "beats its floor"
    UNCLEAR = "not clearly better than its floor"
    FAILS = "no better than its floor"
    UNTESTED = "has no interval to test it by"
    NO_FLOOR = "has no floor"


@dataclass(frozen=True)
class Score:
    """This is one score of the scores' file under its ``key``. Its entries there read as attributes."""

    key: str
    entries: Mapping[str, Any]

    def __getattr__(self, name: str) -> Any:
        if name not in self.entries:
            raise AttributeError(name)
        return self.entries[name]

    @property
    def p(self) -> float | None:
        """Give the p-value, which only scores with a distribution under chance have."""
        return self.entries.get("p")

    @property
    def meaning(self) -> str:
        """Explain a leading score in one sentence, or give nothing for another."""
        return MEANINGS.get(self.key, "")

    @property
    def verdict(self) -> Verdict:
        """Judge the score. It beats its floor only if its interval and its p-value, whichever it has, both say so."""
        if self.floor is None:
            return Verdict.NO_FLOOR
        sign = -1 if self.lower_is_better else 1
        if sign * (self.value - self.floor) <= 1e-9:  # a constant answer equals its floor but for rounding
            return Verdict.FAILS
        if self.interval is None and self.p is None:
            return Verdict.UNTESTED
        is_clear = self.interval is None or all(sign * (end - self.floor) > 0 for end in self.interval)
        is_significant = self.p is None or self.p <= SIGNIFICANCE
        return Verdict.BEATS if is_clear and is_significant else Verdict.UNCLEAR


@dataclass(frozen=True)
class SortedScores:
    """These are the scores that suit the data, the others, and those that mean nothing for its one-word captions."""

    leading: list[Score]
    others: list[Score]
    meaningless: list[Score]


def sort_scores(overall: Mapping[str, Any], tested: Mapping[str, Any]) -> SortedScores:
    """Sort the overall scores of an evaluation by what was tested, and never by their values."""
    scores = [Score(key, entries) for key, entries in overall.items()]
    # If all are meaningless, they were asked for by name.
    shown = [s for s in scores if not (s.needs_sentences and tested["captions_are_labels"])] or scores
    by_key = {score.key: score for score in shown}
    questions = LEADING_FOR_CLASSES if tested["n_classes"] else LEADING_FOR_NEW_CONTENT
    answers = ([by_key[key] for key in keys if key in by_key] for keys in questions)
    leading = [computed[0] for computed in answers if computed] or shown[:N_LEADING_OTHERWISE]
    return SortedScores(leading, [s for s in shown if s not in leading], [s for s in scores if s not in shown])


def number(value: float) -> str:
    """Format a score with three decimals, or with two from 10 on."""
    return f"{value:z.2f}" if abs(value) >= 10 else f"{value:z.3f}"
