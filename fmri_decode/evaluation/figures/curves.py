"""Draw what fits logged while they trained, with a band over the seeds."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import matplotlib
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from fmri_decode.errors import UserError
from fmri_decode.evaluation.figures.saving import STYLE, WIDTH_INCHES, Drawn
from fmri_decode.io.text import natural_order

DEFAULT_SCORES = ("train/total", "val/score")


@matplotlib.rc_context(STYLE)  # type: ignore[arg-type]
def draw(fits: Mapping[str, Sequence[Sequence[Path]]], scores: Sequence[str]) -> Drawn | None:
    """Draw a panel for each of the logged ``scores``, or give None if no fit has any, as a closed-form one does not.

    ``fits`` has for each method and seed the folders of its folds and subjects, which are averaged.
    """
    scores = scores or DEFAULT_SCORES
    logs = {method: [_mean([_logged(fit) for fit in seed]) for seed in seeds] for method, seeds in fits.items()}
    panels: dict[str, dict[str, pd.DataFrame]] = {}
    for score in scores:
        for method, seeds in logs.items():
            if own := [seed[score].dropna() for seed in seeds if score in seed and len(seed) > 1]:
                panels.setdefault(score, {})[method] = pd.concat(own, axis=1).dropna()
    if not panels:
        return None
    if lacking := [score for score in scores if score not in panels and score not in DEFAULT_SCORES]:
        logged = sorted({tag for seeds in logs.values() for seed in seeds for tag in seed})
        raise UserError(f"no fit has logged {lacking[0]}. Choose among {', '.join(logged)}.")
    figure = Figure((WIDTH_INCHES, 2.4), layout="constrained")
    lines = {}
    for axes, (score, methods) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
        for method, by_seed in methods.items():
            mean, spread, colour = by_seed.mean(axis=1), by_seed.std(axis=1).fillna(0), f"C{list(fits).index(method)}"
            (lines[method],) = axes.plot(mean, color=colour, marker="o" if len(mean) < 20 else "", markersize=2.5)
            axes.fill_between(mean.index, mean - spread, mean + spread, color=colour, alpha=0.2, linewidth=0)
        axes.set(xlabel="Training step", ylabel=score)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    figure.legend(lines.values(), lines.keys(), loc="outside upper center", ncols=min(4, len(lines)), frameon=False)
    counts = " or ".join(sorted({str(len(fits[method])) for method in lines}))
    line = "one seed" if counts == "1" else f"the mean of {counts} seeds, in a band of one standard deviation"
    return Drawn(figure, f"The last stage of training. Each line is {line}.")


def _mean(logs: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Average the fits at the steps at which all have logged a score."""
    return sum(logs[1:], logs[0]) / len(logs)


def _logged(fit: Path) -> pd.DataFrame:
    """Read a fit's scalars, with a row for each step. Where it was resumed, the later value of a step counts."""
    scalars: dict[str, dict[int, float]] = {}
    for start in sorted(fit.glob("logs/*"), key=lambda path: natural_order(path.name)):
        events = EventAccumulator(str(start), {"scalars": 0}).Reload()
        for tag in events.Tags()["scalars"]:
            scalars.setdefault(tag, {}).update({event.step + 1: event.value for event in events.Scalars(tag)})
    return pd.DataFrame(scalars).sort_index()
