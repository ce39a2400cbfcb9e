"""`report.html`: the scores with their floors, and a few examples. It needs no network."""

import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from fmri_decode.evaluation.comparison import write_grid, write_side_by_side
from fmri_decode.evaluation.pairing import Match
from fmri_decode.files import atomic
from fmri_decode.store import BLANK, Store

N_EXAMPLES = {"runs": 2, "clips": 8, "stimuli": 12}


def write_report(folder: Path, results: dict[str, Any], matches: Sequence[Match], store: Store) -> None:
    """The examples are drawn at random with a fixed seed, never for their quality."""
    chosen = random.Random(0).sample(matches, min(len(matches), N_EXAMPLES[results["unit"]]))
    examples = []
    for number, match in enumerate(chosen, 1):
        media = None
        if match.media and match.pair.is_run:
            media = f"side-by-side-{number}.mp4"
            write_side_by_side(match, store, match.media, folder / media)
        true = [(shot.duration, store.caption(shot.stimulus)) for shot in match.truth.shots]
        shots = [(shot.duration, shot.text) for shot in match.prediction.shots]
        first_onset = next((shot.onset for shot in match.truth.shots if shot.stimulus != BLANK), 0)
        examples.append(
            {
                "pair": match.pair,
                "media": media,
                "first_onset": first_onset,
                "timelines": {"true": true, "decoded": shots},
            }
        )
    pictured = [match for match in chosen if match.media and not match.pair.is_run]
    if pictured:
        write_grid(pictured, store, folder / "grid.png")
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, ""), autoescape=True)
    page = environment.get_template("report.html.jinja").render(results, examples=examples, has_grid=bool(pictured))
    with atomic(folder / "report.html") as scratch:
        scratch.write_text(page, encoding="utf-8")
