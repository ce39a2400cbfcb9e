"""Render pictures that the model draws itself."""

from collections.abc import Sequence

from PIL import Image

from fmri_decode.errors import UserError
from fmri_decode.predictions import DecodedShot, embeddings_of
from fmri_decode.pretrained.declarations import Options, PretrainedModel, models_of, used_targets
from fmri_decode.pretrained.embedders import Drawable
from fmri_decode.renderers.renderer import RenderContext, StillRenderer


class DirectRenderer(StillRenderer):
    """Show the decoded pixels or VAE latent at the training pictures' size. Without any it writes nothing.

    Args:
        target: A name under `model.targets`, whose embedder is `pixels` or `vae`.
    """

    origin = "drawn"
    needs_training_pictures = True

    def __init__(self, context: RenderContext, *, target: str = "pixels") -> None:
        super().__init__(context)
        self._target, self._size = target, context.provenance.picture_size
        self._embedder, self.draws = context.embedders.get(target), bool(self._size)
        if self._size and not isinstance(self._embedder, Drawable):
            raise UserError(
                f"the model has no `pixels` or `vae` target named {target!r} to draw. Its targets are "
                f"{list(context.embedders)}. Name one in the renderer, or pass --model.renderer gallery."
            )

    @classmethod
    def needed_models(cls, options: Options, config: Options) -> list[PretrainedModel]:
        target = used_targets(config).get(options["target"])
        return models_of("embedder", target, config) if target else []

    def pictures(self, shots: Sequence[DecodedShot]) -> Sequence[Image.Image | None]:
        if not (self._size and isinstance(self._embedder, Drawable)):
            return [None] * len(shots)
        drawn = self._embedder.draw(embeddings_of(shots, self._target))
        # Shrinking undoes the embedder's own enlarging of a small picture.
        resampling = Image.Resampling.BOX if self._size[0] < drawn[0].width else Image.Resampling.BICUBIC
        return [picture.resize(self._size, resampling) for picture in drawn]
