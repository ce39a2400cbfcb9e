"""Provide an embedder's output for a store's stimuli, cached or computed as it is needed."""

import functools
import hashlib
import json
import logging
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fmri_decode.batch import Target
from fmri_decode.datamodules.target_cache import BATCH_SIZE, CachedRows, EarlierRows
from fmri_decode.errors import UserError
from fmri_decode.models.precision import full_precision
from fmri_decode.pretrained.embedders import Embedder
from fmri_decode.store import BLANK, Store
from fmri_decode.version import __version__

log = logging.getLogger(__name__)

BLANK_TEXT = "a blank screen"
HALF_PRECISION_FROM = 1 << 14
MAX_ROWS_FOR_MEAN = 4096

Embeddable = str | tuple[Any, ...]
"""This is a caption, or a kind and an index. The kind is "picture" or, for a video embedder, "motion" or "still"."""


class Contents:
    """This says what there is to embed of a store's stimuli, and reads it."""

    def __init__(self, store: Store) -> None:
        self.store = store

    def of(self, stimulus: int, modality: str) -> tuple[Embeddable, ...]:
        """List a stimulus's captions, or at most one picture or motion."""
        if stimulus == BLANK:
            return (BLANK_TEXT,) if modality == "text" else ()
        shown = self.store.stimuli[stimulus]
        if modality == "text":
            return shown.captions
        if modality == "video" and shown.motion is not None:
            return (("motion", shown.motion),)
        return () if shown.picture is None else (("still" if modality == "video" else "picture", shown.picture),)

    def name(self, content: Embeddable) -> str | int:
        """Give a name that is the same for the same content in any store."""
        if isinstance(content, str):
            return content
        return int((self.store.motion_keys if content[0] == "motion" else self.store.picture_keys)[content[1]])

    def load(self, content: Embeddable) -> Any:
        """Read what an embedder takes: a text, a picture or a list of frames."""
        if isinstance(content, str):
            return content
        kind, index = content
        if kind == "motion":
            return self.store.motion(index)
        return [self.store.picture(index)] if kind == "still" else self.store.picture(index)


def default_cache(store: Path) -> Path:
    """Give the folder beside a store in which its targets are cached."""
    return store.with_name(f"{store.name}.cache")


def bytes_to_cache(
    contents: Contents, stimuli: Sequence[int], embedder: Embedder, shape: Sequence[int], folder: Path
) -> int:
    """Give the size of what the cache ``folder`` lacks of the stimuli's `TargetTable`, whose rows have ``shape``."""
    items = _in_order(item for stimulus in stimuli for item in contents.of(stimulus, embedder.modality))
    n_values = math.prod(shape)
    parts = (folder / _table_name(contents, items, embedder)).glob("*.npy")
    return max(0, len(items) * n_values * _stored_type(n_values).itemsize - sum(part.stat().st_size for part in parts))


def look_up_in_caches(embedder: Embedder) -> Callable[[Sequence[Hashable]], dict[Hashable, np.ndarray]]:
    """Make a function that gives what the user's caches hold, unrounded, of some captions or pictures' keys."""
    earlier = functools.cache(lambda: _earlier_rows(embedder, None))

    def look_up(names: Sequence[Hashable]) -> dict[Hashable, np.ndarray]:
        names = [name for name in names if isinstance(name, str | int)]
        found = earlier().find(list(map(_item_hash, names))) if names else {}
        return {names[index]: row for index, row in found.items() if row.dtype == np.float32}

    return look_up


def _earlier_rows(embedder: Embedder, cache: Path | None) -> EarlierRows:
    # A plug-in's code may be edited while its identity stays, and then a new cache must be a new start.
    is_built_in = type(embedder).__module__.startswith("fmri_decode.pretrained.")
    return EarlierRows(cache, _digest([embedder.identity(), __version__]), is_shared=is_built_in)


def _item_hash(name: Hashable) -> int:
    return int(_digest(name)[:16], 16)


def _in_order(items: Iterable[Embeddable]) -> list[Embeddable]:
    """List the distinct items, with captions of like length together, which need little padding."""
    return sorted(set(items), key=lambda item: (len(item), item))


def _table_name(contents: Contents, items: Sequence[Embeddable], embedder: Embedder) -> str:
    return _digest([embedder.identity(), list(map(contents.name, items))])


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def _stored_type(n_values: int) -> np.dtype:
    return np.dtype("<f2" if n_values >= HALF_PRECISION_FROM else "<f4")


class TargetTable:
    """This holds a target: one row of ``shape`` for each distinct picture or list of captions of the ``stimuli``.

    A row of several captions reads as the mean of their embeddings, unless ``first_caption_only``. Only the single
    captions are cached, each once, and large ones in fp16. Other ``contents`` may list altered views instead.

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
        contents: Contents | None = None,
    ) -> None:
        self._contents = contents = contents or Contents(store)
        self.modality = embedder.modality
        kept = slice(1 if first_caption_only else None)
        groups = {s: listed[kept] for s in stimuli if (listed := contents.of(s, embedder.modality))}
        self._items = _in_order(item for group in groups.values() for item in group)
        self._item_numbers = {item: number for number, item in enumerate(self._items)}
        row_of = {group: row for row, group in enumerate(sorted(set(groups.values())))}
        self._items_of_row = [[self._item_numbers[item] for item in group] for group in row_of]
        self.rows = {stimulus: row_of[group] for stimulus, group in groups.items()}
        self._embedder: Embedder | None = embedder
        self._cache: CachedRows | None = None
        # A blank alone is no target: it would let a store without captions pass for one that has them.
        if not self.rows.keys() - {BLANK}:
            self.rows = {}
            return
        if cached:
            self._cache, self._embedder = self._cached(embedder, folder or default_cache(store.path)), None
        self.shape: tuple[int, ...] = self._cache.shape if self._cache else self._embed([0]).shape[1:]
        if embedder.modality == "text" and (n_truncated := embedder.n_truncated(self._items)):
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
        """Average the rows or, if there are very many, some that are spread evenly among them."""
        rows = range(len(self))[:: math.ceil(len(self) / MAX_ROWS_FOR_MEAN)]
        sums = (self.read(rows[i : i + BATCH_SIZE]).double().sum(dim=0) for i in range(0, len(rows), BATCH_SIZE))
        return (sum(sums, torch.zeros(())) / len(rows)).float()

    def gather(self, stimuli: Sequence[int | None], draws: list[int] | None = None, as_stored: bool = False) -> Target:
        """Give each stimulus's row or, with ``draws``, the embedding of the one caption that its draw picks.

        It is safe in a loader's worker. If the table is not cached, the values are left for `complete`.
        With ``as_stored``, drawn values have the type that they are cached in.
        """
        ids = torch.tensor([self.rows.get(stimulus, -1) for stimulus in stimuli])  # type: ignore[arg-type]
        target = Target(torch.zeros(0), ids, draws)
        return self.complete(target, as_stored) if self._cache else target

    def complete(self, target: Target, as_stored: bool = False) -> Target:
        """Fill in the values of a ``target`` from `gather` that has none yet, in place, and return it."""
        if not len(target.values):
            rows = target.ids.clamp(min=0).tolist()
            if target.draws is None:
                target.values = self.read(rows)
            else:
                drawn = zip((self._items_of_row[row] for row in rows), target.draws, strict=True)
                target.values = self._read_items([items[draw % len(items)] for items, draw in drawn], as_stored)
            target.values[target.ids < 0] = 0
        return target

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_embedder": None}

    def _read_items(self, numbers: Sequence[int], as_stored: bool = False) -> torch.Tensor:
        """Give the (len(numbers), *shape) float32 embeddings of single captions or pictures."""
        if self._cache:
            values = torch.from_numpy(self._cache.read(np.array(numbers, int)))
            return values if as_stored else values.float()
        distinct, order = np.unique(np.array(numbers, int), return_inverse=True)
        embedded = self._embed(distinct.tolist()) if len(distinct) else np.zeros((0, *self.shape))
        return torch.from_numpy(embedded).float()[order]

    def _cached(self, embedder: Embedder, cache: Path) -> CachedRows:
        """Open the table's cache. What it lacks is copied from the embedder's other tables, or else embedded."""
        earlier = _earlier_rows(embedder, cache)
        hashes = [_item_hash(self._contents.name(item)) for item in self._items]

        def compute(numbers: range) -> np.ndarray:
            found = earlier.find([hashes[number] for number in numbers])
            rows = {numbers[index]: row for index, row in found.items()}
            if new := [number for number in numbers if number not in rows]:
                with full_precision(torch.zeros(0, device=embedder.device)):  # whatever a caller's autocast says
                    rows |= zip(new, self._embed(new), strict=True)
            return np.stack([rows[number] for number in numbers])

        folder = cache / _table_name(self._contents, self._items, embedder)
        table = CachedRows(folder, len(self._items), compute, f"{embedder.modality}s")
        earlier.add(folder, hashes)
        return table

    def _embed(self, numbers: Sequence[int]) -> np.ndarray:
        assert self._embedder is not None
        parts = []
        for start in range(0, len(numbers), BATCH_SIZE):
            items = [self._contents.load(self._items[number]) for number in numbers[start : start + BATCH_SIZE]]
            part = self._embedder.embed(items)
            parts.append(part.astype(_stored_type(part[0].size)))
        values = np.concatenate(parts)
        if not np.isfinite(values).all():
            raise UserError(f"{self._embedder.source()} gives values that are not finite. Check that model.")
        return values
