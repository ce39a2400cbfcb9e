"""Define what every renderer provides."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import torch
from PIL import Image, PngImagePlugin

from fmri_decode import registry
from fmri_decode.datamodules.provenance import Provenance
from fmri_decode.inference.joined_space import JoinedSpace
from fmri_decode.inference.model import DecodingModel
from fmri_decode.io.files import atomic
from fmri_decode.predictions import RECONSTRUCTIONS, Decoded, DecodedShot, Origin, SpaceWeight
from fmri_decode.pretrained.embedders import Embedder
from fmri_decode.renderers.drawing import heading, panel
from fmri_decode.renderers.video import FPS, description, stills, write_video
from fmri_decode.store import MOTION_FPS, content_key

RETRIEVED_FOLDER = "retrieved"


@dataclass(frozen=True)
class RenderContext:
    """A render context tells a renderer about the trained model and its data.

    Attributes:
        provenance: What the model recorded of its training data.
        embedders: The embedder of each of the model's targets, by name.
        tasks: The model's tasks, by label.
        gallery: The user's store, folder or list of pictures to retrieve from, or None.
        cache_dir: The folder for cached embeddings, or None for the default.
        simulated: Whether the scans are simulated, which the output must then say.
        device: The torch device to run on.
        centres: The tasks' `centres` for the model's first subject, by target.
        spaces: The tasks' `space_weights`, by target.
    """

    provenance: Provenance
    embedders: dict[str, Embedder]
    tasks: Mapping[str, torch.nn.Module]
    gallery: Path | None
    cache_dir: Path | None
    simulated: bool
    device: torch.device
    centres: Mapping[str, torch.Tensor] = field(default_factory=dict)
    spaces: Mapping[str, SpaceWeight] = field(default_factory=dict)

    def picture_space(self) -> JoinedSpace | None:
        """Give the space in which pictures are compared with what was decoded, if the model decodes any such."""
        return JoinedSpace.of("image", self.embedders, self.centres, self.spaces)


class Renderer:
    """A renderer turns what was decoded into pictures and videos.

    A subclass is a plug-in of the kind `renderer`. It is constructed with a `RenderContext` and then its options as
    keywords. It implements `render` for `predict`, and `picture` for `Decoder`.

    Attributes:
        batch_size: The most samples that `render` is given at once.
    """

    batch_size = 1
    draws = True
    """If false, `predict` writes no video or picture."""
    needs_training_pictures: ClassVar[bool] = False
    """If true, it has nothing to show if training had no pictures."""

    @classmethod
    def needed_targets(cls, options: Mapping[str, Any]) -> list[str]:
        """Name the targets that some task must decode for it to render with these ``options``. A fit checks first."""
        return []

    @classmethod
    def check_tasks(cls, options: Mapping[str, Any], tasks: Sequence[Any]) -> None:
        """Refuse, before a fit, a model whose classes of ``tasks`` decode nothing else that it needs."""

    def render(self, samples: Sequence[Decoded], paths: Sequence[Path]) -> None:
        """Write each run as an MP4, or each trial as a PNG.

        Args:
            samples: Up to `batch_size` decoded runs or trials. Each has its `shots`, and its `tr` in seconds, which is
                None for a trial. What a shot's `notes` gain here goes into `predictions.jsonl` too.
            paths: The file to write for each.
        """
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
    centres, spaces = model.centres(next(iter(provenance.n_voxels))), model.space_weights()
    context = RenderContext(provenance, embedders, tasks, gallery, cache_dir, simulated, device, centres, spaces)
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

    def clip(self, shot: DecodedShot) -> list[Image.Image]:
        """Give frames that a video plays in a loop in place of the shot's picture, if there are any."""
        return []

    def render(self, samples: Sequence[Decoded], paths: Sequence[Path]) -> None:
        shown = (shot for sample in samples for shot in sample.shots if shot.caption != "")
        batches = iter(lambda: list(itertools.islice(shown, self.batch_size)), [])
        pictures = itertools.chain.from_iterable(map(self.pictures, batches))
        for sample, path in zip(samples, paths, strict=True):
            # A shot's picture is made only when its turn comes, as a run's may not all fit in memory.
            by_shot = ((shot, self._noted(shot, pictures, path.parent)) for shot in sample.shots)
            if sample.tr is None:
                shot, picture = next(by_shot)
                is_bare = picture and self.origin in RECONSTRUCTIONS
                save_picture(picture if picture and is_bare else self._framed(shot, picture), path, self._simulated)
            else:
                timed = (pair for shot, picture in by_shot for pair in self._played(shot, picture, sample.tr))
                frames, durations = itertools.tee(timed)
                video = stills((frame for frame, _ in frames), (seconds for _, seconds in durations))
                write_video(path, video, FPS, self._simulated)

    def picture(self, shot: DecodedShot) -> Image.Image | None:
        return self._noted(shot, iter(self.pictures([shot])), None)

    def _noted(
        self, shot: DecodedShot, pictures: Iterator[Image.Image | None], folder: Path | None
    ) -> Image.Image | None:
        """Take the shot's picture unless it is blank, and note where that is from and how far to trust it."""
        picture = None if shot.caption == "" else next(pictures)
        shot.notes["origin"] = self.origin if picture else "card"
        shot.mark_picture(shot.notes["origin"])
        if picture and folder and self.origin == "retrieved":
            shot.notes["retrieved_image"] = _keep_retrieved(picture, folder, self._simulated)
        return picture

    def _framed(self, shot: DecodedShot, picture: Image.Image | None) -> Image.Image:
        title = heading(shot.notes["origin"], shot.notes.get("supported"), shot.notes.get("picture_supported"))
        return panel(picture, shot.caption, title, self._simulated)

    def _played(self, shot: DecodedShot, picture: Image.Image | None, tr: float) -> Iterator[tuple[Image.Image, float]]:
        """Yield a shot's frames, each with its seconds."""
        seconds = shot.n_scans * tr
        if not (clip := self.clip(shot) if picture else []):
            yield self._framed(shot, picture), seconds
            return
        for number in range(math.ceil(seconds * MOTION_FPS)):
            yield self._framed(shot, clip[number % len(clip)]), min(1, seconds * MOTION_FPS - number) / MOTION_FPS


def _keep_retrieved(picture: Image.Image, folder: Path, simulated: bool) -> str:
    """Save a retrieved picture bare, once for all subjects, and give its path from a subject's ``folder``."""
    name = f"../{RETRIEVED_FOLDER}/{content_key(picture.tobytes()) % 2**64:016x}.png"
    if not (path := (folder / name).resolve()).exists():
        path.parent.mkdir(exist_ok=True)
        with atomic(path) as scratch:
            save_picture(picture, scratch, simulated, "RETRIEVED by features that were decoded")
    return name


def save_picture(picture: Image.Image, path: Path, simulated: bool, how: str = "Decoded") -> None:
    """Save a PNG whose metadata says ``how`` it came from fMRI, and whether that was simulated."""
    text = PngImagePlugin.PngInfo()
    text.add_text("Description", description(simulated, how))
    # The default level takes three times as long, for a sixth less space.
    picture.save(path, "PNG", pnginfo=text, compress_level=1)
