"""Read the captions or pictures among which a user asks to identify a shot."""

import json
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Literal

from PIL import Image

from fmri_decode.errors import UserError, located
from fmri_decode.io.media import read_picture
from fmri_decode.io.table import MAX_CAPTION_CHARACTERS, has_columns, read_table, read_text

Candidate = tuple[str, ...] | Path | Image.Image
"""This is one or more captions of a stimulus, a picture's file, or a picture."""

MAX_CANDIDATES = 100_000
MAX_CAPTIONS_EACH = 100
PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp")
FORMS = "a JSON list, a .txt with one on each line, a table with a `caption` or `image` column, or a folder of pictures"


def read_candidates(path: Path) -> list[Candidate]:
    """Read candidates in their given order, or a folder's pictures by name. Paths are relative to the file."""
    entries: Sequence[object]
    if path.is_dir():
        entries = sorted(file for file in path.iterdir() if _is_picture(file.name) and not file.name.startswith("."))
    elif path.suffix.lower() == ".json":
        entries = _from_json(path)
    elif path.suffix.lower() == ".txt":
        entries = [line for line in read_text(path).splitlines() if line.strip()]
    else:
        entries = _from_table(path)
    with located(path):
        return as_candidates(entries, path.parent)


def as_candidates(entries: Sequence[object], folder: Path = Path()) -> list[Candidate]:
    """Check that all are captions or all are pictures. Text that ends like a picture's name is a file in ``folder``."""
    if (
        isinstance(entries, str | Mapping)
        or not isinstance(entries, Collection)
        or not 0 < len(entries) <= MAX_CANDIDATES
    ):
        raise UserError(f"give a list of 1 to {MAX_CANDIDATES:,} candidates.")
    candidates: list[Candidate] = []
    for number, entry in enumerate(entries, 1):
        if isinstance(entry, str) and _is_picture(entry):
            entry = folder / entry.strip().replace("\\", "/")
        texts = entry if isinstance(entry, list | tuple) else [entry]
        if 0 < len(texts) <= MAX_CAPTIONS_EACH and all(map(_is_caption, texts)):
            candidates.append(tuple(" ".join(str(text).split()) for text in texts))
        elif isinstance(entry, Image.Image) or (isinstance(entry, Path) and entry.is_file()):
            candidates.append(entry)
        elif isinstance(entry, Path):
            raise UserError(f"candidate {number}, {entry}, does not exist. Check the path.")
        else:
            raise UserError(
                f"candidate {number} is no picture, no caption of 1 to {MAX_CAPTION_CHARACTERS} characters, and no "
                f"list of 1 to {MAX_CAPTIONS_EACH} such captions."
            )
    if len({isinstance(candidate, tuple) for candidate in candidates}) > 1:
        raise UserError("the candidates mix captions and pictures, whose scores do not compare. Give one kind.")
    return candidates


def modality_of(candidates: Sequence[Candidate]) -> Literal["text", "image"]:
    """Say whether the candidates, which are all of one kind, are captions or pictures."""
    return "text" if isinstance(candidates[0], tuple) else "image"


def content_of(candidate: str | Path | Image.Image) -> str | Image.Image:
    """Give a caption or picture as an embedder takes it: a text or an RGB picture."""
    if isinstance(candidate, Path):
        return read_picture(candidate)
    return candidate if isinstance(candidate, str) else candidate.convert("RGB")


def _is_caption(text: object) -> bool:
    return isinstance(text, str) and 0 < len(text.strip()) <= MAX_CAPTION_CHARACTERS and not _is_picture(text)


def _is_picture(name: str) -> bool:
    return name.strip().lower().endswith(PICTURE_SUFFIXES)


def _from_json(path: Path) -> list[object]:
    try:
        entries = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise UserError(f"{path} is not JSON ({error}). Give {FORMS}.") from error
    if not isinstance(entries, list | dict):
        raise UserError(f"{path} holds no list. Give {FORMS}.")
    return list(entries.values() if isinstance(entries, dict) else entries)


def _from_table(path: Path) -> list[object]:
    columns = [column for column in ("caption", "image") if has_columns(path, [column])]
    if len(columns) != 1:
        raise UserError(f"{path} must have either a `caption` or an `image` column. Give {FORMS}.")
    rows = read_table(path, columns, [])
    return [row["caption"] or row.path("image") for row in rows]
