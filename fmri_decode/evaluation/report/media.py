"""Make the pictures and videos of the report's examples."""

import io
from dataclasses import dataclass
from pathlib import Path

from PIL import Image, ImageOps

from fmri_decode.evaluation.pages import data_url
from fmri_decode.evaluation.pair import Shown
from fmri_decode.evaluation.pairing import Match
from fmri_decode.evaluation.report.timeline import Timeline
from fmri_decode.evaluation.report.true_beside_decoded import write_side_by_side
from fmri_decode.io.media import frames_at, read_picture

THUMBNAIL_SIDE = 224
CANDIDATE_SIDE = 64


@dataclass(frozen=True)
class Video:
    """This is a video beside the report, by its file's ``name``, with a ``poster`` that the page holds inline."""

    name: str
    poster: str


def write_example_video(match: Match, timeline: Timeline, path: Path) -> Video | None:
    """Write what was shown beside what was decoded, if a video was rendered for this run."""
    if not match.media:
        return None
    write_side_by_side(match, match.media, path)
    first_shown = next((bar for bar in timeline.true if bar.content.references != ("",)), timeline.true[0])
    return Video(path.name, _jpeg(next(frames_at(path, [first_shown.onset + first_shown.duration / 2]))))


def true_picture(shot: Shown, side: int = THUMBNAIL_SIDE) -> str | None:
    """Give an inline address of the picture that was shown, if the store has it."""
    return _thumbnail(shot.true_picture(), side) if shot.true_picture else None


def decoded_picture(match: Match) -> str | None:
    """Give an inline address of the picture that was decoded for a trial. A caption card is none."""
    file = match.pair.shots[0].retrieved or match.media
    return _thumbnail(read_picture(file), THUMBNAIL_SIDE) if file and match.prediction.origin != "card" else None


def _thumbnail(picture: Image.Image, side: int) -> str:
    resampling = Image.Resampling.NEAREST if max(picture.size) < side / 4 else Image.Resampling.BICUBIC
    return _jpeg(ImageOps.contain(picture, (side, side), resampling))


def _jpeg(picture: Image.Image) -> str:
    picture.save(file := io.BytesIO(), "JPEG", quality=88)
    return data_url("jpeg", file)
