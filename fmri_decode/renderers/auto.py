"""Show the kind of picture that did best in cross-validation, and give generators the same evidence."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch
from PIL import Image
from pydantic import PositiveInt

from fmri_decode.predictions import Decoded, DecodedShot, embeddings_of
from fmri_decode.pretrained.declarations import Options, PretrainedModel, models_of, used_targets
from fmri_decode.renderers.direct import DirectRenderer
from fmri_decode.renderers.gallery import GalleryRenderer, MissingGallery, has_own_gallery
from fmri_decode.renderers.renderer import RenderContext, Renderer, StillRenderer

log = logging.getLogger(__name__)


class AutoRenderer(Renderer):
    """Draw as `direct` or retrieve as `gallery`, whichever told held-out training stimuli apart better.

    It retrieves from any gallery that the user supplies, and draws if the training pictures cannot be found.

    Args:
        target: As for `direct`.
        collage: As for `gallery`.
    """

    needs_training_pictures = True

    def __init__(self, context: RenderContext, *, target: str = "pixels", collage: PositiveInt = 4) -> None:
        self.chosen: StillRenderer = DirectRenderer(context, target=target)
        if has_own_gallery(context) or any(
            getattr(task, "retrieves_pictures", False) for task in context.tasks.values()
        ):
            try:
                self.chosen = GalleryRenderer(context, collage=collage)
            except MissingGallery:
                log.warning(
                    "The training store cannot be found, so pictures are drawn. Name it, or others, as the gallery."
                )
        self.draws, self.batch_size = self.chosen.draws, self.chosen.batch_size

    @classmethod
    def needed_models(cls, options: Options, config: Options) -> list[PretrainedModel]:
        # What it retrieves by are the fit's own targets, which are fetched only if the data can use them.
        target = used_targets(config).get(options["target"])
        return models_of("embedder", target, config) if target else []

    def render(self, samples: Sequence[Decoded], paths: Sequence[Path]) -> None:
        self.chosen.render(samples, paths)

    def picture(self, shot: DecodedShot) -> Image.Image | None:
        return self.chosen.picture(shot)


class Guidance:
    """This gives a generator its first picture, and judges its samples. It sees what was decoded, and never the truth.

    The first picture is what `AutoRenderer` shows of the target ``drawn``. With None there is none.
    """

    def __init__(self, context: RenderContext, drawn: str | None, n_samples: int) -> None:
        self._start = AutoRenderer(context, target=drawn, collage=1).chosen if drawn else None
        self._space, self._centres, self._n_samples = context.picture_space(), context.centres, n_samples

    @property
    def n_samples(self) -> int:
        """Count the samples to generate of a shot. Without a decoded embedding of pictures, none can be preferred."""
        return self._n_samples if self._space else 1

    def start(self, shot: DecodedShot) -> Image.Image | None:
        """Give a shot's first picture, if training had pictures. The shot takes over that picture's support."""
        return self._start.picture(shot) if self._start else None

    def best(self, shot: DecodedShot, samples: Sequence[Sequence[Image.Image]]) -> int:
        """Give the index of the sample whose frames agree best with the shot's decoded features."""
        if self._space is None or len(samples) == 1:
            return 0
        centre = self._space.centre(self._centres)
        decoded = self._space.join(partial(embeddings_of, [shot])) - centre
        features = torch.stack([self._space.embed(frames).mean(dim=0) for frames in samples]) - centre
        return int(torch.cosine_similarity(features, decoded).argmax())
