"""Lay a run out along time: what was shown, what was decoded, and where that was wrong."""

import itertools
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

from fmri_decode.evaluation.metric import Ranking
from fmri_decode.evaluation.pair import Shown
from fmri_decode.evaluation.pairing import Match
from fmri_decode.io.text import content_words, words
from fmri_decode.predictions import PredictedShot

T = TypeVar("T")
Outcome = Literal["right", "near", "wrong"]
Rule = Literal["classes", "ranks", "words"]

MIN_RIGHT_RANK_ACCURACY = 0.9
CHANCE_RANK_ACCURACY = 0.5
OUTCOMES: dict[Rule, dict[Outcome, str]] = {
    "classes": {
        "right": "Right: the true class was decoded.",
        "near": "Nearly: the shot was decoded rightly, and its edge is one scan off.",
        "wrong": "Wrong: another class was decoded.",
    },
    "ranks": {
        "right": "Good: the true stimulus ranks in the best tenth.",
        "near": "Fair: the true stimulus ranks in the better half.",
        "wrong": "Wrong: the true stimulus ranks no better than by chance.",
    },
    "words": {
        "right": "Right: the captions have the same words.",
        "near": "Partly right: the captions share a content word.",
        "wrong": "Wrong: the captions share no content word.",
    },
}


@dataclass(frozen=True)
class Judge:
    """A judge says how well a shot was decoded. ``rankings`` and ``scored`` know shots by their `id`.

    New content is almost never captioned word for word, so it is judged by its rank where that is known.
    """

    decodes_known_classes: bool
    rankings: Mapping[int, Ranking]
    scored: Collection[int]

    @property
    def rule(self) -> Rule:
        """Name the key of `OUTCOMES` that applies."""
        return "classes" if self.decodes_known_classes else "ranks" if self.rankings else "words"

    def outcome(self, shot: Shown, decoded: str | None) -> Outcome | None:
        """Judge the caption that was ``decoded`` for a scan of a true shot. None if that cannot be judged."""
        if id(shot) not in self.scored:
            return None
        if self.rule == "ranks":
            return _by_rank(self.rankings[id(shot)].accuracy) if id(shot) in self.rankings else None
        if decoded is None or not shot.references:
            return None
        if words(decoded) == words(shot.references[0]):
            return "right"
        shared_words = set(content_words(decoded)) & set(content_words("\n".join(shot.references)))
        return "near" if self.rule == "words" and shared_words else "wrong"


@dataclass(frozen=True)
class Bar(Generic[T]):
    """A bar is one stretch of a timeline's lane, in seconds, and what it stands for."""

    onset: float
    duration: float
    content: T


@dataclass(frozen=True)
class Timeline:
    """A timeline has a lane of bars each for the true shots, the decoded shots and the outcomes."""

    seconds: float
    true: list[Bar[Shown]]
    decoded: list[Bar[PredictedShot]]
    outcomes: list[Bar[Outcome]]


def timeline_of(match: Match, judge: Judge) -> Timeline:
    """Lay out a run or a clip."""
    pair, tr = match.pair, match.truth.tr or 0
    firsts = itertools.accumulate((shot.n_scans for shot in pair.shots), initial=0)
    placed = list(zip(firsts, pair.shots, strict=False))

    def outcomes() -> Iterator[Bar[Outcome]]:
        # By scan, as `caption_accuracy` is: a shot that was noticed over a scan late is wrong at its start.
        for first, shot in placed:
            by_scan = [judge.outcome(shot, caption) for caption in pair.captions[first : first + shot.n_scans]]
            for edge, inner in ((0, 1), (-1, -2)) if judge.rule == "classes" and len(by_scan) > 1 else ():
                if (by_scan[edge], by_scan[inner]) == ("wrong", "right"):
                    by_scan[edge] = "near"
            for outcome, scans in itertools.groupby(enumerate(by_scan, first), key=lambda scan: scan[1]):
                numbers = [number for number, _ in scans]
                if outcome:
                    yield Bar(numbers[0] * tr, len(numbers) * tr, outcome)

    return Timeline(
        seconds=pair.n_scans * tr,
        true=[Bar(first * tr, shot.n_scans * tr, shot) for first, shot in placed],
        decoded=[Bar(shot.onset, shot.duration, shot) for shot in match.prediction.shots],
        outcomes=list(outcomes()),
    )


def _by_rank(accuracy: float) -> Outcome:
    if accuracy >= MIN_RIGHT_RANK_ACCURACY - 1e-6:
        return "right"
    return "near" if accuracy > CHANCE_RANK_ACCURACY else "wrong"
