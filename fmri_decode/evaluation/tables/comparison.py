"""Summarise methods' scores on one data set over their seeds, and test each against a baseline."""

import json
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import numpy as np

from fmri_decode.errors import UserError
from fmri_decode.evaluation import statistics
from fmri_decode.evaluation.tables.published import published_rows
from fmri_decode.predictions import UNITS_FILE, no_current_scores, read_scores

# Two people say next to nothing about how others differ, so a test is then of those two.
MIN_SUBJECTS = 3
Comparison = dict[str, Any]
"""This holds JSON values: the `methods`, their `scores` by name and method, any rows of `papers`, and `simulated`."""


@dataclass
class Scored:
    """This is an evaluated ``folder``. ``results`` is its metrics.json."""

    folder: Path
    results: dict[str, Any]

    @cached_property
    def units(self) -> dict[str, Any]:
        """Read each score's sums by unit."""
        try:
            return json.loads((self.folder / UNITS_FILE).read_bytes())
        except (OSError, ValueError) as error:
            raise no_current_scores(self.folder, error) from error

    def basis(self, name: str) -> list[Any]:
        """List what must be equal for two values of a score to be compared: the items, the protocol and the judge."""
        score, units = self.results["overall"][name], self.units[name]
        judge = None if score.get("in_own_space") else score["model"]
        return [self.results["truths_digest"], score["protocol"], judge, units["keys"], units["owners"]]


Seeds = Mapping[int, Scored]


def compare_folders(
    folders: Sequence[Path], names: Sequence[str] | None, papers: str | None, scores: Sequence[str] | None = None
) -> Comparison:
    """Compare evaluated ``folders`` of the same items. Those with one name are one method's seeds, in order."""
    resolved = [folder.resolve() for folder in folders]
    root = os.path.commonpath([folder.parent for folder in resolved])
    names = names or [folder.relative_to(root).as_posix() for folder in resolved]
    if not len(set(resolved)) == len(names) == len(folders):
        raise UserError("each folder must be given once and, with --names, have one name.")
    scored = [Scored(folder, read_scores(folder)) for folder in folders]
    methods: dict[str, dict[int, Scored]] = defaultdict(dict)
    for name, one in zip(names, scored, strict=True):
        if one.results["truths_digest"] != scored[0].results["truths_digest"]:
            raise UserError(
                f"{one.folder} was not scored on the same subjects, test items and true captions as {folders[0]}. "
                "Evaluate predictions of the same items against the same store."
            )
        control = one.results["control"]
        seeds = methods[f"{name} ({control} control)" if control else name]
        seeds[len(seeds)] = one
    comparison = compare(methods, scores)
    if lacking := [name for name, column in comparison["scores"].items() if not column]:
        raise UserError(
            f"no folder has the score {lacking[0]!r}. The first has {', '.join(scored[0].results['overall'])}."
        )
    comparison["papers"] = papers and published_rows(
        papers, [one.results for one in scored], list(comparison["scores"])
    )
    correct_for_their_number([comparison])
    return comparison


def compare(
    methods: Mapping[str, Seeds], scores: Sequence[str] | None = None, baselines: Mapping[str, str] | None = None
) -> Comparison:
    """Summarise the ``scores``, by default all. A method that lacks one has no entry under it.

    Each method is tested against the one that ``baselines`` names for it. By default it is the first with the score.
    """
    all_results = [one.results for seeds in methods.values() for one in seeds.values()]
    by_score: dict[str, dict[str, Any]] = {}
    for name in scores or dict.fromkeys(name for results in all_results for name in results["overall"]):
        having = {m: {n: one for n, one in s.items() if name in one.results["overall"]} for m, s in methods.items()}
        having = {method: seeds for method, seeds in having.items() if seeds}
        bases = {method: [one.basis(name) for one in seeds.values()] for method, seeds in having.items()}
        firsts = [own[0] for own in bases.values()]
        # Of equally common ones, that with the most predictions.
        usual = max(firsts, key=lambda basis: (firsts.count(basis), len(basis[-1])), default=None)
        first = next((method for method, own in bases.items() if own[0] == usual), "")
        by_score[name] = {}
        for method, seeds in having.items():
            entry = by_score[name][method] = _summary(seeds, name) | {"is_comparable": bases[method][0] == usual}
            baseline = baselines.get(method, method) if baselines else first
            are_alike = baseline in having and all(b == bases[method][0] for b in bases[method] + bases[baseline])
            if baseline != method and are_alike:
                entry |= {"baseline": baseline} | _test(seeds, having[baseline], name)
    return {
        "methods": list(methods),
        "scores": by_score,
        "not_computed": {n: why for r in all_results for n, why in r["not_computed"].items() if n in (scores or ())},
        "papers": None,
        "of_validation": any(results.get("split") == "val" for results in all_results),
        "simulated": any(results["simulated"] for results in all_results),
    }


def correct_for_their_number(comparisons: Sequence[Comparison]) -> None:
    """Give each test of these ``comparisons`` its `p_holm`."""
    entries = (entry for one in comparisons for column in one["scores"].values() for entry in column.values())
    tests = [entry for entry in entries if "baseline" in entry]
    for test, corrected in zip(tests, statistics.holm([test["p"] for test in tests]), strict=True):
        test["p_holm"] = corrected


def _summary(seeds: Seeds, name: str) -> dict[str, Any]:
    """Give a score's entry of metrics.json, averaged over the seeds, with that of each subject."""

    def over_seeds(scores: Sequence[dict[str, Any]]) -> dict[str, Any]:
        values, floors = ([score[key] for score in scores if score[key] is not None] for key in ("value", "floor"))
        means = {"value": fmean(values), "floor": fmean(floors) if floors else None, "n_seeds": len(values)}
        if len(values) == 1:
            return scores[0] | means | {"sd": None}
        described = {key: scores[0][key] for key in ("title", "protocol", "model", "lower_is_better", "n_units")}
        return described | means | {"sd": stdev(values), "interval": None}

    results = [one.results for one in seeds.values()]
    of_subjects = defaultdict(list)
    for subject, own in (item for one in results for item in one["subjects"].items() if name in item[1]):
        of_subjects[subject].append(own[name])
    by_subject = {subject: over_seeds(scores) for subject, scores in of_subjects.items()}
    overall = over_seeds([one["overall"][name] for one in results])
    return overall | {"subjects": by_subject, "control": results[0]["control"]}


def _test(ours: Seeds, theirs: Seeds, name: str) -> dict[str, Any]:
    """Test the difference of two methods. It must hold over the units alone, and with the seeds and the subjects."""
    values = [{seed: one.results["overall"][name]["value"] for seed, one in side.items()} for side in (ours, theirs)]
    difference = fmean(values[0].values()) - fmean(values[1].values())
    sums = [np.mean([one.units[name]["sums"] for one in side.values()], axis=0) for side in (ours, theirs)]
    units = next(iter(ours.values())).units[name]
    interval, p_units = statistics.paired_test(sums[0], sums[1], units["formula"], units.get("is_rate", False))

    samples = [list(side.values()) for side in values]
    if values[0].keys() == values[1].keys():  # variants of one fit rise and fall together
        samples = [[values[0][seed] - values[1][seed] for seed in ours]]
    a, b = (_summary(side, name)["subjects"] for side in (ours, theirs))
    if len(subjects := [subject for subject in a if subject in b]) >= MIN_SUBJECTS:
        samples.append([a[subject]["value"] - b[subject]["value"] for subject in subjects])
    p = p_units
    if further := [sample for sample in samples if len(set(sample)) > 1]:
        bounds, p_crossed = statistics.crossed_test(difference, sums[0], sums[1], units["formula"], further)
        interval, p = interval and statistics.widened(interval, bounds), max(p_units, p_crossed)
    return {"difference": difference, "difference_interval": interval, "p": p, "p_units": p_units}
