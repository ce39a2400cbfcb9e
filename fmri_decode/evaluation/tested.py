"""Describe what a test held: whose scans, how many stimuli, and whether those were classes or new content."""

from collections.abc import Iterable, Sequence
from statistics import median
from typing import Any

from fmri_decode.evaluation.metric import Ranking
from fmri_decode.evaluation.pair import Pair
from fmri_decode.evaluation.pairing import Match
from fmri_decode.evaluation.scoring import Fold
from fmri_decode.io.text import words

MAX_LABEL_WORDS = 2


def describe_test(folds: Sequence[Fold], matches: Sequence[Match], rankings: Iterable[Ranking]) -> dict[str, Any]:
    """Count and classify what the ``folds`` scored, for `tested` in the scores' file."""
    pairs = [pair for fold in folds for pair in fold.pairs]
    shots = [shot for pair in pairs for shot in pair.shots if shot.references != ("",)]
    captions = [words(shot.references[0]) for shot in shots if shot.references]
    subjects = {subject for match in matches for subject in match.prediction.viewers or [match.pair.subject]}
    recordings = [recording for match in matches for recording, _, _ in match.truth.parts]
    candidate_counts = [ranking.n_candidates for ranking in rankings]
    return {
        "subjects": sorted(subjects),
        "outputs": _outputs(pairs),
        "n_stimuli": len({shot.unit for shot in shots}),
        "n_runs": len({(run.subject, run.source_run) for run in recordings if run.tr}),
        "minutes": sum(pair.n_scans * (pair.tr or 0) for pair in pairs) / 60,
        "n_classes": len(set(captions)) if _has_classes(folds) else None,
        "captions_are_labels": bool(captions) and median(map(len, captions)) <= MAX_LABEL_WORDS,
        "n_candidates": [min(candidate_counts), max(candidate_counts)] if candidate_counts else None,
    }


def _outputs(pairs: Sequence[Pair]) -> list[str]:
    """Name the kinds of thing that were decoded. A retrieved picture or a caption card is no picture."""
    is_given = {
        "captions": any(caption is not None for pair in pairs for caption in pair.captions),
        "cuts between shots": any(pair.cuts is not None and len(pair.cuts) for pair in pairs),
        "pictures": any(shot.picture for pair in pairs for shot in pair.shots),
        "video": any(pair.clips for pair in pairs),
    }
    return [output for output, given in is_given.items() if given]


def _has_classes(folds: Sequence[Fold]) -> bool:
    """Say whether most test shots have a caption that their own fold's training had too. Blanks do not count."""
    is_known: list[bool] = []
    for pairs, reference in folds:
        known = set(map(words, reference.training_captions))
        is_known += [words(s.references[0]) in known for pair in pairs for s in pair.shots if any(s.references)]
    return 2 * sum(is_known) > len(is_known)
