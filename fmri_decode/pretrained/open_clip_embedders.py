"""Embed with open_clip, whose models are hub repositories or folders with an open_clip_config.json."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np
import open_clip
import torch
from PIL import Image
from pydantic import PositiveInt
from torchvision.transforms.functional import normalize

from fmri_decode.models.onednn import use_onednn
from fmri_decode.pretrained import hub
from fmri_decode.pretrained.declarations import Options, PretrainedModel, named_in
from fmri_decode.pretrained.embedders import Output, PretrainedEmbedder, patch_tokens, pixels_of

VIT_H = "laion/CLIP-ViT-H-14-laion2B-s32B-b79K"


class _OpenClipEmbedder(PretrainedEmbedder):
    @classmethod
    def needed_models(cls, options: Options, config: Options) -> list[PretrainedModel]:
        return named_in(options, open_clip=True)

    @cached_property
    def _source(self) -> str:
        # Through a folder, because open_clip's own hub loading takes no revision.
        files = ["*.json", "*.txt", "open_clip_model.safetensors"]
        if not any((folder := hub.snapshot(self.model, self.revision, files)).glob("*.safetensors")):
            folder = hub.snapshot(self.model, self.revision, ["open_clip_pytorch_model.bin"])
        return f"local-dir:{folder}"

    @cached_property
    def _network(self) -> Any:
        with hub.loading(self.model, "open_clip"):
            # Otherwise a folder without weights gives a random model and a warning.
            network = open_clip.create_model(self._source, require_pretrained=True)
        use_onednn(network)
        return network.eval().requires_grad_(False)


class OpenClipTextEmbedder(_OpenClipEmbedder):
    """Use an open_clip model's text embedding, L2-normalised, or its last layer's tokens.

    Args:
        model: A hub name or folder.
        revision: Its hub commit. A fit records the one that it used.
        output: `pooled` or `tokens`.
        padding: What follows a caption's end token, which changes most of the `tokens`. open_clip pads with `zeros`;
            Stable Diffusion 1 repeats the `end` token.
    """

    modality = "text"

    def __init__(
        self,
        *,
        model: str = VIT_H,
        revision: str | None = None,
        output: Output = "pooled",
        padding: Literal["zeros", "end"] = "zeros",
    ) -> None:
        # The default stays out of the identity, so that it names the same cache with or without the option.
        super().__init__(model, revision, output=output, **({"padding": padding} if padding != "zeros" else {}))
        self._output, self._padding = output, padding

    @cached_property
    def _tokenizer(self) -> Any:
        with hub.loading(self.model, "open_clip"):
            return open_clip.get_tokenizer(self._source)

    @torch.no_grad()
    def embed(self, items: Sequence[str]) -> np.ndarray:
        ids = self._tokenizer(list(items))
        if self._padding == "end":
            end = self._tokenizer.eot_token_id
            ids = ids.masked_fill((ids == end).cumsum(dim=1) > 0, end)
        network, ids = self._network.to(self.device), ids.to(self.device)
        if self._output == "pooled" and _reads_only_to_the_end_token(network):
            return _embedded_without_padding(network, ids).cpu().numpy()
        output = network.forward_intermediates(text=ids, text_indices=1, normalize_intermediates=True)
        return (output["text_intermediates"][0] if self._output == "tokens" else output["text_features"]).cpu().numpy()

    def n_truncated(self, items: Sequence[str]) -> int:
        one_token_longer = self._tokenizer(list(items), context_length=self._tokenizer.context_length + 1)
        return int((one_token_longer[:, -1] != self._tokenizer([""])[0, -1]).sum())


def _reads_only_to_the_end_token(network: Any) -> bool:
    return isinstance(network, open_clip.CLIP) and network.attn_mask is not None and network.text_pool_type == "argmax"


def _embedded_without_padding(network: Any, ids: torch.Tensor) -> torch.Tensor:
    """Embed (n, n_tokens) ``ids`` as far as the longest caption goes. open_clip would compute all of the padding."""
    length = int(ids.argmax(dim=1).max()) + 1
    shortened = {
        "positional_embedding": network.positional_embedding[:length],
        "attn_mask": network.attn_mask[:length, :length],
    }
    return torch.func.functional_call(network, shortened, kwargs={"text": ids[:, :length]})[1]


class OpenClipImageEmbedder(_OpenClipEmbedder):
    """Use an open_clip model's image embedding, L2-normalised, or its last layer's patches.

    Args:
        model: A hub name or folder.
        revision: Its hub commit. A fit records the one that it used.
        output: `pooled` or `tokens`.
        grid: Averages the patches down to this many a side.
        mindeye2: Preprocess as MindEye2's unCLIP model was trained to expect: stretched in place of cropped, and
            with the values 0 to 1 squeezed into 0.5 to 1.
    """

    modality = "image"

    def __init__(
        self,
        *,
        model: str = VIT_H,
        revision: str | None = None,
        output: Output = "pooled",
        grid: PositiveInt | None = None,
        mindeye2: bool = False,
    ) -> None:
        super().__init__(model, revision, output=output, grid=grid, mindeye2=mindeye2)
        self._output, self._grid, self._mindeye2 = output, grid, mindeye2

    @torch.no_grad()
    def embed(self, items: Sequence[Image.Image]) -> np.ndarray:
        visual, pixels = self._network.visual.to(self.device), self._pixels(items).to(self.device)
        if self._output == "pooled":
            return torch.nn.functional.normalize(visual(pixels)).cpu().numpy()
        output = visual.forward_intermediates(pixels, 1, normalize_intermediates=True, intermediates_only=True)
        return patch_tokens(output["image_intermediates"][0], self._grid).cpu().numpy()

    def _pixels(self, items: Sequence[Image.Image]) -> torch.Tensor:
        settings = open_clip.transform.PreprocessCfg(**open_clip.get_model_preprocess_cfg(self._network))
        if self._mindeye2:
            pixels = pixels_of(items, settings.input_size[1], Image.Resampling.BICUBIC)
            return normalize((pixels + 1) / 2, settings.mean, settings.std)
        transform = open_clip.transform.image_transform_v2(settings, is_train=False)
        return torch.stack([transform(item) for item in items])
