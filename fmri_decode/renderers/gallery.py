"""Show the known picture or clip that is nearest to what was decoded, where no generator is at hand."""

import functools
import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import h5py
import torch
from PIL import Image
from pydantic import PositiveInt
from torch import Tensor
from torch.nn.functional import normalize

from fmri_decode import registry
from fmri_decode.datamodules.targets import TargetTable
from fmri_decode.errors import UserError, located
from fmri_decode.inference.candidates import modality_of, read_candidates
from fmri_decode.inference.identification import embedded_candidates
from fmri_decode.io.media import read_picture
from fmri_decode.predictions import DecodedShot, embeddings_of
from fmri_decode.pretrained.declarations import Options, PretrainedModel, models_of, used_targets
from fmri_decode.pretrained.embedders import Embedder
from fmri_decode.pretrained.transformers_embedders import TextEmbedder
from fmri_decode.renderers.collage import by_place, collage, fit_masks
from fmri_decode.renderers.renderer import RenderContext, StillRenderer
from fmri_decode.store import BLANK, Split, Store

# Where the decoded caption chooses the picture, embeddings only choose among pictures that share a caption.
TIE_BREAK = 1e-3


class MissingGallery(UserError):
    """The store with the training pictures is not where it was."""


class _Known(NamedTuple):
    name: str
    picture: Callable[[], Image.Image]
    frames: Callable[[], list[Image.Image]] = list


class GalleryRenderer(StillRenderer):
    """Show the nearest known picture or clip, marked as retrieved. Without any it writes nothing.

    Nearness is in the spaces of pictures that the model weighs. A model that weighs none finds a store's picture by
    the decoded caption.

    Args:
        collage: A trial's picture is put together from this many of the nearest, so that it comes nearer still.
    """

    origin = "retrieved"
    needs_training_pictures = True
    batch_size = 8

    def __init__(self, context: RenderContext, *, collage: PositiveInt = 1) -> None:
        super().__init__(context)
        self._context, self._space = context, context.picture_space()
        self._n_pieces = collage if context.provenance.kind == "trials" else 1
        self._features: Tensor | None = None
        """These are the known pictures' centred embeddings, if they are retrieved by those."""
        self._known: list[_Known] = []
        self._frames_of: dict[str, Callable[[], list[Image.Image]]] = {}
        self._own_gallery = context.gallery.name if context.gallery and has_own_gallery(context) else None
        if context.gallery and not h5py.is_hdf5(context.gallery):
            self._scores = self._of_files(context.gallery)
        elif store := _open_store(context):
            self._scores = self._of_store(store)
        self.draws = bool(self._known)

    @classmethod
    def needed_models(cls, options: Options, config: Options) -> list[PretrainedModel]:
        targets = used_targets(config).values()
        texts = (spec for spec in targets if registry.lookup("embedder", spec["name"]).modality == "text")
        return models_of("embedder", next(texts, registry.complete("embedder", "text")), config)

    def pictures(self, shots: Sequence[DecodedShot]) -> Sequence[Image.Image | None]:
        if not self._known or (scores := self._scores(shots)) is None:
            return [None] * len(shots)
        n_pieces = min(self._n_pieces if self._tells_places_apart(shots[0]) else 1, len(self._known))
        indices = scores.topk(n_pieces).indices
        nearest = [[self._known[index] for index in row] for row in indices.tolist()]
        for shot, (first, *others) in zip(shots, nearest, strict=True):
            shot.notes |= {"retrieved": first.name} | ({"joined_with": [one.name for one in others]} if others else {})
            if self._own_gallery:  # the confidence holds only for the pictures that it was calibrated on
                shot.notes["gallery"] = self._own_gallery
                shot.picture_confidences.pop("retrieved", None)
            self._frames_of[first.name] = first.frames
        pieces = [[one.picture() for one in row] for row in nearest]
        if self._features is None or n_pieces == 1:
            return [first for first, *_ in pieces]
        known, decoded = (
            self._by_place(joined, shots[0]) for joined in (self._features[indices], self._decoded(shots))
        )
        return list(map(collage, pieces, fit_masks(known, decoded)))

    def clip(self, shot: DecodedShot) -> list[Image.Image]:
        return self._frames_of[shot.notes["retrieved"]]()

    def _decoded(self, shots: Sequence[DecodedShot]) -> Tensor:
        """Give the shots' (n, width) centred embeddings in the space of pictures."""
        assert self._space is not None
        return self._space.join(partial(embeddings_of, shots)) - self._space.centre(self._context.centres)

    def _by_place(self, joined: Tensor, shot: DecodedShot) -> list[Tensor]:
        """Part (..., width) embeddings into each target's (..., n_places, width), by the shapes that a ``shot`` has."""
        assert self._space is not None
        shapes = [shot.embeddings[name].shape for name in self._space.scales]
        return list(map(by_place, joined.split(list(map(math.prod, shapes)), dim=-1), shapes))

    def _tells_places_apart(self, shot: DecodedShot) -> bool:
        """Say whether any target can place a collage's pieces."""
        return self._features is not None and any(len(part) > 1 for part in self._by_place(self._features[0], shot))

    def _of_files(self, path: Path) -> Callable[[Sequence[DecodedShot]], Tensor | None]:
        """Offer the pictures in a folder or a list, and give the function that scores them for shots."""
        files = read_candidates(path)
        with located(path):
            if modality_of(files) != "image" or self._space is None:
                raise UserError("a gallery must hold pictures, and the model must decode an embedding of pictures.")
            embeddings = embedded_candidates(self._space, files, len(self._space.centre(self._context.centres)))
        self._known = [_Known(file.name, partial(read_picture, file)) for file in files if isinstance(file, Path)]
        return self._by_features(embeddings)

    def _of_store(self, store: Store) -> Callable[[Sequence[DecodedShot]], Tensor | None]:
        """Do as `_of_files` for the pictures and clips that a store has in the splits that the model learnt from."""
        provenance, cache = self._context.provenance, self._context.cache_dir
        # Asking for what the fit asked for finds its targets in the cache.
        shown: dict[Split, list[int]] = {
            split: store.shown(split, provenance.kind) or store.shown(split) for split in provenance.fitted_splits
        }
        pictured = {
            split: [s for s in stimuli if s != BLANK and store.stimuli[s].picture is not None]
            for split, stimuli in shown.items()
        }
        for stimulus in (store.stimuli[index] for indices in pictured.values() for index in indices):
            frames = list if stimulus.motion is None else partial(store.motion, stimulus.motion)
            self._known.append(_Known(stimulus.name, partial(store.picture, stimulus.picture), frames))  # type: ignore[arg-type]
        if not self._known:
            raise UserError(f"{store.path} has no training pictures. Give --gallery a store that has.")

        def embedded(embedder: Embedder) -> Tensor:
            """Give each known picture's embedding, which is 0 if it lacks the caption that the embedder needs."""
            tables = {
                split: TargetTable(store, shown[split], embedder, cache, first_caption_only=True) for split in shown
            }
            width = max((torch.Size(table.shape).numel() for table in tables.values() if table.rows), default=0)
            parts = [
                table.gather(pictured[split]).values.flatten(1)
                if table.rows
                else torch.zeros(len(pictured[split]), width)
                for split, table in tables.items()
                if pictured[split]
            ]
            return torch.cat(parts)

        if self._space and self._space.scales.keys() <= self._context.spaces.keys():
            return self._by_features(self._space.join(lambda name: embedded(self._context.embedders[name])))
        return self._by_caption(functools.cache(lambda embedder: normalize(embedded(embedder))))

    def _by_features(self, embeddings: Tensor) -> Callable[[Sequence[DecodedShot]], Tensor]:
        assert self._space is not None
        self._features = features = embeddings.sub_(self._space.centre(self._context.centres))
        lengths = features.norm(dim=1).clamp(min=1e-12)
        return lambda shots: self._decoded(shots) @ features.T / lengths

    def _by_caption(
        self, directions_in: Callable[[Embedder], Tensor]
    ) -> Callable[[Sequence[DecodedShot]], Tensor | None]:
        embedders = self._context.embedders
        text = next((embedder for embedder in embedders.values() if embedder.modality == "text"), TextEmbedder())

        def cosines(embedder: Embedder, query: Tensor) -> Tensor | float:
            directions = directions_in(embedder)
            return directions @ normalize(query.flatten(), dim=0) if directions.shape[1] else 0.0

        def scores(shots: Sequence[DecodedShot]) -> Tensor | None:
            if all(shot.caption is None and not shot.embeddings.keys() & embedders.keys() for shot in shots):
                return None
            totals = torch.zeros(len(shots), len(self._known))
            for total, shot in zip(totals, shots, strict=True):
                if shot.caption:
                    total += cosines(text, torch.from_numpy(text.embed([shot.caption])))
                for name in (name for name in shot.embeddings if name in embedders):
                    total += TIE_BREAK * cosines(embedders[name], torch.from_numpy(shot.embeddings[name]))
            return totals

        return scores


def has_own_gallery(context: RenderContext) -> bool:
    """Say whether the user named other pictures than those of training."""
    gallery = context.gallery
    is_store = gallery is not None and h5py.is_hdf5(gallery)
    return gallery is not None and not (is_store and Store(gallery).fingerprint == context.provenance.pictures_from[1])


def _open_store(context: RenderContext) -> Store | None:
    if context.gallery:
        return Store(context.gallery)
    if not context.provenance.picture_size:
        return None
    path, fingerprint = context.provenance.pictures_from
    if Path(path).is_file() and (store := Store(path)).fingerprint == fingerprint:
        return store
    raise MissingGallery(
        f"{path}, whose training pictures the gallery shows, has been moved or replaced. "
        "Name it with --gallery STORE, or pass --model.renderer cards."
    )
