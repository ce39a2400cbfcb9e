"""Draw what was shown above what each method decoded: pictures for trials, and filmstrips for runs and clips."""

import random
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image, ImageOps

from fmri_decode.errors import UserError, some_of
from fmri_decode.evaluation.figures.saving import STYLE, WIDTH_INCHES, Drawn
from fmri_decode.evaluation.folds import FoldFiles, read_folds
from fmri_decode.evaluation.pairing import Match, match
from fmri_decode.io.media import frames_at, read_picture
from fmri_decode.predictions import read_predictions
from fmri_decode.renderers.drawing import STAGE
from fmri_decode.store import Store

N_PICTURES = 6
N_FILMSTRIPS = 2
N_FRAMES = 10
LABEL_INCHES = 0.9
CAPTION_INCHES = 0.42
LETTER_INCHES = 0.047
CAPTION_LINES = 4
PIXELS_PER_INCH = 300
TRUE = "Shown"


@dataclass
class _Shot:
    """This is what a row shows from ``onset`` to ``end``: in seconds or, for a trial, in columns."""

    onset: float
    end: float
    caption: str | None
    pictures: Sequence[Image.Image | None]
    is_supported: bool = True


@dataclass
class _Row:
    """This is one row of a figure. Its ``span`` has room for ``n_columns`` pictures."""

    label: str
    shots: Sequence[_Shot]
    span: tuple[float, float]
    n_columns: int

    @property
    def picture_inches(self) -> float:
        ratios = [picture.height / picture.width for shot in self.shots for picture in shot.pictures if picture]
        return min(1.5, (WIDTH_INCHES - LABEL_INCHES) / self.n_columns * max(ratios, default=0))


@matplotlib.rc_context(STYLE)  # type: ignore[arg-type]
def draw(
    folders: Mapping[str, Path], store: Store, items: int | Sequence[str] | None, subject: str | None, seconds: float
) -> Drawn:
    """Draw a row for each method's folder of predictions, and one for the truth.

    ``items`` are the names of stimuli, runs or clips, or how many to draw at random from those that all methods have.
    Of a run, ``seconds`` are shown.
    """
    matches = {method: _matches_in(folder, store) for method, folder in folders.items()}
    first = next(iter(matches.values()))
    # A method that was tested on other items than the first, as when it pools the viewers, has no row.
    matches = {method: own for method, own in matches.items() if own.keys() & first.keys()}
    common = [key for key in first if all(key in own for own in matches.values()) and subject in (None, key[0])]
    if not common:
        whose = f" of subject {subject!r}" if subject else ""
        raise UserError(f"the methods share no test item{whose}.")
    is_film, rng = bool(first[common[0]].truth.tr), random.Random(0)
    keys, how = _chosen(common, items or (N_FILMSTRIPS if is_film else N_PICTURES), rng)
    if is_film:
        blocks = [_filmstrip({method: own[key] for method, own in matches.items()}, seconds, rng) for key in keys]
        spans = (
            f"run {n} of {s}, {rows[0].span[0]:g} to {rows[0].span[1]:g} s"
            for (s, n), rows in zip(keys, blocks, strict=True)
        )
        caption = f"Shots and their captions, with a line at each cut. The examples were {how}: {'; '.join(spans)}."
    else:
        lines = (keys[start : start + N_PICTURES + 2] for start in range(0, len(keys), N_PICTURES + 2))
        blocks = [_pictures({method: [own[key] for key in line] for method, own in matches.items()}) for line in lines]
        caption = f"The examples were {how}: {'; '.join(f'{name} of {subject}' for subject, name in keys)}."
    if not all(shot.is_supported for rows in blocks for row in rows for shot in row.shots):
        caption += " The decoder marked the outputs in grey italics as unsupported."
    return Drawn(_laid_out(blocks, is_film), caption)


def _matches_in(folder: Path, store: Store) -> dict[tuple[str, str], Match]:
    listing, found = read_folds(folder, store), []
    for files in listing.folds if listing else [FoldFiles(folder, store.path)]:
        predictions = read_predictions(files.predictions)
        own = Store(files.store, store.captions)
        found += match(predictions, files.predictions, own, "trials" if predictions[0].run is None else "runs")[0]
    return {(item.pair.subject, item.pair.name): item for item in found}


def _chosen(
    keys: Sequence[tuple[str, str]], items: int | Sequence[str], rng: random.Random
) -> tuple[list[tuple[str, str]], str]:
    """Choose (subject, name) pairs, each name once, and say how."""
    if isinstance(items, int):
        by_name = {name: (subject, name) for subject, name in rng.sample(keys, len(keys))}
        return sorted(rng.sample(list(by_name.values()), min(items, len(by_name)))), "drawn at random"
    by_name = {name: (subject, name) for subject, name in reversed(keys)}
    if unknown := [name for name in items if name not in by_name]:
        raise UserError(f"the test has no item {unknown[0]!r}. It has {some_of(sorted(by_name))}.")
    return [by_name[name] for name in items], "chosen by name"


def _pictures(matches: Mapping[str, Sequence[Match]]) -> list[_Row]:
    shown = [item.pair.shots[0] for item in next(iter(matches.values()))]
    n_columns = max(len(shown), N_PICTURES)
    true = [
        _Shot(column, column + 1, "".join(shot.references[:1]), [shot.true_picture() if shot.true_picture else None])
        for column, shot in enumerate(shown)
    ]
    rows = [_Row(TRUE, true, (0, n_columns), n_columns)]
    for method, own in matches.items():
        shots = []
        for column, item in enumerate(own):
            line = item.prediction
            file = None if line.origin == "card" else item.pair.shots[0].retrieved or item.media
            is_supported = False not in (line.supported, line.picture_supported)
            shots.append(_Shot(column, column + 1, line.text, [read_picture(file)] if file else [], is_supported))
        rows.append(_Row(_label(method, [item.prediction for item in own]), shots, (0, n_columns), n_columns))
    return rows


def _filmstrip(matches: Mapping[str, Match], seconds: float, rng: random.Random) -> list[_Row]:
    truth = next(iter(matches.values())).truth
    edges = np.cumsum([0, *(shot.n_scans for shot in truth.shots)]) * (truth.tr or 0)
    start = rng.randint(0, int(max(0, edges[-1] - seconds)))
    stop = min(start + seconds, edges[-1])

    def in_span(onset: float, end: float) -> tuple[float, float, list[float]]:
        """Cut a shot to the span, and give the times of as many frames as fit into it."""
        onset, end = max(onset, start), min(end, stop)
        n_frames = max(1, round(N_FRAMES * (end - onset) / (stop - start))) * (end > onset)
        return onset, end, np.linspace(onset, end, 2 * n_frames + 1)[1::2].tolist()

    true = []
    for shot, (onset, end, times) in zip(truth.shots, map(in_span, edges, edges[1:]), strict=True):
        if times:
            true.append(_Shot(onset, end, truth.store.caption(shot.stimulus), list(map(truth.frame, times))))
    rows = [_Row(TRUE, true, (start, stop), N_FRAMES)]
    for method, item in matches.items():
        shots = []
        for decoded in item.prediction.shots:
            onset, end, times = in_span(decoded.onset, decoded.onset + decoded.duration)
            if times:
                frames = list(frames_at(item.media, times)) if item.media and decoded.origin != "card" else []
                if decoded.origin not in (None, "generated"):  # a still comes in a panel, with its caption
                    frames = [frame.crop(STAGE) for frame in frames]
                shots.append(_Shot(onset, end, decoded.text, frames, decoded.supported is not False))
        rows.append(_Row(_label(method, item.prediction.shots), shots, (start, stop), N_FRAMES))
    return rows


def _label(method: str, outputs: Sequence) -> str:
    is_retrieved = any(output.origin == "retrieved" for output in outputs)
    return f"{method} (retrieved pictures)" if is_retrieved else method


def _laid_out(blocks: Sequence[Sequence[_Row]], is_film: bool) -> Figure:
    gap = 0.4 if is_film else 0.2
    height = sum(row.picture_inches + CAPTION_INCHES for rows in blocks for row in rows) + gap * len(blocks)
    figure, top = Figure((WIDTH_INCHES, height)), height - 0.05
    for rows in blocks:
        for row in rows:
            top -= (inches := row.picture_inches + CAPTION_INCHES)
            left = LABEL_INCHES / WIDTH_INCHES
            axes = figure.add_axes((left, top / height, 1 - left, inches / height))
            _draw_row(axes, row, is_film)
        if is_film:
            axes.xaxis.set_visible(True)
            axes.set_xlabel("Seconds", labelpad=1)
        top -= gap
    return figure


def _draw_row(axes: Axes, row: _Row, is_film: bool) -> None:
    """Draw the pictures above the captions. Upwards, the unit is an inch."""
    (start, stop), top = row.span, CAPTION_INCHES + row.picture_inches - 0.02
    inches_per_unit = (WIDTH_INCHES - LABEL_INCHES) / (stop - start)
    for shot in row.shots:
        onset, end = shot.onset, shot.end
        edges, gap = np.linspace(onset, end, len(shot.pictures) + 1), 0.01 / inches_per_unit
        for picture, left, right in zip(shot.pictures, edges, edges[1:], strict=False):
            if picture and right - left > 4 * gap:
                fitted = _fitted(picture, (right - left) * inches_per_unit, row.picture_inches)
                axes.imshow(fitted, extent=(left + gap, right - gap, CAPTION_INCHES, top), aspect="auto")
        if is_film:
            axes.fill_between(
                [onset, end], 0.03, CAPTION_INCHES - 0.01, color="0.95" if shot.caption else "white", lw=0
            )
            if shot.onset > start:
                axes.plot([onset, onset], [0.03, top], color="black" if row.label == TRUE else "firebrick", linewidth=1)
        n_letters = int((end - onset) * inches_per_unit / LETTER_INCHES)
        if shot.caption and n_letters >= min(7, len(shot.caption)):
            text = textwrap.fill(shot.caption, n_letters, max_lines=CAPTION_LINES, placeholder="…")
            style: dict = {} if shot.is_supported else {"color": "0.45", "style": "italic"}
            axes.text((onset + end) / 2, CAPTION_INCHES - 0.035, text, ha="center", va="top", size=5.2, **style)
    axes.set(xlim=row.span, ylim=(0, top + 0.02), yticks=[], frame_on=False)
    axes.set_ylabel(textwrap.fill(row.label, 15), rotation=0, ha="right", va="center")
    axes.xaxis.set_visible(False)


def _fitted(picture: Image.Image, width: float, height: float) -> Image.Image:
    """Fit a picture whole into a white box of these inches."""
    resampling = Image.Resampling.NEAREST if max(picture.size) < 32 else Image.Resampling.BICUBIC
    box = round(PIXELS_PER_INCH * width), round(PIXELS_PER_INCH * height)
    return ImageOps.pad(picture.convert("RGB"), box, resampling, "white")
