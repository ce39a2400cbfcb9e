"""`report.html`: the scores with their floors, and a few examples. It needs no network."""

import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from fmri_decode.evaluation.comparison import write_comparison
from fmri_decode.evaluation.pairing import Match
from fmri_decode.files import atomic
from fmri_decode.store import Store

N_EXAMPLES = {"runs": 2, "trials": 12}


def write_report(folder: Path, results: dict[str, Any], matches: Sequence[Match], store: Store) -> None:
    """The examples are drawn at random with a fixed seed, never for their quality."""
    chosen = random.Random(0).sample(matches, min(len(matches), N_EXAMPLES[results["kind"]]))
    examples = []
    for number, match in enumerate(chosen, 1):
        media = None
        named = match.prediction.video or match.prediction.image
        # The name comes from a file that anyone may have written, so it must not lead out of the folder.
        if named and (decoded := (folder / named).resolve()).is_relative_to(folder.resolve()) and decoded.is_file():
            media = f"side-by-side-{number}.{'mp4' if match.pair.is_run else 'png'}"
            write_comparison(match, store, decoded, folder / media)
        true = [(shot.duration, store.caption(shot.stimulus)) for shot in match.truth.shots]
        shots = [(shot.duration, shot.text) for shot in match.prediction.shots]
        examples.append({"pair": match.pair, "media": media, "timelines": {"true": true, "decoded": shots}})
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, ""), autoescape=True)
    page = environment.get_template("report.html.jinja").render(results, examples=examples)
    with atomic(folder / "report.html") as scratch:
        scratch.write_text(page, encoding="utf-8")
