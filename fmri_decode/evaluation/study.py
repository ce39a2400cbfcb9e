"""Make the page of SynMind's two-alternative human study, and score what participants send back."""

import hashlib
import random
import secrets
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pydantic
from PIL import Image, ImageOps

from fmri_decode.errors import UserError, first_line
from fmri_decode.evaluation import statistics
from fmri_decode.evaluation.loose_files import PICTURE_SUFFIXES, list_files, paired
from fmri_decode.evaluation.pages import render_page
from fmri_decode.io.files import write_json
from fmri_decode.io.folders import require_empty, whole_folder
from fmri_decode.io.media import read_picture
from fmri_decode.io.progress import progress
from fmri_decode.io.table import read_json
from fmri_decode.predictions import FILE_NAME, read_predictions
from fmri_decode.store import Store

EXPOSURE_SECONDS = 3
SENTINEL_EVERY = 20
SIDE = 425
KEY_FILE = "key.json"

Pictures = dict[str, Callable[[], Image.Image]]


class _Answer(pydantic.BaseModel):
    item: int
    left: str
    right: str
    chosen: Literal["left", "right"]


class _Response(pydantic.BaseModel):
    study: str
    participant: str
    answers: list[_Answer]


def make_study(first: Path, second: Path, true: Path, out: Path, trials: int) -> None:
    """Write a blind study in which people choose between two methods' reconstructions.

    ``out``/page is for participants. Which picture is whose is only in ``out``/key.json.
    """
    if trials < 1:
        raise UserError(f"--trials is {trials}. It must be at least 1.")
    require_empty(out)
    with whole_folder(out) as folder:
        _write_study(first, second, true, folder, trials)


def _write_study(first: Path, second: Path, true: Path, out: Path, trials: int) -> None:
    first_pictures, truths = _reconstructions(first, true)
    second_pictures, _ = _reconstructions(second, true)
    names = paired(first_pictures, second_pictures, first, second)
    (out / "page" / "pictures").mkdir(parents=True)
    items = []
    for name in progress(names, "Copying pictures", "stimulus"):
        item = {"name": name}
        for role, pictures in (("true", truths), ("first", first_pictures), ("second", second_pictures)):
            # One size, one format and a random name, so that nothing but its content tells a picture's method.
            picture = ImageOps.pad(pictures[name](), (SIDE, SIDE), color="gray")
            item[role] = f"{secrets.token_hex(8)}.jpg"
            Image.frombytes("RGB", picture.size, picture.tobytes()).save(out / "page/pictures" / item[role], quality=95)
            if role == "true":
                item["stimulus"] = hashlib.sha256(picture.tobytes()).hexdigest()[:16]
        items.append(item)
    study = {"study": secrets.token_hex(8), "trials": min(trials, len(items)), "sentinel_every": SENTINEL_EVERY}
    write_json(out / KEY_FILE, study | {"first": str(first), "second": str(second), "items": items})
    blind = [[item["true"], *random.sample([item["first"], item["second"]], 2)] for item in items]
    render_page(
        "study.html.jinja", out / "page/index.html", study=study | {"seconds": EXPOSURE_SECONDS, "items": blind}
    )


def score_study(study: Path, responses: Sequence[Path]) -> dict[str, Any]:
    """Give the share of choices that preferred the first method, with its interval.

    A participant who fails any sentinel is left out whole. ``responses`` are files, or folders of them.
    """
    key = read_json(study / KEY_FILE, "Give the folder that `decode-cli study make` wrote.")
    files = [file for path in responses for file in (list_files(path, [".json"]).values() if path.is_dir() else [path])]
    files = [file for file in files if file.resolve() != (study / KEY_FILE).resolve()]
    file_of: dict[str, Path] = {}
    excluded, choices = {}, []
    for file in files:
        response = _read_response(file, key)
        if response.participant in file_of:
            raise UserError(f"{file} and {file_of[response.participant]} are from one participant. Remove one.")
        file_of[response.participant] = file
        trial_choices, sentinels = [], []
        for answer in response.answers:
            item, chosen = key["items"][answer.item], getattr(answer, answer.chosen)
            if item["true"] in (answer.left, answer.right):
                sentinels.append(chosen == item["true"])
            else:
                trial_choices.append((response.participant, item["stimulus"], chosen == item["first"]))
        if len(trial_choices) != key["trials"] or len(sentinels) < max(1, key["trials"] // key["sentinel_every"]):
            excluded[str(file)] = "incomplete"
        elif not all(sentinels):
            excluded[str(file)] = "failed a sentinel"
        else:
            choices += trial_choices
    if not choices:
        raise UserError(f"no participant is left of {len(files)} ({dict(Counter(excluded.values()))}). Collect more.")
    people, stimuli, preferred = map(np.array, zip(*choices, strict=True))
    return {
        "first": key["first"],
        "second": key["second"],
        "first_preferred": float(preferred.mean()),
        "interval": _crossed_interval(people, stimuli, preferred),
        "chance": 0.5,
        "n_participants": len(set(people)),
        "n_stimuli": len(set(stimuli)),
        "n_trials": len(preferred),
        "excluded": excluded,
        "protocol": f"two-alternative choice after {EXPOSURE_SECONDS} s of the true picture; the 95% interval "
        f"resamples participants and stimuli, and needs {statistics.MIN_UNITS} of each",
    }


def _reconstructions(folder: Path, true: Path) -> tuple[Pictures, Pictures]:
    """Give a method's pictures and the true ones, each by name."""
    if true.is_dir():
        drawn, known = list_files(folder, PICTURE_SUFFIXES), list_files(true, PICTURE_SUFFIXES)
        names = paired(drawn, known, folder, true)
        pictures: Pictures = {name: partial(read_picture, drawn[name]) for name in names}
        return pictures, {name: partial(read_picture, known[name]) for name in names}
    from fmri_decode.evaluation.pair import pictured
    from fmri_decode.evaluation.pairing import match

    matches, _ = match(read_predictions(folder), folder, Store(true), "trials")
    if not (cases := pictured([matched.pair for matched in matches])) or not all(matched.media for matched in matches):
        raise UserError(
            f"{folder / FILE_NAME} lacks drawn or generated pictures of the test trials. Use another renderer."
        )
    return {item.owner: picture for item, picture, _ in cases}, {item.owner: known for item, _, known in cases}


def _read_response(file: Path, key: dict[str, Any]) -> _Response:
    remedy = "Give the files that the study page saved, unchanged."
    try:
        response = _Response(**read_json(file, remedy))
        if response.study != key["study"]:
            raise ValueError("it is from another study")
        for answer in response.answers:
            item = key["items"][answer.item]
            if len({answer.left, answer.right} & {item["true"], item["first"], item["second"]}) != 2:
                raise ValueError("an answer names other pictures than its trial has")
    except (ValueError, IndexError) as error:
        raise UserError(f"{file} is not a response to this study ({first_line(error)}). {remedy}") from error
    return response


def _crossed_interval(people: np.ndarray, stimuli: np.ndarray, preferred: np.ndarray) -> list[float] | None:
    """Give the 95% interval of the preferred share, by resampling both participants and stimuli.

    Each draw weighs a choice by how often its participant and its stimulus were drawn.
    """
    rows, columns = (np.unique(values, return_inverse=True)[1] for values in (people, stimuli))
    draws = zip(statistics.resamples(rows.max() + 1, 0), statistics.resamples(columns.max() + 1, 1), strict=True)
    outcomes = np.stack([preferred, np.ones(len(preferred))], axis=1)
    shares = [statistics.ratio((a[:, rows] * b[:, columns]) @ outcomes) for a, b in draws]
    n_units = int(min(rows.max(), columns.max())) + 1
    bounds, share = statistics.percentiles(np.concatenate(shares), n_units), float(preferred.mean())
    if n_units < statistics.MIN_UNITS or (bounds and not statistics.is_extreme(share)):
        return bounds
    # Participants or stimuli that the study missed may prefer the other method.
    margin = statistics.unseen_share(n_units)
    return statistics.widened(bounds, [share * (1 - margin), share + margin * (1 - share)])
