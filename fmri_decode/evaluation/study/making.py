"""Write a study's folder: the page for participants, and the key that says which picture is whose."""

import filecmp
import hashlib
import itertools
import math
import random
import secrets
from pathlib import Path
from typing import Any

from PIL import Image, ImageOps

from fmri_decode.errors import UserError
from fmri_decode.evaluation.pages import render_page
from fmri_decode.evaluation.study.formats import EXPOSURE_SECONDS, KEY_FILE, Key, KeyItem
from fmri_decode.evaluation.study.scoring import n_allowed_interruptions
from fmri_decode.evaluation.study.sources import Comparison, find_comparisons
from fmri_decode.io.files import write_json
from fmri_decode.io.folders import require_empty, whole_folder
from fmri_decode.io.progress import progress

PAGE_FOLDER = "page"
SENTINEL_EVERY = 20
PICTURE_SIDE = 425
# A guess at the time that the cross and the choice add to a round, for the length that the page announces.
SECONDS_TO_CHOOSE = 3


def make_study(first: Path, second: Path, true: Path, out: Path, trials: int) -> Key:
    """Write a blind study in which people choose between two methods' reconstructions, and return its key.

    ``out``/page is for participants. Which picture is whose is only in ``out``/key.json.
    """
    if trials < 1:
        raise UserError(f"--trials is {trials}. It must be at least 1.")
    require_empty(out)
    comparisons = find_comparisons(first, second, true)
    with whole_folder(out) as folder:
        pictures = folder / PAGE_FOLDER / "pictures"
        pictures.mkdir(parents=True)
        names = progress(list(comparisons), "Copying pictures", "stimulus")
        items = [_copy_pictures(name, comparisons[name], pictures) for name in names]
        key = Key(
            study=secrets.token_hex(8),
            trials=min(trials, len(items)),
            sentinel_every=SENTINEL_EVERY,
            first=str(first),
            second=str(second),
            items=items,
        )
        write_json(folder / KEY_FILE, key.model_dump())
        _write_page(key, folder / PAGE_FOLDER / "index.html")
    return key


def indistinguishable_items(key: Key, study: Path) -> list[str]:
    """Name the items in which two of the three pictures are the same, so that a participant can only guess."""
    pictures = study / PAGE_FOLDER / "pictures"
    return [
        item.name
        for item in key.items
        if any(
            filecmp.cmp(pictures / one, pictures / other, shallow=False)
            for one, other in itertools.combinations((item.true, item.first, item.second), 2)
        )
    ]


def _copy_pictures(name: str, comparison: Comparison, folder: Path) -> KeyItem:
    """Save an item's three pictures so that nothing but its content tells a picture's method.

    All get one size, one format and a random name. They are saved in a random order, since files carry their time.
    """
    pictures = {role: _square(read()) for role, read in comparison._asdict().items()}
    files = {role: f"{secrets.token_hex(8)}.jpg" for role in pictures}
    for role in random.sample(list(pictures), len(pictures)):
        pictures[role].save(folder / files[role], quality=95)
    return KeyItem(name=name, stimulus=hashlib.sha256(pictures["true"].tobytes()).hexdigest()[:16], **files)


def _square(picture: Image.Image) -> Image.Image:
    """Fit a picture into the study's square, on the page's grey, and drop its metadata."""
    padded = ImageOps.pad(picture, (PICTURE_SIDE, PICTURE_SIDE), color="gray")
    return Image.frombytes("RGB", padded.size, padded.tobytes())


def _write_page(key: Key, path: Path) -> None:
    """Write the page, which knows each item's true picture but not which option is whose, nor any name."""

    def shown(item: KeyItem) -> dict[str, Any]:
        options, pictures = sorted([item.first, item.second]), path.with_name("pictures")
        others = [name for name in options if not filecmp.cmp(pictures / name, pictures / item.true, shallow=False)]
        return {"truth": item.true, "options": options, "distractors": others}

    study = key.model_dump(include={"study", "trials", "sentinel_every"}) | {
        "seconds": EXPOSURE_SECONDS,
        "items": list(map(shown, key.items)),
    }
    minutes = math.ceil((key.trials + key.n_sentinels) * (EXPOSURE_SECONDS + SECONDS_TO_CHOOSE) / 60)
    values = {"minutes": minutes, "picture_side": PICTURE_SIDE, "n_interruptions": n_allowed_interruptions(key)}
    render_page("study/page.html.jinja", path, study=study, **values)
