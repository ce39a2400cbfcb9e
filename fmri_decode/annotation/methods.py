"""This module chooses between the methods of captioning a picture."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from PIL import Image

from fmri_decode.annotation import mimevis

if TYPE_CHECKING:
    from fmri_decode.pretrained.vlm import VisionLanguageModel

KEYFRAME_QUESTION = "Describe this picture in one short sentence."
KEYFRAME_TOKENS = 40
# An empty caption would mean a blank screen.
NO_ANSWER = "a picture"


def set_names(method: str, words: Sequence[int] | None) -> list[str]:
    """Name the caption sets that a method writes."""
    return ["keyframe"] if method == "keyframe" else [mimevis.set_name(n) for n in sorted(set(words or mimevis.WORDS))]


def write_captions(
    vlm: "VisionLanguageModel", pictures: Sequence[Image.Image], given: Sequence[str], names: list[str]
) -> list[dict[str, str]]:
    """Write a caption for each picture in each of the sets ``names``."""
    if names == ["keyframe"]:
        return [{"keyframe": text or NO_ANSWER} for text in vlm.caption(pictures, KEYFRAME_QUESTION, KEYFRAME_TOKENS)]
    return mimevis.mimevis(vlm, pictures, given, mimevis.word_limits(names))
