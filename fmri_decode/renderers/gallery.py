"""Show the nearest training picture, where no generator is at hand."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from fmri_decode import registry
from fmri_decode.datamodules.targets import TargetTable
from fmri_decode.errors import UserError
from fmri_decode.predictions import DecodedShot
from fmri_decode.pretrained.declarations import Options, PretrainedModel, models_of, used_targets
from fmri_decode.pretrained.embedders import Embedder
from fmri_decode.pretrained.transformers_embedders import TextEmbedder
from fmri_decode.renderers.renderer import RenderContext, StillRenderer
from fmri_decode.store import BLANK, Store

# The decoded caption chooses the picture. Aligned embeddings only choose among pictures that share a caption.
TIE_BREAK = 1e-3


class GalleryRenderer(StillRenderer):
    """Show the nearest training picture, marked as retrieved. Without training pictures it writes nothing."""

    origin = "retrieved"
    needs_training_pictures = True

    def __init__(self, context: RenderContext) -> None:
        super().__init__(context)
        self._context = context
        self._store = _open_gallery(context)
        self.draws = self._store is not None
        self._tables: dict[Embedder, tuple[np.ndarray, np.ndarray]] = {}
        self._text = next((e for e in context.embedders.values() if e.modality == "text"), TextEmbedder())
        if self._store:
            # Asking for what the fit asked for finds its targets in the cache, unless stimuli have several captions.
            kind = context.provenance.kind
            self._shown = self._store.shown("train", kind) or self._store.shown("train")
            stimuli = self._store.stimuli
            self._candidates = [s for s in self._shown if s != BLANK and stimuli[s].picture is not None]
            if not self._candidates:
                raise UserError(f"{self._store.path} has no training pictures. Give --gallery a store that has.")

    @classmethod
    def needed_models(cls, options: Options, config: Options) -> list[PretrainedModel]:
        targets = used_targets(config).values()
        texts = (spec for spec in targets if registry.lookup("embedder", spec["name"]).modality == "text")
        return models_of("embedder", next(texts, registry.complete("embedder", "text")), config)

    def pictures(self, shots: Sequence[DecodedShot]) -> Sequence[Image.Image | None]:
        return [self._nearest(shot) for shot in shots]

    def _nearest(self, shot: DecodedShot) -> Image.Image | None:
        names = [name for name in shot.embeddings if name in self._context.embedders]
        if self._store is None or (shot.caption is None and not names):
            return None
        scores = np.zeros(len(self._candidates))
        if shot.caption:
            scores += self._cosines(self._store, self._text, self._text.embed([shot.caption])[0])
        for name in names:
            scores += TIE_BREAK * self._cosines(self._store, self._context.embedders[name], shot.embeddings[name])
        stimulus = self._store.stimuli[self._candidates[scores.argmax()]]
        assert stimulus.picture is not None
        shot.notes["retrieved"] = stimulus.name
        return self._store.picture(stimulus.picture)

    def _cosines(self, store: Store, embedder: Embedder, query: np.ndarray) -> np.ndarray:
        """Give the query's cosine with each candidate, or -1 for one without the caption that the embedder needs."""
        if embedder not in self._tables:
            table = TargetTable(store, self._shown, embedder, self._context.cache_dir, first_caption_only=True)
            values = table.read(range(len(table))).flatten(1).numpy() if table.rows else np.zeros((0, query.size))
            rows = np.array([table.rows.get(stimulus, -1) for stimulus in self._candidates])
            self._tables[embedder] = values / np.linalg.norm(values, axis=1, keepdims=True), rows
        values, rows = self._tables[embedder]
        cosines = values @ query.ravel() / np.linalg.norm(query)
        return np.append(cosines, -1)[rows]


def _open_gallery(context: RenderContext) -> Store | None:
    if context.gallery:
        return Store(context.gallery)
    if not context.provenance.picture_size:
        return None
    path, fingerprint = context.provenance.pictures_from
    if Path(path).is_file() and (store := Store(path)).fingerprint == fingerprint:
        return store
    raise UserError(
        f"{path}, whose training pictures the gallery shows, has been moved or replaced. "
        "Name it with --gallery STORE, or pass --model.renderer cards."
    )
