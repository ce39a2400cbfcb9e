"""Fit a `LinearDecoder`, with one subject's scans in memory at a time. `decoder` describes the method."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

import torch
from torch import Tensor

from fmri_decode.batch import SubjectSize, shot_means
from fmri_decode.io.progress import stage, steps
from fmri_decode.models.gram import CPU
from fmri_decode.models.linear.bayesian import BLENDS, MAX_TUNING_SHOTS, tuning_shots
from fmri_decode.models.linear.calibration import Reliability, is_above_zero, rank_accuracies
from fmri_decode.models.linear.common_voxels import CommonVoxels
from fmri_decode.models.linear.content import Content, TrainingText
from fmri_decode.models.linear.cross_validation import values_for_folds
from fmri_decode.models.linear.decoder import LinearDecoder, Pool
from fmri_decode.models.linear.drawing import Drawing
from fmri_decode.models.linear.examples import N_FOLDS, Examples, Signals
from fmri_decode.models.linear.outliers import MAX_ROWS, OutlierDetector
from fmri_decode.models.linear.readout import Readout, recordings
from fmri_decode.models.linear.regression import LinearMap, non_negative_weights
from fmri_decode.models.linear.shared_space import PrincipalComponents, SharedSpace
from fmri_decode.models.linear.subject import Projection, SubjectModel

# Routes that beat chance share this much evenly. Least squares on few shots stakes too much on one of them.
EVEN_SHARE = 1 / 3
# The blend and its axes are chosen on all the held-out pictures, so under shuffled scans these rank a little over 0.5.
CHANCE_RANK_OF_DRAWINGS = 0.55


@dataclass
class Settings:
    """These are the options of a fit.

    Attributes:
        penalties: The ridge penalties to try, per voxel.
        reach: The most scans by which the lag may be corrected, either way.
        is_continuous: Whether the samples are unbroken runs. Spliced clips, whose cut lies at the splice, are not.
        has_common_voxels: Whether there are several subjects, and all have the same voxels.
        device: A CUDA device takes over the large Gram matrices.
    """

    penalties: Sequence[float]
    reach: int
    is_continuous: bool
    has_common_voxels: bool = False
    device: torch.device = CPU


@dataclass
class _Regressed:
    """This is a subject's own ``direct`` map, with its (n_rows, n_regressands) ``held_out`` estimates.

    ``by_plain_map`` are those of the map that they added to the `CommonVoxels`.
    """

    labels: Examples
    direct: LinearMap
    held_out: Tensor
    penalty: float
    components: PrincipalComponents | None
    by_plain_map: Tensor | None


@dataclass
class _Fitted:
    """This is a subject's model and ``held_out`` signals, and whether their scans follow the other viewers'.

    ``by_others`` has the regressands that the other subjects' maps gave, if those beat chance.
    """

    labels: Examples
    model: SubjectModel
    held_out: Signals
    follows_viewers: bool
    by_others: Tensor | None


def fit_decoder(
    content: Content,
    text: TrainingText | None,
    subjects: Sequence[str],
    load: Callable[[str], Examples],
    settings: Settings,
) -> LinearDecoder:
    """Fit all the ``subjects``, whose examples ``load`` reads, and complete the ``content``."""
    common = CommonVoxels() if settings.has_common_voxels else None
    # One subject's runs get a shared space too, for later viewers to join.
    is_shared = len(subjects) > 1 or settings.is_continuous
    regressed = {s: _regress(load(s), settings, is_shared, common) for s in steps(subjects, "subject")}
    with stage("weighing the feature spaces"):
        content.features.weigh([(r.labels, r.held_out[:, r.labels.codes.shape[1] :]) for r in regressed.values()])
    if text:
        content.place_captions(text)
    decoder = LinearDecoder(content)
    if components := [own.components for own in regressed.values() if own.components]:
        with stage("fitting the shared space"):
            decoder.shared = SharedSpace.fit([own.labels for own in regressed.values()], components, settings.reach)

    fitted, excerpts = {}, []
    for subject in steps(subjects, "readout of subject"):
        examples = load(subject)
        fitted[subject] = _fit_subject(decoder, examples, regressed.pop(subject), len(subjects) > 1, common, settings)
        if common and regressed:
            excerpts.append(examples.scans[:: math.ceil(len(examples.scans) * len(subjects) / MAX_ROWS)].clone())
        elif common:
            decoder.newcomer = _newcomer(decoder, list(fitted.values()), common, excerpts, examples, settings)
        del examples  # before the next subject's scans are read
    decoder.subjects = {subject: own.model for subject, own in fitted.items()}
    decoder.pool = _pool(content, list(fitted.values()), settings)
    content.retrieves = _retrieving_is_better(decoder)
    readouts = [own.readout for own in (*decoder.subjects.values(), decoder.pool) if own]
    if text and text.train_writer and content.corpus and any(readout.captioner.writes for readout in readouts):
        content.writer = text.train_writer(content.corpus)
    return decoder


def add_subject(decoder: LinearDecoder, subject: str, examples: Examples, settings: Settings) -> bool:
    """Add a subject, which changes nothing for the others. Returns whether their scans follow the others'."""
    regressed = _regress(examples, settings, decoder.shared is not None, None)
    fitted = _fit_subject(decoder, examples, regressed, True, None, settings)
    if fitted.follows_viewers:
        # A few minutes are too few to test against chance, but the readout that they lead to has been tested.
        tested = decoder.pool or next(iter(decoder.subjects.values()))
        fitted.model.readout.reliability.beats_chance |= tested.readout.reliability.beats_chance
    decoder.subjects[subject] = fitted.model
    return fitted.follows_viewers


def values_held(sizes: Sequence[SubjectSize], n_outputs: int) -> int:
    """Estimate the most fp32 values that `fit_decoder` holds at once."""
    n_rows = [size.n_training + size.n_validation for size in sizes]
    # A subject's map, their principal components, and the axes of their outlier detector.
    kept = sum((size.n_voxels + 2 * n) * (n_outputs + 300) for size, n in zip(sizes, n_rows, strict=True))
    if len(sizes) > 1 and len({size.n_voxels for size in sizes}) == 1:
        kept += (N_FOLDS + 3) * sizes[0].n_voxels * n_outputs + sum(n_rows) * n_outputs
    while_fitting = (
        n * size.n_voxels + values_for_folds(n, size.n_voxels) for size, n in zip(sizes, n_rows, strict=True)
    )
    return kept + max(while_fitting, default=0)


def _regress(examples: Examples, settings: Settings, is_shared: bool, common: CommonVoxels | None) -> _Regressed:
    direct, held_out, penalty = LinearMap.fit(examples, settings.penalties, settings.reach, settings.device)
    by_plain_map = common.add(examples, direct.shift, settings.device) if common else None
    with stage("finding the principal components"):
        components = PrincipalComponents.of(examples.scans) if is_shared else None
    return _Regressed(examples.without_scans(), direct, held_out, penalty, components, by_plain_map)


def _fit_subject(
    decoder: LinearDecoder,
    examples: Examples,
    own: _Regressed,
    has_other_viewers: bool,
    common: CommonVoxels | None,
    settings: Settings,
) -> _Fitted:
    """Weigh the routes from a subject's voxels, and fit all that reads their sum.

    Without ``has_other_viewers`` the shared space is the subject's own, and serves only to find cuts.
    """
    content, shared, width = decoder.content, decoder.shared, examples.codes.shape[1]
    projection, follows_viewers = Projection(own.direct, width, penalty=own.penalty), False
    routes, responses = {"own": own.held_out}, _no_responses(len(own.held_out), shared)
    if shared and own.components and (aligned := shared.align(examples, own.components)):
        projection.to_shared, responses, through_shared = aligned
        follows_viewers = is_above_zero(shared.agreement(examples.moments, responses))
        # Recurring labels are a cleaner target than other viewers' noisy responses, which then only do harm.
        if has_other_viewers and follows_viewers and content.is_open_ended:
            routes["shared"] = through_shared
    by_others = None
    if common and own.by_plain_map is not None:
        by_all, without_own = common.held_out(examples, own.by_plain_map, own.direct.shift)
        if is_above_zero(torch.cosine_similarity(*_about_their_means(examples, without_own))):
            routes["others"], by_others = by_all, without_own
    shares = _stacking_shares(examples, routes)
    projection.weights = 1 - shares["shared"], shares["shared"]
    if common and shares["others"]:
        projection.from_others = shares["others"] / projection.weights[0]
        projection.direct = own.direct.towards(common.mean_map(), projection.from_others)
    held_out = Signals.of(
        sum((shares[name] * rows for name, rows in routes.items()), torch.zeros(())), width, responses
    )

    with stage("fitting the noise model, cuts and confidence"):
        readout, codes = Readout.fit(content, examples, held_out, settings.is_continuous)
    with stage("learning what the scans look like"):
        outliers = OutlierDetector.of_subject(examples, is_run=content.durations is not None)
    model = SubjectModel(projection, outliers, readout, _drawings(content, examples, held_out, readout, codes))
    return _Fitted(own.labels, model, held_out, follows_viewers, by_others)


def _about_their_means(examples: Examples, held_out: Tensor) -> tuple[Tensor, Tensor]:
    """Give the shots' (n_shots, n_regressands) held-out and true regressands, each less its mean over the rows."""
    true = examples.regressands
    return shot_means(held_out - held_out.mean(dim=0), examples.lengths), true - examples.per_row(true).mean(dim=0)


def _stacking_shares(examples: Examples, routes: dict[str, Tensor]) -> dict[str, float]:
    """Weigh the routes by their held-out regressands. The shares sum to 1, and that of any other route is 0."""
    decoded, true = zip(*(_about_their_means(examples, rows) for rows in routes.values()), strict=True)
    weights = torch.tensor(non_negative_weights(decoded, true[0])) + 1e-12
    shares = (1 - EVEN_SHARE) * weights / weights.sum() + EVEN_SHARE / len(routes)
    return defaultdict(float, zip(routes, shares.tolist(), strict=True))


def _no_responses(n_rows: int, shared: SharedSpace | None) -> Tensor:
    return torch.zeros(n_rows, shared.responses.shape[1] if shared else 0)


def _newcomer(
    decoder: LinearDecoder,
    subjects: Sequence[_Fitted],
    common: CommonVoxels,
    excerpts: Sequence[Tensor],
    last: Examples,
    settings: Settings,
) -> SubjectModel | None:
    """Fit the model of a person with no training data, or give None unless the others' maps decoded most subjects.

    Its confidence is that of the median subject under those maps. Its outlier detector has ``excerpts`` of all
    subjects' scans but the ``last`` one's, who stands in for the new person. It is strict, since scans on the wrong
    voxels are still smooth, and would pass a test against scrambled ones.
    """

    def agreement(subject: _Fitted) -> float:
        if subject.by_others is None:
            return -1
        return float(torch.cosine_similarity(*_about_their_means(subject.labels, subject.by_others)).mean())

    median = sorted(subjects, key=agreement)[(len(subjects) - 1) // 2]
    if median.by_others is None:
        return None
    content, width = decoder.content, last.codes.shape[1]
    held_out = Signals.of(median.by_others, width, _no_responses(len(median.by_others), decoder.shared))
    readout, codes = Readout.fit(content, median.labels, held_out, settings.is_continuous)
    drawings = _drawings(content, median.labels, held_out, readout, codes)
    if not readout.best.beats_chance:
        return None
    probes = last.scans.split(last.sample_lengths)
    outliers = OutlierDetector.fit(
        torch.cat(list(excerpts)), probes, is_run=content.durations is not None, is_strict=True
    )
    return SubjectModel(Projection(common.mean_map(), width), outliers, readout, drawings)


def _retrieving_is_better(decoder: LinearDecoder) -> bool:
    """Say whether held-out retrieved pictures ranked above drawn ones, in the mean over the subjects.

    In the very space that is drawn, the drawing blends the nearest pictures already, so that space alone cannot say so.
    """
    content, by_subject = decoder.content, [model.readout.pictures for model in decoder.subjects.values()]
    if not any(space.share for name, space in content.features.of("image").items() if name not in content.drawn):
        return False
    drawn, retrieved = (
        fmean(pictures[origin].rank or 0 if origin in pictures else 0 for pictures in by_subject)
        for origin in ("drawn", "retrieved")
    )
    return retrieved > drawn


def _drawings(
    content: Content, examples: Examples, held_out: Signals, readout: Readout, codes: Tensor
) -> dict[str, Drawing]:
    """Fit the `Drawing` of each of the content's drawn targets, on the `tuning_shots`, which have these ``codes``.

    The ``readout`` gains the reliability of the first.
    """
    drawings, sizes = {}, examples.sample_lengths
    # An even blend is ridge again through fewer axes. Those have met the held-out pictures, and would flatter it.
    is_even = readout.bayesian.blend == BLENDS[-1]
    for name in content.drawn:
        true = content.features.parts(examples.features)[name]
        has_picture = true[tuning_shots(examples)].any(dim=1)
        if not len(shots := tuning_shots(examples)[has_picture]):
            continue
        features = shot_means(readout.embeddings(content, held_out, sizes), examples.lengths)[shots]
        # Only trials have no lag to correct, and so can be read voxel by voxel.
        by_voxels = len(examples.scans) and not content.durations and len(examples.lengths) <= MAX_TUNING_SHOTS
        pictures, folds = content.features.spaces[name].basis.values_of(true[shots]), examples.folds()[shots]
        drawings[name], drawn = Drawing.fit(
            true=pictures,
            blended=None if is_even else content.space.decode(codes[has_picture])[name],
            ridge=content.features.regressed(features, name),
            scans=shot_means(examples.scans, examples.lengths)[shots] if by_voxels else None,
            folds=folds,
        )
        if name == content.drawn[0]:
            ranks = rank_accuracies(drawn, pictures - drawings[name].mean, folds)
            readout.pictures["drawn"] = Reliability.fit(
                drawn, recordings(content, examples)[shots], ranks, ranks, CHANCE_RANK_OF_DRAWINGS
            )
    return drawings


def _pool(content: Content, subjects: Sequence[_Fitted], settings: Settings) -> Pool | None:
    """Fit the readout of the viewers' mean signals, if at least two are in the shared space."""
    viewers = [(own.labels, own.held_out) for own in subjects if own.model.projection.to_shared]
    if len(viewers) < 2:
        return None
    examples, held_out, n_viewers = _pooled(viewers)
    readout, _ = Readout.fit(content, examples, held_out, settings.is_continuous)
    # One test of the pool is more powerful than one of each viewer, and is passed less often by luck.
    for own in subjects:
        if own.follows_viewers:
            own.model.readout.reliability.beats_chance = readout.reliability.beats_chance
    return Pool(readout, n_viewers)


def _pooled(viewers: Sequence[tuple[Examples, Signals]]) -> tuple[Examples, Signals, float]:
    """Average the viewers' held-out signals at the rows of the one who saw most of what the others saw.

    Returns that viewer's examples, the mean signals, and the mean number of viewers in a row.
    """
    n_viewers = Counter(moment for examples, _ in viewers for moment in set(examples.moments.tolist()))
    reference, _ = max(viewers, key=lambda viewer: sum(n_viewers[seen] - 1 for seen in viewer[0].moments.tolist()))
    rows = [_matching_rows(reference.moments, examples.moments) for examples, _ in viewers]
    counts = (torch.stack(rows) >= 0).sum(dim=0).float()[:, None]

    def mean_of_those_who_saw(parts: list[Tensor]) -> Tensor:
        total = torch.zeros(len(counts), parts[0].shape[1])
        for part, matching in zip(parts, rows, strict=True):
            total += part[matching] * (matching >= 0)[:, None]
        return total / counts

    mean = Signals.combined([signals for _, signals in viewers], mean_of_those_who_saw)
    return reference, mean, float(counts.mean())


def _matching_rows(wanted: Tensor, moments: Tensor) -> Tensor:
    """Give for each ``wanted`` moment a row that has it, or -1. Repeats of a moment take its rows in turn."""
    rows_of, turns = defaultdict(list), Counter[int]()
    for row, moment in enumerate(moments.tolist()):
        rows_of[moment].append(row)
    matching = []
    for moment in wanted.tolist():
        rows = rows_of.get(moment, [-1])
        matching.append(rows[turns[moment] % len(rows)])
        turns[moment] += 1
    return torch.tensor(matching)
