"""Choose the examples that the report shows: some at random, the best and the worst."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fmri_decode.evaluation.pairing import Match
from fmri_decode.evaluation.report.scores import Score

N_RANDOM = {"runs": 2, "clips": 8, "stimuli": 12}
N_EXTREME = {"runs": 1, "clips": 2, "stimuli": 3}
# Examples with pictures are ranked by a score of the pictures, since those are what a reader compares.
PICTURE_SCORES = ("clip", "pixcorr", "frame_50way", "retrieved_rank_accuracy")


@dataclass(frozen=True)
class Examples:
    """These are the chosen examples, the score that they were ``ranked_by``, and each one's value by `Pair.key`."""

    at_random: list[Match]
    best: list[Match]
    worst: list[Match]
    ranked_by: Score | None
    values: Mapping[str, float]

    @property
    def all_tie(self) -> bool:
        """Say whether there are several predictions, and all have the same value."""
        return len(self.values) > 1 and len(set(self.values.values())) == 1


def choose_examples(
    matches: Sequence[Match],
    results: Mapping[str, Any],
    leading: Sequence[Score],
    of_pairs: Mapping[str, Mapping[str, float]],
) -> Examples:
    """Choose among the ``matches`` with a fixed seed. ``of_pairs`` has each prediction's own value of each score."""
    unit = results["unit"]
    drawn = sorted(random.Random(0).sample(range(len(matches)), min(len(matches), N_RANDOM[unit])))
    at_random = [matches[index] for index in drawn]
    of_pictures = [Score.among(results["overall"], key) for key in PICTURE_SCORES if key in of_pairs]
    ranked_by = next(iter([*of_pictures, *leading]), None)
    # Rounded, so that values which differ only by the arithmetic tie.
    values = {key: round(value, 6) for key, value in of_pairs[ranked_by.key].items()} if ranked_by else {}
    if not (ranked_by and values) or len(at_random) == len(matches):
        return Examples(at_random, [], [], ranked_by, values)

    def value(match: Match) -> float:
        return values[match.pair.key]

    ranked = sorted((m for m in matches if m.pair.key in values), key=value, reverse=not ranked_by.lower_is_better)
    count = min(N_EXTREME[unit], len(ranked) // 2)
    # A prediction that ties with the worst is not shown among the best, nor the reverse.
    best = [match for match in ranked[:count] if value(match) != value(ranked[-1])]
    worst = [match for match in ranked[::-1][:count] if value(match) != value(ranked[0])]
    return Examples(at_random, best, worst, ranked_by, values)
