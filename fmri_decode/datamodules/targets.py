"""An embedder's output for a store's stimuli, cached or computed as it is needed."""

import hashlib
import json
import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fmri_decode.batch import Target
from fmri_decode.datamodules.target_cache import BATCH_SIZE, CachedRows
from fmri_decode.errors import UserError
from fmri_decode.pretrained.embedders import Embedder
from fmri_decode.store import BLANK, Store

log = logging.getLogger(__name__)

BLANK_TEXT = "a blank screen"
HALF_PRECISION_FROM = 1 << 14
MAX_ROWS_FOR_MEAN = 4096

Content = str | tuple[str, int]
"""A caption, or the index of a "picture", or for a video embedder of a "motion" or a "still"."""


class TargetTable:
    """Each distinct caption or picture of the ``stimuli`` has one row, of ``shape``. Large rows are kept in fp16.

    The cache's name comes from the embedder's identity and the content embedded, so a stale one is never found.
    ``folder`` defaults to ``STORE.cache``. If not ``cached``, nothing is written and the embedder stays loaded.
    """

    def __init__(
        self, store: Store, stimuli: Sequence[int], embedder: Embedder, folder: Path | None, cached: bool = True
    ) -> None:
        contents = {s: c for s in stimuli if (c := _content(store, s, embedder.modality)) is not None}
        self._store, self._items = store, sorted(set(contents.values()))
        row_of = {item: row for row, item in enumerate(self._items)}
        self.rows = {stimulus: row_of[content] for stimulus, content in contents.items()}
        self._embedder: Embedder | None = embedder
        self._cache: CachedRows | None = None
        # A blank alone is no target: it would let a store without captions pass for one that has them.
        if not self.rows.keys() - {BLANK}:
            self.rows = {}
            return
        if cached:
            names = [_name(store, item) for item in self._items]
            key = hashlib.sha256(json.dumps([embedder.identity(), names], sort_keys=True).encode()).hexdigest()
            folder = (folder or store.path.with_name(f"{store.path.name}.cache")) / key[:32]
            self._cache, self._embedder = CachedRows(folder, len(self), self._embed, f"{embedder.modality}s"), None
        self.shape: tuple[int, ...] = self._cache.shape if self._cache else self._embed([0]).shape[1:]
        if embedder.modality == "text" and (n_truncated := embedder.n_truncated(self._items)):
            name = type(embedder).__name__
            log.warning("%d of %d captions pass the token limit of %s and are truncated.", n_truncated, len(self), name)

    def __len__(self) -> int:
        return len(self._items)

    def read(self, rows: Sequence[int]) -> torch.Tensor:
        """(len(rows), *shape) float32."""
        if self._cache:
            return torch.from_numpy(self._cache.read(np.array(rows, int))).float()
        distinct, order = np.unique(np.array(rows, int), return_inverse=True)
        parts = [self._embed(distinct[i : i + BATCH_SIZE].tolist()) for i in range(0, len(distinct), BATCH_SIZE)]
        return torch.from_numpy(np.concatenate([np.zeros((0, *self.shape), np.float32), *parts]))[order]

    def mean(self) -> torch.Tensor:
        """Of the rows or, of very many, of some spread evenly among them."""
        rows = range(len(self))[:: math.ceil(len(self) / MAX_ROWS_FOR_MEAN)]
        sums = (self.read(rows[i : i + BATCH_SIZE]).double().sum(dim=0) for i in range(0, len(rows), BATCH_SIZE))
        return (sum(sums, torch.zeros(())) / len(rows)).float()

    def gather(self, stimuli: Sequence[int | None]) -> Target:
        """Safe in a loader's worker. If the table is not cached, the values are left for `complete`."""
        target = Target(torch.zeros(0), torch.tensor([self.rows.get(stimulus, -1) for stimulus in stimuli]))  # type: ignore[arg-type]
        return self.complete(target) if self._cache else target

    def complete(self, target: Target) -> Target:
        if not len(target.values):
            target.values = self.read(target.ids.clamp(min=0).tolist())
            target.values[target.ids < 0] = 0
        return target

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_embedder": None}

    def _embed(self, rows: Sequence[int]) -> np.ndarray:
        assert self._embedder is not None
        values = self._embedder.embed([_load(self._store, self._items[row]) for row in rows])
        values = values.astype("<f2" if values[0].size >= HALF_PRECISION_FROM else "<f4")
        if not np.isfinite(values).all():
            raise UserError(f"{self._embedder.source()} gives values that are not finite. Check that model.")
        return values


def _content(store: Store, index: int, modality: str) -> Content | None:
    if index == BLANK:
        return BLANK_TEXT if modality == "text" else None
    stimulus = store.stimuli[index]
    if modality == "text":
        return stimulus.caption
    if modality == "video" and stimulus.motion is not None:
        return "motion", stimulus.motion
    return None if stimulus.picture is None else ("still" if modality == "video" else "picture", stimulus.picture)


def _name(store: Store, content: Content) -> str | int:
    """The same for the same content in any store."""
    if isinstance(content, str):
        return content
    return int((store.motion_keys if content[0] == "motion" else store.picture_keys)[content[1]])


def _load(store: Store, content: Content) -> Any:
    if isinstance(content, str):
        return content
    kind, index = content
    return (
        store.motion(index) if kind == "motion" else [store.picture(index)] if kind == "still" else store.picture(index)
    )
