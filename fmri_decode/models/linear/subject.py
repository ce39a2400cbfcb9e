"""Decode one subject: the maps from their voxels, the readout of those maps, and the test for unfamiliar scans."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fmri_decode.batch import shot_means
from fmri_decode.models.linear.drawing import Drawing
from fmri_decode.models.linear.examples import Signals
from fmri_decode.models.linear.outliers import OutlierDetector, window_means
from fmri_decode.models.linear.readout import Readout
from fmri_decode.models.linear.regression import LinearMap
from fmri_decode.models.linear.shared_space import SharedSpace


@dataclass
class Projection:
    """This takes a subject's scans to `Signals` along two routes, and adds them with these ``weights``.

    The ``direct`` route is regressed on the subject's own labels, and a share ``from_others`` of it is the mean of all
    subjects' plain maps. The other route goes ``to_shared`` and then through the shared space's readout. ``width``
    is that of the codes, and ``penalty`` the direct route's, per voxel.
    """

    direct: LinearMap
    width: int
    to_shared: LinearMap | None = None
    weights: tuple[float, float] = (1, 0)
    penalty: float | None = None
    from_others: float = 0

    def __call__(self, scans: Tensor, space: SharedSpace | None) -> Signals:
        """Project the (n_scans, n_voxels) scans of one run, clip or trial."""
        regressands = self.weights[0] * self.direct(scans)
        if space is None:
            return Signals.of(regressands, self.width)
        if self.to_shared is None:
            return Signals.of(regressands, self.width, torch.zeros(len(scans), space.responses.shape[1]))
        shared = self.to_shared(scans)
        return Signals.of(regressands + self.weights[1] * space.readout(shared), self.width, shared)

    def voxel_weights(self, space: SharedSpace | None) -> Tensor:
        """Give each voxel's mean absolute weight on the codes, as (n_voxels,)."""
        weight = self.weights[0] * self.direct.weight[:, : self.width]
        if space and self.to_shared:
            weight = weight + self.weights[1] * self.to_shared.weight @ space.readout.weight[:, : self.width]
        return weight.abs().mean(dim=1)


@dataclass
class SubjectModel:
    """This decodes one subject. Their signals must have a power of at least ``min_power``, or they may be noise."""

    projection: Projection
    outliers: OutlierDetector
    readout: Readout
    drawings: dict[str, Drawing]
    min_power: float = 0

    def describe(self) -> str:
        """Say in a line what cross-validation chose, and how well its held-out training shots were decoded."""
        projection, readout = self.projection, self.readout
        parts = [f"penalty {projection.penalty:g} per voxel"]
        if projection.direct.shift:
            parts.append(f"lag corrected by {projection.direct.shift:+g} scans")
        if projection.from_others:
            parts.append(f"{projection.weights[0] * projection.from_others:.0%} through the other subjects' maps")
        if projection.weights[1]:
            parts.append(f"{projection.weights[1]:.0%} through the shared space")
        if readout.boundary_f1 is not None:
            method = "regression" if readout.detector else "the semi-Markov model"
            parts.append(f"cuts by {method} (F1 {readout.boundary_f1:.2f})")
        if readout.reliability.rank is not None:
            parts.append(f"rank accuracy {readout.reliability.rank:.2f} where chance is 0.50")
        doubted = "caption" if readout.best.beats_chance else "output"
        warning = f". That is NOT clearly above chance, so no {doubted} will be supported"
        return ", ".join(parts) + ("" if readout.reliability.beats_chance else warning)

    def inliers(self, scans: Tensor, signals: Signals, lengths: Tensor, repeats: int) -> Tensor:
        """Say for each shot of one sample, as (n_shots,) bools, whether it is like the subject's training data."""
        return self.outliers.inliers(scans, lengths) & (repeats * signal_powers(signals, lengths) >= self.min_power)


def signal_powers(signals: Signals, lengths: Tensor) -> Tensor:
    """Give the (n_shots,) power of one sample's codes in the windows around each shot."""
    return shot_means(window_means(signals.codes.square().sum(dim=1)), lengths)
