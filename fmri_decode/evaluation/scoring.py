"""Run metrics over pairs. This is the one path behind `test`, `evaluate` and `score`."""

import copy
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch

from fmri_decode import registry
from fmri_decode.errors import UserError, located
from fmri_decode.evaluation import statistics
from fmri_decode.evaluation.metric import Metric, Ranking, number_of
from fmri_decode.evaluation.pair import RETRIEVED, Pair, Reference, as_retrieved
from fmri_decode.io.progress import stage, steps

Summary = dict[str, Any]

SIGNIFICANCE = 0.025
"""A one-sided p-value must be this small, which is what each end of a 95% interval stands for."""
# Under cross-validation each pair of trials meets twice: one is tested while the other is trained on, and the reverse.
# A permutation of finished outputs misses that, which for a linear decoder at most doubles a score's variance.
WIDENING_OF_FOLDS = 2**0.5
MIN_SUBJECTS = 5
CONFOUNDS = "the confounds alone"


class Fold(NamedTuple):
    """These are the predictions of one model, and what its training data offered.

    Models of different subjects that were tested on one part of the data share that fold's ``number``.
    """

    pairs: Sequence[Pair]
    reference: Reference
    number: int = 0


@dataclass
class Scores:
    """This holds all that the metrics gave for a set of pairs.

    Each mapping is by score, and ``subjects`` first by subject. ``not_applicable`` names whole metrics. ``of_pairs``
    has each prediction's own value by `Pair.key`, and ``units`` what paired tests need. ``rankings`` is as
    `Metric.rankings`.
    """

    overall: dict[str, Summary] = field(default_factory=dict)
    subjects: dict[str, dict[str, Summary]] = field(default_factory=dict)
    folds: list[dict[str, Summary]] = field(default_factory=list)
    rankings: dict[int, Ranking] = field(default_factory=dict)
    not_computed: dict[str, str] = field(default_factory=dict)
    not_applicable: list[str] = field(default_factory=list)
    of_pairs: dict[str, dict[str, float]] = field(default_factory=dict)
    units: dict[str, dict[str, Any]] = field(default_factory=dict)
    without_excluded: dict[str, float] = field(default_factory=dict)
    changed_protocols: list[str] = field(default_factory=list)
    """These are the scores of the metrics that were given options."""

    def add_retrieved(self, other: "Scores", metrics: Collection[str]) -> None:
        """Add the scores that these ``metrics`` gave retrieved pictures, under names and titles of their own."""

        def renamed(by_name: dict[str, Any]) -> dict[str, Any]:
            return {RETRIEVED + name: value for name, value in by_name.items()}

        def retitled(summaries: dict[str, Summary]) -> dict[str, Summary]:
            return renamed({n: s | {"title": f"{s['title']}, for retrieved pictures"} for n, s in summaries.items()})

        self.overall |= retitled(other.overall)
        for subject, summaries in other.subjects.items():
            self.subjects[subject] |= retitled(summaries)
        for own, summaries in zip(self.folds, other.folds, strict=True):
            own |= retitled(summaries)
        for name in ("not_computed", "of_pairs", "units", "without_excluded"):
            getattr(self, name).update(renamed(getattr(other, name)))
        self.not_applicable = [n for n in self.not_applicable if n not in metrics or n in other.not_applicable]

    def add_confound_floors(self, other: "Scores") -> None:
        """Make a floor of each score that the confounds got.

        Where they beat chance, so may their trace in the scans. A score's interval then decides, and it has no p-value.
        """
        subjects = [(own, other.subjects.get(subject, {})) for subject, own in self.subjects.items()]
        for own, theirs in [(self.overall, other.overall), *subjects, *zip(self.folds, other.folds, strict=True)]:
            for name in own.keys() & theirs.keys():
                score, floor = own[name], theirs[name]["value"]
                score["floors"][CONFOUNDS] = floor
                if score["floor"] is None or floor > score["floor"]:
                    score |= {"floor": floor, "floor_method": CONFOUNDS}
                if "p" in score and other.overall[name].get("p", 1) <= SIGNIFICANCE:
                    del score["p"]

    def add_tests_over_subjects(self) -> None:
        """Say of each score whether it holds for people in general, where there are subjects enough to tell."""
        for name, score in self.overall.items():
            own = [s[name] for s in self.subjects.values() if name in s and s[name]["floor"] is not None]
            if len(own) >= MIN_SUBJECTS:
                sign = -1 if score["lower_is_better"] else 1
                margins = [s["value"] - np.max([s["floor"], s.get("chance", -np.inf)]) for s in own]
                score["over_subjects"] = statistics.over_subjects([sign * margin for margin in margins])


def complete_metrics(specs: Sequence[registry.Spec]) -> list[dict[str, Any]]:
    """Check the metrics' specs and fill in their defaults, so that a mistake shows before any work.

    `all` stands for each registered metric that is not named beside it.
    """
    named = [registry.complete("metric", spec) for spec in specs if spec != "all"]
    others = registry.entries("metric").keys() - {spec["name"] for spec in named} if "all" in specs else ()
    return named + [registry.complete("metric", name) for name in registry.entries("metric") if name in others]


def score_pairs(folds: Sequence[Fold], specs: Sequence[dict[str, Any]], excluded: Collection[str] = ()) -> Scores:
    """Score the pairs of all ``folds`` together, and also without the ``excluded`` units.

    A metric compares items only within one subject and fold. Retrieved pictures go through the metrics of pictures
    apart, and the names of their scores start with `RETRIEVED`.
    """
    scores = _score(folds, specs, excluded)
    retrieved = [fold._replace(pairs=list(filter(None, map(as_retrieved, fold.pairs)))) for fold in folds]
    if any(fold.pairs for fold in retrieved):
        of_media = [spec for spec in specs if registry.lookup("metric", spec["name"]).reads_media]
        scores.add_retrieved(_score(retrieved, of_media, excluded), {spec["name"] for spec in of_media})
    return scores


def _score(folds: Sequence[Fold], specs: Sequence[dict[str, Any]], excluded: Collection[str]) -> Scores:
    """Run the metrics in turn, so that one metric's models are in memory at a time."""
    pairs = [pair for fold in folds for pair in fold.pairs]
    subjects = _by_subject(pairs)
    keys_of_fold = defaultdict[int, list[str]](list)
    for fold in folds:
        keys_of_fold[fold.number] += [pair.key for pair in fold.pairs]
    is_cross_validated = len(keys_of_fold) > 1
    scores = Scores(subjects={subject: {} for subject in subjects}, folds=[{} for _ in keys_of_fold])
    owners = {number_of(pair.key): pair.key for pair in pairs}
    parts = [(of_subject, fold.reference) for fold in folds for of_subject in _by_subject(fold.pairs).values()]
    for spec in specs:
        with located(f"the metric {spec['name']}"), stage(f"scoring {spec['name']}"):
            metric: Metric = registry.build("metric", spec).to("cuda" if torch.cuda.is_available() else "cpu")
            if twice := metric.definitions.keys() & (scores.overall.keys() | scores.not_computed.keys()):
                raise UserError(f"its score {min(twice)} is given by an earlier metric too. Name only one of them.")
            metric.null_widening = WIDENING_OF_FOLDS if is_cross_validated else 1
            metric.distributed_available_fn = lambda: False  # this process has all the pairs
            for of_subject, reference in steps(parts, "part"):
                metric.update(of_subject, reference)
        scores.not_computed |= metric.not_computed
        if not (overall := metric.compute()) and not metric.not_computed:
            scores.not_applicable.append(spec["name"])
        scores.overall |= overall
        if spec != registry.complete("metric", spec["name"]):
            scores.changed_protocols += list(overall)
        scores.rankings = metric.rankings | scores.rankings
        for subject, subject_pairs in subjects.items():
            keys = [pair.key for pair in subject_pairs]
            scores.subjects[subject] |= metric.scores_of(keys) if len(subjects) > 1 else copy.deepcopy(overall)
        metric.null_widening = 1
        for keys, fold_scores in zip(keys_of_fold.values(), scores.folds, strict=True):
            fold_scores |= metric.scores_of(keys) if is_cross_validated else overall
        for name in overall:
            _keep_details(scores, metric, name, owners, excluded)
        vars(metric).clear()  # a torchmetrics metric refers to itself, so its models would wait for the collector
    return scores


def _by_subject(pairs: Sequence[Pair]) -> dict[str, list[Pair]]:
    by_subject = defaultdict(list)
    for pair in pairs:
        by_subject[pair.subject].append(pair)
    return by_subject


def _keep_details(scores: Scores, metric: Metric, name: str, owners: dict[int, str], excluded: Collection[str]) -> None:
    formula = metric.definitions[name].formula
    keys, sums = metric.sums(name)
    scores.units[name] = {"formula": formula, "keys": keys.astype(int).tolist(), "sums": sums.tolist()}
    keys, sums = metric.sums(name, by_owner=True)
    scores.units[name]["is_rate"] = metric.definitions[name].is_rate
    scores.units[name]["owners"] = keys.astype(int).tolist()
    values = zip(keys.tolist(), statistics.FORMULAS[formula](sums).tolist(), strict=True)
    scores.of_pairs[name] = {owners[key]: value for key, value in values if not np.isnan(value)}
    if excluded:
        _, remaining_sums = metric.sums(name, without=excluded)
        remaining_score = statistics.FORMULAS[formula](remaining_sums.sum(0))
        if not np.isnan(remaining_score):
            scores.without_excluded[name] = float(remaining_score)
