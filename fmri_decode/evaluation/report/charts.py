"""Write the report's charts as PDF, in the style of an experiment's figures, for a paper to take."""

import logging
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from fmri_decode.evaluation.figures.saving import STYLE, save_figure
from fmri_decode.evaluation.report.comparisons import Axis, ScoredPart
from fmri_decode.evaluation.report.confusion import Confusion
from fmri_decode.evaluation.report.scores import Score, number
from fmri_decode.io.files import safe_name
from fmri_decode.predictions import CHART_CREATOR, CHART_FILE

log = logging.getLogger(__name__)

# With their labels, the charts are about as wide as a journal's column.
AXES_INCHES = 2.0
TITLE_LETTERS = 22
ROW_INCHES = 0.18
MAX_LABEL_LENGTH = 40
ACCENT = "#1f6fb2"
FLOOR = "firebrick"
KEY = "The dot is the score, the band its 95% interval, and the red line its floor."


class Charts:
    """This writes charts with a ``mark`` into a ``folder``, and keeps their ``files`` by title for the page's links."""

    def __init__(self, folder: Path, mark: str) -> None:
        self._folder, self._mark = folder, mark
        self.files: dict[str, str] = {}

    @matplotlib.rc_context(STYLE)  # type: ignore[arg-type]
    def draw(
        self,
        kind: str,
        leading: Sequence[Score],
        comparisons: Mapping[str, Sequence[ScoredPart]],
        confusion: Confusion | None,
        rank_shares: Sequence[float],
    ) -> None:
        """Write those that the page shows. Parts are compared by the first leading score."""
        if leading:
            self.add("scores", _scores(leading), KEY)
            for heading, parts in comparisons.items():
                self.add(heading, _side_by_side(parts, leading[0]), KEY, heading.lower().replace(" ", "-"))
        if confusion and confusion.rows:
            items = "trials" if kind == "trials" else "scans"
            self.add("confusion", _matrix(confusion), f"Counts of {items}, shaded by their share of the row.")
        if rank_shares:
            caption = "A place that spans two tenths, or is tied, is shared among them. The red line is chance."
            self.add("ranks", _ranks(rank_shares), caption)

    def add(self, title: str, figure: Figure, caption: str, name: str | None = None) -> None:
        """Write one chart, unless the user has a file of its name. Those of an earlier evaluation are gone by now."""
        path = self._folder / CHART_FILE.format(safe_name(name or title))
        if path.exists():
            log.warning("%s is not from `decode-cli evaluate`, so it stays, and that chart is not written.", path)
            return
        save_figure(figure, [path], caption, self._mark, CHART_CREATOR)
        self.files[title] = path.name


def _scores(scores: Sequence[Score]) -> Figure:
    """Draw each score on an axis of its own, as their units differ."""
    figure = Figure((AXES_INCHES, 0.5 * len(scores)))
    rows = figure.subplots(len(scores), squeeze=False, gridspec_kw={"hspace": 1.2})[:, 0]
    for axes, score in zip(rows, scores, strict=True):
        title = f"{score.title} (lower is better)" if score.lower_is_better else score.title
        _draw_gauges(axes, [textwrap.fill(title, TITLE_LETTERS)], [score])
    return figure


def _side_by_side(parts: Sequence[ScoredPart], main: Score) -> Figure:
    scored = [(_shortened(part.label), score) for part in parts if (score := part.score(main.key))]
    figure = Figure((AXES_INCHES, 0.3 + ROW_INCHES * len(scored)))
    axes = figure.subplots()
    _draw_gauges(axes, [label for label, _ in scored], [score for _, score in scored])
    axes.set_xlabel(main.title)
    return figure


def _draw_gauges(axes: Axes, labels: Sequence[str], scores: Sequence[Score]) -> None:
    """Draw a row for each score, with its interval, its floor and, on the right, its value."""
    for row, score in enumerate(scores):
        if score.interval:
            axes.plot(score.interval, [row, row], color=ACCENT, alpha=0.35, linewidth=6, solid_capstyle="butt")
        if score.floor is not None:
            axes.plot([score.floor] * 2, [row - 0.4, row + 0.4], color=FLOOR, linewidth=1, clip_on=False)
        axes.plot(score.value, row, "o", color=ACCENT, markersize=3.5, clip_on=False)
        axes.text(1.03, row, number(score.value), va="center", transform=axes.get_yaxis_transform())
    span = Axis.holding(scores)
    axes.set(xlim=(span.low, span.high), ylim=(len(scores) - 0.5, -0.5))
    axes.set_yticks(range(len(scores)), labels)
    axes.tick_params(left=False)
    axes.spines["left"].set_visible(False)


def _matrix(confusion: Confusion) -> Figure:
    counts = np.array(confusion.rows)
    shares = counts / counts.sum(axis=1, keepdims=True)
    n_rows, n_columns = counts.shape
    names = [_shortened(name) or "(blank)" for name in confusion.classes]
    figure = Figure((0.36 * n_columns, 0.36 * n_rows))
    axes = figure.subplots()
    axes.pcolormesh(range(n_columns), range(n_rows), shares, cmap="Blues", vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(counts):
        colour = "white" if shares[row, column] > 0.6 else "black"
        axes.text(column, row, str(count), ha="center", va="center", color=colour, size=6)
    axes.set_xticks(range(n_columns), [*names, "(anything else)"][:n_columns], rotation=90)
    axes.set_yticks(range(n_rows), names)
    axes.set(xlabel="Decoded", ylabel="True")
    axes.invert_yaxis()
    return figure


def _ranks(shares: Sequence[float]) -> Figure:
    figure = Figure((1.6 * AXES_INCHES, 1.8))
    axes, width = figure.subplots(), 1 / len(shares)
    axes.bar((np.arange(len(shares)) + 0.5) * width, shares, 0.9 * width, color=ACCENT)
    axes.axhline(width, color=FLOOR, linewidth=1)
    axes.set(xlim=(0, 1), xlabel="Place of the true stimulus, from the likeliest", ylabel="Share")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1, decimals=0))
    return figure


def _shortened(label: str) -> str:
    """Leave out the middle of a long name, since its end often tells it from the others."""
    half = MAX_LABEL_LENGTH // 2
    return label if len(label) <= MAX_LABEL_LENGTH else f"{label[:half]}…{label[-half:]}"
