"""Define and read the two files of a study: the researcher's key, and the answers that a participant saves."""

from collections import Counter
from pathlib import Path
from typing import Literal, TypeVar

import pydantic

from fmri_decode.errors import UserError
from fmri_decode.io.table import read_json

KEY_FILE = "key.json"
EXPOSURE_SECONDS = 3

Model = TypeVar("Model", bound=pydantic.BaseModel)


class KeyItem(pydantic.BaseModel):
    """An item is a true picture and each method's reconstruction of it, by their file names in the page's folder.

    ``stimulus`` is a hash of the true picture, so it is equal for the items of subjects who saw the same one.
    """

    name: str
    true: str
    stimulus: str
    first: str
    second: str


class Key(pydantic.BaseModel):
    """The key says which picture is whose. ``study`` is a random id, and ``trials`` the number for each participant."""

    study: str
    trials: pydantic.PositiveInt
    sentinel_every: pydantic.PositiveInt
    first: str
    second: str
    items: list[KeyItem]

    @property
    def n_sentinels(self) -> int:
        """Count the catch trials that each participant must answer. A short study has one, at its end."""
        return max(1, self.trials // self.sentinel_every)

    def is_sentinel(self, shown: "Round") -> bool:
        """Tell whether a round is a catch trial, in which one option is the true picture."""
        return self.items[shown.item].true in (shown.left, shown.right)


class Round(pydantic.BaseModel):
    """A round offers two pictures of one item, which is given by its index in the key."""

    item: pydantic.NonNegativeInt
    left: str
    right: str


class Answer(Round):
    """An answer is a round with the side that was chosen, and the time for which the options had been showing."""

    chosen: Literal["left", "right"]
    milliseconds: float | None = None

    @property
    def chosen_picture(self) -> str:
        """Give the file name of the picture that was chosen."""
        return self.left if self.chosen == "left" else self.right


class AnswerFile(pydantic.BaseModel):
    """This is what one participant saves. `answerFile` in templates/study/rounds.js writes it.

    ``interrupted`` lists the rounds that were begun and left without an answer. Older pages do not write it.
    """

    study: str
    participant: str
    answers: list[Answer]
    interrupted: list[Round] = []


def read_key(study: Path) -> Key:
    """Read the key in a study's folder."""
    path, remedy = study / KEY_FILE, "Give the folder that `decode-cli study make --out` wrote."
    if not path.is_file():
        raise UserError(f"{path}: no such file. {remedy}")
    return _read_model(Key, path, "a study's key", remedy)


def read_answers(path: Path, key: Key) -> AnswerFile:
    """Read a participant's file, and check that this study's page can have written it."""
    what, remedy = "a response to this study", "Give the files that the study page saved, unchanged."
    response = _read_model(AnswerFile, path, what, remedy)
    if problem := _disagreement(response, key):
        raise UserError(f"{path} is not {what} ({problem}). {remedy}")
    return response


def _read_model(model: type[Model], path: Path, what: str, remedy: str) -> Model:
    """Read a JSON file as a ``model``, and name the first field that does not fit."""
    try:
        return model.model_validate(read_json(path, remedy))
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        field = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in problem["loc"]).lstrip(".")
        raise UserError(f"{path} is not {what} ({field}: {problem['msg']}). {remedy}") from error


def _disagreement(response: AnswerFile, key: Key) -> str | None:
    """Describe the first field of a participant's file that contradicts the key, if there is one."""
    if response.study != key.study:
        return f"study: it is from another study, {response.study!r}, and the key is of {key.study!r}"
    rounds: dict[str, Round] = {f"answers[{index}]": shown for index, shown in enumerate(response.answers)}
    rounds |= {f"interrupted[{index}]": shown for index, shown in enumerate(response.interrupted)}
    times_tried: Counter[int] = Counter()
    for field, shown in rounds.items():
        if shown.item >= len(key.items):
            return f"{field}.item: it is {shown.item}, and the study's last item is {len(key.items) - 1}"
        item = key.items[shown.item]
        for side, picture in (("left", shown.left), ("right", shown.right)):
            if picture not in (item.true, item.first, item.second):
                return f"{field}.{side}: {picture!r} is not a picture of item {shown.item}"
        if shown.left == shown.right:
            return f"{field}: left and right are the same picture"
        times_tried[shown.item] += not key.is_sentinel(shown)
        if times_tried[shown.item] > 1:
            return f"{field}.item: item {shown.item} has had its trial already"
    return None
