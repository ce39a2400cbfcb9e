"""Set the scores of subjects, of folds, and of regions and pooled viewers side by side."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from fmri_decode.evaluation.report.scores import Score
from fmri_decode.predictions import METRICS_FILE


@dataclass(frozen=True)
class Part:
    """A part is a subject, a fold or another analysis, with its ``scores`` by key and perhaps a report to ``link``."""

    label: str
    scores: Mapping[str, Any]
    link: str | None = None


@dataclass(frozen=True)
class Axis:
    """An axis runs from ``low`` to ``high``, and is shared by the scores that are drawn under each other."""

    low: float
    high: float

    @classmethod
    def holding(cls, scores: Sequence[Score]) -> "Axis":
        """Make the axis that holds 0, 1, and each of the scores with its interval and floor."""
        marks = [0, 1, *(mark for s in scores for mark in (s.value, s.floor or 0, *(s.interval or ())))]
        return cls(min(marks), max(marks))

    def percent(self, value: float) -> str:
        """Give a value's place along the axis, for CSS or SVG."""
        return f"{100 * (value - self.low) / (self.high - self.low):.1f}%"


def comparisons(results: Mapping[str, Any], related: Mapping[str, Path], folder: Path) -> dict[str, list[Part]]:
    """List the parts of each comparison that has two or more, by its heading.

    ``related`` has the evaluated folders inside ``folder`` by their titles.
    """
    analyses = [Part("All voxels, each subject alone", results["overall"])]
    for title, other in related.items():
        link = quote((other.relative_to(folder) / "report.html").as_posix())
        analyses.append(Part(title, overall_scores(other), link))
    fold_scores = results["folds"]["scores"] if results["folds"] else []
    by_heading = {
        "By what was decoded from": analyses,
        "By subject": [Part(name, results["subjects"][name]) for name in sorted(results["subjects"], key=natural)],
        "By fold": [Part(f"Fold {number}", scores) for number, scores in enumerate(fold_scores, 1)],
    }
    return {heading: parts for heading, parts in by_heading.items() if len(parts) > 1}


def overall_scores(folder: Path) -> dict[str, Any]:
    """Read the overall scores of an evaluated folder."""
    return json.loads((folder / METRICS_FILE).read_bytes())["overall"]


def scores_of(parts: Sequence[Part], key: str) -> list[tuple[Part, Score]]:
    """Give each part that has the score ``key`` with that score."""
    return [(part, Score(key, part.scores[key])) for part in parts if key in part.scores]


def natural(name: str) -> str:
    """Give the key that sorts s2 before s10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)
