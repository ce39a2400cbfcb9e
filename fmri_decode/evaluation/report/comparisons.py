"""Set the scores of subjects, of folds, and of regions and pooled viewers side by side."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from fmri_decode.evaluation.report.scores import Score
from fmri_decode.io.text import natural_order
from fmri_decode.predictions import METRICS_FILE


@dataclass(frozen=True)
class ScoredPart:
    """A part is a subject, a fold or another analysis, with its ``scores`` by key and perhaps a report to ``link``."""

    label: str
    scores: Mapping[str, Any]
    link: str | None = None

    def score(self, key: str) -> Score | None:
        """Give one of its scores, if it has that one."""
        return Score.among(self.scores, key) if key in self.scores else None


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


def comparisons(results: Mapping[str, Any], related: Mapping[str, Path], folder: Path) -> dict[str, list[ScoredPart]]:
    """List the parts of each comparison that has two or more, by its heading.

    ``related`` has the evaluated folders inside ``folder`` by their titles.
    """
    analyses = [ScoredPart("All voxels, each subject alone", results["overall"])]
    for title, other in related.items():
        link = quote((other.relative_to(folder) / "report.html").as_posix())
        analyses.append(ScoredPart(title, comparable_scores(other, results), link))
    subjects = sorted(results["subjects"], key=natural_order)
    fold_scores = results["folds"]["scores"] if results["folds"] else []
    by_heading = {
        "By region and pooling": analyses,
        "By subject": [ScoredPart(name, results["subjects"][name]) for name in subjects],
        "By fold": [ScoredPart(f"Fold {number}", scores) for number, scores in enumerate(fold_scores, 1)],
    }
    return {heading: parts for heading, parts in by_heading.items() if len(parts) > 1}


def comparable_scores(other: Path, results: Mapping[str, Any]) -> dict[str, Any]:
    """Read those overall scores of the folder ``other`` that were measured just as those of the ``results`` were.

    It is evaluated on its own, and so perhaps with other options or against other captions.
    """
    theirs = json.loads((other / METRICS_FILE).read_bytes())
    if any(theirs.get(entry) != results[entry] for entry in ("captions", "captions_model_labelled_by")):
        return {}
    ours = results["overall"]
    return {
        key: score
        for key, score in theirs["overall"].items()
        if key in ours and all(score[entry] == ours[key][entry] for entry in ("protocol", "model"))
    }
