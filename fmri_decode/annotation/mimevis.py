"""MimeVis (SynMind eq. 1) asks for a free description, then for captions of set lengths grounded in a given one."""

import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from PIL import Image

if TYPE_CHECKING:
    from fmri_decode.pretrained.vlm import VisionLanguageModel

WORDS = (30, 45, 60, 75)
FIRST_ROUND = (
    "Someone looks at this picture for three seconds. What do they take in? Cover brightness, colours, textures, "
    "shapes and positions, then the objects, the scene and its background, and the feeling it gives."
)
SECOND_ROUND = (
    'A true caption of the picture is: "{given}". Enlarge it with details from your answer, without changing its '
    "meaning or adding what is not there. Write one clear description for a text-to-image model, in at most "
    "{n_words} words, and nothing else."
)
FIRST_ROUND_TOKENS = 512
TOKENS_PER_WORD = 2


def mimevis(
    vlm: "VisionLanguageModel", pictures: Sequence[Image.Image], given: Sequence[str], words: Sequence[int]
) -> list[dict[str, str]]:
    """Write a caption of each picture for each word limit. Where the model says nothing, the given one stands in."""
    impressions = vlm.chat(pictures, [[FIRST_ROUND]] * len(pictures), FIRST_ROUND_TOKENS)
    captions: list[dict[str, str]] = [{} for _ in pictures]
    for n_words in words:
        dialogues = [
            [FIRST_ROUND, impression, SECOND_ROUND.format(given=caption, n_words=n_words)]
            for impression, caption in zip(impressions, given, strict=True)
        ]
        answers = vlm.chat(pictures, dialogues, TOKENS_PER_WORD * n_words)
        for caption_by_set, answer, caption in zip(captions, answers, given, strict=True):
            caption_by_set[set_name(n_words)] = within(answer or caption, n_words)
    return captions


def set_name(n_words: int) -> str:
    """Name the set of captions that have at most ``n_words``."""
    return f"mimevis-{n_words}"


def word_limits(set_names: Iterable[str]) -> list[int]:
    """Read the word limits back from the names of caption sets, in rising order."""
    return sorted(int(name.partition("-")[2]) for name in set_names)


def within(text: str, n_words: int) -> str:
    """Cut ``text`` to ``n_words``, at the end of a sentence unless that would leave less than half."""
    words = text.split()
    if len(words) <= n_words:
        return " ".join(words)
    ends = [count for count in range((n_words + 1) // 2, n_words + 1) if re.search(r"[.!?]\W*$", words[count - 1])]
    return " ".join(words[: max(ends, default=n_words)])
