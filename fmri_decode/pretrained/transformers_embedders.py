"""Embed with transformers: plain text or vision encoders, and either half of a CLIP.

transformers takes seconds to import, so that waits for the first embedding. Decoding only constructs these classes.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from PIL import Image
from pydantic import PositiveInt
from torch.nn.functional import normalize

from fmri_decode.errors import UserError
from fmri_decode.pretrained import hub
from fmri_decode.pretrained.embedders import Output, PretrainedEmbedder, patch_tokens


class _TransformersEmbedder(PretrainedEmbedder):
    @cached_property
    def _network(self) -> Any:
        from transformers import AutoModel

        return hub.load_frozen(AutoModel, self.model, self.revision)

    @torch.no_grad()
    def _run(self, inputs: Any) -> tuple[torch.Tensor, torch.Tensor | None]:
        """Give the last hidden states and, of a CLIP, the projected embedding."""
        network, inputs = self._network.to(self.device), inputs.to(self.device)
        if clip_tower := getattr(network, f"get_{self.modality}_features", None):
            output = clip_tower(**inputs)
            return output.last_hidden_state, output.pooler_output
        if network.main_input_name not in inputs:
            raise UserError(f"{self.model} is not a {self.modality} encoder. Name one that is.")
        return network(**inputs).last_hidden_state, None


class TextEmbedder(_TransformersEmbedder):
    """Embed captions with a transformers text encoder's last layer.

    Args:
        model: A hub name or folder.
        revision: Its hub commit. A fit records the one that it used.
        output: `pooled` is the mean over tokens, or a CLIP's own embedding, L2-normalised. `tokens` keeps them all.
        n_tokens: What `tokens` are padded or truncated to.
    """

    modality = "text"

    def __init__(
        self,
        *,
        model: str = "sentence-transformers/all-MiniLM-L6-v2",
        revision: str | None = None,
        output: Output = "pooled",
        n_tokens: PositiveInt = 77,
    ) -> None:
        self._n_tokens = n_tokens if output == "tokens" else None
        super().__init__(model, revision, n_tokens=self._n_tokens)

    @cached_property
    def _tokenizer(self) -> Any:
        from transformers import AutoTokenizer

        tokenizer = hub.load(AutoTokenizer, self.model, self.revision)
        if (self._n_tokens or 0) > tokenizer.model_max_length:
            raise UserError(f"{self.model} reads at most {tokenizer.model_max_length} tokens. Lower n_tokens.")
        return tokenizer

    def embed(self, items: Sequence[str]) -> np.ndarray:
        padding = "max_length" if self._n_tokens else True
        inputs = self._tokenizer(
            list(items), padding=padding, truncation=True, max_length=self._n_tokens, return_tensors="pt"
        )
        states, projected = self._run(inputs)
        if self._n_tokens:
            return states.cpu().numpy()
        pooled = (states * inputs["attention_mask"][..., None]).sum(dim=1) if projected is None else projected
        return normalize(pooled).cpu().numpy()

    def n_truncated(self, items: Sequence[str]) -> int:
        return count_longer(self._tokenizer, items, self._n_tokens or self._tokenizer.model_max_length)


class ImageEmbedder(_TransformersEmbedder):
    """Embed pictures with a transformers vision encoder's last layer.

    Args:
        model: A hub name or folder.
        revision: Its hub commit. A fit records the one that it used.
        output: `pooled` is the class token, a convolutional map's mean, or a CLIP's own embedding, L2-normalised.
            `tokens` are the patches.
        grid: Averages the patches down to this many a side.
    """

    modality = "image"

    def __init__(
        self,
        *,
        model: str = "facebook/dinov2-small",
        revision: str | None = None,
        output: Output = "pooled",
        grid: PositiveInt | None = None,
    ) -> None:
        super().__init__(model, revision, output=output, grid=grid)
        self._output, self._grid = output, grid

    @cached_property
    def _processor(self) -> Any:
        from transformers import AutoImageProcessor

        return hub.load(AutoImageProcessor, self.model, self.revision)

    def embed(self, items: Sequence[Image.Image]) -> np.ndarray:
        states, pooled = self._run(self._processor(list(items), return_tensors="pt"))
        if self._output == "tokens":
            return patch_tokens(states, self._grid).cpu().numpy()
        if pooled is None:
            pooled = states[:, 0] if states.ndim == 3 else states.mean(dim=(2, 3))
        return normalize(pooled).cpu().numpy()


def count_longer(tokenizer: Any, texts: Sequence[str], n_tokens: int) -> int:
    """Count the texts that have more than ``n_tokens`` tokens."""
    return sum(len(ids) > n_tokens for ids in tokenizer(list(texts), verbose=False)["input_ids"])
