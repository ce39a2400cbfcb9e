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
    """Each distinct picture or list of captions among the ``stimuli`` has one row, of ``shape``.

    A row of several captions reads as the mean of their embeddings, unless ``first_caption_only``. Only the single
    captions are cached, each once, and large ones in fp16.

    The cache's name comes from the embedder's identity and the content embedded, so a stale one is never found.
    ``folder`` defaults to ``STORE.cache``. If not ``cached``, nothing is written and the embedder stays loaded.
    """

    def __init__(
        self,
        store: Store,
        stimuli: Sequence[int],
        embedder: Embedder,
        folder: Path | None,
        cached: bool = True,
        first_caption_only: bool = False,
    ) -> None:
        kept = slice(1 if first_caption_only else None)
        contents = {s: found[kept] for s in stimuli if (found := _contents(store, s, embedder.modality))}
        self._store, self._items = store, sorted({item for group in contents.values() for item in group})
        self._item_numbers = {item: number for number, item in enumerate(self._items)}
        row_of = {group: row for row, group in enumerate(sorted(set(contents.values())))}
        self._items_of_row = [[self._item_numbers[item] for item in group] for group in row_of]
        self.rows = {stimulus: row_of[group] for stimulus, group in contents.items()}
        self._is_text = embedder.modality == "text"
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
            self._cache = CachedRows(folder, len(self._items), self._embed, f"{embedder.modality}s")
            self._embedder = None
        self.shape: tuple[int, ...] = self._cache.shape if self._cache else self._embed([0]).shape[1:]
        if self._is_text and (n_truncated := embedder.n_truncated(self._items)):
            name, n_all = type(embedder).__name__, len(self._items)
            log.warning("%d of %d captions pass the token limit of %s and are truncated.", n_truncated, n_all, name)

    def __len__(self) -> int:
        return len(self._items_of_row)

    def read(self, rows: Sequence[int]) -> torch.Tensor:
        """Give the (len(rows), *shape) float32 values, each the mean over its row's captions."""
        groups = [self._items_of_row[row] for row in rows]
        values = self._read_items([group[0] for group in groups])
        # One caption of each row at a time, since all the tokens of all the captions may not fit in memory.
        for turn in range(1, max(map(len, groups), default=0)):
            longer = [index for index, group in enumerate(groups) if len(group) > turn]
            values.index_add_(0, torch.tensor(longer), self._read_items([groups[index][turn] for index in longer]))
        return values.div_(torch.tensor(list(map(len, groups))).view(-1, *[1] * len(self.shape)))

    def of_captions(self, captions: Sequence[str]) -> torch.Tensor:
        """Give the (len(captions), *shape) embeddings of single captions of the table's stimuli. A blank's is ''."""
        return self._read_items([self._item_numbers[caption or BLANK_TEXT] for caption in captions])

    def mean(self) -> torch.Tensor:
        """Of the rows or, of very many, of some spread evenly among them."""
        rows = range(len(self))[:: math.ceil(len(self) / MAX_ROWS_FOR_MEAN)]
        sums = (self.read(rows[i : i + BATCH_SIZE]).double().sum(dim=0) for i in range(0, len(rows), BATCH_SIZE))
        return (sum(sums, torch.zeros(())) / len(rows)).float()

    def gather(self, stimuli: Sequence[int | None], choices: list[int] | None = None) -> Target:
        """Give each stimulus's row or, with ``choices``, the embedding of its caption of that number.

        It is safe in a loader's worker. If the table is not cached, the values are left for `complete`.
        """
        ids = torch.tensor([self.rows.get(stimulus, -1) for stimulus in stimuli])  # type: ignore[arg-type]
        target = Target(torch.zeros(0), ids, choices if self._is_text else None)
        return self.complete(target) if self._cache else target

    def complete(self, target: Target) -> Target:
        if not len(target.values):
            rows = target.ids.clamp(min=0).tolist()
            if target.choices is None:
                target.values = self.read(rows)
            else:
                chosen = zip(rows, target.choices, strict=True)
                target.values = self._read_items([self._items_of_row[row][choice] for row, choice in chosen])
            target.values[target.ids < 0] = 0
        return target

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_embedder": None}

    def _read_items(self, numbers: Sequence[int]) -> torch.Tensor:
        """Give the (len(numbers), *shape) float32 embeddings of single captions or pictures."""
        if self._cache:
            return torch.from_numpy(self._cache.read(np.array(numbers, int))).float()
        distinct, order = np.unique(np.array(numbers, int), return_inverse=True)
        parts = [self._embed(distinct[i : i + BATCH_SIZE].tolist()) for i in range(0, len(distinct), BATCH_SIZE)]
        return torch.from_numpy(np.concatenate([np.zeros((0, *self.shape), np.float32), *parts]))[order]

    def _embed(self, numbers: Sequence[int]) -> np.ndarray:
        assert self._embedder is not None
        values = self._embedder.embed([_load(self._store, self._items[number]) for number in numbers])
        values = values.astype("<f2" if values[0].size >= HALF_PRECISION_FROM else "<f4")
        if not np.isfinite(values).all():
            raise UserError(f"{self._embedder.source()} gives values that are not finite. Check that model.")
        return values


def _contents(store: Store, index: int, modality: str) -> tuple[Content, ...]:
    """List what there is to embed of a stimulus: its captions, or at most one picture or motion."""
    if index == BLANK:
        return (BLANK_TEXT,) if modality == "text" else ()
    stimulus = store.stimuli[index]
    if modality == "text":
        return stimulus.captions
    if modality == "video" and stimulus.motion is not None:
        return (("motion", stimulus.motion),)
    return () if stimulus.picture is None else (("still" if modality == "video" else "picture", stimulus.picture),)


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
