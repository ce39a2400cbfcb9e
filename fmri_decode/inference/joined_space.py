"""Compare captions or pictures with what was decoded, in all the targets that a model weighs for them."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fmri_decode.predictions import SpaceWeight
from fmri_decode.pretrained.embedders import Drawable, Embedder


@dataclass(frozen=True)
class JoinedSpace:
    """This puts the embeddings of some targets of one modality side by side, each multiplied by its scale."""

    embedders: dict[str, Embedder]
    scales: dict[str, float]

    @classmethod
    def of(
        cls,
        modality: str,
        embedders: Mapping[str, Embedder],
        decoded: Collection[str],
        weights: Mapping[str, SpaceWeight],
    ) -> "JoinedSpace | None":
        """Join the ``decoded`` targets that have weight. Without any, take the first, with pixels and latents last."""
        usable = {name: e for name, e in embedders.items() if name in decoded and e.modality == modality}
        scales = {name: weights[name].scale for name in usable if name in weights and weights[name].scale}
        if usable and not scales:
            scales = {min(usable, key=lambda name: isinstance(usable[name], Drawable)): 1}
        return cls({name: usable[name] for name in scales}, scales) if scales else None

    @property
    def modality(self) -> str:
        """Say whether it holds "text" or "image"."""
        return next(iter(self.embedders.values())).modality

    def join(self, values_of: Callable[[str], np.ndarray | Tensor]) -> Tensor:
        """Join each target's (n, ...) values to (n, width)."""
        return torch.cat(
            [scale * torch.as_tensor(values_of(name)).flatten(1) for name, scale in self.scales.items()], 1
        )

    def centre(self, centres: Mapping[str, np.ndarray | Tensor]) -> Tensor:
        """Join the targets' `Task.centres` to the (width,) point about which cosines are taken."""
        return self.join(lambda name: centres[name][None])[0]

    def embed(self, items: Sequence[Any]) -> Tensor:
        """Embed captions or pictures as (len(items), width)."""
        return self.join(lambda name: self.embedders[name].embed(items))

    def sources(self) -> list[str]:
        """Name the targets and their models, for a score to cite."""
        return [f"the target {name}: {embedder.source()}" for name, embedder in self.embedders.items()]
