"""Check whether a decoder is right more often when it is confident."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from fmri_decode.evaluation.metric import Ranking
from fmri_decode.evaluation.pair import Pair, Shown
from fmri_decode.io.text import content_words, words
from fmri_decode.predictions import MIN_WORD_SUPPORT

THIRDS = ("least confident third", "middle third", "most confident third")


def reliability(
    pairs: Sequence[Pair], pixcorr: Mapping[str, float], ranks: Mapping[int, Ranking]
) -> list[dict[str, Any]]:
    """Give a row for each group of true shots or trials, by what was decoded for them.

    ``pixcorr`` is by owner, and ``ranks`` is by the `id` of the shot.
    """
    shots = [shot for pair in pairs for shot in pair.shots if shot.confidence is not None]
    order = np.argsort([shot.confidence or 0 for shot in shots], kind="stable")
    groups = {
        name: [shots[i] for i in members.tolist()]
        for name, members in zip(THIRDS, np.array_split(order, 3), strict=True)
    }
    groups |= {
        name: [s for s in shots if s.supported is mark] for name, mark in (("supported", True), ("unsupported", False))
    }
    return [_row(name, members, pixcorr, ranks) for name, members in groups.items() if members]


def word_reliability(pairs: Sequence[Pair]) -> list[dict[str, Any]]:
    """Give a row each for the supported and the unsupported content words: how many, and the share that is right.

    A word is right if any reference has it as it stands, so synonyms and plurals count as wrong.
    """
    outcomes: dict[str, list[bool]] = {"supported": [], "unsupported": []}
    for shot in (shot for pair in pairs for shot in pair.shots if shot.references):
        true = set(content_words("\n".join(shot.references)))
        for word, support in shot.word_support.items():
            outcomes["supported" if support >= MIN_WORD_SUPPORT else "unsupported"].append(word in true)
    return [{"group": group, "n": len(right), "right": fmean(right)} for group, right in outcomes.items() if right]


def _row(
    name: str, shots: Sequence[Shown], pixcorr: Mapping[str, float], ranks: Mapping[int, Ranking]
) -> dict[str, Any]:
    columns: dict[str, Sequence[float]] = {
        "confidence": [shot.confidence or 0 for shot in shots],
        "captions_right": [
            words(s.caption) == words(s.references[0]) for s in shots if s.references and s.caption is not None
        ],
        "rank_accuracy": [ranks[id(shot)].accuracy for shot in shots if id(shot) in ranks],
        "pixcorr": [pixcorr[shot.owner] for shot in shots if shot.owner in pixcorr],
    }
    return {"group": name, "n": len(shots)} | {
        key: fmean(values) if values else None for key, values in columns.items()
    }
