"""Compare the pixels of (n, 3, height, width) pictures from 0 to 1. Either side may be a single picture."""

import torch
from torch import Tensor
from torch.nn import functional

MAX_PSNR = 100


def correlation(a: Tensor, b: Tensor) -> Tensor:
    """Give (n,) Pearson's r over all the values of each pair. A constant picture correlates at 0."""
    a, b = (x.flatten(1).double() for x in (a, b))
    return torch.cosine_similarity(a - a.mean(dim=1, keepdim=True), b - b.mean(dim=1, keepdim=True), eps=1e-6)


def psnr(a: Tensor, b: Tensor) -> Tensor:
    """Give the (n,) peak signal-to-noise ratios in dB: -10 log10(mean squared error), up to `MAX_PSNR`."""
    return (-10 * (a - b).square().mean(dim=(1, 2, 3)).log10()).clamp(max=MAX_PSNR)


def grey_ssim(a: Tensor, b: Tensor) -> Tensor:
    """Give the (n,) structural similarities (SSIM) of the pictures in grey.

    They match scikit-image's for `rgb2gray`, with Gaussian weights of sigma 1.5 and population covariance.
    """
    luminance = a.new_tensor([0.2125, 0.7154, 0.0721]).view(3, 1, 1)
    window = torch.exp(-(torch.arange(-5, 6) ** 2) / (2 * 1.5**2))
    a, b = ((x * luminance).sum(dim=1, keepdim=True) for x in (a, b))
    return _ssim(a, b, window / window.sum(), 1)


def rgb_ssim(a: Tensor, b: Tensor) -> Tensor:
    """Give the (n,) structural similarities (SSIM), averaged over the colour channels.

    They match scikit-image's default: a uniform 7 x 7 window and sample covariance.
    """
    return _ssim(a, b, torch.full((7,), 1 / 7), 49 / 48)


def _ssim(a: Tensor, b: Tensor, window: Tensor, correction: float) -> Tensor:
    """Compute SSIM under a separable ``window``, several times as fast as scikit-image.

    Like it, and unlike torchmetrics, this leaves out the padded border.
    """

    def local_mean(x: Tensor) -> Tensor:
        n_maps = x.shape[0] * x.shape[1]
        maps = x.reshape(1, n_maps, *x.shape[2:])
        for kernel in (window[None], window[:, None]):
            maps = functional.conv2d(maps, kernel.expand(n_maps, 1, -1, -1), groups=n_maps)
        return maps.view(*x.shape[:2], *maps.shape[2:])

    # Centring keeps the variances exact enough in fp32.
    centre_a, centre_b = (x.mean(dim=(2, 3), keepdim=True) for x in (a, b))
    a, b = a - centre_a, b - centre_b
    mean_a, mean_b = local_mean(a), local_mean(b)
    covariance = correction * (local_mean(a * b) - mean_a * mean_b)
    variances = correction * (local_mean(a * a + b * b) - mean_a**2 - mean_b**2)
    mean_a, mean_b = mean_a + centre_a, mean_b + centre_b
    brightness = (2 * mean_a * mean_b + 0.01**2) / (mean_a**2 + mean_b**2 + 0.01**2)
    return (brightness * (2 * covariance + 0.03**2) / (variances + 0.03**2)).mean(dim=(1, 2, 3))
