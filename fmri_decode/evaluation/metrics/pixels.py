"""How well pictures and frames were reconstructed, pixel by pixel."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from fmri_decode.evaluation.metric import Definition, Measure, Metric
from fmri_decode.evaluation.pair import FRAME_SIDE, MAX_CLIP_FRAMES, Pair, Reference, evenly, pictured, shuffled
from fmri_decode.importers.downloads import progress
from fmri_decode.models.similarity import correlation, grey_ssim, psnr, rgb_ssim
from fmri_decode.pretrained.embedders import pixels_of

SIDE = 425
MAX_TRAINING_PICTURES = 2000
OVER_FRAMES = f"mean over a clip's frames ({MAX_CLIP_FRAMES} at most, evenly spaced) and then over clips"


class PixelMetrics(Metric):
    """Pixel correlation and SSIM of reconstructed pictures."""

    reads_media = True

    def __init__(self) -> None:
        protocols = {
            "pixcorr": f"Pearson's r of all RGB values, resized bilinearly to {SIDE} pixels, mean over pictures",
            "ssim": f"2-D SSIM in grey at {SIDE} pixels, Gaussian window of sigma 1.5, as in MindEye2, mean over "
            "pictures",
        }
        constant = "the mean training picture, or flat grey without any"
        super().__init__({name: Definition(text, baseline=constant) for name, text in protocols.items()})
        self._mean: Tensor | None = None

    def measure(self, pairs: Sequence[Pair], reference: Reference) -> Iterator[Measure]:
        if not (cases := pictured(pairs)):
            return
        if self._mean is None:
            some = reference.training_pictures[:: 1 + len(reference.training_pictures) // MAX_TRAINING_PICTURES]
            total = sum((_resized(picture()) for picture in some), torch.zeros(1, 3, SIDE, SIDE))
            self._mean = total / len(some) if some else total + 0.5
        rows = np.zeros((2, 3, len(cases)))
        for index, (_, other, _) in enumerate(progress(shuffled(cases), "Comparing pixels", "picture")):
            _, picture, true_picture = cases[index]
            answers, true = torch.cat([_resized(picture()), _resized(other()), self._mean]), _resized(true_picture())
            rows[..., index] = torch.stack([correlation(answers, true), grey_ssim(answers, true)])
        for name, (own, floor, mean) in zip(self.definitions, rows, strict=True):
            yield Measure(name, [case[0] for case in cases], own, floor if len(cases) > 1 else None, mean)


class FrameMetrics(Metric):
    """SSIM and PSNR of generated video, frame by frame."""

    reads_media = True

    def __init__(self) -> None:
        protocols = {
            "frame_ssim": f"SSIM of each RGB channel at {FRAME_SIDE} pixels, uniform 7 x 7 window, as in MindVideo, ",
            "frame_psnr": f"PSNR in dB at {FRAME_SIDE} pixels, at most 100 a frame, ",
        }
        super().__init__({n: Definition(text + OVER_FRAMES, baseline="flat grey") for n, text in protocols.items()})

    def measure(self, pairs: Sequence[Pair], reference: Reference) -> Iterator[Measure]:
        if not (clips := [clip for pair in pairs for clip in pair.clips]):
            return
        rows = np.zeros((2, 3, len(clips)))
        for index, other in enumerate(progress(shuffled(clips), "Comparing frames", "clip")):
            own, true, others = (
                pixels_of(frames(), FRAME_SIDE, Image.Resampling.BILINEAR)
                for frames in (clips[index].frames, clips[index].true_frames, other.frames)
            )
            for kind, answer in enumerate([own, others[evenly(len(others), len(true))], torch.full_like(true, 0.5)]):
                rows[:, kind, index] = rgb_ssim(answer, true).mean(), psnr(answer, true).mean()
        for name, (values, floor, grey) in zip(self.definitions, rows, strict=True):
            yield Measure(name, clips, values, floor if len(clips) > 1 else None, grey)


def _resized(picture: Image.Image) -> Tensor:
    return pixels_of([picture], SIDE, Image.Resampling.BILINEAR).contiguous()
