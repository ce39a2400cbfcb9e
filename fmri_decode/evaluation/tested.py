"""Describe what a test held: whose scans, how many stimuli, and whether those were classes or new content."""

from collections.abc import Iterable, Sequence
from statistics import fmean, median
from typing import TypedDict

from fmri_decode.evaluation.metric import Ranking
from fmri_decode.evaluation.pair import Pair
from fmri_decode.evaluation.pairing import Match
from fmri_decode.evaluation.scoring import Fold
from fmri_decode.io.text import words

MAX_LABEL_WORDS = 2
MAJORITY = 0.5


class Tested(TypedDict):
    """This is `tested` in metrics.json. Blanks count only towards the minutes.

    Attributes:
        subjects: Those whose scans were decoded, alone or pooled.
        outputs: The kinds of thing that were decoded, in words.
        n_stimuli: The distinct stimuli or shots, however many subjects saw each.
        minutes: The length of a subject's test scans, as a mean over the subjects.
        n_captions: The distinct true captions. Training had ``n_captions_known`` of them.
        share_known: The share of the shots whose caption their own fold's training had.
        has_classes: Whether the captions are a few classes, as most folds' fits took them to be.
        captions_are_labels: Whether the median true caption has no more than `MAX_LABEL_WORDS`.
        n_candidates: The fewest and the most candidates that a stimulus was ranked among.
        share_unsupported: The share of the shots whose output the decoder marked as unsupported.
        share_pictures_unsupported: The same for the shots' pictures.
        new_subjects: Those who were decoded alone, and had no training data.
        retests: Whether the test is of another task or person, on stimuli that training may have shown.
        galleries: The user's galleries from which pictures were retrieved.
    """

    subjects: list[str]
    outputs: list[str]
    n_stimuli: int
    minutes: float
    n_captions: int
    n_captions_known: int
    share_known: float
    has_classes: bool
    captions_are_labels: bool
    n_candidates: list[int] | None
    share_unsupported: float
    share_pictures_unsupported: float
    new_subjects: list[str]
    retests: bool
    galleries: list[str]


def describe_test(folds: Sequence[Fold], matches: Sequence[Match], rankings: Iterable[Ranking]) -> Tested:
    """Count and classify what the ``folds`` scored."""
    pairs = [pair for fold in folds for pair in fold.pairs]
    shots = [shot for pair in pairs for shot in pair.shots if shot.references != ("",)]
    captions = [words(shot.references[0]) for shot in shots if shot.references]
    known = [caption for fold in folds for caption in _known_captions(fold)]
    are_labels = bool(captions) and median(map(len, captions)) <= MAX_LABEL_WORDS
    share_known = len(known) / max(1, len(captions))
    candidate_counts = [ranking.n_candidates for ranking in rankings]
    seconds = sum(pair.n_scans * (pair.tr or 0) for pair in pairs)
    return Tested(
        subjects=sorted({name for match in matches for name in match.prediction.viewers or [match.pair.subject]}),
        outputs=_outputs(pairs),
        n_stimuli=len({shot.unit for shot in shots}),
        minutes=seconds / 60 / max(1, len({pair.subject for pair in pairs})),
        n_captions=len(set(captions)),
        n_captions_known=len(set(known)),
        share_known=share_known,
        has_classes=bool(captions) and fmean(fold.reference.has_classes for fold in folds) > MAJORITY,
        captions_are_labels=are_labels,
        n_candidates=[min(candidate_counts), max(candidate_counts)] if candidate_counts else None,
        share_unsupported=fmean([shot.supported is False for shot in shots] or [0]),
        share_pictures_unsupported=fmean([shot.picture_supported is False for shot in shots] or [0]),
        new_subjects=sorted({m.pair.subject for m in matches if m.prediction.new_subject and not m.prediction.viewers}),
        retests=any(match.truth.parts[0][0].retests for match in matches),
        galleries=sorted({s.gallery for m in matches for s in (m.prediction, *m.prediction.shots) if s.gallery}),
    )


def has_known_classes(tested: Tested) -> bool:
    """Say whether most of the test shows classes that training had, so that a decoder can be expected to name them."""
    return tested["has_classes"] and tested["share_known"] > MAJORITY


def _outputs(pairs: Sequence[Pair]) -> list[str]:
    """Name the kinds of thing that were decoded. A caption card is no picture."""
    is_given = {
        "captions": any(caption for pair in pairs for caption in pair.captions),
        "cuts between shots": any(pair.cuts is not None and len(pair.cuts) for pair in pairs),
        "pictures": any(shot.picture for pair in pairs for shot in pair.shots),
        "retrieved pictures": any(shot.retrieved for pair in pairs for shot in pair.shots),
        "video": any(pair.clips for pair in pairs),
    }
    return [output for output, given in is_given.items() if given]


def _known_captions(fold: Fold) -> list[tuple[str, ...]]:
    """List the words of the true caption of each shot whose caption the fold's training had too."""
    in_training = set(map(words, fold.reference.training_captions))
    captions = (words(shot.references[0]) for pair in fold.pairs for shot in pair.shots if any(shot.references))
    return [caption for caption in captions if caption in in_training]
