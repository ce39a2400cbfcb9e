"""These renderers generate each shot alone, and join the shots by their durations (MindShot section 3.4)."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import torch
from diffusers import DiffusionPipeline
from PIL import Image, ImageOps
from pydantic import Field, NonNegativeFloat, PositiveInt

from fmri_decode import registry
from fmri_decode.errors import UserError
from fmri_decode.models.precision import gpu_has_bf16
from fmri_decode.predictions import CONDITION, NEGATIVE, SYNTHETIC, Decoded, DecodedShot, embeddings_of
from fmri_decode.pretrained import hub
from fmri_decode.pretrained.declarations import Options, PretrainedModel, named_in
from fmri_decode.pretrained.video_diffusion import MODELSCOPE, Sampler, VideoDiffusion
from fmri_decode.renderers.auto import Guidance
from fmri_decode.renderers.renderer import RenderContext, Renderer, save_picture
from fmri_decode.renderers.video import write_video

Side = Annotated[int, Field(gt=0, multiple_of=8)]
N_JUDGED_FRAMES = 4


class FilmRenderer(Renderer):
    """This writes bare frames, ready to be scored. A blank shot is grey, and a trial is a single frame."""

    def __init__(self, context: RenderContext, size: tuple[int, int], fps: int, synthetic_fps: int) -> None:
        self._size, self._rates, self._simulated = size, (fps, synthetic_fps), context.simulated

    def frames(self, shot: DecodedShot, n_frames: int) -> Iterable[Image.Image]:
        """Generate exactly ``n_frames`` of a shot that is not blank."""
        raise NotImplementedError

    def render(self, samples: Sequence[Decoded], paths: Sequence[Path]) -> None:
        for sample, path in zip(samples, paths, strict=True):
            if sample.tr is None:
                save_picture(next(self._shot(sample.shots[0], 1)), path, self._simulated)
                continue
            fps = sample.notes["fps"] = self._rates[sample.name.startswith(SYNTHETIC)]
            # Rounding the cuts, not the lengths, keeps a long run from drifting.
            ends = np.round(np.cumsum([shot.n_scans for shot in sample.shots]) * sample.tr * fps).astype(int)
            counts = np.diff([0, *ends[:-1], max(1, ends[-1])]).tolist()
            frames = itertools.chain.from_iterable(map(self._shot, sample.shots, counts))
            write_video(path, frames, fps, self._simulated)

    def picture(self, shot: DecodedShot) -> Image.Image:
        return next(self._shot(shot, 1))

    def _shot(self, shot: DecodedShot, n_frames: int) -> Iterator[Image.Image]:
        is_grey = shot.caption == "" or not n_frames
        frames = [Image.new("RGB", self._size, "gray")] * n_frames if is_grey else self.frames(shot, n_frames)
        shot.notes["origin"] = "generated"
        return (ImageOps.fit(frame, self._size) for frame in frames)


class VideoRenderer(FilmRenderer):
    """Generate each shot with ModelScope, or another 3-D UNet, from its caption, its fMRI tokens or both.

    Args:
        model: A diffusers pipeline by hub name or folder. With null, the `noise` task's, with its adapters, or else
            ModelScope.
        revision: Its hub commit.
        conditioning: `text` is the decoded caption, `fmri` the decoded tokens, and `both` their mean. `auto` is `text`
            if the model writes captions, and else `fmri`.
        tokens: A `prompt` target that the shots were aligned to, in place of the `noise` task's tokens.
        steps: Denoising steps.
        guidance: Classifier-free guidance scale, away from the empty prompt or from the mean training fMRI.
        sampler: DDIM, or the multistep DPM-Solver.
        width: In pixels.
        height: In pixels.
        fps: Frames a second.
        synthetic_fps: The same, for synthetic clips.
        window: The most frames that the UNet sees at once.
        start: A `pixels` or `vae` target. Each shot then starts from what the renderer `auto` shows for it.
        strength: How much of that first picture is noised away.
        samples: Videos generated for each shot. The one that agrees best with the decoded features is kept.
    """

    def __init__(
        self,
        context: RenderContext,
        *,
        model: str | None = None,
        revision: str | None = None,
        conditioning: Literal["text", "fmri", "both", "auto"] = "text",
        tokens: str | None = None,
        steps: Annotated[int, Field(gt=0, lt=1000)] = 30,
        guidance: NonNegativeFloat = 6.0,
        sampler: Sampler = "ddim",
        width: Side = 576,
        height: Side = 320,
        fps: PositiveInt = 3,
        synthetic_fps: PositiveInt = 6,
        window: PositiveInt = 24,
        start: str | None = None,
        strength: Annotated[float, Field(gt=0, le=1)] = 0.75,
        samples: PositiveInt = 1,
    ) -> None:
        super().__init__(context, (width, height), fps, synthetic_fps)
        self._conditioning, self._tokens, self._device = conditioning, tokens, context.device
        self._options: dict[str, Any] = {"steps": steps, "guidance": guidance, "sampler": sampler, "window": window}
        self._guidance, self._strength = Guidance(context, start, samples), strength
        task: Any = next(
            (t for t in context.tasks.values() if isinstance(getattr(t, "generator", None), VideoDiffusion)), None
        )
        if revision and not model:
            raise UserError("the renderer has a revision but no model. Name both, or neither.")
        if model and task and len(task.lora) and conditioning != "text":
            raise UserError(
                "the fMRI tokens were trained with adapters on their own UNet. Set the renderer's model to null."
            )
        self._generator = task.generator if task and not model else VideoDiffusion(model or MODELSCOPE, revision)
        self._generator.prompts.device = context.device

    @classmethod
    def needed_targets(cls, options: Mapping[str, Any]) -> list[str]:
        return [options["tokens"]] if options["tokens"] and options["conditioning"] != "text" else []

    @classmethod
    def check_tasks(cls, options: Mapping[str, Any], tasks: Sequence[Any]) -> None:
        has_tokens = options["tokens"] or any(getattr(task, "has_video_generator", False) for task in tasks)
        has_text = any(task.may_caption for task in tasks)
        needs = {"text": has_text, "fmri": has_tokens, "both": has_text and has_tokens, "auto": has_text or has_tokens}
        if not needs[options["conditioning"]]:
            raise UserError(
                f"the renderer video has the conditioning {options['conditioning']}, for which no task decodes the "
                "captions or tokens. Keep a task that does, or pass --model.renderer none."
            )

    @classmethod
    def needed_models(cls, options: Options, config: Options) -> list[PretrainedModel]:
        if named := named_in(options):
            return named
        for task in config["tasks"].values():
            if getattr(registry.lookup("task", task["name"]), "has_video_generator", False):
                return named_in(task)
        return [PretrainedModel(MODELSCOPE)]

    def frames(self, shot: DecodedShot, n_frames: int) -> Iterable[Image.Image]:
        pairs, conditioning = [], self._conditioning
        if conditioning == "auto":
            conditioning = "fmri" if shot.caption is None else "text"
        if conditioning != "fmri":
            pairs.append(self._generator.prompts.embed([_caption(shot), ""]))
        if conditioning != "text":
            pairs.append(self._decoded_pair(shot))
        width = self._generator.unet.config.cross_attention_dim
        if any(pair.shape != (2, pairs[0].shape[1], width) for pair in pairs):
            raise UserError(
                f"the decoded tokens of shape {pairs[-1].shape[1:]} do not fit this generator. Use text alone."
            )
        tokens, negative = torch.from_numpy(np.mean(pairs, axis=0)).to(self._device)
        options: dict[str, Any] = self._options | {"start": self._guidance.start(shot), "strength": self._strength}
        samples = [
            self._generator.generate(
                tokens, negative, shot.seed + number, n_frames=n_frames, size=self._size, **options
            )
            for number in range(self._guidance.n_samples)
        ]
        if len(samples) == 1:
            return samples[0]
        videos = list(map(list, samples))
        return videos[self._guidance.best(shot, [video[:: math.ceil(n_frames / N_JUDGED_FRAMES)] for video in videos])]

    def _decoded_pair(self, shot: DecodedShot) -> np.ndarray:
        """Give the condition and its negative, as (2, n_tokens, width)."""
        if self._tokens is None:
            return np.concatenate([embeddings_of([shot], name) for name in (CONDITION, NEGATIVE)])
        aligned, empty = embeddings_of([shot], self._tokens), self._generator.prompts.embed([""])
        if aligned.shape != empty.shape:
            raise UserError(f"the target {self._tokens!r} is not this generator's `prompt`. Name one that is.")
        # A contrastive loss fixes only the direction.
        return np.concatenate([aligned * np.linalg.norm(empty) / np.linalg.norm(aligned), empty])


class PipelineRenderer(FilmRenderer):
    """Generate each shot from its caption with any diffusers text-to-video pipeline.

    A shot that outlasts one call of the pipeline is filled with further calls, on other seeds.

    Args:
        model: The pipeline, by hub name or folder.
        revision: Its hub commit.
        options: Passed to each call, such as num_frames, num_inference_steps or its own width and height.
        width: What its frames are fitted to, in pixels.
        height: Likewise.
        fps: The rate that the pipeline was trained for.
    """

    def __init__(
        self,
        context: RenderContext,
        *,
        model: str,
        revision: str | None = None,
        options: dict[str, Any] | None = None,
        width: Side = 576,
        height: Side = 320,
        fps: PositiveInt = 8,
    ) -> None:
        super().__init__(context, (width, height), fps, fps)
        is_fast = context.device.type == "cuda" and gpu_has_bf16()
        dtype = torch.bfloat16 if is_fast else torch.float32
        self._model, self._options = model, options or {}
        self._pipeline = hub.load(DiffusionPipeline, model, revision, dtype=dtype).to(context.device)
        self._pipeline.set_progress_bar_config(disable=True)

    def frames(self, shot: DecodedShot, n_frames: int) -> Iterable[Image.Image]:
        generator = torch.Generator().manual_seed(shot.seed)
        takes = (self._take(_caption(shot), generator) for _ in itertools.count())
        return itertools.islice(itertools.chain.from_iterable(takes), n_frames)

    def _take(self, caption: str, generator: torch.Generator) -> list[Image.Image]:
        try:
            return self._pipeline(prompt=caption, generator=generator, output_type="pil", **self._options).frames[0]
        except (TypeError, ValueError, AttributeError) as error:
            raise UserError(
                f"{self._model} gave no video ({error}). Check that it is text-to-video, and the renderer's options."
            ) from error


def _caption(shot: DecodedShot) -> str:
    if shot.caption is None:
        raise UserError(
            "the model decodes no captions to generate from. Use the renderer `video` with conditioning fmri."
        )
    return shot.caption
