"""Render decoded captions as cards of text."""

from collections.abc import Sequence

from PIL import Image

from fmri_decode.predictions import DecodedShot
from fmri_decode.renderers.renderer import StillRenderer


class CardRenderer(StillRenderer):
    """Show each decoded caption as text."""

    origin = "card"

    def pictures(self, shots: Sequence[DecodedShot]) -> Sequence[Image.Image | None]:
        return [None] * len(shots)
