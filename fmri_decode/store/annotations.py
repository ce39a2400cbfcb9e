"""Model-labelled captions are kept beside a store, so that the store itself never changes."""

from pathlib import Path
from typing import Literal

import pydantic

from fmri_decode.errors import UserError
from fmri_decode.io.files import whole_lines

METHODS = ("keyframe", "mimevis")


class Annotation(pydantic.BaseModel, frozen=True):
    """An annotation holds the captions that ``model`` wrote for one picture, by the name of their set.

    ``given`` is the caption that the model was grounded in, or empty.
    """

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
        """Return the picture's key and the given caption, which together identify the annotation."""
        return self.picture_key, self.given


def annotation_file(store: Path, method: str) -> Path:
    """Return the path of the file beside ``store`` that holds the annotations of one method."""
    return store.with_name(f"{store.name}.annotations") / f"{method}.jsonl"


def read_annotations(store: Path, method: str) -> dict[tuple[int, str], Annotation]:
    """Read a method's annotations, by picture key and given caption.

    These keys ensure that no annotation is applied to other content. Of two lines with one key, the later wins.
    """
    path = annotation_file(store, method)
    annotations = {}
    for number, line in enumerate(whole_lines(path), 1):
        try:
            annotation = Annotation.model_validate_json(line)
        except pydantic.ValidationError as error:
            raise UserError(
                f"{path}, line {number} is damaged or from a later release. Delete the line, or upgrade fmri-decode."
            ) from error
        annotations[annotation.key] = annotation
    return annotations
