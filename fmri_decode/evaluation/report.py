"""Write `report.html`, which needs no network, and the files that it shows."""

import io
import itertools
import json
import random
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from fmri_decode.evaluation.importance import ImportanceMap
from fmri_decode.evaluation.pages import data_url, render_page
from fmri_decode.evaluation.pair import Shown
from fmri_decode.evaluation.pairing import Match
from fmri_decode.evaluation.side_by_side import write_grid, write_side_by_side
from fmri_decode.evaluation.statistics import MIN_UNITS
from fmri_decode.io.files import safe_name, write_json
from fmri_decode.io.media import frames_at, read_picture
from fmri_decode.io.text import TOKEN, words
from fmri_decode.predictions import CONTROLS, METRICS_FILE, MIN_WORD_SUPPORT, ModelSummary
from fmri_decode.store.timeline import cuts_of

N_RANDOM = {"runs": 2, "clips": 8, "stimuli": 12}
N_EXTREME = {"runs": 1, "clips": 2, "stimuli": 4}
# The first of these that was computed chooses the best and the worst.
RANKED_BY = (
    "clip",
    "pixcorr",
    "frame_50way",
    "caption_rank_accuracy",
    "caption_similarity",
    "caption_accuracy",
    "boundary_f1",
)
HEADLINE = (
    "rank_accuracy",
    "stretch_rank_accuracy",
    "caption_rank_accuracy",
    "caption_accuracy",
    "boundary_f1",
    "pixcorr",
)
THUMBNAIL = (224, 224)


def write_report(
    folder: Path,
    results: dict[str, Any],
    matches: Sequence[Match],
    of_pairs: dict[str, dict[str, float]],
    model: ModelSummary,
    maps: Sequence[ImportanceMap],
    related: Mapping[str, Path],
) -> None:
    """Write the report into ``folder``, with random, best and worst examples.

    ``of_pairs`` has each prediction's own scores. The random examples have a fixed seed.
    """
    unit = results["unit"]
    groups = {"random": random.Random(0).sample(matches, min(len(matches), N_RANDOM[unit]))}
    lead = next((name for name in (*RANKED_BY, *of_pairs) if name in of_pairs), None)
    values = of_pairs.get(lead or "", {})
    if lead and (count := min(N_EXTREME[unit], len(values) // 2)):
        ranked = sorted((m for m in matches if m.pair.key in values), key=lambda m: values[m.pair.key])
        ranked = ranked if results["overall"][lead]["lower_is_better"] else ranked[::-1]
        groups |= {"best": ranked[:count], "worst": ranked[: -count - 1 : -1]}
    chosen = {match.pair.key: match for group in groups.values() for match in group}
    examples = {
        key: {"pair": match.pair, "value": values.get(key)}
        | (_run(match, folder / f"side-by-side-{number}.mp4") if match.truth.tr else _trial(match))
        for number, (key, match) in enumerate(chosen.items(), 1)
    }
    if pictured := [match for match in groups["random"] if match.media and not match.truth.tr]:
        write_grid(pictured, folder / "grid.png")
    render_page(
        "report.html.jinja",
        folder / "report.html",
        **results,
        controls=CONTROLS,
        min_units=MIN_UNITS,
        min_word_support=MIN_WORD_SUPPORT,
        with_support=_with_support,
        lead=lead,
        groups={title: [examples[match.pair.key] for match in group] for title, group in groups.items()},
        headline=[name for name in HEADLINE if name in results["overall"]] or list(results["overall"])[:4],
        related=[_related(title, path, folder) for title, path in related.items()],
        loss_weights=model.loss_weights,
        maps=[_saved_map(folder, importance) for importance in maps],
    )


def _with_support(caption: str, word_support: Mapping[str, float]) -> list[tuple[str, float | None]]:
    """Divide a caption into its words and what lies between them, each with its support if it has one."""
    return [(part, word_support.get(part.lower())) for part in re.split(f"({TOKEN.pattern})", caption)]


def _related(title: str, other: Path, folder: Path) -> dict[str, Any]:
    overall = json.loads((other / METRICS_FILE).read_bytes())["overall"]
    return {"title": title, "link": (other.relative_to(folder) / "report.html").as_posix(), "overall": overall}


def _run(match: Match, video: Path) -> dict[str, Any]:
    truth, tr = match.truth, match.truth.tr or 0
    true = [(shot.n_scans * tr, truth.store.caption(shot.stimulus)) for shot in truth.shots]
    decoded = [(shot.duration, shot.text) for shot in match.prediction.shots]
    poster = None
    if match.media:
        write_side_by_side(match, match.media, video)
        first = next((index for index, (_, caption) in enumerate(true) if caption != ""), 0)
        middle = sum(seconds for seconds, _ in true[:first]) + true[first][0] / 2
        poster = _jpeg(next(frames_at(video, [middle])))
    distinct_captions = list(dict.fromkeys(words(caption) for _, caption in true + decoded if caption))

    def hue(caption: str) -> int:
        # Equal captions share a hue, and the golden angle keeps others apart.
        return round(137.5 * distinct_captions.index(words(caption)))

    return {
        "video": match.media and video.name,
        "poster": poster,
        "seconds": truth.n_scans * tr,
        "timelines": {
            title: [(seconds, caption, caption and hue(caption)) for seconds, caption in timeline]
            for title, timeline in (("true", true), ("decoded", decoded))
        },
        "trust": [(shot.duration, shot) for shot in match.prediction.shots if shot.confidence is not None],
        "worded": _worded_shots(match),
        "probabilities": match.prediction.cut_probabilities,
        "true_cuts": cuts_of([shot.n_scans for shot in truth.shots]).tolist(),
    }


def _worded_shots(match: Match) -> list[tuple[float, Shown]]:
    """List the true shots for which words were weighed, each with its onset in seconds."""
    shots, tr = match.pair.shots, match.truth.tr or 0
    firsts = itertools.accumulate((shot.n_scans for shot in shots), initial=0)
    return [(first * tr, shot) for first, shot in zip(firsts, shots, strict=False) if shot.word_support]


def _trial(match: Match) -> dict[str, Any]:
    true = match.pair.shots[0].true_picture
    decoded = read_picture(match.media) if match.media and match.prediction.origin != "card" else None
    return {"true": true and _thumbnail(true()), "decoded": decoded and _thumbnail(decoded)}


def _thumbnail(picture: Image.Image) -> str:
    resampling = Image.Resampling.NEAREST if max(picture.size) < THUMBNAIL[0] / 4 else Image.Resampling.BICUBIC
    return _jpeg(ImageOps.contain(picture, THUMBNAIL, resampling))


def _jpeg(picture: Image.Image) -> str:
    picture.save(file := io.BytesIO(), "JPEG", quality=88)
    return data_url("jpeg", file)


def _saved_map(folder: Path, importance: ImportanceMap) -> dict[str, Any]:
    stem = f"importance-{safe_name(importance.subject)}"
    files = [f"{stem}.npy"]
    np.save(folder / files[0], importance.values.astype(np.float32))
    if importance.image:
        files.append(f"{stem}.nii.gz" if hasattr(importance.image, "affine") else f"{stem}.dscalar.nii")
        importance.image.to_filename(folder / files[-1])
    if importance.regions:
        files.append(f"{stem}.json")
        write_json(folder / files[-1], importance.regions)
    importance.figure.savefig(file := io.BytesIO(), format="png", dpi=110)
    return {
        "subject": importance.subject,
        "picture": data_url("png", file),
        "files": files,
        "regions": importance.regions,
    }
