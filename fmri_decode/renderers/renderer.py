"""Define what every renderer provides."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import torch
from PIL import Image, PngImagePlugin

from fmri_decode import registry
from fmri_decode.datamodules.provenance import Provenance
from fmri_decode.inference.model import DecodingModel
from fmri_decode.predictions import RECONSTRUCTIONS, Decoded, DecodedShot, Origin
from fmri_decode.pretrained.embedders import Embedder
from fmri_decode.renderers.drawing import heading, panel
from fmri_decode.renderers.video import FPS, description, stills, write_video


@dataclass(frozen=True)
class RenderContext:
    """This is what a renderer is told about the trained model and the data.

    ``embedders`` are the model's targets. ``gallery`` is a store named by the user, to retrieve from.
    """

    provenance: Provenance
    embedders: dict[str, Embedder]
    tasks: Mapping[str, torch.nn.Module]
    gallery: Path | None
    cache_dir: Path | None
    simulated: bool
    device: torch.device


class Renderer:
    """This is the base of the plug-in kind `renderer`, which is constructed with a `RenderContext`."""

    batch_size = 1
    draws = True
    """If false, `predict` writes no video or picture."""
    needs_training_pictures: ClassVar[bool] = False
    """If true, it has nothing to show if training had no pictures."""

    @classmethod
    def needed_targets(cls, options: Mapping[str, Any]) -> list[str]:
        """Name the targets that some task must decode for it to render with these ``options``. A fit checks first."""
        return []

    def render(self, samples: Sequence[Decoded], paths: Sequence[Path]) -> None:
        """Write up to `batch_size` runs as MP4 or trials as PNG. What a shot's ``notes`` gain is published too."""
        raise NotImplementedError

    def picture(self, shot: DecodedShot) -> Image.Image | None:
        """Give one bare picture of a shot that is not blank, if the renderer has one to give."""
        return None


def build_renderer(
    model: DecodingModel,
    provenance: Provenance,
    device: torch.device,
    gallery: Path | None,
    simulated: bool,
    cache_dir: Path | None = None,
) -> Renderer:
    """Build the renderer of a trained ``model``. The other arguments are as in `RenderContext`."""
    embedders, tasks = model.embedders(device), model.named_tasks()
    context = RenderContext(provenance, embedders, tasks, gallery, cache_dir, simulated, device)
    return registry.build("renderer", model.specs["renderer"], context)


class NoRenderer(Renderer):
    """Draw nothing, so that `predict` writes only captions and embeddings."""

    draws = False

    def __init__(self, context: RenderContext) -> None:
        pass


class StillRenderer(Renderer):
    """Show one still per shot, for the shot's decoded duration. A trial's reconstruction is saved bare."""

    origin: ClassVar[Origin]

    def __init__(self, context: RenderContext) -> None:
        self._simulated = context.simulated

    def pictures(self, shots: Sequence[DecodedShot]) -> Sequence[Image.Image | None]:
        """Give a picture, or None for a caption card, for each of up to `batch_size` shots. None of them is blank."""
        raise NotImplementedError

    def render(self, samples: Sequence[Decoded], paths: Sequence[Path]) -> None:
        shown = (shot for sample in samples for shot in sample.shots if shot.caption != "")
        batches = iter(lambda: list(itertools.islice(shown, self.batch_size)), [])
        pictures = itertools.chain.from_iterable(map(self.pictures, batches))
        for sample, path in zip(samples, paths, strict=True):
            frames = self._frames(sample, pictures)
            if sample.tr is None:
                save_picture(next(frames), path, self._simulated)
            else:
                durations = [shot.n_scans * sample.tr for shot in sample.shots]
                write_video(path, stills(frames, durations), FPS, self._simulated)

    def picture(self, shot: DecodedShot) -> Image.Image | None:
        return self.pictures([shot])[0]

    def _frames(self, sample: Decoded, pictures: Iterator[Image.Image | None]) -> Iterator[Image.Image]:
        for shot in sample.shots:
            picture = None if shot.caption == "" else next(pictures)
            origin = shot.notes["origin"] = self.origin if picture else "card"
            if picture and sample.tr is None and origin in RECONSTRUCTIONS:
                yield picture
            else:
                yield panel(picture, shot.caption, heading(origin, shot.notes.get("supported")), self._simulated)


def save_picture(picture: Image.Image, path: Path, simulated: bool) -> None:
    """Save a PNG whose metadata says that it was decoded, and whether from simulated fMRI."""
    text = PngImagePlugin.PngInfo()
    text.add_text("Description", description(simulated))
    picture.save(path, pnginfo=text)
