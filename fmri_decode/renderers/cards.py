"""Caption cards."""

from PIL import Image

from fmri_decode.predictions import DecodedShot
from fmri_decode.renderers.renderer import StillRenderer


class CardRenderer(StillRenderer):
    """Shows each decoded caption as text."""

    def picture(self, shot: DecodedShot) -> tuple[Image.Image | None, str]:
        return None, "DECODED"
