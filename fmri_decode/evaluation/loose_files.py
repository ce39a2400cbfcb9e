"""Other people's outputs: JSON files of captions, and folders of pictures or videos."""

from collections.abc import Collection, Mapping
from pathlib import Path

from fmri_decode.errors import UserError, some_of
from fmri_decode.io.table import MAX_CAPTION_CHARACTERS, read_json

PICTURE_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp"}


def paired(found: Mapping[str, object], known: Mapping[str, object], predicted: Path, true: Path) -> list[str]:
    """Every item must be on both sides: leaving the hard ones out would raise the scores."""
    for lacking, missing in ((predicted, known.keys() - found.keys()), (true, found.keys() - known.keys())):
        if missing:
            raise UserError(f"{lacking} lacks {some_of(sorted(missing))}. Both sides must have the same items.")
    if not known:
        raise UserError(f"{true} has nothing to score. Check the path.")
    return sorted(known)


def read_captions(path: Path) -> dict[str, list[str]]:
    """By id, the captions that are not empty."""
    remedy = 'Write it as {"id": "caption", ...}.'
    texts = {}
    for name, own in read_json(path, remedy).items():
        own = own if isinstance(own, list) else [] if own is None else [own]
        if not all(isinstance(text, str) and len(text) <= MAX_CAPTION_CHARACTERS for text in own):
            raise UserError(f"{path}: {name!r} is not text of at most {MAX_CAPTION_CHARACTERS} characters. {remedy}")
        texts[name] = [text.strip() for text in own if text.strip()]
    return texts


def list_files(folder: Path, suffixes: Collection[str]) -> dict[str, Path]:
    """By name without its suffix."""
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder. Give one that holds the files.")
    found: dict[str, Path] = {}
    for path in sorted(folder.iterdir()):
        is_wanted = path.suffix.lower() in suffixes and not path.name.startswith(".")
        if is_wanted and found.setdefault(path.stem, path) != path:
            raise UserError(f"{folder} has both {found[path.stem].name} and {path.name}. Remove one.")
    return found
