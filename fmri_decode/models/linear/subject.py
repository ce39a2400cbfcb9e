"""Fit one subject: the maps from their voxels, the readout of those maps, and the test for unfamiliar scans."""

from collections.abc import Sequence
from dataclasses import dataclass

import scipy
import torch
from torch import Tensor

from fmri_decode.batch import shot_means
from fmri_decode.io.progress import stage
from fmri_decode.models.gram import CPU
from fmri_decode.models.linear.bayesian import MAX_TUNING_SHOTS, hidden_by_fold
from fmri_decode.models.linear.calibration import is_above_zero
from fmri_decode.models.linear.examples import Examples, Signals
from fmri_decode.models.linear.outliers import OutlierDetector, window_means
from fmri_decode.models.linear.readout import Content, Readout
from fmri_decode.models.linear.regression import LinearMap
from fmri_decode.models.linear.retinotopy import Retinotopy
from fmri_decode.models.linear.shared_space import PrincipalComponents, SharedSpace

# Noise is told from wide scans so easily that few rows of it will do.
MIN_NOISE_ROWS, MAX_NOISE_ROWS, MAX_NOISE_VALUES = 100, 2000, 5_000_000


@dataclass
class Projection:
    """This takes a subject's scans to `Signals` along two routes, and adds them with these ``weights``.

    The ``direct`` route is regressed on the subject's own labels. The other goes ``to_shared`` and then through the
    shared space's readout, and so learns from all viewers. ``width`` is that of the codes, and ``penalty`` the direct
    route's, per voxel.
    """

    direct: LinearMap
    width: int
    to_shared: LinearMap | None = None
    weights: tuple[float, float] = (1, 0)
    penalty: float | None = None

    @property
    def is_direct(self) -> bool:
        """Say whether the codes and meanings come by the direct route alone."""
        return not self.weights[1]

    def __call__(self, scans: Tensor, space: SharedSpace | None) -> Signals:
        """Project the (n_scans, n_voxels) scans of one run, clip or trial."""
        regressands = self.weights[0] * self.direct(scans)
        if space is None:
            return Signals.of(regressands, self.width)
        if self.to_shared is None:
            return Signals.of(regressands, self.width, torch.zeros(len(scans), space.responses.shape[1]))
        shared = self.to_shared(scans)
        return Signals.of(regressands + self.weights[1] * space.readout(shared), self.width, shared)

    def of_examples(self, examples: Examples, space: SharedSpace | None) -> Signals:
        """Project each sample of the ``examples`` by itself, and join their rows."""
        samples = examples.scans.split(examples.sample_lengths)
        return Signals.combined([self(scans, space) for scans in samples], torch.cat)

    def voxel_weights(self, space: SharedSpace | None) -> Tensor:
        """Give each voxel's mean absolute weight on the codes, as (n_voxels,)."""
        weight = self.weights[0] * self.direct.weight[:, : self.width]
        if space and self.to_shared:
            weight = weight + self.weights[1] * self.to_shared.weight @ space.readout.weight[:, : self.width]
        return weight.abs().mean(dim=1)


@dataclass
class Settings:
    """These are the options of a fit.

    Attributes:
        penalties: The ridge penalties to try, per voxel.
        reach: The most scans by which the lag may be corrected, either way.
        is_continuous: Whether the samples are unbroken runs. Spliced clips, whose cut lies at the splice, are not.
        pictures: The targets that may get a `Retinotopy`.
        device: A CUDA device takes over the large Gram matrices.
    """

    penalties: Sequence[float]
    reach: int
    is_continuous: bool
    pictures: Sequence[str]
    device: torch.device = CPU


@dataclass
class SubjectModel:
    """This decodes one subject. Their signals must have a power of at least ``min_power``, or they may be noise."""

    projection: Projection
    outliers: OutlierDetector
    readout: Readout
    retinotopy: dict[str, Retinotopy]
    min_power: float = 0

    def describe(self) -> str:
        """Say in a line what cross-validation chose, and how well its held-out training shots were decoded."""
        projection, readout = self.projection, self.readout
        parts = [f"penalty {projection.penalty:g} per voxel"]
        if projection.direct.shift:
            parts.append(f"lag corrected by {projection.direct.shift:+g} scans")
        if not projection.is_direct:
            parts.append(f"{projection.weights[1]:.0%} through the shared space")
        if readout.boundary_f1 is not None:
            method = "regression" if readout.detector else "the semi-Markov model"
            parts.append(f"cuts by {method} (F1 {readout.boundary_f1:.2f})")
        if readout.rank_accuracy is not None:
            parts.append(f"rank accuracy {readout.rank_accuracy:.2f} where chance is 0.50")
        verdict = "" if readout.beats_chance else ". That is NOT clearly above chance, so no output will be supported"
        return f"{', '.join(parts)}{verdict}"

    def inliers(self, scans: Tensor, signals: Signals, lengths: Tensor, repeats: int) -> Tensor:
        """Say for each shot of one sample, as (n_shots,) bools, whether it is like the subject's training data."""
        return self.outliers.inliers(scans, lengths) & (repeats * _powers(signals, lengths) >= self.min_power)


@dataclass
class FittedSubject:
    """This is a subject's model, with their ``held_out`` signals and whether those follow the other viewers'."""

    model: SubjectModel
    held_out: Signals
    follows_viewers: bool


def fit_subject(
    content: Content,
    training: Examples,
    validation: Examples | None,
    shared: SharedSpace | None,
    components: PrincipalComponents | None,
    has_other_viewers: bool,
    settings: Settings,
) -> FittedSubject:
    """Fit one subject. Without ``has_other_viewers`` the shared space is their own, and serves only to find cuts."""
    width = training.codes.shape[1]
    direct, regressands, penalty = LinearMap.fit(training, settings.penalties, settings.reach, settings.device)
    projection, follows_viewers = Projection(direct, width, penalty=penalty), False
    responses = torch.zeros(len(regressands), shared.responses.shape[1] if shared else 0)
    if shared and components and (aligned := shared.align(training, components)):
        projection.to_shared, responses, through_shared = aligned
        follows_viewers = is_above_zero(shared.agreement(training.moments, responses))
        # Recurring labels are a cleaner target than other viewers' noisy responses, which then only do harm.
        if has_other_viewers and content.is_open_ended:
            projection.weights = _stacking_weights(training, regressands[:, :width], through_shared[:, :width])
            regressands = projection.weights[0] * regressands + projection.weights[1] * through_shared
    held_out = Signals.of(regressands, width, responses)
    # Only the confidence on recurring content is calibrated on validation data.
    validated = None
    if validation and not content.is_open_ended:
        validated = validation, projection.of_examples(validation, shared)
    with stage("fitting the noise model, cuts and confidence"):
        readout = Readout.fit(content, training, held_out, validated, settings.is_continuous, projection.is_direct)
    with stage("learning what the scans look like"):
        outliers = OutlierDetector.fit(training, validation, is_run=content.durations is not None)
    model = SubjectModel(projection, outliers, readout, _retinotopy(content, training, held_out, readout, settings))
    if content.is_open_ended:
        model.min_power = _noise_power(model, training, shared)
    return FittedSubject(model, held_out, follows_viewers)


def _stacking_weights(examples: Examples, direct: Tensor, through_shared: Tensor) -> tuple[float, float]:
    """Weigh two routes' held-out (n_rows, width) codes by non-negative least squares, scaled to sum to 1."""
    routes = [shot_means(codes - codes.mean(dim=0), examples.lengths).flatten() for codes in (direct, through_shared)]
    true = examples.codes - examples.per_row(examples.codes).mean(dim=0)
    weights = scipy.optimize.nnls(torch.stack(routes, dim=1).double().numpy(), true.flatten().double().numpy())[0]
    share = float(weights[1] / weights.sum()) if weights.any() else 0.5
    return 1 - share, share


def _retinotopy(
    content: Content, training: Examples, held_out: Signals, readout: Readout, settings: Settings
) -> dict[str, Retinotopy]:
    """Fit a pixel map for each picture target, and keep those that lower the held-out error."""
    if not settings.pictures or len(training.lengths) > MAX_TUNING_SHOTS:
        return {}
    space = content.space
    hidden = hidden_by_fold(training, space)[training.folds()]
    blended = readout.bayesian.read(held_out.codes, training.lengths, 1, space, hidden).codes
    true, drawn = space.decode(training.codes), space.decode(blended)
    maps = {name: Retinotopy.fit(training, true[name], drawn[name]) for name in settings.pictures}
    return {name: retinotopy for name, retinotopy in maps.items() if retinotopy}


def _noise_power(model: SubjectModel, training: Examples, shared: SharedSpace | None) -> float:
    """Find the power of the signals that only 2% of noise exceeds while also passing the outlier detector.

    It is 0 unless the voxels have so little structure that noise is hard to tell from them. The noise is the training
    scans with each voxel shifted in time by its own amount, which keeps each one's spectrum and nothing else.
    """
    n_rows = min(max(MIN_NOISE_ROWS, MAX_NOISE_VALUES // training.scans.shape[1]), MAX_NOISE_ROWS)
    scans, generator = training.scans[:n_rows], torch.Generator().manual_seed(0)
    offsets = torch.randint(len(scans), (scans.shape[1],), generator=generator)
    voxels = torch.arange(scans.shape[1])
    noise = torch.stack([scans[(row + offsets) % len(scans), voxels] for row in range(len(scans))])
    signals, unit_lengths = model.projection(noise, shared), torch.ones(len(noise), dtype=torch.long)
    is_run = model.outliers.spectrum is not None
    powers = _powers(signals, unit_lengths) if is_run else signals.codes.square().sum(dim=1)
    if powers.mean() > model.projection(scans, shared).codes.square().sum(dim=1).mean():
        return 0  # the map amplifies this noise more than real scans, so no lower bound tells the two apart
    return float((powers * model.outliers.inliers(noise, unit_lengths) * training.repeats[0]).quantile(0.98))


def _powers(signals: Signals, lengths: Tensor) -> Tensor:
    """Give the (n_shots,) power of one sample's codes in the windows around each shot."""
    return shot_means(window_means(signals.codes.square().sum(dim=1)), lengths)
