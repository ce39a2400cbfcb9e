"""True beside decoded, as a video or a picture."""

import itertools
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageOps

from fmri_decode.errors import UserError, first_line
from fmri_decode.evaluation.pairing import Match
from fmri_decode.renderers.drawing import SIZE, panel
from fmri_decode.renderers.video import frames_at, stills, write_video
from fmri_decode.store import BLANK, Store


def write_comparison(match: Match, store: Store, decoded: Path, out: Path) -> None:
    """Put the true keyframes on the left of the ``decoded`` file. A run gets one frame per true or decoded cut."""
    try:
        if match.pair.is_run:
            _compare_run(match, store, decoded, out)
        else:
            with Image.open(decoded) as picture:
                _beside(_true_panel(store, match.truth.shots[0].stimulus), picture).save(out)
    except (av.FFmpegError, Image.UnidentifiedImageError) as error:
        raise UserError(f"{decoded} cannot be read ({first_line(error)}). Run `predict` again.") from error


def _compare_run(match: Match, store: Store, decoded: Path, out: Path) -> None:
    true = match.truth.shots
    onsets = [shot.onset for shot in true]
    edges = np.unique([*onsets, *(shot.onset for shot in match.prediction.shots), onsets[-1] + true[-1].duration])
    middles = [(start + end) / 2 for start, end in itertools.pairwise(edges)]
    left = (_true_panel(store, true[np.searchsorted(onsets, time) - 1].stimulus) for time in middles)
    write_video(out, stills(map(_beside, left, frames_at(decoded, middles)), np.diff(edges).tolist()))


def _true_panel(store: Store, stimulus: int) -> Image.Image:
    index = None if stimulus == BLANK else store.stimuli[stimulus].picture
    return panel(None if index is None else store.picture(index), store.caption(stimulus), "TRUE", store.simulated)


def _beside(true: Image.Image, decoded: Image.Image) -> Image.Image:
    both = Image.new("RGB", (2 * SIZE[0] + 16, SIZE[1]))
    both.paste(true)
    both.paste(ImageOps.pad(decoded.convert("RGB"), SIZE), (SIZE[0] + 16, 0))
    return both
