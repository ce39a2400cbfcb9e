"""Find the pictures of a study: in three folders of pictures, or in two folders of predictions and their store."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

from fmri_decode.errors import UserError, located
from fmri_decode.evaluation.loose_files import PICTURE_SUFFIXES, list_files, paired
from fmri_decode.evaluation.pair import Picture, pictured
from fmri_decode.io.media import CLIP_SUFFIXES, read_picture
from fmri_decode.predictions import FILE_NAME, read_predictions
from fmri_decode.store import Store

ONLY_PICTURES = "A study compares still pictures: give pictures, or the predictions of picture trials."


class Comparison(NamedTuple):
    """A comparison is a true picture and each method's reconstruction of it. Each is read when it is called."""

    true: Picture
    first: Picture
    second: Picture


def find_comparisons(first: Path, second: Path, true: Path) -> dict[str, Comparison]:
    """Pair two methods' pictures with the true ones, by name. ``true`` is a store or a folder of pictures."""
    _check_paths(first, second, true)
    if true.is_dir():
        return _from_pictures(first, second, true)
    return _from_predictions(first, second, true)


def _check_paths(first: Path, second: Path, true: Path) -> None:
    """Refuse a path that is missing or given twice, before anything is read and blamed in its place."""
    for folder in (first, second):
        if not folder.is_dir():
            cause = " is not a folder" if folder.exists() else ": no such folder"
            raise UserError(f"{folder}{cause}. Give what `decode-cli predict --out` wrote, or a folder of pictures.")
    if not true.exists():
        raise UserError(f"--true {true}: no such file or folder. Give the store, or the folder of true pictures.")
    if first.samefile(second):
        raise UserError(f"{first} and {second} are the same folder. Give the folders of two different methods.")
    if true.samefile(first) or true.samefile(second):
        raise UserError(f"--true {true} is also given as a method. Give the store, or the folder of true pictures.")


def _from_pictures(first: Path, second: Path, true: Path) -> dict[str, Comparison]:
    """Pair the files of three folders by their names."""
    true_files = list_files(true, PICTURE_SUFFIXES)
    if not true_files:
        raise UserError(f"--true {_without_pictures(true)}")
    method_files = []
    for folder in (first, second):
        files = list_files(folder, PICTURE_SUFFIXES)
        if (folder / FILE_NAME).exists() and files.keys().isdisjoint(true_files):
            raise UserError(f"{folder} holds predictions, but --true {true} is a folder. Give the store as --true.")
        if not files:
            raise UserError(_without_pictures(folder))
        paired(files, true_files, folder, true)
        method_files.append(files)
    return {
        name: Comparison(*(partial(read_picture, files[name]) for files in (true_files, *method_files)))
        for name in sorted(true_files)
    }


def _from_predictions(first: Path, second: Path, true: Path) -> dict[str, Comparison]:
    """Pair the test trials of two folders of predictions by subject and stimulus."""
    with located("--true"):
        store = Store(true)
    first_pictures, true_pictures = _reconstructions(first, store)
    second_pictures, _ = _reconstructions(second, store)
    return {
        name: Comparison(true_pictures[name], first_pictures[name], second_pictures[name])
        for name in paired(first_pictures, second_pictures, first, second)
    }


def _reconstructions(folder: Path, store: Store) -> tuple[dict[str, Picture], dict[str, Picture]]:
    """Give the pictures in a folder of predictions, and the true ones, each by name."""
    # Matching imports torch, which a study of plain folders can do without.
    from fmri_decode.evaluation.pairing import match

    if not (folder / FILE_NAME).exists():
        if not list_files(folder, PICTURE_SUFFIXES):
            raise UserError(_without_pictures(folder))
        raise UserError(
            f"{folder} holds pictures but no {FILE_NAME}, so they cannot be matched with a store. "
            "Give what `decode-cli predict --out` wrote, or give --true a folder of pictures with the same names."
        )
    predictions = read_predictions(folder)
    if any(prediction.run is not None for prediction in predictions):
        raise UserError(f"{folder} holds the predictions of runs, which are videos. {ONLY_PICTURES}")
    with located(folder):
        matches, _ = match(predictions, folder, store, "trials")
    cases = pictured([matched.pair for matched in matches])
    if not cases or not all(matched.media for matched in matches):
        raise UserError(
            f"{folder / FILE_NAME} lacks drawn or generated pictures of the test trials. Use another renderer."
        )
    return {shown.owner: picture for shown, picture, _ in cases}, {shown.owner: truth for shown, _, truth in cases}


def _without_pictures(folder: Path) -> str:
    """Say what a folder holds in place of pictures."""
    if any(path.suffix.lower() in CLIP_SUFFIXES for path in folder.iterdir()):
        return f"{folder} holds videos. {ONLY_PICTURES}"
    return f"{folder} holds no pictures ({', '.join(sorted(PICTURE_SUFFIXES))}). Check the path."
