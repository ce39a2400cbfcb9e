"""The target cache: frozen embeddings, computed once and kept beside the store."""

import hashlib
import json
import logging
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock
from tqdm import tqdm

from fmri_decode.batch import Target
from fmri_decode.errors import UserError, first_line
from fmri_decode.files import atomic
from fmri_decode.pretrained.embedders import Embedder
from fmri_decode.store import BLANK, Store

log = logging.getLogger(__name__)

BLANK_TEXT = "a blank screen"
BATCH_SIZE = 16

Content = str | tuple[str, int]
"""A caption, or the index of a "picture", or for a video embedder of a "motion" or a "still"."""


class TargetTable:
    """An embedder's output for some ``stimuli`` of a store, memory-mapped from the cache.

    Each distinct caption or picture has one row. The file is named after the embedder's identity and the
    content embedded, so a stale entry is never found. ``folder`` defaults to ``STORE.cache``.
    """

    def __init__(self, store: Store, stimuli: Sequence[int], embedder: Embedder, folder: Path | None) -> None:
        contents = {s: c for s in stimuli if (c := _content(store, s, embedder.modality)) is not None}
        items = sorted(set(contents.values()))
        row_of = {item: row for row, item in enumerate(items)}
        self.rows = {stimulus: row_of[content] for stimulus, content in contents.items()}
        self._values: np.ndarray | None = None
        # A blank alone is no target: it would let a store without captions pass for one that has them.
        if not self.rows.keys() - {BLANK}:
            self.rows = {}
            return
        names = [_name(store, item) for item in items]
        key = hashlib.sha256(json.dumps([embedder.identity(), names], sort_keys=True).encode()).hexdigest()
        self._path = (folder or store.path.with_name(f"{store.path.name}.cache")) / f"{key[:32]}.npy"
        if not self._path.exists():
            self._compute(store, items, embedder)
        if (note := self._path.with_suffix(".txt")).exists():
            log.warning("%s", note.read_text(encoding="utf-8"))

    @property
    def values(self) -> np.ndarray:
        """(n_rows, ...) float32."""
        if self._values is None:
            try:
                self._values = np.load(self._path, mmap_mode="r")
            except (OSError, ValueError, EOFError) as error:
                raise UserError(f"{self._path} is damaged. Delete it, and it will be computed again.") from error
        return self._values

    def gather(self, stimuli: Sequence[int]) -> Target:
        ids = np.array([self.rows.get(stimulus, -1) for stimulus in stimuli])
        values = self.values[ids]
        values[ids < 0] = 0
        return Target(torch.from_numpy(values), torch.from_numpy(ids))

    def __getstate__(self) -> dict[str, Any]:
        # Pickling a memory map for a spawned worker would copy all of it.
        return {**self.__dict__, "_values": None}

    def _compute(self, store: Store, items: list[Any], embedder: Embedder) -> None:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(self._path.with_suffix(".lock")):
                if not self._path.exists():  # another job may have held the lock
                    self._write(store, items, embedder)
        except OSError as error:
            raise UserError(
                f"the target cache {self._path.parent} cannot be written ({first_line(error)}). "
                "Free some space, or name another folder with --data.cache_dir."
            ) from error

    def _write(self, store: Store, items: list[Any], embedder: Embedder) -> None:
        # Kept with the table, so that a later fit is told too without loading the model.
        if embedder.modality == "text" and (n_truncated := embedder.n_truncated(items)):
            name = type(embedder).__name__
            note = f"{n_truncated} of {len(items)} captions pass the token limit of {name} and are truncated."
            self._path.with_suffix(".txt").write_text(note, encoding="utf-8")
        starts = range(0, len(items), BATCH_SIZE)
        with atomic(self._path) as scratch, scratch.open("wb") as file:
            for start in tqdm(starts, desc=f"Embedding {len(items)} {embedder.modality}s", disable=None):
                some = items[start : start + BATCH_SIZE]
                values = embedder.embed([_load(store, item) for item in some])
                if start == 0:
                    self._check_space(4 * len(items) * values[0].size)
                    header = {"descr": "<f4", "fortran_order": False, "shape": (len(items), *values.shape[1:])}
                    np.lib.format.write_array_header_1_0(file, header)
                file.write(values.astype("<f4").tobytes())

    def _check_space(self, n_bytes: int) -> None:
        if n_bytes > 1e9:
            log.info("Writing %.0f GB of targets to %s.", n_bytes / 1e9, self._path.parent)
        if n_bytes > shutil.disk_usage(self._path.parent).free:
            raise OSError(f"one table needs {n_bytes / 1e9:.1f} GB")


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
