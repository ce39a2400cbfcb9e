"""Arrange comparisons as a table of scores, a table of tests, and the notes under them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fmri_decode.evaluation.tables.comparison import MIN_SUBJECTS, Comparison
from fmri_decode.predictions import by_subject

MISSING = "-"
OTHER_PROTOCOL = "†"
Entry = Mapping[str, Any]


class Best(str):
    """This is the text of a cell that is set in bold."""


@dataclass
class Table:
    """This has ``groups`` of rows, which a rule divides. The first ``n_labels`` columns hold no numbers."""

    header: list[str]
    groups: list[list[list[str]]]
    n_labels: int
    notes: list[str]


@dataclass
class Layout:
    """This lays out the ``comparisons``, which are by data set. A lone one may have the name "".

    ``titles`` are the columns' names by score. With ``intervals``, the score of a single seed has its own.
    """

    comparisons: Mapping[str, Comparison]
    titles: Mapping[str, str]
    by_subject: bool = False
    intervals: bool = False

    def scores(self) -> Table:
        """Give a row for each method, for the floor and for each published result."""
        labels = [*self._data_column("Data"), "Method", *self._subject_column("Subject")]
        header = [*labels, *(f"{title} {self._arrow(name)}".strip() for name, title in self.titles.items())]
        groups = [
            [[*self._data_column(data if not number else ""), *row] for number, row in enumerate(self._rows(one))]
            for data, one in self.comparisons.items()
        ]
        return Table(header, groups, len(labels), list(dict.fromkeys(self._notes())))

    def tests(self) -> Table | None:
        """Give a row for each paired test, if there are any."""
        groups = [
            [
                [*self._data_column(data), title, method, test["baseline"], *_test_cells(test)]
                for name, title in self.titles.items()
                for method, test in one["scores"].get(name, {}).items()
                if "baseline" in test
            ]
            for data, one in self.comparisons.items()
        ]
        labels = [*self._data_column("Data"), "Score", "Method", "Against"]
        header = [*labels, "Difference", "Units", "Subjects", "Seeds", "p (units)", "p", "p (Holm)"]
        note = (
            "Brackets hold 95% intervals. p (units) is from a two-sided paired permutation test over the test's units. "
            f"p and the interval also allow for the choice of seeds and, from {MIN_SUBJECTS} on, of subjects. Holm's "
            "correction covers all rows."
        )
        notes = [*self._marks(), note]
        return Table(header, list(filter(None, groups)), len(labels), notes) if any(groups) else None

    def tidy(self) -> tuple[list[str], list[list[Any]]]:
        """Give a header, and a row of plain numbers for each data set, score, method and subject."""
        keys = ["value", "sd", "n_seeds", "floor"]
        tests = ["baseline", "difference", "p", "p_holm"]
        rows = [
            [
                data,
                method,
                subject,
                name,
                *map(score.get, keys),
                *(score[k] if "baseline" in score else None for k in tests),
            ]
            for data, one in self.comparisons.items()
            for name in self.titles
            for method, entry in one["scores"].get(name, {}).items()
            for subject, score in by_subject({"overall": entry, "subjects": entry["subjects"]}).items()
        ]
        return ["data", "method", "subject", "score", *keys, *tests], rows

    def _rows(self, comparison: Comparison) -> Iterator[list[str]]:
        columns = [comparison["scores"].get(name, {}) for name in self.titles]
        entries = (entry for column in columns for entry in column.values())
        subjects = list(dict.fromkeys(s for entry in entries for s in entry["subjects"])) if self.by_subject else []
        for method in comparison["methods"]:
            control = next((column[method]["control"] for column in columns if method in column), None)
            mark = f" ({control} control)" if control and "control" not in method else ""
            for subject in [*subjects, None] if len(subjects) != 1 else subjects:
                cells = [self._cell(column, method, subject) for column in columns]
                yield [method + mark, *self._subject_column(subject or "all"), *cells]
        blank = self._subject_column("")
        yield ["Floor", *blank, *(_number(_hardest_floor(column)) for column in columns)]
        for name, row in comparison["papers"]["rows"].items() if comparison["papers"] else ():
            yield [f"{name} (published)", *blank, *(_number(row.get(score)) for score in self.titles)]

    def _cell(self, column: Mapping[str, Entry], method: str, subject: str | None) -> str:
        scores = {m: entry if subject is None else entry["subjects"].get(subject) for m, entry in column.items()}
        if not (score := scores.get(method)):
            return MISSING
        text = _number(score["value"], score["interval"] if self.intervals else None, score["sd"])
        if not column[method]["is_comparable"]:
            return text + OTHER_PROTOCOL
        rivals = {
            m: s["value"] for m, s in scores.items() if s and column[m]["is_comparable"] and not column[m]["control"]
        }
        best = (min if score["lower_is_better"] else max)(rivals.values(), default=None)
        is_best = len(rivals) > 1 and method in rivals and _number(best) == _number(score["value"])
        return Best(text) if is_best else text

    def _notes(self) -> Iterator[str]:
        yield from self._marks()
        entries = [(m, e) for name in self.titles for m, e in self._entries(name)]
        if (most := max((entry["n_seeds"] for _, entry in entries), default=1)) > 1:
            yield f"Means and standard deviations are over {most} seeds."
            fewer = ((method, entry["n_seeds"]) for method, entry in entries if entry["n_seeds"] < most)
            yield from (f"{method} has only {n_seeds}." for method, n_seeds in fewer)
        if self.intervals and any(entry["interval"] for _, entry in entries):
            yield "Brackets hold 95% intervals over units."
        yield from (f"No method has the score {name}." for name in self.titles if not self._entries(name))
        yield "The floor is the best score reached without brain data."
        if not all(entry["is_comparable"] for _, entry in entries):
            yield f"{OTHER_PROTOCOL} Of other test items, or by another protocol or judge, than the rest of its column."
        for one in self.comparisons.values():
            yield from (f"{self.titles[name]} was not computed: {why}" for name, why in one["not_computed"].items())
            if papers := one["papers"]:
                if papers["rows"]:
                    yield f"Published rows: {papers['source']}."
                yield from papers["notes"]

    def _marks(self) -> list[str]:
        marks = {"simulated": "SIMULATED data.", "of_validation": "These are VALIDATION scores, and no test."}
        return [mark for key, mark in marks.items() if any(one[key] for one in self.comparisons.values())]

    def _entries(self, name: str) -> list[tuple[str, Entry]]:
        return [item for one in self.comparisons.values() for item in one["scores"].get(name, {}).items()]

    def _arrow(self, name: str) -> str:
        return next(("↓" if entry["lower_is_better"] else "↑" for _, entry in self._entries(name)), "")

    def _data_column(self, text: str) -> list[str]:
        return [text] if len(self.comparisons) > 1 else []

    def _subject_column(self, text: str) -> list[str]:
        return [text] if self.by_subject else []


def tables_of(comparison: Comparison, each_subject: bool = False) -> list[Table]:
    """Lay out one comparison under its scores' keys and with their intervals, as `compare` prints it."""
    layout = Layout({"": comparison}, {name: name for name in comparison["scores"]}, each_subject, intervals=True)
    return list(filter(None, [layout.scores(), layout.tests()]))


def _hardest_floor(column: Mapping[str, Entry]) -> float | None:
    """Give the best of the methods' floors, which differ where they shuffle the method's own outputs."""
    # Shuffling a control's outputs can restore the true pairs.
    entries = [e for e in column.values() if e["is_comparable"] and not e["control"] and e["floor"] is not None]
    best_of = min if entries and entries[0]["lower_is_better"] else max
    return best_of((entry["floor"] for entry in entries), default=None)


def _test_cells(test: Entry) -> list[str]:
    counts = test["n_units"], len(test["subjects"]), test["n_seeds"]
    p_values = (f"{test[key]:.2g}" for key in ("p_units", "p", "p_holm"))
    return [_number(test["difference"], test["difference_interval"]), *map(str, counts), *p_values]


def _number(value: float | None, interval: Sequence[float] | None = None, sd: float | None = None) -> str:
    if value is None:
        return MISSING
    form = "z.2f" if abs(value) >= 10 else "z.3f"
    spread = f" [{interval[0]:{form}}, {interval[1]:{form}}]" if interval else "" if sd is None else f" ± {sd:{form}}"
    return f"{value:{form}}{spread}"
