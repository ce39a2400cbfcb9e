"""`decode-cli score`: anyone's captions or pictures against the true ones, with no store."""

import json
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from fmri_decode.errors import UserError, first_line
from fmri_decode.evaluation import coco_captions, pixels
from fmri_decode.importers.downloads import progress, some_of
from fmri_decode.importers.media import read_picture
from fmri_decode.importers.table import MAX_BYTES, MAX_CAPTION_CHARACTERS

PICTURE_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp"}
FLOOR_METHOD = "each prediction scored against another item's truth, in one seeded shuffle"


def score_captions(predicted: Path, true: Path) -> dict[str, Any]:
    """Two JSON objects: id to caption, and id to references. Scores are times 100."""
    written, known = _read_captions(predicted), _read_captions(true)
    if several := [name for name, own in written.items() if len(own) > 1]:
        raise UserError(f"{predicted} has several captions for {several[0]!r}. Give the predicted file first.")
    if bare := [name for name, own in known.items() if not own]:
        raise UserError(f"{true} has no reference for {some_of(bare)}. Add one, or remove the id from both files.")
    names = _paired(written, known, predicted, true)
    captions = [written[name][0] if written[name] else () for name in names]

    def scores(references: list[list[coco_captions.Tokens]]) -> dict[str, float]:
        found = {f"bleu{n}": value for n, value in enumerate(coco_captions.bleu(captions, references), 1)}
        found["rouge_l"] = fmean(map(coco_captions.rouge_l, captions, references))
        found["cider"] = fmean(coco_captions.cider(captions, references))
        return {name: 100 * value for name, value in found.items()}

    floor = scores([known[name] for name in _others(names)]) if len(names) > 1 else None
    protocol = "COCO's corpus BLEU, ROUGE-L and CIDEr-D, times 100"
    return scores([known[name] for name in names]) | _context(len(names), protocol, floor)


def score_images(predicted: Path, true: Path) -> dict[str, Any]:
    """Two folders, paired by file name without its suffix. One pair is in memory at a time."""
    drawn, known = _list_pictures(predicted), _list_pictures(true)
    names = _paired(drawn, known, predicted, true)
    own, shuffled = [], []
    for name, other in progress(list(zip(names, _others(names), strict=True)), "Scoring", "picture"):
        decoded = pixels.resized(read_picture(drawn[name]))
        own.append(pixels.compare(decoded, pixels.resized(read_picture(known[name]))))
        shuffled.append(pixels.compare(decoded, pixels.resized(read_picture(known[other]))))
    values, floor = (
        dict(zip(pixels.PROTOCOLS, np.mean(rows, axis=0).tolist(), strict=True)) for rows in (own, shuffled)
    )
    return values | _context(len(names), pixels.PROTOCOLS, floor if len(names) > 1 else None)


def _context(count: int, protocol: object, floor: dict[str, float] | None) -> dict[str, Any]:
    return {"n": count, "protocol": protocol, "floor": floor, "floor_method": FLOOR_METHOD}


def _others(names: list[str]) -> list[str]:
    """For each name another, in one random cycle, so that none gets itself."""
    cycle = [names[index] for index in np.random.default_rng(0).permutation(len(names))]
    following = dict(zip(cycle, cycle[1:] + cycle[:1], strict=True))
    return [following[name] for name in names]


def _paired(found: Mapping[str, object], known: Mapping[str, object], predicted: Path, true: Path) -> list[str]:
    """Every item must be on both sides: leaving the hard ones out would raise the scores."""
    for lacking, missing in ((predicted, known.keys() - found.keys()), (true, found.keys() - known.keys())):
        if missing:
            raise UserError(f"{lacking} lacks {some_of(sorted(missing))}. Both sides must have the same items.")
    if not known:
        raise UserError(f"{true} has nothing to score. Check the path.")
    return sorted(known)


def _read_captions(path: Path) -> dict[str, list[coco_captions.Tokens]]:
    """By id, the captions that are not empty."""

    def once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if twice := [name for name, count in Counter(name for name, _ in pairs).items() if count > 1]:
            raise ValueError(f"the id {twice[0]!r} is given twice")
        return dict(pairs)

    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES >> 20} MB")
        content = json.loads(path.read_bytes(), object_pairs_hook=once_each)
        if not isinstance(content, dict):
            raise ValueError("it is no JSON object")
        texts = {name: own if isinstance(own, list) else [] if own is None else [own] for name, own in content.items()}
        for name, own in texts.items():
            if not all(isinstance(text, str) and len(text) <= MAX_CAPTION_CHARACTERS for text in own):
                raise ValueError(f"{name!r} is not text of at most {MAX_CAPTION_CHARACTERS} characters")
    except ValueError as error:
        raise UserError(
            f'{path} cannot be read ({first_line(error)}). Write it as {{"id": "caption", ...}}.'
        ) from error
    return {name: list(filter(None, map(coco_captions.tokenise, own))) for name, own in texts.items()}


def _list_pictures(folder: Path) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for path in sorted(folder.iterdir()):
        is_picture = path.suffix.lower() in PICTURE_SUFFIXES and not path.name.startswith(".")
        if is_picture and found.setdefault(path.stem, path) != path:
            raise UserError(f"{folder} has both {found[path.stem].name} and {path.name}. Remove one.")
    return found
