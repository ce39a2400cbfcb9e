"""True beside decoded, as a video or a picture."""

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
from fmri_decode.store import BLANK, Store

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
    """Put a run's true keyframes on the left of the ``decoded`` video, with one frame per true or decoded cut."""
    true = match.truth.shots
    onsets = [shot.onset for shot in true]
    edges = np.unique([*onsets, *(shot.onset for shot in match.prediction.shots), onsets[-1] + true[-1].duration])
    middles = [(start + end) / 2 for start, end in itertools.pairwise(edges)]
    left = (_true_panel(store, true[np.searchsorted(onsets, time) - 1].stimulus) for time in middles)
    try:
        write_video(out, stills(map(_beside, left, frames_at(decoded, middles)), np.diff(edges).tolist()))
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
