"""Save a figure as PDF and PNG, with its caption."""

import textwrap
from dataclasses import dataclass
from pathlib import Path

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


@matplotlib.rc_context(STYLE)  # type: ignore[arg-type]
def save(drawn: Drawn, stem: Path, mark: str = "") -> list[Path]:
    """Write STEM.pdf, .png and, for the caption, .txt. A ``mark``, such as that of simulated data, is in all three."""
    figure, paths = drawn.figure, [stem.with_name(f"{stem.name}.{suffix}") for suffix in ("pdf", "png", "txt")]
    line = 0.15 / figure.get_figheight()
    figure.text(0, 0, mark, va="top", color="firebrick", weight="bold")
    figure.text(0, -line * bool(mark), textwrap.fill(drawn.caption, 150), va="top", size=6, color="0.3")
    for path in paths[:2]:
        with atomic(path) as scratch:
            figure.savefig(scratch, format=path.suffix[1:], dpi=200, facecolor="white", bbox_inches="tight")
    paths[2].write_text(f"{mark} {drawn.caption}".strip() + "\n", encoding="utf-8")
    return paths
