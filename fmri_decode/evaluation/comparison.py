"""True beside decoded, as a video or a picture."""

import functools
import itertools
import math
from collections.abc import Sequence
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageOps

from fmri_decode.errors import UserError, first_line
from fmri_decode.evaluation.pairing import Match
from fmri_decode.importers.media import read_picture
from fmri_decode.renderers.drawing import HEADINGS, SIZE, panel
from fmri_decode.renderers.video import frames_at, stills, write_video
from fmri_decode.store import BLANK, MOTION_FPS, Store

GRID_COLUMNS, GRID_GAP, GRID_SCALE = 3, 48, 0.6


def write_grid(matches: Sequence[Match], store: Store, out: Path) -> None:
    """Each trial's true picture on the left of the decoded one."""
    cells = []
    for match in matches:
        assert match.media is not None
        decoded = read_picture(match.media)
        if match.pair.picture:  # a reconstruction has no frame of its own
            heading = HEADINGS[match.prediction.origin or "card"]
            decoded = panel(decoded, match.prediction.text, heading, store.simulated)
        cells.append(_beside(_true_panel(store, match.truth.shots[0].stimulus), decoded))
    columns = min(GRID_COLUMNS, len(cells))
    width, height = (side + GRID_GAP for side in cells[0].size)
    grid = Image.new("RGB", (columns * width - GRID_GAP, math.ceil(len(cells) / columns) * height - GRID_GAP), "white")
    for index, cell in enumerate(cells):
        grid.paste(cell, (index % columns * width, index // columns * height))
    ImageOps.scale(grid, GRID_SCALE).save(out)


def write_side_by_side(match: Match, store: Store, decoded: Path, out: Path) -> None:
    """Put what was shown on the left of the ``decoded`` video. Beside stills it is a still; beside motion it moves."""
    true, fps = match.truth.shots, match.prediction.fps
    onsets, end = [shot.onset for shot in true], true[-1].onset + true[-1].duration
    cuts = np.arange(0, end, 1 / fps) if fps else [shot.onset for shot in match.prediction.shots]
    edges = np.unique(np.round([*onsets, *cuts, end], 6))
    middles = [(start + stop) / 2 for start, stop in itertools.pairwise(edges)]
    motion = functools.lru_cache(1)(store.motion)

    def left(time: float) -> Image.Image:
        shot = true[np.searchsorted(onsets, time) - 1]
        if not fps or shot.stimulus == BLANK or (index := store.stimuli[shot.stimulus].motion) is None:
            return _true_panel(store, shot.stimulus)
        frames = motion(index)
        number = len(frames) / 2 + (time - shot.onset - shot.duration / 2) * MOTION_FPS
        return panel(
            frames[int(np.clip(number, 0, len(frames) - 1))], store.caption(shot.stimulus), "TRUE", store.simulated
        )

    def right(time: float, frame: Image.Image) -> Image.Image:
        shot = next(shot for shot in reversed(match.prediction.shots) if shot.onset <= time + 0.01)
        return panel(frame, shot.text, HEADINGS["generated"], store.simulated) if fps else frame

    try:
        pairs = map(_beside, map(left, middles), map(right, middles, frames_at(decoded, middles)))
        write_video(out, stills(pairs, np.diff(edges).tolist()), simulated=store.simulated)
    except av.FFmpegError as error:
        raise UserError(f"{decoded} cannot be read ({first_line(error)}). Run `predict` again.") from error


def _true_panel(store: Store, stimulus: int) -> Image.Image:
    index = None if stimulus == BLANK else store.stimuli[stimulus].picture
    return panel(None if index is None else store.picture(index), store.caption(stimulus), "TRUE", store.simulated)


def _beside(true: Image.Image, decoded: Image.Image) -> Image.Image:
    both = Image.new("RGB", (2 * SIZE[0] + 16, SIZE[1]))
    both.paste(true)
    both.paste(ImageOps.pad(decoded.convert("RGB"), SIZE), (SIZE[0] + 16, 0))
    return both
