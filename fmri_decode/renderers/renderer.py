"""What every renderer provides."""

from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from fmri_decode.datamodules.provenance import Provenance
from fmri_decode.predictions import Decoded, DecodedShot
from fmri_decode.pretrained.embedders import Embedder
from fmri_decode.renderers.drawing import panel
from fmri_decode.renderers.video import stills, write_video


@dataclass(frozen=True)
class RenderContext:
    """``embedders`` are the model's targets. ``gallery`` is a store named by the user, to retrieve from."""

    provenance: Provenance
    embedders: dict[str, Embedder]
    gallery: Path | None
    cache_dir: Path | None
    simulated: bool


class Renderer:
    """Plug-in kind `renderer`, constructed with a `RenderContext`."""

    def render(self, decoded: Decoded, path: Path) -> None:
        """Write a run as an MP4, or a trial as a PNG. What a shot's ``notes`` gain is published with it."""
        raise NotImplementedError


class StillRenderer(Renderer):
    """Shows one still per shot, for the shot's decoded duration."""

    def __init__(self, context: RenderContext) -> None:
        self._simulated = context.simulated

    def picture(self, shot: DecodedShot) -> tuple[Image.Image | None, str]:
        """The shot's picture (None for a caption card), and a few words on where it is from."""
        raise NotImplementedError

    def render(self, decoded: Decoded, path: Path) -> None:
        panels = (self._panel(shot) for shot in decoded.shots)
        if decoded.tr is None:
            next(panels).save(path)
        else:
            write_video(path, stills(panels, [shot.n_scans * decoded.tr for shot in decoded.shots]))

    def _panel(self, shot: DecodedShot) -> Image.Image:
        picture, origin = self.picture(shot)
        return panel(picture, shot.caption, origin, self._simulated)
