"""Draw what was shown beside what was decoded, as a video or a picture."""

import itertools
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from fmri_decode.evaluation.pairing import Match
from fmri_decode.evaluation.truth import Truth
from fmri_decode.io.media import frames_at, read_picture
from fmri_decode.predictions import RECONSTRUCTIONS
from fmri_decode.renderers.drawing import SIZE, heading, panel
from fmri_decode.renderers.video import stills, write_video

GRID_COLUMNS = 3
GRID_GAP = 48
GRID_SCALE = 0.6


def write_grid(matches: Sequence[Match], out: Path) -> None:
    """Write a grid of trials, with each true picture on the left of the decoded one."""
    cells = []
    for match in matches:
        assert match.media is not None
        decoded = read_picture(match.media)
        if match.prediction.origin in (None, *RECONSTRUCTIONS):  # a reconstruction has no frame of its own
            title = heading(
                match.prediction.origin or "card", match.prediction.supported, match.prediction.picture_supported
            )
            decoded = panel(decoded, match.prediction.text, title, match.truth.store.simulated)
        cells.append(_beside(_true_panel(match.truth, 0, moving=False), decoded))
    columns = min(GRID_COLUMNS, len(cells))
    width, height = (side + GRID_GAP for side in cells[0].size)
    grid = Image.new("RGB", (columns * width - GRID_GAP, math.ceil(len(cells) / columns) * height - GRID_GAP), "white")
    for index, cell in enumerate(cells):
        grid.paste(cell, (index % columns * width, index // columns * height))
    ImageOps.scale(grid, GRID_SCALE).save(out)


def write_side_by_side(match: Match, decoded: Path, out: Path) -> None:
    """Put what was shown on the left of the ``decoded`` video. Beside stills it is a still; beside motion it moves."""
    truth, shots = match.truth, match.prediction.shots
    fps = match.prediction.fps or (3 if match.pair.clips else 0)
    tr, simulated = truth.tr or 0, truth.store.simulated
    end = truth.n_scans * tr
    onsets = [shot.onset for shot in truth.parts[0][0].shots] if not match.prediction.parts else np.arange(0, end, tr)
    cuts = np.arange(0, end, 1 / fps) if fps else [shot.onset for shot in shots]
    edges = np.unique(np.round([0, *onsets, *cuts, end], 6).clip(0, round(end, 6)))
    middles = [(start + stop) / 2 for start, stop in itertools.pairwise(edges)]

    def both(time: float, frame: Image.Image) -> Image.Image:
        if fps:
            shot = next(shot for shot in reversed(shots) if shot.onset <= time + 0.01)
            frame = panel(frame, shot.text, heading("generated", shot.supported, shot.picture_supported), simulated)
        return _beside(_true_panel(truth, time, moving=bool(fps)), frame)

    pairs = map(both, middles, frames_at(decoded, middles))
    write_video(out, stills(pairs, np.diff(edges).tolist()), simulated=simulated)


def _true_panel(truth: Truth, time: float, moving: bool) -> Image.Image:
    caption = truth.store.caption(truth.on_screen(time)[0].stimulus)
    return panel(truth.frame(time, moving), caption, "TRUE", truth.store.simulated)


def _beside(true: Image.Image, decoded: Image.Image) -> Image.Image:
    both = Image.new("RGB", (2 * SIZE[0] + 16, SIZE[1]))
    both.paste(true)
    both.paste(ImageOps.pad(decoded.convert("RGB"), SIZE), (SIZE[0] + 16, 0))
    return both
