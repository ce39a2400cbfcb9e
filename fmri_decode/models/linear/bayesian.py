"""Read noisy codes as evidence for a run's shots, and for each shot's likeliest choice and its code.

A stimulus with the code c is expected to be decoded as c G + b, where `regression.responses` fits G and b. The errors
around that are Gaussian (see `noise`). For a shot whose mean decoded code is m, Bayes' rule then gives

    p(choice | m) = softmax(log[p(m | choice) / p(m | no signal)] / temperature + log p(choice))
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

from fmri_decode.batch import shot_means
from fmri_decode.models.linear.boundaries import boundary_f1, tolerance_for
from fmri_decode.models.linear.examples import Examples
from fmri_decode.models.linear.noise import Likelihood
from fmri_decode.models.linear.regression import LinearMap, responses
from fmri_decode.models.linear.semi_markov import Durations
from fmri_decode.models.linear.spans import Spans
from fmri_decode.models.linear.stimulus_space import Choices, StimulusSpace
from fmri_decode.store.timeline import cuts_of, lengths_of

TEMPERATURES = (0.7, 1, 1.4, 2, 3, 5)
# Scans around a cut are blends that fit neither shot, so their evidence may have to be damped against the durations.
CUT_TEMPERATURES = (1, 3, 8, 20)
# How sharply training stimuli are blended into a picture; the last is an even blend, which leaves plain ridge.
BLENDS = (1, 2, 4, 8, 1e6)
# Slow noise in a direction that carries little signal passes for cuts.
LEAST_SIGNAL = 0.02
LEAST_SIGNAL_FOR_CUTS = 0.2

MAX_TUNING_SHOTS = 2000
MAX_TUNING_SCANS = 1500


@dataclass
class Reading:
    """This holds what `BayesianDecoder.read` concludes about each shot.

    Attributes:
        codes: (n_shots, width), the estimate from which the shot's picture is drawn.
        choice: (n_shots,), the index of the likeliest of `StimulusSpace.choices`.
        expected_agreement: (n_shots,), the code's cosine with the truth that the posterior expects.
        log_evidence: (n_shots,), the log Bayes factor of any choice against no signal.
        posterior: (n_shots, n_choices), the probability of each choice.
    """

    codes: Tensor
    choice: Tensor
    expected_agreement: Tensor
    log_evidence: Tensor
    posterior: Tensor


@dataclass
class BayesianDecoder:
    """This weighs the known captions and stimuli by how well each explains a noisy code.

    ``choices`` and ``cuts`` are likelihoods of `StimulusSpace.choices`, for reading a shot and for finding one.
    ``stimuli`` is that of the training stimuli, whose codes C are blended into the code of a shot with the mean m:

        w = softmax(log likelihood ratios / blend + log prior)      (n_stimuli,)
        code = w C + detail (m - w expected)                        (width,)

    ``expected`` (n_stimuli, width) holds the noisy code that each stimulus should give. The second term thus adds what
    the scans show beyond the blend.
    """

    stimuli: Likelihood
    choices: Likelihood
    cuts: Likelihood
    expected: Tensor
    blend: float = 1
    detail: float = 1

    @classmethod
    def fit(cls, examples: Examples, noisy: Tensor, space: StimulusSpace) -> tuple["BayesianDecoder", Tensor]:
        """Fit it on each row's ``noisy`` code (n_rows, width), decoded by a map that was fitted without its fold.

        Also returns the codes that the `tuning_shots` would be drawn from, had their fold been a test.
        """
        lengths, folds = examples.lengths, examples.folds()
        means = shot_means(noisy, lengths)
        maps, held_out = responses(examples.codes, means, folds), torch.zeros_like(means)
        for fold in folds.unique().tolist():
            held_out[folds == fold] = maps[fold](examples.codes[folds == fold])
        # Each shot's index among the choices, or -1 if its caption is not one of them.
        index_of = {text: index for index, text in enumerate(space.texts)}
        true_choices = torch.tensor(
            [-1 if caption is None else index_of.get(caption, -1) for caption in examples.captions]
        )
        # Stimuli with one caption differ, which is one more error.
        variety = (examples.codes - space.choices.codes[true_choices]) @ maps[None].weight
        errors = noisy - examples.per_row(held_out)
        choice_errors = errors + examples.per_row(variety * (true_choices >= 0)[:, None])

        def likelihood(choices: Choices, errors: Tensor, least_signal: float, without: int | None = None) -> Likelihood:
            known = folds >= 0 if without is None else folds != without
            expected = maps[without](choices.codes)
            return Likelihood.fit(
                noisy.mean(dim=0), expected, errors[examples.per_row(known)], lengths[known], least_signal
            )

        decoder = cls(
            stimuli=likelihood(space.stimuli, errors, LEAST_SIGNAL),
            choices=likelihood(space.choices, choice_errors, LEAST_SIGNAL),
            cuts=likelihood(space.choices, choice_errors, LEAST_SIGNAL_FOR_CUTS),
            expected=maps[None](space.stimuli.codes),
        )
        shots = tuning_shots(examples)
        captioned = shots[true_choices[shots] >= 0]
        if len(captioned):
            ratios = decoder.choices.log_ratios(means[captioned], lengths[captioned])
            prior = space.choices.log_prior
            decoder.choices.temperature = min(
                TEMPERATURES, key=lambda t: float(cross_entropy(ratios / t + prior, true_choices[captioned]))
            )
        # A likelihood that had met a shot would favour the stimuli that are like its true one, whatever the scans.
        ratios = torch.zeros(len(shots), len(space.stimuli.codes))
        for fold in folds[shots].unique().tolist():
            own = folds[shots] == fold
            unmet = likelihood(space.stimuli, errors, LEAST_SIGNAL, without=fold)
            ratios[own] = unmet.log_ratios(means[shots[own]], lengths[shots[own]])
        return decoder, decoder._choose_blend(examples, means, ratios, maps, space)

    def read(
        self, noisy: Tensor, lengths: Tensor, repeats: float, space: StimulusSpace, hidden: Tensor | None = None
    ) -> Reading:
        """Decode (n_scans, width) ``noisy`` codes in shots of these ``lengths``, each averaged over ``repeats``.

        ``hidden`` (n_shots, n_stimuli) marks stimuli that are not to be blended in.
        """
        choices, means, counts = space.choices, shot_means(noisy, lengths), lengths * repeats
        ratios = self.choices.log_ratios(means, counts)
        weights = _weights(self.stimuli.log_ratios(means, counts), self.blend, space, hidden)
        codes = weights @ space.stimuli.codes + self.detail * (means - weights @ self.expected)
        posterior = (ratios + choices.log_prior).softmax(dim=1)
        agreement = (posterior @ normalize(choices.codes) * normalize(codes)).sum(dim=1)
        # Never sharper than the noise model itself, whose bound on false support would no longer hold.
        cautious = ratios * min(1, self.choices.temperature) + choices.log_prior
        log_evidence = cautious.logsumexp(dim=1)
        # At even odds of there being any signal.
        return Reading(codes, choices.decide(ratios), agreement * log_evidence.sigmoid(), log_evidence, posterior)

    def segment(
        self, noisy: Tensor, repeats: float, space: StimulusSpace, durations: Durations
    ) -> tuple[Tensor, Tensor]:
        """Find the cuts in one run's (n_scans, width) codes, and the (n_scans - 1,) probabilities of a change."""
        spans = Spans(self.cuts, space.choices, noisy, repeats, durations.longest)
        posterior, cuts = self._divide(spans, noisy, repeats, space, durations)
        return cuts, spans.change_probabilities(posterior)

    def choose_cut_temperature(
        self, noisy: Tensor, examples: Examples, space: StimulusSpace, durations: Durations
    ) -> float:
        """Choose the temperature that maximises boundary F1 on held-out codes, and return that F1.

        A lower one is kept unless a higher gains a hundredth, since it trusts the brain more.
        """
        step, runs, true_cuts = math.ceil(len(noisy) / MAX_TUNING_SCANS), [], []
        samples = zip(noisy.split(examples.sample_lengths), examples.lengths.split(examples.samples), strict=True)
        for codes, lengths in list(samples)[::step]:
            runs.append(codes[:MAX_TUNING_SCANS])
            cuts = cuts_of(lengths.tolist())
            true_cuts.append(cuts[cuts < MAX_TUNING_SCANS])
        spans = [Spans(self.cuts, space.choices, codes, 1, durations.longest) for codes in runs]
        best_f1, best_temperature = -1.0, CUT_TEMPERATURES[0]
        for temperature in CUT_TEMPERATURES:
            self.cuts.temperature = temperature
            predicted = [self._divide(*run, 1, space, durations)[1].numpy() for run in zip(spans, runs, strict=True)]
            f1 = boundary_f1(predicted, true_cuts, tolerance_for(examples))
            if f1 > best_f1 + 0.01:
                best_f1, best_temperature = f1, temperature
        self.cuts.temperature = best_temperature
        return best_f1

    def _divide(
        self, spans: Spans, noisy: Tensor, repeats: float, space: StimulusSpace, durations: Durations
    ) -> tuple[Tensor, Tensor]:
        """Give each span's posterior, and the cuts of the likeliest division that have other choices on either side."""
        posterior, cuts = durations.spans((spans.log_evidence / self.cuts.temperature).double().numpy())
        lengths = torch.tensor(lengths_of(cuts, len(noisy)))
        chosen = space.choices.decide(self.choices.log_ratios(shot_means(noisy, lengths), lengths * repeats))
        return torch.from_numpy(posterior), torch.from_numpy(cuts)[chosen.diff() != 0]

    def _choose_blend(
        self, examples: Examples, means: Tensor, ratios: Tensor, maps: dict[int | None, LinearMap], space: StimulusSpace
    ) -> Tensor:
        """Set the ``blend`` and ``detail`` that minimise the squared error in the targets' part of the code.

        The `tuning_shots` have these log ``ratios`` of the stimuli. Their held-out codes are returned.
        """
        shots = tuning_shots(examples)
        folds, options = examples.folds()[shots], []
        hidden = hidden_by_fold(examples, space)[folds]
        for blend in BLENDS:
            blended = _weights(ratios, blend, space, hidden) @ space.stimuli.codes
            residuals = means[shots]
            for fold in folds.unique().tolist():
                residuals[folds == fold] -= maps[fold](blended[folds == fold])
            missing, offered = (examples.codes[shots] - blended) @ space.target_axes, residuals @ space.target_axes
            detail = float(((missing * offered).sum() / offered.square().sum().clamp(min=1e-12)).clamp(0, 4))
            error = float((missing - detail * offered).square().sum())
            options.append((error, blend, detail, blended + detail * residuals))
        _, self.blend, self.detail, codes = min(options, key=lambda option: option[0])
        return codes


def tuning_shots(examples: Examples) -> Tensor:
    """Give the indices of up to `MAX_TUNING_SHOTS` evenly spread shots, on which settings are chosen."""
    return torch.arange(len(examples.lengths))[:: math.ceil(len(examples.lengths) / MAX_TUNING_SHOTS)]


def hidden_by_fold(examples: Examples, space: StimulusSpace) -> Tensor:
    """Mark the stimuli that one fold alone showed, as (n_folds, n_stimuli) bools.

    They are hidden when that fold is decoded, since a test's stimuli are not on offer either.
    """
    folds = examples.folds()
    nearest = [torch.cdist(codes, space.stimuli.codes).min(dim=1) for codes in examples.codes.split(MAX_TUNING_SHOTS)]
    distances, stimuli = (torch.cat(parts) for parts in zip(*nearest, strict=True))
    shown = torch.zeros(int(folds.max()) + 1, len(space.stimuli.codes), dtype=torch.bool)
    is_match = distances < 1e-2
    shown[folds[is_match], stimuli[is_match]] = True
    return shown & (shown.sum(dim=0) == 1)


def _weights(ratios: Tensor, blend: float, space: StimulusSpace, hidden: Tensor | None) -> Tensor:
    """Give the (n_shots, n_stimuli) weights with which the training stimuli are blended."""
    scores = ratios / blend + space.stimuli.log_prior
    return (scores if hidden is None else scores.masked_fill(hidden, -1e30)).softmax(dim=1)
