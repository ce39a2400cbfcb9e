"""Measure how well pictures and frames were reconstructed, pixel by pixel."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from fmri_decode.evaluation.metric import Definition, Measure, Metric
from fmri_decode.evaluation.pair import MAX_CLIP_FRAMES, Pair, Reference, evenly, partners, pictured
from fmri_decode.io.progress import progress
from fmri_decode.models.similarity import Windowed, psnr, rgb_ssim, standardised
from fmri_decode.pretrained.embedders import as_in_mindeye2, pixels_of

SIDE = 425
MAX_TRAINING_PICTURES = 2000
SHUFFLE_BUDGET = 120
OVER_FRAMES = f"mean over a clip's frames ({MAX_CLIP_FRAMES} at most, evenly spaced) and then over clips"
TITLES = {
    "pixcorr": "Correlation of the pixels",
    "ssim": "Structural similarity of the pictures (SSIM)",
    "frame_ssim": "Structural similarity of the frames (SSIM)",
    "frame_psnr": "Peak signal-to-noise ratio of the frames",
}


class _Prepared(NamedTuple):
    """This is one picture, ready to be compared with several."""

    standardised: Tensor
    windowed: Windowed

    @classmethod
    def of(cls, picture: Tensor) -> "_Prepared":
        return cls(standardised(picture)[0], Windowed.in_grey(picture))

    def scores(self, other: "_Prepared") -> tuple[float, float]:
        """Give the pixels' correlation and SSIM."""
        return float(self.standardised @ other.standardised), float(self.windowed.ssim(other.windowed))


class PixelMetrics(Metric):
    """Score pixel correlation and SSIM of reconstructed pictures.

    Args:
        mindeye2: Resize to 256 pixels first, without antialiasing, as MindEye2 and the papers after it do.
            That blurs, and raises SSIM.
    """

    reads_media = True

    def __init__(self, *, mindeye2: bool = True) -> None:
        sides = f"256 and then {SIDE}" if mindeye2 else str(SIDE)
        size = f"resized bilinearly to {sides} pixels, mean over pictures"
        protocols = {
            "pixcorr": f"Pearson's r of all RGB values, {size}",
            "ssim": f"2-D SSIM in grey with a Gaussian window of sigma 1.5, {size}",
        }
        super().__init__(
            {name: Definition(text, baseline="flat grey", title=TITLES[name]) for name, text in protocols.items()}
        )
        self._mindeye2 = mindeye2
        self._constant: _Prepared | None = None

    def measure(self, pairs: Sequence[Pair], reference: Reference) -> Iterator[Measure]:
        if not (cases := pictured(pairs)):
            return
        constant, others = self._constant_answer(reference), partners(len(cases), SHUFFLE_BUDGET)
        # Each case's partners are those that follow it in one cycle. Along that, each picture is read only once.
        cycle = [0]
        while len(cycle) < len(cases):
            cycle.append(int(others[0, cycle[-1]]))
        answer = lru_cache(1 + len(others))(lambda index: _Prepared.of(self._resized(cases[index][1]())))
        rows = np.zeros((2, 2 + len(others), len(cases)))
        for index in progress(cycle, "Comparing pixels", "picture"):
            true = _Prepared.of(self._resized(cases[index][2]()))
            answers = [answer(index), constant, *map(answer, others[:, index].tolist())]
            rows[..., index] = np.transpose([true.scores(one) for one in answers])
        for name, (values, baseline, *shuffled) in zip(self.definitions, rows, strict=True):
            yield Measure(name, [case[0] for case in cases], values, shuffled, baseline)

    def _constant_answer(self, reference: Reference) -> _Prepared:
        """Give the picture that needs no brain data: the mean training picture, or else flat grey."""
        if self._constant is None:
            mean = torch.full((1, 3, SIDE, SIDE), 0.5)
            step = 1 + len(reference.training_pictures) // MAX_TRAINING_PICTURES
            if sample := reference.training_pictures[::step]:
                mean = sum((self._resized(picture()) for picture in sample), torch.zeros(())) / len(sample)
                baseline = "the mean training picture"
                self.definitions = {
                    name: replace(definition, baseline=baseline) for name, definition in self.definitions.items()
                }
            self._constant = _Prepared.of(mean)
        return self._constant

    def _resized(self, picture: Image.Image) -> Tensor:
        if self._mindeye2:
            return as_in_mindeye2([picture], SIDE)
        return pixels_of([picture], SIDE, Image.Resampling.BILINEAR).contiguous()


class FrameMetrics(Metric):
    """Score SSIM and PSNR of generated video, frame by frame, at the size that it was generated in."""

    reads_media = True

    def __init__(self) -> None:
        super().__init__(_frame_definitions("the generated video's"))
        self._sizes: set[str] = set()

    def measure(self, pairs: Sequence[Pair], reference: Reference) -> Iterator[Measure]:
        if not (clips := [clip for pair in pairs for clip in pair.clips]):
            return
        others = partners(len(clips), SHUFFLE_BUDGET)
        rows = np.zeros((2, 2 + len(others), len(clips)))
        for index, clip in enumerate(progress(clips, "Comparing frames", "clip")):
            frames = clip.frames()
            size = frames[0].size
            self._sizes.add("{} x {}".format(*size))
            decoded, true = _stacked(frames, size), _stacked(clip.true_frames(), size)
            other_clips = (_stacked(clips[other].frames(), size) for other in others[:, index].tolist())
            for pairing, answer in enumerate(itertools.chain([decoded, torch.full_like(true, 0.5)], other_clips)):
                answer = answer[evenly(len(answer), len(true))]
                rows[:, pairing, index] = rgb_ssim(answer, true).mean(), psnr(answer, true).mean()
        self.definitions = _frame_definitions(" and ".join(sorted(self._sizes)))
        for name, (values, grey, *shuffled) in zip(self.definitions, rows, strict=True):
            yield Measure(name, clips, values, shuffled, grey)


def _frame_definitions(size: str) -> dict[str, Definition]:
    protocols = {
        "frame_ssim": f"SSIM of each RGB channel at {size} pixels, uniform 7 x 7 window, as in MindVideo and GLFA",
        "frame_psnr": f"PSNR in dB at {size} pixels, at most 100 a frame",
    }
    return {
        name: Definition(f"{text}, {OVER_FRAMES}", baseline="flat grey", title=TITLES[name])
        for name, text in protocols.items()
    }


def _stacked(frames: Sequence[Image.Image], size: tuple[int, int]) -> Tensor:
    """Give (n_frames, 3, height, width) values from 0 to 1."""
    pixels = np.stack([np.asarray(frame.resize(size, Image.Resampling.BILINEAR)) for frame in frames])
    return torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255
