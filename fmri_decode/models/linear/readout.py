"""Turn decoded signals into shots, with their cuts, captions, embeddings and confidences."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fmri_decode.batch import shot_means
from fmri_decode.models.captioning.channel import Channel
from fmri_decode.models.captioning.corpus import Corpus
from fmri_decode.models.captioning.writer import CaptionWriter
from fmri_decode.models.linear import temporal
from fmri_decode.models.linear.bayesian import BayesianDecoder, hidden_by_fold
from fmri_decode.models.linear.boundaries import BoundaryDetector
from fmri_decode.models.linear.calibration import Calibration, confidence_slope, is_above_zero, rank_accuracies
from fmri_decode.models.linear.examples import Examples, Signals
from fmri_decode.models.linear.semi_markov import Durations
from fmri_decode.models.linear.stimulus_space import StimulusSpace
from fmri_decode.store.timeline import lengths_of

# If the noise model holds, noise alone reaches a Bayes factor of k at most once in k times.
MIN_LOG_EVIDENCE = math.log(20)
# On open-ended content, an output is supported from an expected rank accuracy of 0.575 on.
MIN_CONFIDENCE = 0.15
# Below this held-out rank accuracy the signal is weak: it gives a shot's topic, but too little to recognise the shot.
MIN_RANK_TO_RECOGNISE = 0.8
# Where each class comes once in a run, even a misplaced label tells which class was not shown, and ranks above 0.5.
CHANCE_RANK_OF_CLASSES = 0.55
# Validation alone calibrates if it has this many shots. Otherwise cross-validated training shots make them up.
CALIBRATION_SHOTS = 300


@dataclass
class Content:
    """This is what was shown, which all subjects share.

    Content is open-ended if its captions mostly do not recur, as in a film. ``durations`` is None for trials.
    Only open-ended content has a ``corpus`` and, with enough text, a ``writer``.
    """

    space: StimulusSpace
    durations: Durations | None
    is_open_ended: bool
    corpus: Corpus | None = None
    writer: CaptionWriter | None = None


@dataclass
class ShotReadings:
    """These are decoded shots. ``choices`` (n_shots,) index `StimulusSpace.choices`.

    ``codes`` is (n_shots, width), and ``meanings`` (n_shots, n_meanings) about the training mean. ``is_typical`` marks
    the shots that were given the typical caption for want of evidence. ``posteriors`` is (n_shots, n_choices).
    """

    codes: Tensor
    meanings: Tensor
    choices: Tensor
    confidences: Tensor
    is_supported: Tensor
    is_typical: Tensor
    posteriors: Tensor

    def __getitem__(self, rows: list[int]) -> "ShotReadings":
        return ShotReadings(*(values[rows] for values in vars(self).values()))

    @classmethod
    def joined(cls, parts: Sequence["ShotReadings"]) -> "ShotReadings":
        """Concatenate the shots of several samples."""
        return cls(*(torch.cat(same) for same in zip(*(vars(part).values() for part in parts), strict=True)))


@dataclass
class Readout:
    """This reads the `Signals` of one subject, or of several pooled. It is fitted on held-out signals alone.

    Attributes:
        bayesian: Weighs the known captions and stimuli, from codes that were sharpened to undo their ``overlap``.
        calibration: Gives the confidence on recurring content.
        taps: The Wiener filter of the embeddings, scaled so that they come out as long as true ones.
        offset: The mean held-out embedding. Left in, it would favour the longest training shots under any scans.
        hubness: Each caption's `CaptionIndex.hubness`, where the signal is weak.
        slope: Gives the confidence on open-ended content, as in `confidence_slope`.
        beats_chance: Whether held-out stimuli were told apart at all. If not, no output is supported.
        detector: Finds the cuts, where it did better than the semi-Markov model.
        channel: Weighs the stimuli of the corpus.
        rank_accuracy: That of the held-out training shots, unfiltered. It is only reported, as is ``boundary_f1``.
    """

    bayesian: BayesianDecoder
    calibration: Calibration | None
    overlap: float = 0
    taps: tuple[float, ...] = (1,)
    offset: Tensor | None = None
    hubness: Tensor | None = None
    slope: float = 0
    beats_chance: bool = True
    detector: BoundaryDetector | None = None
    channel: Channel | None = None
    rank_accuracy: float | None = None
    boundary_f1: float | None = None

    @classmethod
    def fit(
        cls,
        content: Content,
        training: Examples,
        held_out: Signals,
        validation: tuple[Examples, Signals] | None,
        is_continuous: bool,
        is_direct: bool,
    ) -> "Readout":
        """Fit it on the ``held_out`` signals of the ``training`` rows.

        Only ``is_continuous`` runs are filtered. ``is_direct`` says that no part of the signals came through the
        shared space.
        """
        sizes = training.sample_lengths
        true = Signals.of(training.regressands, training.codes.shape[1])
        overlap = temporal.overlap(held_out.codes, training.per_row(true.codes), sizes) if is_continuous else 0
        codes = temporal.sharpened(held_out.codes, sizes, overlap)
        readout = cls(BayesianDecoder.fit(training, codes, content.space, is_direct), None, overlap)
        rank_accuracy = readout._fit_embeddings(content, training, held_out, true.embeddings, is_continuous)
        if content.durations:
            fitted = BoundaryDetector.fit(training, held_out) if content.is_open_ended else None
            readout.detector, best_f1 = fitted or (None, -1.0)
            if not readout.detector or rank_accuracy >= MIN_RANK_TO_RECOGNISE:
                semi_markov_f1 = readout.bayesian.choose_cut_temperature(
                    codes, training, content.space, content.durations
                )
                if semi_markov_f1 >= best_f1:
                    readout.detector, best_f1 = None, semi_markov_f1
            readout.boundary_f1 = best_f1
        if not content.is_open_ended:
            readout.calibration = readout._calibrate(content, training, held_out, validation)
        return readout

    def segment(self, content: Content, signals: Signals, repeats: float) -> tuple[Tensor, Tensor]:
        """Give the cuts of one run, and the (n_scans - 1,) probabilities that its content changes."""
        if self.detector:
            return self.detector.segment(signals)
        assert content.durations is not None
        return self.bayesian.segment(self.codes(signals), repeats, content.space, content.durations)

    def read(
        self, content: Content, signals: Signals, lengths: Tensor, repeats: float, is_inlier: Tensor
    ) -> ShotReadings:
        """Decode one sample's shots of these ``lengths``, whose signals are the mean of ``repeats`` recordings.

        ``is_inlier`` (n_shots,) marks those whose scans are like the ones that the confidence was calibrated on.
        """
        space, is_trusted = content.space, is_inlier & self.beats_chance
        reading = self.bayesian.read(self.codes(signals), lengths, repeats, space)
        embeddings = shot_means(self.embeddings(content, signals, [len(signals)]), lengths)
        meanings = embeddings if space.index else embeddings[:, :0]
        if self.calibration:  # only recurring content has one
            confidences = torch.tensor(self.calibration(reading.expected_agreement)) * is_trusted
            is_supported = is_trusted & (reading.log_evidence > MIN_LOG_EVIDENCE)
            is_typical = torch.zeros_like(is_trusted)
            return ShotReadings(
                reading.codes, meanings, reading.choice, confidences, is_supported, is_typical, reading.posterior
            )
        is_blank = space.choices.is_blank[reading.choice]
        confidences = torch.erf(self.slope * embeddings.norm(dim=1) * repeats**0.5) * is_trusted
        is_supported = confidences >= MIN_CONFIDENCE
        choices, is_typical = reading.choice, torch.zeros_like(is_trusted)
        if space.index:
            is_typical = ~is_supported & ~is_blank
            nearest = space.index.nearest(embeddings, self.hubness)
            choices = torch.where(is_blank, reading.choice, nearest.masked_fill(is_typical, space.index.typical))
        return ShotReadings(reading.codes, meanings, choices, confidences, is_supported, is_typical, reading.posterior)

    def codes(self, signals: Signals) -> Tensor:
        """Give one sample's (n_scans, width) codes, with the overlap of neighbouring scans undone."""
        return temporal.sharpened(signals.codes, [len(signals)], self.overlap)

    def embeddings(self, content: Content, signals: Signals, sizes: list[int]) -> Tensor:
        """Give the (n_rows, width) vectors by which stimuli are told apart, of samples of these ``sizes``."""
        index = content.space.index
        centred = signals.embeddings if self.offset is None else signals.embeddings - self.offset
        return temporal.filtered(index.whitened(centred) if index else centred, sizes, self.taps)

    def _fit_embeddings(
        self, content: Content, training: Examples, held_out: Signals, true: Tensor, is_continuous: bool
    ) -> float:
        """Set all that concerns the embeddings, and return the mean rank accuracy of the held-out shots."""
        sizes, taps = training.sample_lengths, torch.ones(1)
        self.offset = held_out.embeddings.mean(dim=0)
        rows = self.embeddings(content, held_out, sizes)
        # The taps are fitted to these very labels, so the test against chance must do without them.
        unfiltered = shot_means(rows, training.lengths)
        if is_continuous:
            taps = temporal.least_squares_taps(rows, training.per_row(true), sizes)
        # Where there is no signal, least squares may turn the sign, and chance would then look like skill.
        self.taps = tuple((taps if taps.sum() > 0 else torch.ones(1)).tolist())
        embeddings = shot_means(self.embeddings(content, held_out, sizes), training.lengths)
        scale = float(true.norm() / embeddings.norm().clamp(min=1e-12))
        self.taps, embeddings = tuple(scale * tap for tap in self.taps), scale * embeddings

        # Blanks are easy to tell from the rest, even under wrong labels.
        is_ranked = torch.tensor([caption != "" for caption in training.captions]) & true.any(dim=1)
        folds = training.folds()
        if content.corpus and len(folds[is_ranked].unique()) > 1:
            axes = content.corpus.axes
            self.channel = Channel.fit(true[is_ranked] @ axes, embeddings[is_ranked] @ axes, folds[is_ranked])
        if len(true[is_ranked].unique(dim=0)) < 2:  # there are no two embeddings to tell apart, so codes are ranked
            embeddings = unfiltered = shot_means(held_out.codes, training.lengths)
            true, is_ranked = training.codes, torch.ones_like(is_ranked)
        folds = folds[is_ranked]
        ranks = rank_accuracies(embeddings[is_ranked], true[is_ranked], folds)
        repeats = torch.tensor(training.repeats).repeat_interleave(torch.tensor(training.samples))
        counts = repeats if content.durations else repeats * training.lengths
        self.slope = confidence_slope((embeddings.norm(dim=1) * counts.sqrt())[is_ranked], ranks)
        chance = 0.5 if content.is_open_ended else CHANCE_RANK_OF_CLASSES
        unfiltered_ranks = rank_accuracies(unfiltered[is_ranked], true[is_ranked], folds)
        self.beats_chance = is_above_zero(unfiltered_ranks - chance)
        self.rank_accuracy = float(unfiltered_ranks.nanmean()) if unfiltered_ranks.isfinite().any() else None
        if content.is_open_ended and content.space.index and ranks.nanmean() < MIN_RANK_TO_RECOGNISE:
            filtered = shot_means(self.embeddings(content, held_out, sizes), training.lengths)
            self.hubness = content.space.index.hubness(filtered)
        return float(ranks.nanmean())

    def _calibrate(
        self, content: Content, training: Examples, held_out: Signals, validation: tuple[Examples, Signals] | None
    ) -> Calibration:
        """Calibrate the confidence on the validation shots and, if those are few, on held-out training shots."""
        outcomes = list(self._outcomes(content, *validation, None)) if validation else []
        training_outcomes = self._outcomes(content, training, held_out, hidden_by_fold(training, content.space))
        while sum(map(len, outcomes)) < CALIBRATION_SHOTS and (sample := next(training_outcomes, None)) is not None:
            outcomes.append(sample)
        return Calibration.fit(*torch.cat(outcomes).T)

    def _outcomes(
        self, content: Content, examples: Examples, signals: Signals, hidden: Tensor | None
    ) -> Iterator[Tensor]:
        """Yield for each sample (n_shots, 2): the agreement expected of each decoded shot, and that which it has."""
        sizes = examples.sample_lengths
        truths, folds = (examples.per_row(values).split(sizes) for values in (examples.codes, examples.folds()))
        for sample, true, fold, repeats in zip(signals.split(sizes), truths, folds, examples.repeats, strict=True):
            cuts = self.segment(content, sample, repeats)[0] if content.durations else torch.zeros(0)
            lengths = torch.tensor(lengths_of(cuts.numpy(), len(sample)))
            unseen = None if hidden is None else hidden[fold[lengths.cumsum(0) - 1]]
            reading = self.bayesian.read(self.codes(sample), lengths, repeats, content.space, unseen)
            agreement = torch.cosine_similarity(reading.codes.repeat_interleave(lengths, 0), true)
            yield torch.stack([reading.expected_agreement, shot_means(agreement, lengths)], dim=1)
