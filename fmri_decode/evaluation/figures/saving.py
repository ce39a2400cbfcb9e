"""Save a figure as PDF and PNG, with its caption."""

import logging
import textwrap
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from fmri_decode.io.files import atomic

log = logging.getLogger(__name__)

WIDTH_INCHES = 7.0
LETTERS_PER_INCH = 21
STYLE = {
    "font.size": 7,
    "text.parse_math": False,
    "pdf.fonttype": 42,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
"""Users' captions stay text, and journals can read the fonts."""


@dataclass
class Drawn:
    """This is a ``figure``, and the ``caption`` that says what it shows and how that was chosen."""

    figure: Figure
    caption: str


def save(drawn: Drawn, stem: Path, mark: str = "") -> list[Path]:
    """Write STEM.pdf, .png and, for the caption, .txt. A ``mark``, such as that of simulated data, is in all three."""
    *pictures, text = paths = [stem.with_name(f"{stem.name}.{suffix}") for suffix in ("pdf", "png", "txt")]
    save_figure(drawn.figure, pictures, drawn.caption, mark)
    text.write_text(f"{mark} {drawn.caption}".strip() + "\n", encoding="utf-8")
    return paths


@matplotlib.rc_context(STYLE)  # type: ignore[arg-type]
def save_figure(figure: Figure, paths: Sequence[Path], caption: str, mark: str, creator: str = "fmri-decode") -> None:
    """Write a figure in the formats that the ``paths`` end in, with any ``mark`` and then its caption below it."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", "Glyph")
        _write_below(figure, caption, mark)
        for path in paths:
            with atomic(path) as scratch:
                how = {"dpi": 200, "bbox_inches": "tight", "metadata": {"Creator": creator}}
                figure.savefig(scratch, format=path.suffix[1:], **how)  # type: ignore[arg-type]
    if any("Glyph" in str(warning.message) for warning in caught):
        log.warning("%s has letters that its font lacks. Name another as `font.family` in a matplotlibrc.", paths[0])


def _write_below(figure: Figure, caption: str, mark: str) -> None:
    drawn, (width, height) = figure.get_tightbbox(), figure.get_size_inches()  # in inches
    left, top = drawn.x0 / width, (drawn.y0 - 0.05) / height
    if mark:
        figure.text(left, top, mark, va="top", color="firebrick", weight="bold")
        top -= 0.15 / height
    lines = textwrap.fill(caption, max(30, int(LETTERS_PER_INCH * drawn.width)))
    figure.text(left, top, lines, va="top", size=6, color="0.45")
