"""Frozen models that turn captions or pictures into training targets."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from PIL import Image
from transformers import AutoImageProcessor, AutoModel, AutoTokenizer

from fmri_decode.errors import UserError
from fmri_decode.models.precision import full_precision
from fmri_decode.pretrained import hub


class Embedder:
    """Plug-in kind `embedder`. Constructing one loads nothing, so that a cached target costs no memory."""

    modality: ClassVar[Literal["text", "image"]]
    device = torch.device("cpu")

    def identity(self) -> dict[str, Any]:
        """All that the output depends on besides the input (model, revision, preprocessing), as JSON values."""
        raise NotImplementedError

    def embed(self, items: Sequence[Any]) -> np.ndarray:
        """(len(items), ...) float32, for strings or PIL pictures. No item may affect another's result."""
        raise NotImplementedError


class _TransformersEmbedder(Embedder):
    def __init__(self, model: str, revision: str | None) -> None:
        self.model, self.revision = model, revision

    def identity(self) -> dict[str, Any]:
        # The revision covers the tokenizer's and the image processor's files too.
        return {"embedder": self.modality, "source": hub.resolve(self.model, self.revision)}

    @cached_property
    def _network(self) -> Any:
        return hub.load_frozen(AutoModel, self.model, self.revision)

    @torch.no_grad()
    def _hidden_states(self, inputs: Any) -> torch.Tensor:
        if self._network.main_input_name not in inputs or hasattr(self._network, "get_text_features"):
            raise UserError(f"{self.model} is not a plain {self.modality} encoder. Name one that is.")
        with full_precision(torch.empty(0, device=self.device)):
            return self._network.to(self.device)(**inputs.to(self.device)).last_hidden_state


class TextEmbedder(_TransformersEmbedder):
    """A transformers text encoder's last layer, averaged over tokens and L2-normalised."""

    modality = "text"

    def __init__(self, *, model: str = "sentence-transformers/all-MiniLM-L6-v2", revision: str | None = None) -> None:
        super().__init__(model, revision)

    @cached_property
    def _tokenizer(self) -> Any:
        return hub.load(AutoTokenizer, self.model, self.revision)

    def embed(self, items: Sequence[str]) -> np.ndarray:
        inputs = self._tokenizer(list(items), padding=True, truncation=True, return_tensors="pt")
        summed = (self._hidden_states(inputs) * inputs["attention_mask"][..., None]).sum(dim=1)
        return torch.nn.functional.normalize(summed).cpu().numpy()


class ImageEmbedder(_TransformersEmbedder):
    """A transformers vision encoder's class token (of a convolutional one, its mean map), L2-normalised."""

    modality = "image"

    def __init__(self, *, model: str = "facebook/dinov2-small", revision: str | None = None) -> None:
        super().__init__(model, revision)

    @cached_property
    def _processor(self) -> Any:
        return hub.load(AutoImageProcessor, self.model, self.revision)

    def embed(self, items: Sequence[Image.Image]) -> np.ndarray:
        states = self._hidden_states(self._processor(list(items), return_tensors="pt"))
        pooled = states[:, 0] if states.ndim == 3 else states.mean(dim=(2, 3))
        return torch.nn.functional.normalize(pooled).cpu().numpy()
