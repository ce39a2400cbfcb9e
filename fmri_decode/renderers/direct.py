"""Pictures that the model draws itself."""

from collections.abc import Sequence

from PIL import Image

from fmri_decode.errors import UserError
from fmri_decode.predictions import DecodedShot, embeddings_of
from fmri_decode.pretrained.embedders import Drawable
from fmri_decode.renderers.renderer import RenderContext, StillRenderer


class DirectRenderer(StillRenderer):
    """Shows the decoded pixels or VAE latent, with no generator; caption cards if training had no pictures.

    Args:
        target: A name under `model.targets`, whose embedder is `pixels` or `vae`.
    """

    origin = "drawn"

    def __init__(self, context: RenderContext, *, target: str = "pixels") -> None:
        super().__init__(context)
        self._target = target
        self._embedder = drawable(context, target) if context.provenance.has_pictures else None

    def pictures(self, shots: Sequence[DecodedShot]) -> Sequence[Image.Image | None]:
        return self._embedder.draw(embeddings_of(shots, self._target)) if self._embedder else [None] * len(shots)


def drawable(context: RenderContext, target: str) -> Drawable:
    if not isinstance(embedder := context.embedders.get(target), Drawable):
        raise UserError(
            f"the model has no `pixels` or `vae` target named {target!r} to draw. Its targets are "
            f"{list(context.embedders)}. Name one in the renderer, or pass --model.renderer gallery."
        )
    return embedder
