"""Reading noisy codes as evidence: a run's shots, and for each shot its likeliest choice and its code."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

from fmri_decode.batch import shot_means
from fmri_decode.models.linear.boundaries import boundary_f1, tolerance_for
from fmri_decode.models.linear.examples import Examples
from fmri_decode.models.linear.noise import Likelihood
from fmri_decode.models.linear.regression import response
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
LEAST_SIGNAL, LEAST_SIGNAL_FOR_CUTS = 0.02, 0.2
MAX_TUNING_SHOTS, MAX_TUNING_SCANS = 2000, 1500


@dataclass
class Reading:
    """Per shot: its code, and its likeliest choice among `StimulusSpace.choices`.

    ``expected_agreement`` is the code's cosine with the truth that the posterior expects. ``log_evidence`` is the
    log Bayes factor of any choice against no signal. ``posterior`` is (n_shots, n_choices).
    """

    codes: Tensor
    choice: Tensor
    expected_agreement: Tensor
    log_evidence: Tensor
    posterior: Tensor


@dataclass
class BayesianDecoder:
    """``choices`` and ``cuts`` are likelihoods of `StimulusSpace.choices`, for reading a shot and for finding one.

    A shot's code is a blend of the ``stimuli`` at the temperature ``blend``, plus ``detail`` times what the noisy
    code has beyond that which is ``expected`` (n_stimuli, width) of the blend.
    """

    stimuli: Likelihood
    choices: Likelihood
    cuts: Likelihood
    expected: Tensor
    blend: float = 1
    detail: float = 1

    @classmethod
    def fit(cls, examples: Examples, noisy: Tensor, space: StimulusSpace, is_direct: bool) -> "BayesianDecoder":
        """Fit it on each row's ``noisy`` code (n_rows, width), decoded by a map that was fitted without its fold."""
        lengths, means, folds = examples.lengths, shot_means(noisy, examples.lengths), examples.folds()
        gain, offset, held_out = response(examples.codes, means, folds, is_direct)
        number = {text: index for index, text in enumerate(space.texts)}
        true = torch.tensor([-1 if caption is None else number.get(caption, -1) for caption in examples.captions])
        # Stimuli with one caption differ, which is one more error.
        variety = (examples.codes - space.choices.codes[true]) @ gain * (true >= 0)[:, None]

        def likelihood(choices: Choices, shots: Tensor, least_signal: float) -> Likelihood:
            errors = noisy - shots.repeat_interleave(lengths, 0)
            return Likelihood.fit(noisy.mean(dim=0), choices.codes @ gain + offset, errors, lengths, least_signal)

        decoder = cls(
            stimuli=likelihood(space.stimuli, held_out, LEAST_SIGNAL),
            choices=likelihood(space.choices, held_out - variety, LEAST_SIGNAL),
            cuts=likelihood(space.choices, held_out - variety, LEAST_SIGNAL_FOR_CUTS),
            expected=space.stimuli.codes @ gain + offset,
        )
        some = torch.arange(len(lengths))[:: -(-len(lengths) // MAX_TUNING_SHOTS)]
        if len(known := some[true[some] >= 0]):
            ratios, prior = decoder.choices.log_ratios(means[known], lengths[known]), space.choices.log_prior
            decoder.choices.temperature = min(
                TEMPERATURES, key=lambda t: float(cross_entropy(ratios / t + prior, true[known]))
            )
        hidden = hidden_by_fold(examples, space)[folds[some]]
        decoder._choose_blend(means[some], lengths[some], examples.codes[some], hidden, space)
        return decoder

    def read(
        self, noisy: Tensor, lengths: Tensor, repeats: float, space: StimulusSpace, hidden: Tensor | None = None
    ) -> Reading:
        """Of (n_scans, width) ``noisy`` codes in shots of these ``lengths``, each averaged over ``repeats``.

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
        """The cuts of one run's (n_scans, width) codes, and (n_scans - 1,) probabilities that its content changes."""
        spans = Spans(self.cuts, space.choices, noisy, repeats, durations.longest)
        posterior, cuts = self._divide(spans, noisy, repeats, space, durations)
        return cuts, spans.change_probabilities(posterior)

    def choose_cut_temperature(
        self, noisy: Tensor, examples: Examples, space: StimulusSpace, durations: Durations
    ) -> float:
        """Choose the temperature that maximises boundary F1 on held-out codes, and return that F1.

        A lower one is kept unless a higher gains a hundredth, since it trusts the brain more.
        """
        step, runs, true = -(-len(noisy) // MAX_TUNING_SCANS), [], []
        samples = zip(noisy.split(examples.sample_lengths), examples.lengths.split(examples.samples), strict=True)
        for codes, lengths in list(samples)[::step]:
            runs.append(codes[:MAX_TUNING_SCANS])
            true.append((cuts := cuts_of(lengths.tolist()))[cuts < MAX_TUNING_SCANS])
        spans = [Spans(self.cuts, space.choices, codes, 1, durations.longest) for codes in runs]
        best, chosen = -1.0, CUT_TEMPERATURES[0]
        for self.cuts.temperature in CUT_TEMPERATURES:
            predicted = [self._divide(*run, 1, space, durations)[1].numpy() for run in zip(spans, runs, strict=True)]
            if (f1 := boundary_f1(predicted, true, tolerance_for(examples))) > best + 0.01:
                best, chosen = f1, self.cuts.temperature  # type: ignore[assignment]
        self.cuts.temperature = chosen
        return best

    def _divide(
        self, spans: Spans, noisy: Tensor, repeats: float, space: StimulusSpace, durations: Durations
    ) -> tuple[Tensor, Tensor]:
        """Give each span's posterior, and the cuts of the likeliest division that have other choices on either side."""
        posterior, cuts = durations.spans((spans.log_evidence / self.cuts.temperature).double().numpy())
        lengths = torch.tensor(lengths_of(cuts, len(noisy)))
        chosen = space.choices.decide(self.choices.log_ratios(shot_means(noisy, lengths), lengths * repeats))
        return torch.from_numpy(posterior), torch.from_numpy(cuts)[chosen.diff() != 0]

    def _choose_blend(self, means: Tensor, counts: Tensor, true: Tensor, hidden: Tensor, space: StimulusSpace) -> None:
        """By squared error in the targets, which are what a shot's code is drawn from."""
        ratios, options = self.stimuli.log_ratios(means, counts), []
        for blend in BLENDS:
            weights = _weights(ratios, blend, space, hidden)
            missing, rest = true - weights @ space.stimuli.codes, means - weights @ self.expected
            missing, rest = missing @ space.target_axes, rest @ space.target_axes
            detail = float(((missing * rest).sum() / rest.square().sum().clamp(min=1e-12)).clamp(0, 4))
            options.append((float((missing - detail * rest).square().sum()), blend, detail))
        _, self.blend, self.detail = min(options)


def hidden_by_fold(examples: Examples, space: StimulusSpace) -> Tensor:
    """(n_folds, n_stimuli): those that only this fold showed. A test's stimuli are not on offer either."""
    folds = examples.folds()
    nearest = [torch.cdist(codes, space.stimuli.codes).min(dim=1) for codes in examples.codes.split(MAX_TUNING_SHOTS)]
    distances, stimuli = (torch.cat(parts) for parts in zip(*nearest, strict=True))
    shown = torch.zeros(int(folds.max()) + 1, len(space.stimuli.codes), dtype=torch.bool)
    shown[folds[distances < 1e-2], stimuli[distances < 1e-2]] = True
    return shown & (shown.sum(dim=0) == 1)


def _weights(ratios: Tensor, blend: float, space: StimulusSpace, hidden: Tensor | None) -> Tensor:
    scores = ratios / blend + space.stimuli.log_prior
    return (scores if hidden is None else scores.masked_fill(hidden, -1e30)).softmax(dim=1)
