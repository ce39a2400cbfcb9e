"""Fit the closed-form decoder to a group of subjects, and decode one of them or several pooled.

The method regresses short descriptions of the stimuli on the voxels, and then treats each noisy estimate as evidence
about what was shown. Its settings are chosen by cross-validation within the training split, and whatever reads an
estimate is fitted on held-out ones. These are its steps, with the modules of this package that hold them:

    1. Describe each stimulus by a short code and by the embedding of its captions (`stimulus_space`, `codes`).
    2. Regress both on each subject's voxels, and correct the lag (`regression`, `cross_validation`, `voxel_ridge`).
    3. Align viewers of the same stimuli in a shared space, which is a second route to both (`shared_space`).
    4. Undo the overlap of the responses to neighbouring shots (`temporal`).
    5. Model the held-out errors (`noise`), and weigh each known caption and picture by its posterior (`bayesian`).
    6. Draw the picture (`bayesian`, `retinotopy`).
    7. Find the cuts, with a semi-Markov model (`semi_markov`, `spans`) or by regression (`boundaries`), and choose or
       write the caption (`caption_index`, `captions`, and the package `models.captioning`).

Each output then gets a confidence (`calibration`), which is 0 for scans unlike the subject's (`outliers`). The
validation split helps to calibrate it, to say whether content recurs, and to judge the caption writer.

`datamodules.content.fit_content` does step 1, and `LinearDecoder.fit` receives the result as the `Content`. That method
fits the shared space, and calls `subject.fit_subject` for each subject. A `SubjectModel` has two main parts: a
`Projection` takes scans to `Signals` (steps 2 and 3), and a `Readout` takes those to shots (most of steps 4 to 7). To
decode a run, call `LinearDecoder.segment`, `LinearDecoder.decode` and `LinearDecoder.captions`, in that order.

The package uses these words:

    sample      A run, a clip, or the trials of one stimulus. It is divided into shots.
    shot        Consecutive scans that show one stimulus. For pictures, it is the trials of one stimulus.
    row         One scan or one trial. Arrays of n_rows hold the samples one after another.
    blank       A shot in which nothing was shown. Its caption is empty.
    code        A stimulus's principal components. Their number is called the width.
    meaning     The sentence embedding of a caption, with n_meanings values.
    choice      One of the answers on offer: a caption or, where there are none, a training stimulus.
    held out    Estimated by a fit that did not see that row's fold.
    recurring   Content whose captions repeat, as in a localiser. Other content, such as a film, is open-ended.
                `datamodules.examples.is_open_ended` has the rule.
    target      Something to decode for the renderer, such as pixels.
    regressands What the voxels are regressed on: codes and meanings, side by side.
    moment      One time of one stimulus, which is the same for all subjects who saw it.
    rank        The share of other stimuli that the true one beats, also called rank accuracy. Chance is 0.5.
    writer      A small language model of the training captions, which are its corpus.
    channel     The noise model of decoded meanings, by which the writer weighs the stimuli of that corpus.
"""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from fmri_decode.batch import SubjectSize, shot_means
from fmri_decode.io.progress import stage, steps
from fmri_decode.models.linear.captions import Caption, captions_of, gains_of_writing, is_clear_loss
from fmri_decode.models.linear.cross_validation import values_for_folds
from fmri_decode.models.linear.examples import Examples, Signals
from fmri_decode.models.linear.readout import Content, Readout, ShotReadings
from fmri_decode.models.linear.shared_space import PrincipalComponents, SharedSpace
from fmri_decode.models.linear.subject import Settings, SubjectModel, fit_subject

SHOTS_TO_JUDGE_WRITER = 100

Viewers = Mapping[str, Tensor]
"""This holds the (n_scans, n_voxels) scans of one showing, by subject."""
Loader = Callable[[str], tuple[Examples, Examples | None]]
"""This reads a subject's training and validation examples, so that only one subject's scans need be in memory.

It is asked for one subject several times in a row."""


@dataclass
class Pool:
    """This is the readout of the mean signals of ``n_viewers`` subjects."""

    readout: Readout
    n_viewers: float


@dataclass
class LinearDecoder:
    """This holds all that a recipe has learnt.

    Attributes:
        content: What was shown in training, which all subjects share.
        subjects: Each subject's model, by name.
        shared: The response that viewers of the same stimuli share, if they saw enough in common.
        pool: The readout of several viewers' mean signals, if at least two are in the shared space.
    """

    content: Content
    subjects: dict[str, SubjectModel] = field(default_factory=dict)
    shared: SharedSpace | None = None
    pool: Pool | None = None

    @classmethod
    def fit(cls, content: Content, subjects: Sequence[str], load: Loader, settings: Settings) -> "LinearDecoder":
        """Fit the shared space, then each subject in turn, and then a readout of the viewers pooled.

        The writer is removed from ``content`` if it does clearly worse than chosen captions on validation shots.
        """
        decoder, labels, components = cls(content), {}, {}
        # One subject's runs get a shared space too, for later viewers to join.
        if len(subjects) > 1 or settings.is_continuous:
            for subject in steps(subjects, "principal components of subject"):
                labels[subject] = replace(load(subject)[0], scans=torch.zeros(0))
                components[subject] = PrincipalComponents.of(load(subject)[0].scans)
            with stage("fitting the shared space"):
                decoder.shared = SharedSpace.fit(list(labels.values()), list(components.values()), settings.reach)
        viewers, followers, writing_gains = [], [], []
        for subject in steps(subjects, "subject"):
            training, validation = load(subject)
            fitted = fit_subject(
                content, training, validation, decoder.shared, components.get(subject), len(subjects) > 1, settings
            )
            decoder.subjects[subject] = fitted.model
            if content.writer and validation:
                max_shots = math.ceil(SHOTS_TO_JUDGE_WRITER / len(subjects))
                writing_gains += decoder._gains_of_writing(subject, validation, max_shots)
            if fitted.model.projection.to_shared:
                viewers.append((labels[subject], fitted.held_out))
            if fitted.follows_viewers:
                followers.append(fitted.model)
            del training, validation  # before the next subject's scans are read
        if is_clear_loss(writing_gains):
            content.writer = None
        if len(viewers) > 1:
            examples, held_out, n_viewers = _pooled(viewers)
            is_direct = all(model.projection.is_direct for model in decoder.subjects.values())
            readout = Readout.fit(content, examples, held_out, None, settings.is_continuous, is_direct)
            decoder.pool = Pool(readout, n_viewers)
            # One test of the pool is more powerful than one of each viewer, and is passed less often by luck.
            for model in followers:
                model.readout.beats_chance = decoder.pool.readout.beats_chance
        return decoder

    def add_subject(self, subject: str, training: Examples, validation: Examples | None, settings: Settings) -> bool:
        """Add a subject, which changes nothing for the others. Returns whether their scans follow the others'."""
        components = PrincipalComponents.of(training.scans) if self.shared else None
        fitted = fit_subject(self.content, training, validation, self.shared, components, True, settings)
        if fitted.follows_viewers:
            # A few minutes are too few to test against chance, but the readout that they lead to has been tested.
            tested = self.pool.readout if self.pool else next(iter(self.subjects.values())).readout
            fitted.model.readout.beats_chance |= tested.beats_chance
        self.subjects[subject] = fitted.model
        return fitted.follows_viewers

    def segment(self, viewers: Viewers, repeats: int) -> tuple[Tensor, Tensor]:
        """Give the cuts of one run, and the (n_scans - 1,) probabilities that its content changes."""
        readout, viewer_ratio = self._readout(list(viewers))
        return readout.segment(self.content, _mean(self._signals(viewers)), repeats * viewer_ratio)

    def decode(self, viewers: Viewers, lengths: Tensor, repeats: int) -> tuple[ShotReadings, dict[str, Tensor]]:
        """Decode one sample's shots of these ``lengths``, and draw each target's (n_shots, n_values) for them.

        Each viewer's scans are the mean of ``repeats`` recordings. The viewers' signals are averaged before they are
        read, and the viewers vote on whether a shot's scans are like those of training.
        """
        signals = self._signals(viewers)
        readout, viewer_ratio = self._readout(list(viewers))
        votes = [
            self.subjects[subject].inliers(scans, projected, lengths, repeats)
            for (subject, scans), projected in zip(viewers.items(), signals, strict=True)
        ]
        # A tie passes, or one weak viewer would overrule a good one.
        is_inlier = torch.stack(votes).float().mean(dim=0) >= 0.5
        shots = readout.read(self.content, _mean(signals), lengths, repeats * viewer_ratio, is_inlier)
        targets = self.content.space.decode(shots.codes)
        for name, blended in targets.items():
            pixel_maps = {subject: self.subjects[subject].retinotopy.get(name) for subject in viewers}
            drawn = [
                pixel_map(shot_means(viewers[subject], lengths), blended) if pixel_map else blended
                for subject, pixel_map in pixel_maps.items()
            ]
            targets[name] = torch.stack(drawn).mean(dim=0)
        return shots, targets

    def captions(self, subjects: Sequence[str], shots: ShotReadings) -> list[Caption]:
        """Caption the ``shots`` that `decode` gave for these ``subjects``."""
        return captions_of(self.content, self._readout(subjects)[0].channel, shots)

    def _gains_of_writing(self, subject: str, validation: Examples, max_shots: int) -> list[float]:
        """Compare written with chosen captions on some of a subject's validation shots."""
        scans, lengths = validation.scans.split(validation.sample_lengths), validation.lengths.split(validation.samples)
        samples = itertools.islice(zip(scans, lengths, validation.repeats, strict=True), max_shots)
        shots = ShotReadings.joined(
            [self.decode({subject: rows}, sizes, repeats)[0] for rows, sizes, repeats in samples]
        )
        captioned = [index for index, caption in enumerate(validation.captions[: len(shots.choices)]) if caption]
        judged = captioned[:: max(1, len(captioned) // max_shots)]
        true = [validation.captions[index] or "" for index in judged]
        return gains_of_writing(self.content, self.subjects[subject].readout.channel, shots[judged], true)

    def _signals(self, viewers: Viewers) -> list[Signals]:
        return [self.subjects[subject].projection(scans, self.shared) for subject, scans in viewers.items()]

    def _readout(self, subjects: Sequence[str]) -> tuple[Readout, float]:
        """Choose one viewer's readout or the pool's, whichever was fitted on a number of viewers nearer in ratio.

        Also returns the number of ``subjects`` divided by that number, by which their mean is less noisy.
        """
        if self.pool and len(subjects) ** 2 > self.pool.n_viewers:
            return self.pool.readout, len(subjects) / self.pool.n_viewers
        # The choice must not depend on the order in which the viewers were named.
        return self.subjects[min(subjects)].readout, len(subjects)


def values_held(sizes: Sequence[SubjectSize], n_outputs: int) -> int:
    """Estimate the most fp32 values that `LinearDecoder.fit` holds at once."""
    # A subject's map, their principal components, and the axes of their outlier detector.
    kept = sum((size.n_voxels + 2 * size.n_training) * (n_outputs + 300) for size in sizes)
    while_fitting = (
        (size.n_training + size.n_validation) * size.n_voxels + values_for_folds(size.n_training, size.n_voxels)
        for size in sizes
    )
    return kept + max(while_fitting, default=0)


def _mean(signals: Sequence[Signals]) -> Signals:
    return Signals.combined(signals, lambda parts: torch.stack(parts).mean(dim=0))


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
