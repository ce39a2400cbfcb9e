"""Compare the pixels of (n, 3, height, width) pictures from 0 to 1. Either side may be a single picture."""

from dataclasses import dataclass

import torch
from torch import Tensor

MAX_PSNR = 100


def standardised(pictures: Tensor) -> Tensor:
    """Flatten, centre and normalise each picture, so that the dot product of two is Pearson's r. Flat ones give 0."""
    values = pictures.flatten(1)
    centred = values - values.mean(dim=1, keepdim=True)
    # The least length is above rounding, and below that of one pixel that is one level off.
    return centred.div_(centred.square().sum(dim=1, keepdim=True).sqrt().clamp(min=1e-3))


def psnr(a: Tensor, b: Tensor) -> Tensor:
    """Give the (n,) peak signal-to-noise ratios in dB: -10 log10(mean squared error), up to `MAX_PSNR`."""
    return (-10 * (a - b).square().mean(dim=(1, 2, 3)).log10()).clamp(max=MAX_PSNR)


def rgb_ssim(a: Tensor, b: Tensor) -> Tensor:
    """Give the (n,) structural similarities (SSIM), averaged over the colour channels."""
    return Windowed.in_colour(a).ssim(Windowed.in_colour(b))


@dataclass
class Windowed:
    """This holds what SSIM needs of some pictures alone, so that they can be compared with many others.

    ``means`` and ``variances`` are under a separable ``window``. Like scikit-image, and unlike torchmetrics, they leave
    out the padded border. ``centred`` has the pictures less their ``centres``, which keeps fp32 exact enough.
    """

    window: Tensor
    correction: float
    centres: Tensor
    centred: Tensor
    means: Tensor
    variances: Tensor

    @classmethod
    def in_grey(cls, pictures: Tensor) -> "Windowed":
        """Match scikit-image for `rgb2gray`, with Gaussian weights of sigma 1.5 and population covariance."""
        luminance = pictures.new_tensor([0.2125, 0.7154, 0.0721]).view(3, 1, 1)
        window = torch.exp(-(torch.arange(-5, 6) ** 2) / (2 * 1.5**2))
        return cls._of((pictures * luminance).sum(dim=1, keepdim=True), window / window.sum(), correction=1)

    @classmethod
    def in_colour(cls, pictures: Tensor) -> "Windowed":
        """Match scikit-image's default: a uniform 7 x 7 window and sample covariance."""
        return cls._of(pictures, torch.full((7,), 1 / 7), correction=49 / 48)

    @classmethod
    def _of(cls, pictures: Tensor, window: Tensor, correction: float) -> "Windowed":
        centres = pictures.mean(dim=(2, 3), keepdim=True)
        centred = pictures - centres
        means = _local_means(centred, window)
        variances = correction * (_local_means(centred.square(), window) - means.square())
        return cls(window, correction, centres, centred, means, variances)

    def ssim(self, other: "Windowed") -> Tensor:
        """Give the (n,) structural similarities with pictures that were windowed in the same way."""
        covariance = _local_means(self.centred * other.centred, self.window) - self.means * other.means
        structure = (2 * self.correction * covariance + 0.03**2) / (self.variances + other.variances + 0.03**2)
        own, theirs = self.means + self.centres, other.means + other.centres
        brightness = (2 * own * theirs + 0.01**2) / (own.square() + theirs.square() + 0.01**2)
        return (brightness * structure).mean(dim=(1, 2, 3))


def _local_means(pictures: Tensor, window: Tensor) -> Tensor:
    """Filter along both axes. As a sum of shifted copies, this is several times as fast as a convolution."""
    for axis in (2, 3):
        length = pictures.shape[axis] - len(window) + 1
        filtered = torch.zeros_like(pictures.narrow(axis, 0, length))
        for shift, weight in enumerate(window.tolist()):
            filtered.add_(pictures.narrow(axis, shift, length), alpha=weight)
        pictures = filtered
    return pictures
