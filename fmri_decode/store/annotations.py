"""Model-labelled captions, kept beside a store so that the store itself never changes."""

from pathlib import Path
from typing import Literal

import pydantic

from fmri_decode.errors import UserError
from fmri_decode.io.files import whole_lines

METHODS = ("keyframe", "mimevis")


class Annotation(pydantic.BaseModel, frozen=True):
    """What ``model`` wrote of a picture, by caption set. ``given`` is the caption that it was grounded in, if any."""

    format: Literal[1] = 1
    stimulus: str
    picture_key: int
    given: str
    captions: dict[str, str]
    labelled_by: Literal["model"] = "model"
    model: str
    revision: str

    @property
    def key(self) -> tuple[int, str]:
        return self.picture_key, self.given


def annotation_file(store: Path, method: str) -> Path:
    return store.with_name(f"{store.name}.annotations") / f"{method}.jsonl"


def read_annotations(store: Path, method: str) -> dict[tuple[int, str], Annotation]:
    """By picture and given caption, so that none is ever applied to other content. A later line wins."""
    path = annotation_file(store, method)
    found = {}
    for number, line in enumerate(whole_lines(path), 1):
        try:
            annotation = Annotation.model_validate_json(line)
        except pydantic.ValidationError as error:
            raise UserError(
                f"{path}, line {number} is damaged or from a later release. Delete the line, or upgrade fmri-decode."
            ) from error
        found[annotation.key] = annotation
    return found
