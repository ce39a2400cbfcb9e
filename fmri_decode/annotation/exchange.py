"""This module exchanges annotations as a Hugging Face data set, so that a lab computes them once."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import pydantic

from fmri_decode.errors import UserError, first_line
from fmri_decode.store import Stimulus
from fmri_decode.store.annotations import Annotation


def export_annotations(annotations: Sequence[Annotation], folder: Path) -> None:
    """Save a row for each picture, with a column for each caption set, as `datasets.load_from_disk` reads it."""
    import datasets

    # Of a model in a folder, only the folder's own name is shared.
    model = Path(annotations[0].model).name if Path(annotations[0].model).is_absolute() else annotations[0].model
    rows = [a.model_dump(exclude={"captions"}) | {"model": model} | a.captions for a in annotations]
    table = datasets.Dataset.from_list(rows)
    table.info.description = f"Model-labelled captions, written by {model}."
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".partial", f".{folder.name}.", folder.parent) as scratch:
        table.save_to_disk(Path(scratch, "table"))
        Path(scratch, "table").rename(folder)


def import_annotations(
    source: str, method: str, wanted: dict[tuple[int, str], Stimulus], done: dict[tuple[int, str], Annotation]
) -> list[Annotation]:
    """Read the rows of an exported folder or a hub data set that are ``wanted`` and not yet ``done``.

    A row fits a picture with the same pixels or, as for another packaging of it, the same name and given caption.
    """
    rows = _read(source, method)
    by_pixels = {row.key: row for row in rows}
    by_name = {(row.stimulus, row.given): row for row in rows if row.given}
    matched = {
        key: row.model_copy(update={"picture_key": key[0], "stimulus": stimulus.name})
        for key, stimulus in wanted.items()
        if (row := by_pixels.get(key) or by_name.get((stimulus.name, key[1])))
    }
    if not matched:
        raise UserError(f"{source} has {method} captions for none of this store's pictures. Check --import.")
    if len({(a.revision, *sorted(a.captions)) for a in (*matched.values(), *done.values())}) > 1:
        raise UserError(
            f"{source} would mix captions of different models or lengths in one store. "
            "Pass --overwrite to replace those that are there."
        )
    return [annotation for key, annotation in matched.items() if key not in done]


def _read(source: str, method: str) -> list[Annotation]:
    import datasets

    try:
        is_saved = Path(source, "state.json").is_file()
        table = datasets.load_from_disk(source) if is_saved else datasets.load_dataset(source, split="train")
        sets = [name for name in table.column_names if name.partition("-")[0] == method]
        return [Annotation(**row, captions={name: row[name] for name in sets}) for row in table] if sets else []
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        raise UserError(
            f"{source} has a bad column {problem['loc'][-1]} ({problem['msg']}). Import what `annotate --export` wrote."
        ) from error
    except (OSError, ValueError, TypeError) as error:
        raise UserError(
            f"{source} cannot be read as a data set ({first_line(error)}). Name a folder from `annotate --export`."
        ) from error
