"""Alter the pictures and captions that training aligns to, as GLFA does."""

import string
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from fmri_decode.datamodules.synonyms import WordNet
from fmri_decode.datamodules.targets import Contents, Embeddable
from fmri_decode.errors import UserError
from fmri_decode.io.text import FUNCTION_WORDS
from fmri_decode.store import BLANK, Store, content_key


@dataclass
class Augmentation:
    """These options say how the targets of training batches are varied. Each view is embedded and cached once.

    Args:
        views: Altered versions of each caption and picture, of which a sample draws one. With 0 nothing is altered.
        targets: The names under `model.targets` that are altered. One that embeds video never is.
        crop: A cropped view's share of the picture's width and of its height.
        crop_probability: How often a view is cropped.
        wordnet: The folder of WordNet's database. With it, a view of a caption also has one word replaced by a synonym.
    """

    views: int = 0
    targets: list[str] = field(default_factory=lambda: ["text", "image"])
    crop: float = 0.8
    crop_probability: float = 0.5
    wordnet: str | None = None

    def __post_init__(self) -> None:
        if not (0 <= self.views <= 1000 and 0 < self.crop <= 1 and 0 <= self.crop_probability <= 1):
            raise UserError("data.augmentation takes 0 to 1000 views, a crop above 0 and up to 1, and a probability.")


class AugmentedContents(Contents):
    """This lists altered views in place of each caption and picture.

    The views depend on the content alone, so all fits share a cache.
    """

    def __init__(self, store: Store, augmentation: Augmentation) -> None:
        super().__init__(store)
        self._options = augmentation
        self._wordnet = WordNet(Path(augmentation.wordnet).expanduser()) if augmentation.wordnet else None
        self._decoded: tuple[Embeddable, list[Image.Image]] | None = None

    def of(self, stimulus: int, modality: str) -> tuple[Embeddable, ...]:
        """List the views of a stimulus's captions or picture. Blanks and videos are not altered."""
        views = range(self._options.views)
        if stimulus == BLANK or modality == "video":
            return super().of(stimulus, modality)
        if modality == "text":
            # View after view, so that a draw picks a view of the very caption that it picks as the label.
            captions = self.store.stimuli[stimulus].captions
            return tuple(reworded(text, _generator(text, view), self._wordnet) for view in views for text in captions)
        # A video embedder's content is the shot's frames or, for want of them, its picture as the only frame.
        return tuple((*frames, view) for frames in super().of(stimulus, "video") for view in views)

    def name(self, content: Embeddable) -> str | int:
        """Name a picture's view by its content, its number and the options of the crop."""
        if not _is_view(content):
            return super().name(content)
        return f"{super().name(content[:2])}:{content[2]}:{self._options.crop}:{self._options.crop_probability}"

    def load(self, content: Embeddable) -> Any:
        """Read a picture's view, which is one of the shot's frames and may be cropped."""
        if not _is_view(content):
            return super().load(content)
        # A shot's views are embedded one after another, so its film is decoded once.
        if self._decoded is None or self._decoded[0] != content[:2]:
            self._decoded = content[:2], super().load(content[:2])
        frames, rng = self._decoded[1], _generator(super().name(content[:2]), int(content[2]))
        frame = frames[rng.integers(len(frames))]
        return cropped(frame, self._options.crop, rng) if rng.random() < self._options.crop_probability else frame

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the dictionary and the frames, since a loader's worker embeds nothing."""
        return {**self.__dict__, "_wordnet": None, "_decoded": None}


def cropped(picture: Image.Image, share: float, rng: np.random.Generator) -> Image.Image:
    """Cut out ``share`` of the width and of the height at a random place, and enlarge it to the picture's size."""
    width, height = (max(1, round(share * side)) for side in picture.size)
    left, top = int(rng.integers(picture.width - width + 1)), int(rng.integers(picture.height - height + 1))
    return picture.crop((left, top, left + width, top + height)).resize(picture.size, Image.Resampling.BILINEAR)


def reworded(caption: str, rng: np.random.Generator, wordnet: WordNet | None) -> str:
    """Exchange two words, and then replace one content word, wherever it stands, by a synonym."""
    words = caption.split()
    if len(words) > 1:
        first, second = rng.choice(len(words), 2, replace=False).tolist()
        words[first], words[second] = words[second], words[first]
    bare = [word.strip(string.punctuation) for word in words]
    # WordNet would make "in" an inch, and "a" a vitamin.
    content_words = sorted({word.lower() for word in bare} - FUNCTION_WORDS)
    options = [(word, known) for word in content_words if (known := wordnet.synonyms(word))] if wordnet else []
    if options:
        old, synonyms = options[rng.integers(len(options))]
        new = synonyms[rng.integers(len(synonyms))]
        words = [
            word.replace(core, new) if core.lower() == old else word for word, core in zip(words, bare, strict=True)
        ]
    return " ".join(words)


def _is_view(content: Embeddable) -> bool:
    return isinstance(content, tuple) and len(content) == 3


def _generator(name: str | int, view: int) -> np.random.Generator:
    return np.random.default_rng([content_key(str(name).encode()) % 2**63, view])
