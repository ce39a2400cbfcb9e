"""Write an experiment's results, tables and figures from the cells that are done."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from fmri_decode.errors import UserError, located
from fmri_decode.io.files import atomic, safe_name, write_json
from fmri_decode.predictions import METRICS_FILE, by_subject
from fmri_decode.workflows.experiment.file import FigureChoice, TableChoice
from fmri_decode.workflows.experiment.plan import Cell, Plan
from fmri_decode.workflows.experiment.steps import LOG_FILE, TunedScoring, key_of

RESULTS_FILE = "results.csv"
CELLS_FILE = "cells.csv"
GRIDS_FILE = "grids.csv"
WRITTEN_FILE = ".written.json"
REHEARSAL = "REHEARSAL: simulated data and tiny random models. None of this is a result."


def write_outputs(plan: Plan) -> list[str]:
    """Write the outputs, unless they are of these very cells already. Returns why any figure could not be drawn."""
    done = [cell for cell in plan.cells if cell.step.record]
    states = [[cell.data, cell.method, cell.seed, cell.step.key, cell in done] for cell in plan.cells]
    key, path = key_of(plan.experiment.model_dump_json(), states), plan.out / WRITTEN_FILE
    earlier = json.loads(path.read_bytes()) if path.exists() else {"key": None, "files": []}
    if earlier["key"] == key and all((plan.out / name).exists() for name in earlier["files"]):
        return []
    for name in earlier["files"]:
        (plan.out / name).unlink(missing_ok=True)
    writer = _Writer(plan, done)
    try:
        writer.write()
    finally:
        write_json(path, {"key": key if writer.is_whole else None, "files": writer.files})
    return writer.faults


class _Writer:
    """This writes the outputs of a ``plan``'s cells that are ``done``, and lists the ``files``."""

    def __init__(self, plan: Plan, done: Sequence[Cell]) -> None:
        self._plan, self._experiment, self._done = plan, plan.experiment, done
        self.files: list[str] = []
        self.faults: list[str] = []
        self.is_whole = False

    def write(self) -> None:
        self._write_csv(RESULTS_FILE, ["data", "method", "seed", "subject", "score", "value"], self._results())
        self._write_csv(CELLS_FILE, ["data", "method", "seed", "done", "folder", "log", "fits"], self._cells())
        if rows := list(self._grids()):
            self._write_csv(GRIDS_FILE, ["data", "method", "fold", "options", "score", "validation", "won"], rows)
        for name, table in self._experiment.tables.items():
            self._write_table(name, table)
        for name, figure in self._figures().items():
            try:
                with located(f"figures.{name}"):
                    self._write_figure(name, figure)
            except UserError as error:
                self.faults.append(str(error))
        self.is_whole = not self.faults

    @cached_property
    def _scored(self) -> dict[Cell, Any]:
        from fmri_decode.evaluation.tables.comparison import Scored

        folders = {cell: cell.step.folder for cell in self._done}
        return {
            cell: Scored(folder, json.loads((folder / METRICS_FILE).read_bytes())) for cell, folder in folders.items()
        }

    def _results(self) -> Iterator[list[Any]]:
        for cell, scored in self._scored.items():
            for subject, scores in by_subject(scored.results).items():
                yield from (
                    [cell.data, cell.method, cell.seed, subject, name, s["value"]] for name, s in scores.items()
                )

    def _cells(self) -> Iterator[list[Any]]:
        for cell in self._plan.cells:
            fits = [fit.folder for fit in cell.scoring.needs] if cell.scoring else []
            folder, *others = (path.relative_to(self._plan.out).as_posix() for path in (cell.step.folder, *fits))
            yield [
                cell.data,
                cell.method,
                cell.seed,
                cell in self._scored,
                folder,
                f"{folder}/{LOG_FILE}",
                " ".join(others),
            ]

    def _grids(self) -> Iterator[list[Any]]:
        for (data, method), cell in {(cell.data, cell.method): cell for cell in self._done}.items():
            if isinstance(step := cell.step, TunedScoring):
                for number, (fold, winner) in enumerate(zip(step.folds, step.winners(), strict=True), 1):
                    for point in fold:
                        value = point.value(step.choose_by)
                        yield [data, method, number, json.dumps(point.options), step.choose_by, value, point is winner]

    def _write_table(self, name: str, table: TableChoice) -> None:
        from fmri_decode.evaluation.tables import formats
        from fmri_decode.evaluation.tables.comparison import correct_for_their_number
        from fmri_decode.evaluation.tables.layout import Layout

        data_names = table.data or list(self._experiment.data)
        cells = [c for c in self._done if c.data in data_names and c.method in (table.methods or [c.method])]
        if not cells:
            return
        titles = self._titles(table, cells)
        comparisons = {data: self._comparison(table, data, list(titles)) for data in data_names}
        comparisons = {
            self._experiment.data[data].title or data: one for data, one in comparisons.items() if one["methods"]
        }
        correct_for_their_number(list(comparisons.values()))
        layout = Layout(comparisons, titles, table.by_subject, table.intervals)
        stem, title = f"tables/{safe_name(name)}", table.title or name
        for suffix, laid_out, heading in (("", layout.scores(), title), ("-tests", layout.tests(), f"{title}: tests")):
            if laid_out:
                if self._plan.is_rehearsal:
                    laid_out = replace(laid_out, notes=[REHEARSAL, *laid_out.notes])
                    heading = f"REHEARSAL. {heading}"
                self._write_text(f"{stem}{suffix}.md", formats.markdown(laid_out, heading) + "\n")
                self._write_text(f"{stem}{suffix}.tex", formats.latex(laid_out, heading, name + suffix) + "\n")
        self._write_csv(f"{stem}.csv", *layout.tidy())

    def _titles(self, table: TableChoice, cells: Sequence[Cell]) -> dict[str, str]:
        """Name the columns. By default they are the scores that lead the cells' reports."""
        if isinstance(table.scores, dict):
            return table.scores
        known = {name: s["title"] for cell in cells for name, s in self._scored[cell].results["overall"].items()}
        leading = (name for cell in cells for name in (cell.step.record or {})["leading"])
        return {name: known.get(name, name) for name in table.scores or leading}

    def _comparison(self, table: TableChoice, data: str, scores: list[str]) -> dict[str, Any]:
        from fmri_decode.evaluation.tables.comparison import compare
        from fmri_decode.evaluation.tables.published import is_of, published_rows

        names = [
            name for name in table.methods or self._experiment.methods if name in self._experiment.methods_on(data)
        ]
        methods = {self._title(name): self._seeds(data, name) for name in names}
        against = dict.fromkeys(names, table.against) if isinstance(table.against, str) else table.against or {}
        comparison = compare(methods, scores, {self._title(a): self._title(b) for a, b in against.items()})
        results = [one.results for seeds in methods.values() for one in seeds.values()]
        if published := [name for name in table.published if results and all(is_of(name, own) for own in results)]:
            comparison["papers"] = published_rows(published[0], results, scores)
        elif table.published:
            note = "Published rows are left out where they are of another test set."
            comparison["papers"] = {"source": None, "rows": {}, "notes": [note]}
        return comparison

    def _figures(self) -> Mapping[str, FigureChoice]:
        if self._experiment.figures is not None:
            return self._experiment.figures
        kinds: list[Any] = ["examples", "curves"]
        return {
            f"{kind}-{data}": FigureChoice(kind=kind, data=data) for data in self._experiment.data for kind in kinds
        }

    def _write_figure(self, name: str, figure: FigureChoice) -> None:
        from fmri_decode.evaluation.figures import curves, examples, saving
        from fmri_decode.store import Store

        data = figure.data or next(iter(self._experiment.data))
        chosen = {
            m: [c for c in self._done if (c.data, c.method) == (data, m)]
            for m in figure.methods or self._experiment.methods
        }
        if not (rows := {self._title(method): cells for method, cells in chosen.items() if cells}):
            return
        scorings = {title: [cell.scoring for cell in cells if cell.scoring] for title, cells in rows.items()}
        if figure.kind == "curves":
            logs = {title: [[fit.folder for fit in seed.needs] for seed in seeds] for title, seeds in scorings.items()}
            drawn = curves.draw(logs, figure.scores)
            if not drawn and self._experiment.figures is not None:
                raise UserError("no fit has logged these scores at two steps or more, or `fits` has been deleted.")
        else:
            first = next(iter(scorings.values()))[0]
            folders = {title: seeds[0].folder for title, seeds in scorings.items()}
            drawn = examples.draw(
                folders, Store(first.store, first.captions), figure.items, figure.subject, figure.seconds
            )
            drawn.caption += (
                f" The models are those of seed {', '.join(sorted({str(c[0].seed) for c in rows.values()}))}."
            )
        if drawn:
            is_simulated = any(self._scored[cells[0]].results["simulated"] for cells in rows.values())
            data_mark = "SIMULATED data." if is_simulated else ""
            mark = REHEARSAL if self._plan.is_rehearsal else data_mark
            paths = saving.save(drawn, self._plan.out / "figures" / safe_name(name), mark)
            self.files += [path.relative_to(self._plan.out).as_posix() for path in paths]

    def _seeds(self, data: str, method: str) -> dict[int, Any]:
        return {
            cell.seed: scored for cell, scored in self._scored.items() if (cell.data, cell.method) == (data, method)
        }

    def _title(self, method: str) -> str:
        return self._experiment.methods[method].title or method

    def _write_csv(self, name: str, header: list[str], rows: Any) -> None:
        from fmri_decode.evaluation.tables.formats import as_csv

        if self._plan.is_rehearsal:
            header = [*header, "note"]
            rows = ([*row, "REHEARSAL"] for row in rows)
        self._write_text(name, as_csv(header, rows))

    def _write_text(self, name: str, text: str) -> None:
        with atomic(self._plan.out / name) as scratch:
            scratch.write_text(text, encoding="utf-8")
        self.files.append(name)
