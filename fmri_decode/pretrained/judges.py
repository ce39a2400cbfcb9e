"""Run frozen transformers models that say what a picture or a clip shows, for metrics."""

from collections.abc import Sequence
from typing import Any

import torch
import transformers
from PIL import Image
from torch import Tensor

from fmri_decode.errors import UserError
from fmri_decode.pretrained import hub

FRAMES_PER_PASS = 16


class _Judge:
    def __init__(self, loader: Any, model: str, revision: str | None, device: torch.device, **options: Any) -> None:
        self.source, self._device = hub.source(model, revision), device
        # The backends resize differently, and the published scores come from Pillow's.
        self._processor = hub.load(transformers.AutoImageProcessor, model, revision, backend="pil")
        self._network = hub.load_frozen(loader, model, revision, **options).to(device)

    @torch.no_grad()
    def _logits(self, pictures: Sequence[Image.Image]) -> Tensor:
        return self._network(**self._processor(list(pictures), return_tensors="pt").to(self._device)).logits.cpu()


class FrameClassifier(_Judge):
    """This classifies each frame on its own, with an image classifier."""

    def __init__(self, model: str, revision: str | None, device: torch.device) -> None:
        super().__init__(transformers.AutoModelForImageClassification, model, revision, device)

    def __call__(self, frames: Sequence[Image.Image]) -> Tensor:
        """Give (len(frames), n_classes) logits."""
        starts = range(0, len(frames), FRAMES_PER_PASS)
        return torch.cat([self._logits(frames[start : start + FRAMES_PER_PASS]) for start in starts])


class ClipClassifier(_Judge):
    """This classifies a clip with a VideoMAE, at the clip's own length of up to ``max_frames``."""

    def __init__(self, model: str, revision: str | None, device: torch.device, max_frames: int) -> None:
        super().__init__(transformers.AutoModelForVideoClassification, model, revision, device, num_frames=max_frames)
        if self._network.config.model_type != "videomae":
            raise UserError(f"{model} is not a VideoMAE. Name one that is.")
        self._embeddings, self._tubelet = self._network.videomae.embeddings, self._network.config.tubelet_size
        self._positions = self._embeddings.position_embeddings.unflatten(1, (max_frames // self._tubelet, -1))

    def __call__(self, frames: Sequence[Image.Image]) -> Tensor:
        """Give (1, n_classes) logits. A clip shorter than one tubelet is held on its last frame."""
        frames = [*frames, *frames[-1:] * (self._tubelet - len(frames))]  # type: ignore[operator]
        # The positions are fixed sines, so a shorter clip's are the first of a longer one's.
        self._embeddings.position_embeddings = self._positions[:, : len(frames) // self._tubelet].flatten(1, 2)
        return self._logits(frames)


class Detector(_Judge):
    """This finds which classes of object a picture shows."""

    def __init__(self, model: str, revision: str | None, device: torch.device) -> None:
        super().__init__(transformers.AutoModelForObjectDetection, model, revision, device)

    @torch.no_grad()
    def classes(self, picture: Image.Image, threshold: float) -> set[int]:
        """Give the classes that are detected with a confidence above ``threshold``.

        Pictures go one at a time, since the padding of a batch would change what is found.
        """
        output = self._network(**self._processor(picture, return_tensors="pt").to(self._device))
        return set(self._processor.post_process_object_detection(output, threshold)[0]["labels"].tolist())
