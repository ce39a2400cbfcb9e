"""Tally what lies behind a score: which classes were taken for which, and where the true stimuli ranked."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from fmri_decode.evaluation.metric import Ranking
from fmri_decode.evaluation.pair import Pair
from fmri_decode.io.text import words

N_RANK_BINS = 10


def confusion(pairs: Sequence[Pair]) -> list[dict[str, Any]]:
    """Count the scans or trials with each `true` and `decoded` caption, the commonest first. A blank's is empty.

    As in `caption_accuracy`, letter case and punctuation do not count. A class is spelt as it first was.
    """
    if all(caption is None for pair in pairs for caption in pair.captions):
        return []
    counts: Counter[tuple[str, str]] = Counter()
    for pair in pairs:
        shots_by_scan = (shot for shot in pair.shots for _ in range(shot.n_scans))
        by_scan = zip(shots_by_scan, pair.captions, strict=True)
        counts.update((shot.references[0], decoded or "") for shot, decoded in by_scan if shot.references)
    spellings: dict[tuple[str, ...], str] = {}
    for caption in [true for true, _ in counts] + [decoded for _, decoded in counts]:
        spellings.setdefault(words(caption), caption)
    merged: Counter[tuple[str, str]] = Counter()
    for (true, decoded), count in counts.items():
        merged[spellings[words(true)], spellings[words(decoded)]] += count
    return [{"true": true, "decoded": decoded, "n": count} for (true, decoded), count in merged.most_common()]


def rank_distribution(rankings: Collection[Ranking]) -> list[float]:
    """Give the share of the shots whose true stimulus lies in each tenth of its ranking, the best tenth first.

    Place r of n candidates covers the fractions from (r - 1) / n to r / n, and a tie all the places that it shares.
    A shot is spread evenly over what it covers, so that chance gives every tenth 0.1, however few the candidates are.
    """
    if not rankings:
        return []
    n_better, n_tied, n_candidates = np.array([[r.n_better, r.n_tied, r.n_candidates] for r in rankings]).T[..., None]
    edges = np.linspace(0, 1, N_RANK_BINS + 1) * n_candidates
    share_before_edge = ((edges - n_better) / (n_tied + 1)).clip(0, 1)
    return np.diff(share_before_edge.mean(axis=0)).tolist()
