"""Running metrics over pairs: the one path behind `test`, `evaluate` and `score`."""

import gc
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from fmri_decode import registry
from fmri_decode.errors import UserError, located
from fmri_decode.evaluation import statistics
from fmri_decode.evaluation.metric import Metric, number_of
from fmri_decode.evaluation.pair import Pair, Reference

Score = dict[str, Any]


@dataclass
class Scores:
    """Each mapping is by score, and ``subjects`` first by subject. ``not_applicable`` names whole metrics.

    ``of_pairs`` has each prediction's own value by `Pair.key`, and ``units`` what paired tests need.
    """

    overall: dict[str, Score] = field(default_factory=dict)
    subjects: dict[str, dict[str, Score]] = field(default_factory=dict)
    not_computed: dict[str, str] = field(default_factory=dict)
    not_applicable: list[str] = field(default_factory=list)
    of_pairs: dict[str, dict[str, float]] = field(default_factory=dict)
    units: dict[str, dict[str, Any]] = field(default_factory=dict)
    without_excluded: dict[str, float] = field(default_factory=dict)


def complete_metrics(specs: Sequence[registry.Spec]) -> list[dict[str, Any]]:
    """Checked before any work. `all` stands for each registered metric that is not named beside it."""
    named = [registry.complete("metric", spec) for spec in specs if spec != "all"]
    others = registry.entries("metric").keys() - {spec["name"] for spec in named} if "all" in specs else ()
    return named + [registry.complete("metric", name) for name in registry.entries("metric") if name in others]


def score_pairs(
    pairs: Sequence[Pair], reference: Reference, specs: Sequence[dict[str, Any]], excluded: Collection[str] = ()
) -> Scores:
    """One metric's models are in memory at a time. Scores are also given without the ``excluded`` units."""
    by_subject = defaultdict(list)
    for pair in pairs:
        by_subject[pair.subject].append(pair)
    scores = Scores(subjects={subject: {} for subject in by_subject})
    owners = {number_of(pair.key): pair.key for pair in pairs}
    for spec in specs:
        with located(f"the metric {spec['name']}"):
            metric: Metric = registry.build("metric", spec).to("cuda" if torch.cuda.is_available() else "cpu")
            if twice := metric.definitions.keys() & (scores.overall.keys() | scores.not_computed.keys()):
                raise UserError(f"its score {min(twice)} is given by an earlier metric too. Name only one of them.")
            metric.distributed_available_fn = lambda: False  # this process has all the pairs
            of_subjects = {subject: metric(own, reference) for subject, own in by_subject.items()}
        scores.not_computed |= metric.not_computed
        if not (overall := metric.compute()) and not metric.not_computed:
            scores.not_applicable.append(spec["name"])
        for name, score in overall.items():
            scores.overall[name] = score
            for subject, own in of_subjects.items():
                scores.subjects[subject] |= {name: own[name]} if name in own else {}
            _keep_details(scores, metric, name, owners, excluded)
        del metric
        gc.collect()  # a torchmetrics metric refers to itself
    return scores


def _keep_details(scores: Scores, metric: Metric, name: str, owners: dict[int, str], excluded: Collection[str]) -> None:
    formula = metric.definitions[name].formula
    keys, sums = metric.sums(name)
    scores.units[name] = {"formula": formula, "keys": keys.astype(int).tolist(), "sums": sums.tolist()}
    keys, sums = metric.sums(name, by_owner=True)
    scores.units[name]["owners"] = keys.astype(int).tolist()
    values = zip(keys.tolist(), statistics.FORMULAS[formula](sums).tolist(), strict=True)
    scores.of_pairs[name] = {owners[key]: value for key, value in values if not np.isnan(value)}
    if excluded and not np.isnan(rest := statistics.FORMULAS[formula](metric.sums(name, without=excluded)[1].sum(0))):
        scores.without_excluded[name] = float(rest)
