"""Turn decoded signals into shots, with their cuts, captions, embeddings and confidences."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import torch
from torch import Tensor

from fmri_decode.batch import shot_means
from fmri_decode.models.linear import temporal
from fmri_decode.models.linear.bayesian import BayesianDecoder, hidden_by_fold, tuning_shots
from fmri_decode.models.linear.boundaries import BoundaryDetector
from fmri_decode.models.linear.calibration import Calibration, Reliability, rank_accuracies, retrieval_ranks
from fmri_decode.models.linear.captions import Captioner
from fmri_decode.models.linear.content import Content
from fmri_decode.models.linear.examples import Examples, ShotReadings, Signals
from fmri_decode.predictions import MIN_CONFIDENCE
from fmri_decode.store.timeline import lengths_of

# If the noise model holds, noise alone reaches a Bayes factor of k at most once in k times.
MIN_LOG_EVIDENCE = math.log(20)
# Below this held-out rank accuracy the signal is weak: it gives a shot's topic, but too little to recognise the shot.
MIN_RANK_TO_RECOGNISE = 0.8
# Where each class comes once in a run, even a misplaced label tells which class was not shown, and ranks above 0.5.
CHANCE_RANK_OF_CLASSES = 0.55
CALIBRATION_SHOTS = 300
# The Wiener filter reads this many scans on either side.
FILTER_REACH = 4


@dataclass
class Readout:
    """This reads the `Signals` of one subject, or of several pooled. It is fitted on held-out signals alone.

    Attributes:
        bayesian: Weighs the known captions and stimuli, from codes that were sharpened to undo their ``overlap``.
        reliability: Says whether held-out stimuli were told apart at all, and gives the confidence on open-ended
            content.
        calibration: Gives the confidence on recurring content.
        taps: The Wiener filter of the embeddings, scaled so that they come out as long as true ones.
        offset: The mean held-out embedding. Left in, it would favour the longest training shots under any scans.
        pictures: The reliability of "drawn" and of "retrieved" pictures, where the content has any. The first is
            set with a subject's `Drawing`.
        detector: Finds the cuts, where it did better than the semi-Markov model.
        boundary_f1: That of the held-out training scans. It is only reported.
    """

    bayesian: BayesianDecoder
    reliability: Reliability = field(default_factory=lambda: Reliability(0, True, None))
    calibration: Calibration | None = None
    overlap: float = 0
    taps: tuple[float, ...] = (1,)
    offset: Tensor | None = None
    captioner: Captioner = field(default_factory=Captioner)
    pictures: dict[str, Reliability] = field(default_factory=dict)
    detector: BoundaryDetector | None = None
    boundary_f1: float | None = None

    @classmethod
    def fit(
        cls, content: Content, training: Examples, held_out: Signals, is_continuous: bool
    ) -> tuple["Readout", Tensor]:
        """Fit it on the ``held_out`` signals of the ``training`` rows. Only ``is_continuous`` runs are filtered.

        Also returns the held-out codes of the `tuning_shots`, as `BayesianDecoder.fit` does.
        """
        sizes, folds = training.sample_lengths, training.folds()
        overlap = temporal.overlap(held_out.codes, training.per_row(training.codes), sizes) if is_continuous else 0
        codes = temporal.sharpened(held_out.codes, sizes, overlap)
        bayesian, blended = BayesianDecoder.fit(training, codes, content.space)
        readout = cls(bayesian, overlap=overlap)
        unfiltered, embeddings = readout._fit_filter(content, training, held_out, is_continuous)
        is_strong = readout._fit_reliability(content, training, held_out, unfiltered, embeddings)
        readout._fit_retrieval(content, training, embeddings)
        if content.durations:
            readout._fit_cuts(content, training, held_out, codes, is_strong)
        if content.is_open_ended:
            true, decoded = (content.features.joined(rows, "text") for rows in (training.features, embeddings))
            has_text = true.any(dim=1)
            readout.captioner = Captioner.fit(content, true[has_text], decoded[has_text], folds[has_text], is_strong)
        else:
            readout.calibration = readout._calibrate(content, training, held_out)
        return readout, blended

    @property
    def best(self) -> Reliability:
        """Give the reliability of the output that ranks best, among those that beat chance if any does."""
        return max((self.reliability, *self.pictures.values()), key=lambda own: (own.beats_chance, own.rank or 0))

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
        space, is_trusted = content.space, is_inlier & self.reliability.beats_chance
        reading = self.bayesian.read(self.codes(signals), lengths, repeats, space)
        embeddings = shot_means(self.embeddings(content, signals, [len(signals)]), lengths)
        choices, is_typical = reading.choice, torch.zeros_like(is_trusted)
        if self.calibration:  # only recurring content has one
            confidences = torch.tensor(self.calibration(reading.expected_agreement)) * is_trusted
            is_supported = is_trusted & (reading.log_evidence > MIN_LOG_EVIDENCE)
        else:
            confidences = self.reliability.confidences(content.identifying(embeddings), repeats) * is_trusted
            is_supported = confidences >= MIN_CONFIDENCE
        if content.is_open_ended and content.index:
            is_blank = space.choices.is_blank[reading.choice]
            is_typical = ~is_supported & ~is_blank
            nearest = self.captioner.nearest(content, content.features.joined(embeddings, "text"))
            choices = torch.where(is_blank, reading.choice, nearest.masked_fill(is_typical, content.index.typical))
        pictures = {}
        if retrieval := self.pictures.get("retrieved"):
            pictures["retrieved"] = (
                retrieval.confidences(content.features.joined(embeddings, "image"), repeats) * is_inlier
            )
        return ShotReadings(
            codes=reading.codes,
            features=embeddings[:, : signals.features.shape[1]],
            choices=choices,
            confidences=confidences,
            is_supported=is_supported,
            is_typical=is_typical,
            posteriors=reading.posterior,
            picture_confidences=pictures,
        )

    def codes(self, signals: Signals) -> Tensor:
        """Give one sample's (n_scans, width) codes, with the overlap of neighbouring scans undone."""
        return temporal.sharpened(signals.codes, [len(signals)], self.overlap)

    def embeddings(self, content: Content, signals: Signals, sizes: list[int]) -> Tensor:
        """Give the (n_rows, width) vectors by which stimuli are told apart, of samples of these ``sizes``."""
        centred = signals.embeddings if self.offset is None else signals.embeddings - self.offset
        return temporal.filtered(content.features.whitened(centred), sizes, self.taps)

    def _fit_filter(
        self, content: Content, training: Examples, held_out: Signals, is_continuous: bool
    ) -> tuple[Tensor, Tensor]:
        """Set the ``offset`` and the ``taps``, and give the shots' held-out embeddings without and with the filter."""
        sizes, true = training.sample_lengths, training.signals.embeddings
        self.offset = held_out.embeddings.mean(dim=0)
        rows = self.embeddings(content, held_out, sizes)
        taps = temporal.least_squares_taps(rows, training.per_row(true), sizes, FILTER_REACH if is_continuous else 0)
        # Where there is no signal, least squares may turn the sign, and chance would then look like skill.
        taps = taps if taps.sum() > 0 else torch.ones(1)
        embeddings = shot_means(temporal.filtered(rows, sizes, taps.tolist()), training.lengths)
        scale = true.norm() / embeddings.norm().clamp(min=1e-12)
        self.taps = tuple((scale * taps).tolist())
        return shot_means(rows, training.lengths), scale * embeddings

    def _fit_reliability(
        self, content: Content, training: Examples, held_out: Signals, unfiltered: Tensor, embeddings: Tensor
    ) -> bool:
        """Set the ``reliability`` from what `_fit_filter` gave, and say whether the signal is strong."""
        true, unfiltered, embeddings = map(content.identifying, (training.signals.embeddings, unfiltered, embeddings))
        # Blanks are easy to tell from the rest, even under wrong labels.
        is_ranked = training.is_shown & true.any(dim=1)
        if len(true[is_ranked].unique(dim=0)) < 2:  # there are no two embeddings to tell apart, so codes are ranked
            embeddings = unfiltered = shot_means(held_out.codes, training.lengths)
            true, is_ranked = training.codes, torch.ones_like(is_ranked)
        ranks, unfiltered_ranks = (
            rank_accuracies(decoded[is_ranked], true[is_ranked], training.folds()[is_ranked])
            for decoded in (embeddings, unfiltered)
        )
        chance = 0.5 if content.is_open_ended else CHANCE_RANK_OF_CLASSES
        # The taps are fitted to these very labels, so the test against chance must do without them.
        self.reliability = Reliability.fit(
            embeddings[is_ranked], recordings(content, training)[is_ranked], ranks, unfiltered_ranks, chance
        )
        return bool(ranks.nanmean() >= MIN_RANK_TO_RECOGNISE)

    def _fit_retrieval(self, content: Content, training: Examples, embeddings: Tensor) -> None:
        """Rank the pictures that would be retrieved for the held-out shots, if the content has any."""
        if not content.features.of("image"):
            return
        shots = tuning_shots(training)
        true, decoded = (content.features.joined(rows[shots], "image") for rows in (training.features, embeddings))
        if (has_picture := true.any(dim=1)).any():
            shots, true, decoded = shots[has_picture], true[has_picture], decoded[has_picture]
            ranks = retrieval_ranks(decoded, true, training.folds()[shots])
            self.pictures["retrieved"] = Reliability.fit(decoded, recordings(content, training)[shots], ranks, ranks)

    def _fit_cuts(
        self, content: Content, training: Examples, held_out: Signals, codes: Tensor, is_strong: bool
    ) -> None:
        """Choose between the semi-Markov model and a ``detector``, by their held-out F1."""
        assert content.durations is not None
        fitted = BoundaryDetector.fit(training, held_out) if content.is_open_ended else None
        self.detector, self.boundary_f1 = fitted or (None, -1.0)
        if not self.detector or is_strong:
            semi_markov_f1 = self.bayesian.choose_cut_temperature(codes, training, content.space, content.durations)
            if semi_markov_f1 >= self.boundary_f1:
                self.detector, self.boundary_f1 = None, semi_markov_f1

    def _calibrate(self, content: Content, training: Examples, held_out: Signals) -> Calibration:
        """Calibrate the confidence on up to about `CALIBRATION_SHOTS` held-out shots."""
        outcomes: list[Tensor] = []
        samples = self._outcomes(content, training, held_out)
        while sum(map(len, outcomes)) < CALIBRATION_SHOTS and (sample := next(samples, None)) is not None:
            outcomes.append(sample)
        return Calibration.fit(*torch.cat(outcomes).T)

    def _outcomes(self, content: Content, examples: Examples, signals: Signals) -> Iterator[Tensor]:
        """Yield (n_shots, 2) for samples in a random order: the agreement expected of each shot, and that it has."""
        sizes, hidden = examples.sample_lengths, hidden_by_fold(examples, content.space)
        truths, folds = (examples.per_row(values).split(sizes) for values in (examples.codes, examples.folds()))
        samples = list(zip(signals.split(sizes), truths, folds, examples.repeats, strict=True))
        for index in torch.randperm(len(samples), generator=torch.Generator().manual_seed(0)).tolist():
            sample, true, fold, repeats = samples[index]
            if content.durations:
                lengths = torch.tensor(lengths_of(self.segment(content, sample, repeats)[0].numpy(), len(sample)))
            else:
                lengths = torch.tensor([len(sample)])
            unseen = hidden[fold[lengths.cumsum(0) - 1]]
            reading = self.bayesian.read(self.codes(sample), lengths, repeats, content.space, unseen)
            agreement = torch.cosine_similarity(reading.codes.repeat_interleave(lengths, 0), true)
            yield torch.stack([reading.expected_agreement, shot_means(agreement, lengths)], dim=1)


def recordings(content: Content, examples: Examples) -> Tensor:
    """Count the recordings that each shot's signal is the mean of, as (n_shots,)."""
    repeats = torch.tensor(examples.repeats).repeat_interleave(torch.tensor(examples.samples))
    return repeats if content.durations else repeats * examples.lengths
