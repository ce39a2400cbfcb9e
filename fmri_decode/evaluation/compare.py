"""Put evaluated folders side by side and test each against the first, for `decode-cli compare`."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fmri_decode.errors import UserError
from fmri_decode.evaluation import statistics
from fmri_decode.evaluation.published import published_rows
from fmri_decode.io.text import escape_markdown
from fmri_decode.predictions import UNITS_FILE, no_current_scores, read_scores

Table = list[list[str]]
LATEX_WORDS = {"\\": "textbackslash", "~": "textasciitilde", "^": "textasciicircum"} | {
    "<": "textless",
    ">": "textgreater",
    "|": "textbar",
}


def compare(folders: Sequence[Path], names: Sequence[str] | None, papers: str | None) -> dict[str, Any]:
    """Collect the scores that all ``folders`` have under one protocol, with paired tests, as JSON values."""
    resolved = [folder.resolve() for folder in folders]
    root = os.path.commonpath([folder.parent for folder in resolved])
    names = names or [folder.relative_to(root).as_posix() for folder in resolved]
    if not len(set(names)) == len(names) == len(folders):
        raise UserError("each folder must be given once and, with --names, have one name of its own.")
    results, units = zip(*map(_read, folders), strict=True)
    for folder, result in zip(folders, results, strict=True):
        if result["truths_digest"] != results[0]["truths_digest"]:
            raise UserError(
                f"{folder} was not scored on the same subjects, test items and true captions as {folders[0]}. "
                "Evaluate predictions of the same items against the same store."
            )
    labels = [n + f" ({r['control']} control)" * bool(r["control"]) for n, r in zip(names, results, strict=True)]
    scores: dict[str, Any] = {}
    left_out = []
    for name in dict.fromkeys(name for result in results for name in result["overall"]):
        by_folder = [result["overall"].get(name) for result in results]
        bases = [
            score and [score["protocol"], score["model"], folder_units[name]["keys"], folder_units[name]["owners"]]
            for score, folder_units in zip(by_folder, units, strict=True)
        ]
        if any(basis != bases[0] for basis in bases):
            left_out.append(name)
            continue
        scores[name] = {label: dict(score) for label, score in zip(labels, by_folder, strict=True)}
        for label, folder_units in zip(labels[1:], units[1:], strict=True):
            tested = folder_units[name]
            sums, first_sums = np.array(tested["sums"]), np.array(units[0][name]["sums"])
            interval, p = statistics.paired_test(sums, first_sums, tested["formula"], tested.get("is_rate", False))
            difference = scores[name][label]["value"] - by_folder[0]["value"]
            scores[name][label] |= {"difference": difference, "difference_interval": interval, "p": p}
    if not scores:
        raise UserError("the folders share no score under one protocol and model. Evaluate them with the same options.")
    tests = [row[label] for row in scores.values() for label in labels[1:]]
    for test, corrected in zip(tests, statistics.holm([test["p"] for test in tests]), strict=True):
        test["p_holm"] = corrected
    published = papers and published_rows(papers, results, list(scores))
    simulated = results[0]["simulated"]
    return {"methods": labels, "scores": scores, "left_out": left_out, "papers": published, "simulated": simulated}


def as_text(comparison: dict[str, Any], style: str) -> str:
    """Format a comparison as tables with their notes, in the ``style`` `markdown` or `latex`."""
    table, escape = (_latex, _escape_latex) if style == "latex" else (_markdown, escape_markdown)
    tables, notes = _tables(comparison)
    escaped_tables = [[list(map(escape, row)) for row in rows] for rows in tables]
    return "\n\n".join([*map(table, escaped_tables), *map(escape, notes)])


def _read(folder: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """Read a folder's scores and their sums by unit, which must be of its present predictions."""
    results = read_scores(folder)
    try:
        return results, json.loads((folder / UNITS_FILE).read_bytes())
    except (OSError, ValueError) as error:
        raise no_current_scores(folder, error) from error


def _tables(comparison: dict[str, Any]) -> tuple[list[Table], list[str]]:
    methods, scores, papers = (comparison[key] for key in ("methods", "scores", "papers"))
    header = [name + " (lower is better)" * row[methods[0]]["lower_is_better"] for name, row in scores.items()]
    main = [["Method", *header]]
    main += [
        [label, *(_shown(row[label]["value"], row[label]["interval"]) for row in scores.values())] for label in methods
    ]
    main.append([f"Floor of {methods[0]}", *(_shown(row[methods[0]]["floor"]) for row in scores.values())])
    notes = ["SIMULATED data."] * comparison["simulated"] + ["Brackets hold 95% intervals over units."]
    if papers and (rows := papers["rows"]):
        main += [[f"{name} (published)", *(_shown(row.get(score)) for score in scores)] for name, row in rows.items()]
        notes.append(f"Published rows: {papers['source']}.")
    notes += papers["notes"] if papers else []
    tests = [["Score", "Method", f"Difference from {methods[0]}", "Units", "p", "p (Holm)"]]
    for name, row in scores.items():
        for method in methods[1:]:
            test = row[method]
            shown = _shown(test["difference"], test["difference_interval"])
            tests.append([name, method, shown, str(test["n_units"]), f"{test['p']:.2g}", f"{test['p_holm']:.2g}"])
    if len(methods) > 1:
        notes.append("p is from a two-sided paired permutation test over units; Holm's correction covers all rows.")
    if comparison["left_out"]:
        notes.append(f"Left out, as not all have them under one protocol: {', '.join(comparison['left_out'])}.")
    return [main, tests][: len(methods)], notes


def _shown(value: float | None, interval: list[float] | None = None) -> str:
    if value is None:
        return "-"
    digits = 2 if abs(value) >= 10 else 3
    return f"{value:z.{digits}f}" + (f" [{interval[0]:z.{digits}f}, {interval[1]:z.{digits}f}]" if interval else "")


def _markdown(table: Table) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [table[0], ["---"] * len(table[0]), *table[1:]])


def _latex(table: Table) -> str:
    # The braces keep a name that starts with a bracket or a star from being read as part of the line break.
    header, *rows = ("{" + row[0] + "} & " + " & ".join(row[1:]) + r" \\" for row in table)
    columns = "l" + "r" * (len(table[0]) - 1)
    return "\n".join(
        [rf"\begin{{tabular}}{{{columns}}}", r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}"]
    )


def _escape_latex(text: str) -> str:
    def escaped(special: re.Match[str]) -> str:
        return rf"\{LATEX_WORDS[special[0]]}{{}}" if special[0] in LATEX_WORDS else "\\" + special[0]

    return re.sub(r"[\\~^<>|&%$#_{}]", escaped, " ".join(text.split()))
