"""Define embedders, which turn captions or pictures into training targets."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from PIL import Image
from pydantic import PositiveInt
from torch import Tensor

from fmri_decode.models.pooling import AveragePool2d
from fmri_decode.pretrained import hub

Output = Literal["pooled", "tokens"]
BATCH_SIZE = 32


class Embedder:
    """An embedder turns captions, pictures or video into the targets that a model learns to decode.

    A subclass is a plug-in of the kind `embedder`. It is constructed with its options as keywords, sets `modality`, and
    implements `identity` and `embed`. Its constructor must load nothing, so that a cached target costs no memory.

    Attributes:
        modality: What it embeds, as `text`, `image` or `video`.
        device: The torch device to run on, which is set after it is constructed.
    """

    modality: ClassVar[Literal["text", "image", "video"]]
    device = torch.device("cpu")

    def identity(self) -> dict[str, Any]:
        """Give all that the output depends on besides the input (model, revision, preprocessing), as JSON values."""
        raise NotImplementedError

    def embed(self, items: Sequence[Any]) -> np.ndarray:
        """Embed a batch of items. No item may affect another's embedding.

        Args:
            items: Strings, PIL pictures or lists of PIL frames, according to `modality`.

        Returns:
            A (len(items), ...) float32 array.
        """
        raise NotImplementedError

    def source(self) -> str:
        """Name the model, for a score to cite."""
        return type(self).__name__

    def n_truncated(self, items: Sequence[Any]) -> int:
        """Count the items that are too long to be embedded whole."""
        return 0


class Remembering:
    """This runs an ``embedder`` in batches, and only once on each caption or picture.

    ``look_up`` gives the embeddings of those among some keys that were computed elsewhere.
    """

    def __init__(
        self, embedder: Embedder, look_up: Callable[[Sequence[Hashable]], dict[Hashable, np.ndarray]] | None = None
    ) -> None:
        self.embedder, self._look_up = embedder, look_up
        self._known: dict[Hashable, np.ndarray] = {}

    def __call__(self, keys: Sequence[Any], content_of: Callable[[Any], Any] = str) -> np.ndarray:
        """Give the (len(keys), n_values) embeddings of what the ``keys`` stand for. By default they are captions."""
        if self._look_up:
            found = self._look_up([key for key in keys if key not in self._known])
            self._known |= {key: row.reshape(-1) for key, row in found.items()}
        new = [key for key in dict.fromkeys(keys) if key not in self._known]
        new.sort(key=lambda key: len(str(key)))  # captions of like length need little padding
        for batch in (new[start : start + BATCH_SIZE] for start in range(0, len(new), BATCH_SIZE)):
            embeddings = self.embedder.embed(list(map(content_of, batch)))
            self._known |= zip(batch, embeddings.reshape(len(batch), -1), strict=True)
        return np.stack([self._known[key] for key in keys])


class PretrainedEmbedder(Embedder):
    """This embedder's output depends on a model and ``options`` alone. The revision covers its preprocessing too."""

    def __init__(self, model: str, revision: str | None, **options: Any) -> None:
        self.model, self.revision, self._options = model, revision, options

    def identity(self) -> dict[str, Any]:
        return {"embedder": type(self).__name__, "source": hub.resolve(self.model, self.revision), **self._options}

    def source(self) -> str:
        return hub.source(self.model, self.revision)


class Drawable(Embedder):
    """This is an embedder of pictures that can be run backwards."""

    modality = "image"

    def draw(self, values: np.ndarray) -> list[Image.Image]:
        """Turn (n, ...) embeddings back into pictures."""
        raise NotImplementedError


class PixelEmbedder(Drawable):
    """Use the picture itself, as (3, size, size) values from 0 to 1.

    Args:
        size: The picture is stretched to this many pixels a side.
    """

    def __init__(self, *, size: PositiveInt = 48) -> None:
        self.size = size

    def identity(self) -> dict[str, Any]:
        return {"embedder": "pixels", "size": self.size}

    def embed(self, items: Sequence[Image.Image]) -> np.ndarray:
        return pixels_of(items, self.size, Image.Resampling.BOX).numpy()

    def draw(self, values: np.ndarray) -> list[Image.Image]:
        return pictures_of(torch.from_numpy(values))


def pixels_of(pictures: Sequence[Image.Image], size: int, resampling: Image.Resampling) -> Tensor:
    """Resize pictures to (n, 3, size, size) values from 0 to 1.

    A picture that is not square is stretched, so that none of it is lost.
    """
    resized = np.stack([np.asarray(picture.resize((size, size), resampling)) for picture in pictures])
    return torch.from_numpy(resized).permute(0, 3, 1, 2) / 255


def as_in_mindeye2(pictures: Sequence[Image.Image], size: int) -> Tensor:
    """Give what `pixels_of` does, but resized as MindEye2 scores: through 256 pixels, with no antialiasing."""
    tensors = (torch.from_numpy(np.array(picture)).permute(2, 0, 1)[None] / 255 for picture in pictures)
    pixels = torch.cat([torch.nn.functional.interpolate(x, (256, 256), mode="bilinear") for x in tensors])
    return torch.nn.functional.interpolate(pixels, (size, size), mode="bilinear").contiguous()


def pictures_of(pixels: Tensor) -> list[Image.Image]:
    """Turn (n, 3, height, width) values into pictures, clipping them to the range from 0 to 1."""
    levels = (pixels.float().clamp(0, 1) * 255).round().byte()
    return [Image.fromarray(picture) for picture in levels.permute(0, 2, 3, 1).cpu().numpy()]


def patch_tokens(states: Tensor, grid: int | None) -> Tensor:
    """Give (n, side x side, width) patch tokens from a vision encoder's states.

    ``states`` is a (n, width, side, side) map, or tokens that start with class tokens.

    ``grid`` averages the map down to that side.
    """
    if states.ndim == 3:
        side = math.isqrt(states.shape[1])
        states = states[:, -side * side :].transpose(1, 2).unflatten(2, (side, side))
    if grid:
        states = AveragePool2d(grid)(states)
    return states.flatten(2).transpose(1, 2)
