"""This module reads the file of `--captions`: JSON or a table, from a stimulus's name to one or more captions."""

import ast
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fmri_decode.errors import UserError, located
from fmri_decode.io.table import MAX_CAPTION_CHARACTERS, find_columns, read_json, read_table, read_text

MAX_CAPTIONS = 100
NAME_COLUMNS = (
    *("stimulus", "stim_file", "image", "file", "file_name", "filename"),
    *("stimulus_name", "image_name", "name", "stimulus_id", "image_id", "id"),
)
"""The first of these that a table has names its stimuli."""
CAPTION_WORDS = ("caption", "description", "sentence", "text")
"""The first of these that a table has, bare or numbered, holds its captions."""
JSON_REMEDY = 'Write it as {"name": ["caption", ...], ...}, with each name once.'

Entry = tuple[str, list[str]]
"""An entry pairs a stimulus's name with some of its captions."""


@dataclass(frozen=True)
class CaptionFile:
    """This holds each name's distinct ``captions`` in the file's order. A name that has none is left out."""

    path: Path
    captions: dict[str, tuple[str, ...]]
    ignored_columns: Sequence[str] = ()


def read_caption_file(path: Path) -> CaptionFile:
    """Read a JSON object, COCO's annotations, a JSON list of records, or a long or wide table."""
    if read_text(path).lstrip().startswith("{") or path.suffix.lower() == ".json":
        content = read_json(path, JSON_REMEDY, allow_list=True)
        with located(path):
            entries = list(_json_entries(content))
        ignored: list[str] = []
    else:
        entries, ignored = _table_entries(path)
    by_name: dict[str, dict[str, None]] = defaultdict(dict)
    for name, captions in entries:
        by_name[name.strip()] |= dict.fromkeys(captions)
        if len(by_name[name.strip()]) > MAX_CAPTIONS:
            raise UserError(f"{path}: {name!r} has more than {MAX_CAPTIONS} captions. Keep at most that many.")
    if not any(by_name.values()):
        raise UserError(f"{path} holds no caption. Check the path, or leave out --captions.")
    return CaptionFile(path, {name: tuple(captions) for name, captions in by_name.items() if captions}, ignored)


def _table_entries(path: Path) -> tuple[list[Entry], list[str]]:
    """Return an entry for each row, and the columns that were not read."""
    if not (columns := find_columns(path, _name_and_captions)):
        raise UserError(
            f"{path} needs a header line with a column stimulus and a column caption (or caption_1, caption_2...), "
            "separated by tabs, commas or semicolons. A JSON file's name must end in .json."
        )
    name_column, *caption_columns = columns
    entries, rows = [], read_table(path, [name_column], caption_columns)
    for row in rows:
        with located(row):
            texts = [text for column in caption_columns for text in _cell_texts(row[column])]
            entries.append((row[name_column], _captions(row[name_column], texts)))
    return entries, list(rows[0].ignored) if rows else []


def _name_and_captions(header: Sequence[str]) -> list[str]:
    """Choose the column of names and then those of captions by their numbers, or none if either kind is missing."""
    name = next((column for column in NAME_COLUMNS if column in header), None)
    for word in CAPTION_WORDS:
        if name and (captions := [column for column in header if re.fullmatch(rf"{word}s?[\W_]*\d*", column)]):
            # Beside other columns, `id` may well number the rows, and would match the wrong stimuli.
            if name == "id" and set(filter(None, header)) - {name, *captions}:
                return []
            return [name, *sorted(captions, key=lambda column: int("0" + re.sub(r"\D", "", column)))]
    return []


def _cell_texts(cell: str) -> list[Any]:
    """Give the cell as one caption, unless it is a list as `json.dumps` or pandas writes one."""
    if not re.match(r"""\[\s*["'\]]""", cell):
        return [cell]
    for parse in (json.loads, ast.literal_eval):
        try:
            texts = parse(cell)
        except (ValueError, SyntaxError, TypeError, RecursionError):
            continue
        # Python reads NumPy's ['a' 'b'] as one string.
        if isinstance(texts, list) and not (len(texts) == 1 and re.search(r"""["']\s+["']""", cell)):
            return texts
    raise UserError('the cell begins like a list but is none. Write it as ["caption", "caption"], or a row for each.')


def _json_entries(content: dict[str, Any] | list[Any]) -> Iterator[Entry]:
    if isinstance(content, list):
        yield from map(_record_entry, content)
    elif _are_records(content.get("annotations")):
        yield from _coco_entries(content)
    else:
        yield from ((name, _captions(name, texts)) for name, texts in content.items())


def _coco_entries(content: dict[str, Any]) -> Iterator[Entry]:
    """List each of COCO's captions under its picture's id, and again under its file's name."""
    images = content["images"] if _are_records(content.get("images")) else []
    file_names = {str(image.get("id")): image.get("file_name") for image in images}
    for name, captions in map(_record_entry, content["annotations"]):
        yield name, captions
        if isinstance(file_name := file_names.get(name), str):
            yield file_name, captions


def _are_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict) for item in value)


def _record_entry(record: Any) -> Entry:
    """Read an object whose keys are as a table's columns."""
    fields = {key.strip().lower(): value for key, value in record.items()} if isinstance(record, dict) else {}
    columns = _name_and_captions(list(fields))
    if not columns or type(fields[columns[0]]) not in (str, int):
        raise UserError(f"the entry {json.dumps(record)[:80]} has no stimulus and caption. {JSON_REMEDY}")
    name = str(fields[columns[0]])
    return name, [caption for column in columns[1:] for caption in _captions(name, fields[column])]


def _captions(name: str, value: Any) -> list[str]:
    """Check a text or a list of texts, and give those that are not empty, each on one line."""
    texts = [text for text in (value if isinstance(value, list) else [value]) if text is not None]
    for text in texts:
        if not isinstance(text, str):
            raise UserError(f"{name!r} has {str(text)[:80]} for a caption, which is no text. Give a text or a list.")
        if len(text) > MAX_CAPTION_CHARACTERS:
            raise UserError(f"{name!r} has a caption longer than {MAX_CAPTION_CHARACTERS} characters. Shorten it.")
        if re.search("[\ud800-\udfff]", text):
            raise UserError(f"{name!r} has a caption with half of a Unicode character, {text[:80]!a}. Delete that.")
    # Arrays of fixed-width strings are padded with NULs.
    return [" ".join(words) for text in texts if (words := text.replace("\0", " ").split())]
