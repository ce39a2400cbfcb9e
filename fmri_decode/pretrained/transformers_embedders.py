"""Embed with transformers: plain text or vision encoders, and either half of a CLIP.

transformers takes seconds to import, so that waits for the first embedding. Decoding only constructs these classes.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from PIL import Image
from pydantic import PositiveInt
from torch import Tensor
from torch.nn.functional import layer_norm, normalize

from fmri_decode.errors import UserError
from fmri_decode.pretrained import hub
from fmri_decode.pretrained.embedders import Output, PretrainedEmbedder, patch_tokens, pixels_of


class _TransformersEmbedder(PretrainedEmbedder):
    @cached_property
    def _network(self) -> Any:
        from transformers import AutoModel

        return hub.load_frozen(AutoModel, self.model, self.revision)

    def _run(self, inputs: Mapping[str, Tensor], layer: int | None = None) -> tuple[Tensor, Tensor | None]:
        """Give the hidden states after a ``layer`` or else the last, and a CLIP's projected embedding of the last."""
        network = self._network.to(self.device)
        inputs = {name: values.to(self.device) for name, values in inputs.items()}
        clip_tower = getattr(network, f"get_{self.modality}_features", None)
        if not clip_tower and network.main_input_name not in inputs:
            raise UserError(f"{self.model} is not a {self.modality} encoder. Name one that is.")
        output = (clip_tower or network)(**inputs, output_hidden_states=layer is not None)
        if layer is None:
            return output.last_hidden_state, output.pooler_output if clip_tower else None
        if layer >= len(output.hidden_states):
            raise UserError(f"{self.model} has {len(output.hidden_states) - 1} layers. Lower `layer`, or give null.")
        states = output.hidden_states[layer]
        # Unlike the last, an inner layer is not normalised, and a few tokens would outweigh the rest.
        return layer_norm(states, states.shape[-1:]) if states.ndim == 3 else states, None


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

    @torch.no_grad()
    def embed(self, items: Sequence[str]) -> np.ndarray:
        padding = "max_length" if self._n_tokens else True
        inputs = self._tokenizer(
            list(items), padding=padding, truncation=True, max_length=self._n_tokens, return_tensors="pt"
        )
        states, projected = self._run(inputs)
        if self._n_tokens:
            return states.cpu().numpy()
        is_token = inputs["attention_mask"].to(states.device)[..., None]
        pooled = (states * is_token).sum(dim=1) if projected is None else projected
        return normalize(pooled).cpu().numpy()

    def n_truncated(self, items: Sequence[str]) -> int:
        return count_longer(self._tokenizer, items, self._n_tokens or self._tokenizer.model_max_length)


class ImageEmbedder(_TransformersEmbedder):
    """Embed pictures with a transformers vision encoder.

    Args:
        model: A hub name or folder.
        revision: Its hub commit. A fit records the one that it used.
        output: `pooled` is the class token, a convolutional map's mean, or a CLIP's own embedding, L2-normalised.
            `tokens` are the patches.
        grid: Averages the patches down to this many a side.
        layer: The layer to read, counted from 1. By default the last.
        size: Stretches the whole picture to this many pixels a side, where the model's own preprocessing would crop
            it. The model must accept that size, as DINOv2 does any multiple of 14.
    """

    modality = "image"

    def __init__(
        self,
        *,
        model: str = "facebook/dinov2-small",
        revision: str | None = None,
        output: Output = "pooled",
        grid: PositiveInt | None = None,
        layer: PositiveInt | None = None,
        size: PositiveInt | None = None,
    ) -> None:
        super().__init__(model, revision, output=output, grid=grid, layer=layer, size=size)
        self._output, self._grid, self._layer, self._size = output, grid, layer, size

    @cached_property
    def _network(self) -> Any:
        network = super()._network
        if self._layer is not None:
            # Later layers would run for nothing. One stays, as transformers reports the last one's states normalised.
            for stack in network.modules():
                if isinstance(stack, torch.nn.ModuleList) and len(stack) == _n_layers(network.config):
                    del stack[self._layer + 1 :]
        return network

    @cached_property
    def _processor(self) -> Any:
        from transformers import AutoImageProcessor

        return hub.load(AutoImageProcessor, self.model, self.revision)

    @torch.no_grad()
    def embed(self, items: Sequence[Image.Image]) -> np.ndarray:
        if not self._size:
            return self._embedded(self._processor(list(items), return_tensors="pt")).cpu().numpy()
        pixels = pixels_of(items, self._size, Image.Resampling.BICUBIC)
        mean, deviation = (
            pixels.new_tensor(x).view(-1, 1, 1) for x in (self._processor.image_mean, self._processor.image_std)
        )
        try:
            return self._embedded({"pixel_values": (pixels - mean) / deviation}).cpu().numpy()
        except ValueError as error:
            raise UserError(f"{self.model} takes no pictures of {self._size} pixels. Set `size` to null.") from error

    def _embedded(self, inputs: Mapping[str, Tensor]) -> Tensor:
        states, pooled = self._run(inputs, self._layer)
        if self._output == "tokens":
            return patch_tokens(states, self._grid)
        if pooled is None:
            pooled = states[:, 0] if states.ndim == 3 else states.mean(dim=(2, 3))
        return normalize(pooled)


def _n_layers(config: Any) -> int | None:
    """Count a vision transformer's layers. A network of stages, which each have a stack of their own, gives None."""
    config = getattr(config, "vision_config", config)
    return None if hasattr(config, "depths") else getattr(config, "num_hidden_layers", None)


def count_longer(tokenizer: Any, texts: Sequence[str], n_tokens: int) -> int:
    """Count the texts that have more than ``n_tokens`` tokens."""
    return sum(len(ids) > n_tokens for ids in tokenizer(list(texts), verbose=False)["input_ids"])
