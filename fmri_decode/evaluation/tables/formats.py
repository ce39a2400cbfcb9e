"""Write tables as Markdown, LaTeX or CSV. In each, users' names stay plain text."""

import csv
import io
import re
import textwrap
import unicodedata
from collections.abc import Iterable, Sequence

from fmri_decode.evaluation.tables.layout import Best, Table
from fmri_decode.io.text import escape_markdown

HEADER_WIDTH = 12
MAX_LETTERS = 75
LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
    "†": r"$^\dagger$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
}
GREEK = {letter: unicodedata.name(letter).split()[-1].lower() for letter in "αβγδεζηθικμνξπρστυφχψω"} | {"λ": "lambda"}
LATEX |= {letter: f"$\\{name}$" for letter, name in GREEK.items()}


def markdown(table: Table, title: str = "") -> str:
    """Write a table, with its ``title`` above it and its notes below."""

    def line(cells: Sequence[str]) -> str:
        texts = (f"**{escape_markdown(cell)}**" if isinstance(cell, Best) else escape_markdown(cell) for cell in cells)
        return f"| {' | '.join(texts)} |"

    rows = [table.header, ["---"] * len(table.header), *(row for group in table.groups for row in group)]
    parts = [escape_markdown(title), "\n".join(map(line, rows)), escape_markdown(" ".join(table.notes))]
    return "\n\n".join(filter(None, parts))


def latex(table: Table, title: str = "", label: str = "") -> str:
    """Write a table as a float. It needs the package booktabs."""

    def line(first: str, *others: str) -> str:
        # The braces keep a name that starts with a bracket or a star from being read as part of the line break.
        return " & ".join([f"{{{first}}}", *others]) + r" \\"

    def cell(text: str) -> str:
        return rf"\textbf{{{_escaped(text)}}}" if isinstance(text, Best) else _escaped(text)

    def heading(text: str) -> str:
        if (
            len(
                lines := textwrap.wrap(text.replace(" ↑", "↑").replace(" ↓", "↓"), HEADER_WIDTH, break_long_words=False)
            )
            == 1
        ):
            return _escaped(text)
        return r"\shortstack[r]{" + r"\\".join(f"{{{_escaped(part)}}}" for part in lines) + "}"

    columns = "l" * table.n_labels + "r" * (len(table.header) - table.n_labels)
    n_letters = max(sum(max(len(text), HEADER_WIDTH // 2) for text in row) for group in table.groups for row in group)
    size = "footnotesize" if n_letters <= MAX_LETTERS else "tiny"
    caption_lines = []
    if title:
        caption_lines.append(rf"\caption{{{_escaped(title)}}}")
        if label:
            caption_lines.append(rf"\label{{tab:{re.sub(r'[^A-Za-z0-9]+', '-', label)}}}")
    return "\n".join(
        [
            r"\begin{table}",
            rf"\centering\{size}\setlength{{\tabcolsep}}{{3pt}}",
            *caption_lines,
            rf"\begin{{tabular}}{{{columns}}}",
            r"\toprule",
            line(*map(heading, table.header)),
            *(text for group in table.groups for text in (r"\midrule", *(line(*map(cell, row)) for row in group))),
            r"\bottomrule",
            r"\end{tabular}",
            rf"\par\smallskip\raggedright {_escaped(' '.join(table.notes))}",
            r"\end{table}",
        ]
    )


def as_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Write rows as CSV. Text that a spreadsheet would take for a formula gets an apostrophe in front."""

    def cell(value: object) -> object:
        return f"'{value}" if isinstance(value, str) and re.match(r"\s*[=+\-@]", value) else value

    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(list(map(cell, row)) for row in [header, *rows])
    return text.getvalue()


def _escaped(text: str) -> str:
    return "".join(LATEX.get(character, character) for character in " ".join(text.split()))
