"""Save a figure as PDF and PNG, with its caption."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from fmri_decode.io.files import atomic

WIDTH_INCHES = 7.0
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
    drawn, top = figure.get_tightbbox(), -0.05
    below: dict[str, Any] = {"transform": figure.dpi_scale_trans, "va": "top"}  # which counts in inches
    if mark:
        figure.text(drawn.x0, drawn.y0 + top, mark, color="firebrick", weight="bold", **below)
        top -= 0.15
    figure.text(
        drawn.x0, drawn.y0 + top, textwrap.fill(caption, max(30, int(21 * drawn.width))), size=6, color="0.3", **below
    )
    for path in paths:
        with atomic(path) as scratch:
            figure.savefig(scratch, format=path.suffix[1:], dpi=200, bbox_inches="tight", metadata={"Creator": creator})
