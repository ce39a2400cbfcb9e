"""Read other people's outputs: JSON files of captions, and folders of pictures or videos."""

from collections.abc import Collection, Mapping
from pathlib import Path

from fmri_decode.errors import UserError, some_of
from fmri_decode.io.table import MAX_CAPTION_CHARACTERS, read_json

PICTURE_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp"}


def paired(
    predicted_items: Mapping[str, object], true_items: Mapping[str, object], predicted: Path, true: Path
) -> list[str]:
    """List the items' names, after checking that both sides have the same ones.

    Leaving the hard items out would raise the scores.
    """
    not_predicted = true_items.keys() - predicted_items.keys()
    without_truth = predicted_items.keys() - true_items.keys()
    for lacking, missing in ((predicted, not_predicted), (true, without_truth)):
        if missing:
            raise UserError(f"{lacking} lacks {some_of(sorted(missing))}. Both sides must have the same items.")
    if not true_items:
        raise UserError(f"{true} has nothing to score. Check the path.")
    return sorted(true_items)


def read_captions(path: Path) -> dict[str, list[str]]:
    """Read a JSON file of one or more captions for each id, and drop those that are empty."""
    remedy = 'Write it as {"id": "caption", ...}.'
    texts = {}
    for name, captions in read_json(path, remedy).items():
        if not isinstance(captions, list):
            captions = [] if captions is None else [captions]
        if not all(isinstance(text, str) and len(text) <= MAX_CAPTION_CHARACTERS for text in captions):
            raise UserError(f"{path}: {name!r} is not text of at most {MAX_CAPTION_CHARACTERS} characters. {remedy}")
        texts[name] = [text.strip() for text in captions if text.strip()]
    return texts


def list_files(folder: Path, suffixes: Collection[str]) -> dict[str, Path]:
    """Find a folder's files that have one of the ``suffixes``, by their names without it."""
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder. Give one that holds the files.")
    files: dict[str, Path] = {}
    for path in sorted(folder.iterdir()):
        is_wanted = path.suffix.lower() in suffixes and not path.name.startswith(".")
        if is_wanted and files.setdefault(path.stem, path) != path:
            raise UserError(f"{folder} has both {files[path.stem].name} and {path.name}. Remove one.")
    return files
