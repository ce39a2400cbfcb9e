"""This module reads manifests, events and other files that users write, in the forms that people save them."""

import csv
import difflib
import io
import json
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fmri_decode.errors import UserError, first_line
from fmri_decode.io.datalad import require_content

MAX_BYTES = 256 << 20
MAX_CAPTION_CHARACTERS = 2000
MAX_TITLE_LINES = 50
DELIMITERS = "\t,;|"
MISSING = {"", "n/a", "#n/a"}


@dataclass(frozen=True)
class Row:
    """A row is one line of a table.

    ``cells`` has the known columns and ``ignored`` the others. A missing value is an empty string.
    """

    file: Path
    line: int
    cells: dict[str, str]
    ignored: dict[str, str]

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}" if self.is_from_table else str(self.file)

    @property
    def is_from_table(self) -> bool:
        """Say whether the row was read from a table.

        A row that stands for a run found in a BIDS folder has line 0, and that run as its file.
        """
        return self.line > 0

    def __getitem__(self, column: str) -> str:
        return self.cells.get(column, "")

    @property
    def all_cells(self) -> dict[str, str]:
        """Return the cells of the known and the ignored columns together."""
        return self.cells | self.ignored

    def number(self, column: str) -> float:
        """Read a cell as a finite number, with a decimal point or an unambiguous decimal comma."""
        text = self[column]
        if re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", text):
            raise UserError(
                f"{column} {text!r} could have a decimal comma or a thousands separator. "
                "Write it with a decimal point and no separator."
            )
        try:
            value = float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise UserError(f"{column} is {text!r}, which is not a number. Write one like 2.5, with no unit.")
        return value

    def caption(self, column: str) -> str:
        """Read a cell as a caption on one line, and refuse one that is too long."""
        if len(self[column]) > MAX_CAPTION_CHARACTERS:
            raise UserError(f"the {column} is longer than {MAX_CAPTION_CHARACTERS} characters. Shorten it.")
        return " ".join(self[column].split())

    def path(self, column: str, also_in: Iterable[Path] = ()) -> Path:
        """Find the existing file that a cell names, relative to the table or else to one of ``also_in``."""
        name = Path(self[column].replace("\\", "/")).expanduser()
        for folder in (self.file.parent, *also_in):
            require_content([folder / name])
            if (folder / name).is_file():
                return folder / name
        raise UserError(
            f"the {column} file {self.file.parent / name} does not exist. Paths are relative to {self.file.name}."
        )


def read_table(
    path: Path, required: Sequence[str], optional: Sequence[str], allow_empty: bool = False, allow_alike: bool = False
) -> list[Row]:
    """Read the rows under the first line that names all ``required`` columns, and skip the empty ones.

    The required cells must be filled, unless ``allow_empty`` is set. A column that is spelt like an absent one is
    refused, unless ``allow_alike`` is.
    """
    lines = io.StringIO(read_text(path), newline=None).readlines()
    start, delimiter, header = _find_header(path, lines, required)
    _check_header(path, header, [*required, *optional], allow_alike)
    known = {column: header.index(column) for column in (*required, *optional) if column in header}
    ignored = {name: index for index, name in enumerate(header) if name and name not in known}
    width = max(index for index, name in enumerate(header) if name) + 1
    body = (_with_literal_quotes(line, delimiter) for line in lines[start + 1 :])
    reader = csv.reader(body, delimiter=delimiter, skipinitialspace=True, strict=True)
    rows = []
    line = start + 2
    try:
        for raw in reader:
            cells = ["" if cell.strip().lower() in MISSING else cell.strip() for cell in raw]
            cells += [""] * (width - len(cells))
            known_cells = {name: cells[index] for name, index in known.items()}
            ignored_cells = {name: cells[index] for name, index in ignored.items()}
            row = Row(path, line, known_cells, ignored_cells)
            line = start + 2 + reader.line_num
            if not any(cells) or [column_name(cell) for cell in raw] == header:
                continue
            later_lines = (part for cell in raw for part in cell.split("\n")[1:])
            if any(part.count(delimiter) >= max(1, width - 1) for part in later_lines):
                raise UserError(
                    f"{row}: a quotation mark opens a cell that swallows the next lines. Remove the mark, or put "
                    "the whole cell in quotation marks and double those inside it."
                )
            if any(cells[width:]):
                raise UserError(f"{row}: more cells than the header has. Quote text that holds {delimiter!r}.")
            if not allow_empty and (empty := [column for column in required if not row[column]]):
                raise UserError(f"{row}: no value for {', '.join(empty)}. Fill it in, or delete the line.")
            rows.append(row)
    except csv.Error as error:
        raise UserError(
            f"{path}, line {line}: a quotation mark is not closed at the end of its cell ({error}). "
            "Put the whole cell in quotation marks and double those inside it."
        ) from error
    return rows


def has_columns(path: Path, columns: Sequence[str]) -> bool:
    """Say whether a table has a header that names all the ``columns``."""
    lines = io.StringIO(read_text(path), newline=None).readlines()
    try:
        _find_header(path, lines, columns)
    except UserError:
        return False
    return True


def find_columns(path: Path, choose: Callable[[list[str]], list[str]]) -> list[str]:
    """Return the columns that ``choose`` takes from the first line in which it finds any, or else none."""
    lines = io.StringIO(read_text(path), newline=None).readlines()
    return next(filter(None, (choose(header) for _, _, header in _possible_headers(lines))), [])


def read_json(path: Path, remedy: str, allow_list: bool = False) -> Any:
    """Read a JSON object, or with ``allow_list`` a list too, in which no key is repeated."""

    def once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(content := dict(pairs)) < len(pairs):
            raise ValueError(f"the id {Counter(name for name, _ in pairs).most_common(1)[0][0]!r} is given twice")
        return content

    require_content([path])
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES >> 20} MB")
        content = json.loads(path.read_bytes(), object_pairs_hook=once_each)
        if not isinstance(content, (dict, list) if allow_list else dict):
            raise ValueError("it is no JSON object")
    except (OSError, ValueError, RecursionError) as error:
        raise UserError(f"{path} cannot be read ({first_line(error)}). {remedy}") from error
    return content


def read_text(path: Path) -> str:
    """Read a UTF-8 file that a user wrote."""
    require_content([path])
    if path.is_dir():
        raise UserError(f"{path} is a folder, where a table is needed. For a BIDS study, use `prepare bids`.")
    if not path.is_file():
        raise UserError(f"{path}: no such file. Check the path.")
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is larger than the {MAX_BYTES >> 20} MB that a table may be. Check the path.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as TSV or CSV in UTF-8.") from error


def column_name(cell: str) -> str:
    """Spell a column's name as `Row` does, whatever its letter case and spaces."""
    return re.sub(r"[\s-]+", "_", cell.strip().lower())


def _with_literal_quotes(line: str, delimiter: str) -> str:
    """Quote each cell that begins with a quoted word and goes on after it, which no writer of CSV would produce."""
    if '"' not in line:
        return line
    separator = re.escape(delimiter)
    half_quoted = rf'(?:^|(?<={separator})) *"[^"{separator}\n]+"(?!") *[^\s{separator}][^{separator}\n]*'
    quoted = rf'(?:^|(?<={separator})) *"(?:[^"]|"")*"(?={separator}|$)'
    return re.sub(rf"({quoted})|{half_quoted}", lambda m: m[1] or '"{}"'.format(m[0].replace('"', '""')), line)


def _is_misspelling_of(name: str, column: str) -> bool:
    """Say whether a name is the column's with a letter added, lost, changed or moved, or with `_file` or its like."""
    extra, lacking = Counter(name) - Counter(column), Counter(column) - Counter(name)
    is_typo = max(extra.total(), lacking.total()) <= 1 and difflib.SequenceMatcher(None, name, column).ratio() >= 0.8
    return is_typo or bool(re.fullmatch(rf"{re.escape(column)}_?(file|path|name|id)+s?", name))


def _possible_headers(lines: list[str]) -> Iterator[tuple[int, str, list[str]]]:
    """Split each of the first lines at each delimiter. Yield its number, the delimiter and the columns' names."""
    for number, line in enumerate(lines[: MAX_TITLE_LINES + 1]):
        for delimiter in DELIMITERS:
            cells = next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True), [])
            yield number, delimiter, [column_name(cell) for cell in cells]


def _find_header(path: Path, lines: list[str], required: Sequence[str]) -> tuple[int, str, list[str]]:
    fewest_missing = list(required)
    for number, delimiter, header in _possible_headers(lines):
        if not (missing := [column for column in required if column not in header]):
            return number, delimiter, header
        fewest_missing = min(fewest_missing, missing, key=len)
    raise UserError(
        f"{path} has no column {', '.join(fewest_missing)}. It needs a header line with "
        f"{', '.join(required)}, separated by tabs, commas or semicolons."
    )


def _check_header(path: Path, header: list[str], known: list[str], allow_alike: bool) -> None:
    absent = [column for column in known if column not in header and not allow_alike]
    for name in header:
        if name in known and header.count(name) > 1:
            raise UserError(f"{path} has two columns named {name}. Delete or rename one.")
        # Other columns are ignored, so a misspelt `split` or `mask` would otherwise change the result.
        resembled = [column for column in absent if _is_misspelling_of(name, column)]
        if name not in known and resembled:
            raise UserError(
                f"{path} has a column {name!r} but none named {resembled[0]!r}. Rename it to {resembled[0]!r} "
                "if that is meant, or else to something less alike."
            )
