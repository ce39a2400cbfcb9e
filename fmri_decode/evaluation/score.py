"""Score anyone's captions, pictures or videos against the true ones with no store, for `decode-cli score`."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from fmri_decode import registry
from fmri_decode.errors import UserError, some_of
from fmri_decode.evaluation.coco_captions import tokenise
from fmri_decode.evaluation.loose_files import PICTURE_SUFFIXES, list_files, paired, read_captions
from fmri_decode.evaluation.pair import MAX_CLIP_FRAMES, Clip, Pair, Reference, Shown, as_frame, evenly
from fmri_decode.evaluation.scoring import Fold, complete_metrics, score_pairs
from fmri_decode.io.files import file_digest
from fmri_decode.io.media import CLIP_SUFFIXES, frame_times, frames_at, read_picture, video_seconds
from fmri_decode.store import content_key

DURATION_TOLERANCE = 0.05


def score(kind: str, predicted: Path, true: Path, metrics: Sequence[registry.Spec]) -> dict[str, Any]:
    """Score the ``predicted`` files against the ``true`` ones. ``kind`` is `captions`, `images` or `videos`.

    The result has each score's value under its name, and then the intervals, floors and protocols, each by name too.
    """
    specs = complete_metrics(metrics)
    pairs = {"captions": _captions, "images": _pictures, "videos": _videos}[kind](predicted, true)
    scores = score_pairs([Fold(pairs, Reference())], specs)
    if not scores.overall and not scores.not_computed:
        raise UserError(f"none of the metrics applies to {len(pairs)} {kind}. Choose other --metrics.")

    def each(key: str) -> dict[str, Any]:
        return {name: summary[key] for name, summary in scores.overall.items()}

    return each("value") | {
        "n": len(pairs),
        "interval": each("interval"),
        "floor": each("floor"),
        "floor_method": each("floor_method"),
        "floors": each("floors"),
        "lower_is_better": [name for name, is_lower in each("lower_is_better").items() if is_lower],
        "protocol": each("protocol"),
        "model": each("model"),
        "not_computed": scores.not_computed,
        "not_applicable": scores.not_applicable,
    }


def _captions(predicted: Path, true: Path) -> list[Pair]:
    written, references = read_captions(predicted), read_captions(true)
    if several := [name for name, texts in written.items() if len(texts) > 1]:
        raise UserError(f"{predicted} has several captions for {several[0]!r}. Give the predicted file first.")
    if bare := [name for name, texts in references.items() if not any(map(tokenise, texts))]:
        raise UserError(f"{true} has no reference for {some_of(bare)}. Add one, or remove the id from both files.")
    pairs = []
    for name in paired(written, references, predicted, true):
        caption = "".join(written[name])
        pairs.append(Pair("", name, [Shown(f"/{name}", name, 1, tuple(references[name]), caption=caption)], [caption]))
    return pairs


def _pictures(predicted: Path, true: Path) -> list[Pair]:
    files, true_files = list_files(predicted, PICTURE_SUFFIXES), list_files(true, PICTURE_SUFFIXES)
    pairs = []
    for name in paired(files, true_files, predicted, true):
        picture, true_picture = partial(read_picture, files[name]), partial(read_picture, true_files[name])
        truth = content_key(file_digest(true_files[name]))  # one stimulus may be there once for each subject or seed
        shown = Shown(f"/{name}", str(truth), picture=picture, true_picture=true_picture, truth=truth)
        pairs.append(Pair("", name, [shown]))
    return pairs


def _videos(predicted: Path, true: Path) -> list[Pair]:
    videos, true_videos = list_files(predicted, CLIP_SUFFIXES), list_files(true, CLIP_SUFFIXES)
    pairs = []
    for name in paired(videos, true_videos, predicted, true):
        times, true_times = _middles(videos[name]), _middles(true_videos[name])
        if len(times) != len(true_times):
            seconds, true_seconds = video_seconds(videos[name]), video_seconds(true_videos[name])
            if abs(seconds - true_seconds) > DURATION_TOLERANCE * true_seconds:
                raise UserError(
                    f"{videos[name]} has {len(times)} frames in {seconds:g} s, and {true_videos[name]} "
                    f"{len(true_times)} in {true_seconds:g} s. "
                    "Give both the same number of frames, or the same duration."
                )
            true_times = times * true_seconds / seconds
        chosen = evenly(len(times), min(len(times), MAX_CLIP_FRAMES))
        frames = partial(_frames, videos[name], times[chosen]), partial(_frames, true_videos[name], true_times[chosen])
        pairs.append(Pair("", name, clips=[Clip(f"/{name}", file_digest(true_videos[name]).hex(), *frames)]))
    return pairs


def _middles(video: Path) -> np.ndarray:
    edges = frame_times(video)
    return (edges[:-1] + edges[1:]) / 2


def _frames(video: Path, times: np.ndarray) -> list[Image.Image]:
    return list(map(as_frame, frames_at(video, times.tolist())))
