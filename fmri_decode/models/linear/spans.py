"""Compute the evidence that a span of a run's scans is one shot, summed over all that it could show."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import pad

from fmri_decode.models.linear.noise import Likelihood
from fmri_decode.models.linear.stimulus_space import Choices

# So many spans are scored against all the choices at once that the scores stay in the processor's cache.
SCORES_PER_BLOCK = 1 << 21
# Further below the best, a score adds nothing in fp32, and its exponential would be a slow subnormal number.
LOWEST_SCORE = -25
# Spans below this hardly add to the probability of a change, and they are most of all spans.
MIN_POSTERIOR = 1e-5


class Spans:
    """This scores every span of up to ``longest`` scans of one run's (n_scans, width) ``noisy`` codes.

    Attributes:
        log_evidence: (n_scans, longest, 2), by first scan, length - 1 and type, as `Durations.spans` takes it, but
            before the likelihood's temperature.
    """

    def __init__(self, likelihood: Likelihood, choices: Choices, noisy: Tensor, repeats: float, longest: int) -> None:
        self._noise, self._repeats, self._n_scans = likelihood.noise, repeats, len(noisy)
        self._sums = pad(likelihood.whitened(noisy).cumsum(dim=0), (0, 0, 1, 0))
        # By type: the codes expected of its choices, their squares, and their priors within the type.
        self._types = {}
        for kind, is_of_type in enumerate((~choices.is_blank, choices.is_blank)):
            if len(codes := likelihood.expected[is_of_type]):
                self._types[kind] = codes, codes.square(), choices.log_prior[is_of_type].log_softmax(dim=0)
        self._lengths = range(1, min(longest, self._n_scans) + 1)
        self.log_evidence = torch.full((self._n_scans, len(self._lengths), 2), -torch.inf)
        for length in self._lengths:
            starts = torch.arange(self._n_scans - length + 1)
            coherence = self._noise.log_coherence(self._means(starts, length), torch.tensor([length * repeats]))
            for kind in self._types:
                for block, odds, best in self._odds(starts, length, kind):
                    self.log_evidence[block, length - 1, kind] = odds.sum(dim=1).log() + best + coherence[block]

    def change_probabilities(self, posterior: Tensor) -> Tensor:
        """Give the (n_scans - 1,) probabilities that the content changes, from each span's ``posterior``.

        A cut between two shots that show the same thing is no change.
        """
        cut, unchanged = torch.zeros(2, self._n_scans + 1)
        for kind, (expected, *_) in self._types.items():
            # The probability that a shot of each choice ends before each scan, and that one starts there.
            ending, starting = torch.zeros(2, self._n_scans + 1, len(expected))
            for length in self._lengths:
                weights = posterior[:, length - 1, kind].float()
                for starts, odds, _ in self._odds((weights > MIN_POSTERIOR).nonzero()[:, 0], length, kind):
                    odds *= (weights[starts] / odds.sum(dim=1))[:, None]
                    starting.index_add_(0, starts, odds)
                    ending.index_add_(0, starts + length, odds)
            cut += starting.sum(dim=1)
            unchanged += ending.mul_(starting).sum(dim=1)
        return (cut - unchanged / cut.clamp(min=1e-12))[1:-1].clamp(0, 1)

    def _means(self, starts: Tensor, length: int) -> Tensor:
        return (self._sums[starts + length] - self._sums[starts]) / length

    def _odds(self, starts: Tensor, length: int, kind: int) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Yield blocks of the ``starts``, each span's (n, n_choices) odds against its best, and that best's log score.

        A score is `Noise.log_ratios` plus the log prior. What is the same for all spans of a length is computed once.
        """
        expected, squares, log_prior = self._types[kind]
        precision = 1 / (self._noise.shared + 1 / (length * self._repeats))
        offsets = log_prior - squares @ precision / 2
        for block in starts.split(max(1, SCORES_PER_BLOCK // len(expected))):
            scores = torch.addmm(offsets, self._means(block, length) * precision, expected.T)
            best = scores.amax(dim=1)
            yield block, scores.sub_(best[:, None]).clamp_(min=LOWEST_SCORE).exp_(), best
