"""This module simulates a visual cortex with receptive fields, a haemodynamic response and autocorrelated noise."""

from collections.abc import Sequence

import numpy as np
from PIL import Image
from scipy import signal, stats

from fmri_decode.importers.datasets.phantom_scenes import SHAPES, SIZE, Scene

GRID = 16
STEP_SECONDS = 0.1
N_NOISE_SOURCES = 12
NOISE_AUTOCORRELATION = 0.4


def feature_maps(scene: Scene, picture: Image.Image) -> np.ndarray:
    """Compute a scene's (11, GRID, GRID) features: three colour-opponent contrasts, four edges and four shapes."""
    contrast = (np.asarray(picture, np.float32) - scene.background) / 255
    red, green, blue = contrast.transpose(2, 0, 1)
    luminance = (red + green + blue) / 3
    dy, dx = np.gradient(luminance)
    edges = [4 * np.abs(np.cos(a) * dx + np.sin(a) * dy) for a in np.arange(4) * np.pi / 4]
    # Higher visual areas are stood in for by channels that answer to one shape, wherever its pixels are.
    figure = np.abs(contrast).max(axis=2) > 0.1
    shapes = [0.6 * figure * (shape == scene.shape) for shape in SHAPES]
    maps = np.stack([luminance, red - green, blue - (red + green) / 2, *edges, *shapes])
    return maps.reshape(len(maps), GRID, SIZE // GRID, GRID, SIZE // GRID).mean(axis=(2, 4))


class Brain:
    """This simulates one subject's voxels, each with a Gaussian receptive field and a tuning to the feature maps.

    ``noise`` is the noise's standard deviation over that of the response to the ``sample`` maps.
    """

    def __init__(self, n_voxels: int, sample: np.ndarray, noise: float, rng: np.random.Generator) -> None:
        self._rng, self._noise = rng, noise
        axis = (np.arange(GRID) + 0.5) / GRID
        x, y = rng.uniform(0.05, 0.95, (2, n_voxels, 1, 1))
        is_higher_area = rng.random(n_voxels) < 0.4
        width = np.where(is_higher_area, rng.uniform(0.3, 0.6, n_voxels), rng.uniform(0.06, 0.15, n_voxels))
        fields = np.exp(-((axis - x) ** 2 + (axis[:, None] - y) ** 2) / (2 * width[:, None, None] ** 2))
        fields /= np.sqrt((fields**2).sum(axis=(1, 2), keepdims=True))
        tuning = rng.normal(0.2, 1, (n_voxels, sample.shape[1]))
        tuning[:, 3:7] += 1.5  # as in V1, any edge in a voxel's field excites it
        tuning[~is_higher_area, -len(SHAPES) :] = 0
        self._weights = (tuning[:, :, None, None] * fields[:, None]).reshape(n_voxels, -1).T
        self._scale = (sample.reshape(len(sample), -1) @ self._weights).std()
        self._noise_patterns = rng.normal(0, N_NOISE_SOURCES**-0.5, (N_NOISE_SOURCES, n_voxels))

    def respond(self, maps: np.ndarray) -> np.ndarray:
        """Compute the (n, n_voxels) noise-free responses to (n, n_channels, GRID, GRID) maps.

        They saturate as 2 tanh(x W / (2 s)), where x is the flattened maps, W the voxels' weights, and s the standard
        deviation of x W over the sample.
        """
        return 2 * np.tanh(maps.reshape(len(maps), -1) @ self._weights / self._scale / 2)

    def betas(self, maps: np.ndarray) -> np.ndarray:
        """Simulate a noisy pattern for each trial. A beta is fitted to several scans, so it has half their noise."""
        return self.respond(maps) + self._white_noise(len(maps)) / 2

    def bold(self, maps: np.ndarray, spans: Sequence[tuple[float, float]], n_scans: int, tr: float) -> np.ndarray:
        """Simulate (n_scans, n_voxels) raw BOLD while each of ``maps`` is shown from its onset to its end in seconds.

        The responses are convolved with a double-gamma HRF, and added to a baseline of 100, AR(1) noise and linear
        drift.
        """
        time = np.arange(0, n_scans * tr, STEP_SECONDS)
        on_screen = np.stack([(time >= onset) & (time < end) for onset, end in spans], axis=1)
        delay = np.arange(0, 30, STEP_SECONDS)
        response = stats.gamma.pdf(delay, 6) - stats.gamma.pdf(delay, 16) / 6
        regressors = signal.lfilter(response / response.sum(), 1, on_screen.astype(float), axis=0)
        evoked = regressors[np.round(np.arange(n_scans) * tr / STEP_SECONDS).astype(int)] @ self.respond(maps)
        rho = NOISE_AUTOCORRELATION
        noise = signal.lfilter([np.sqrt(1 - rho**2)], [1, -rho], self._white_noise(n_scans), axis=0)
        drift = np.linspace(-1, 1, n_scans)[:, None] * self._rng.normal(0, 2, evoked.shape[1])
        return 100 + evoked + noise + drift

    def _white_noise(self, n: int) -> np.ndarray:
        shared = self._rng.normal(size=(n, N_NOISE_SOURCES)) @ self._noise_patterns
        return self._noise * (0.8 * self._rng.normal(size=shared.shape) + 0.6 * shared)
