"""Divide a whole run at once, under a prior on how long shots and blanks last.

In this hidden semi-Markov model, a division of the run into spans has a probability in proportion to

    product over the spans of p(type | type before) p(length | type) p(the span's scans | type)

The forward-backward algorithm gives each span's posterior, and Viterbi's gives the likeliest division.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy

MAX_SCANS = 64
# Of the prior, the part that allows for lengths unlike any in training.
SURPRISE = 0.1


@dataclass
class Durations:
    """This is the prior on a run's division into spans of two types: 0 for a shot, and 1 for a blank.

    Attributes:
        lengths: (2, longest), the probability of each length in scans, from 1 on, for each type.
        following: (2, 2), the probability of the next span's type, for each type.
    """

    lengths: list[list[float]]
    following: list[list[float]]

    @classmethod
    def fit(cls, samples: Sequence[Sequence[tuple[int, bool]]]) -> "Durations":
        """Estimate the prior from the (n_scans, is_blank) of each sample's shots.

        The lengths are a kernel density estimate, mixed with a broad log-normal. A sample's ends may cut a shot short,
        so its first and last shots count only if there are few others.
        """
        inner = [shot for shots in samples for shot in shots[1:-1]]
        seen = inner if len(inner) >= 10 else [shot for shots in samples for shot in shots]
        possible_lengths = np.arange(1, min(MAX_SCANS, max(8, 2 * max(length for length, _ in seen))) + 1)
        lengths, following = [], np.full((2, 2), 0.5)
        for is_blank in (False, True):
            of_type = [n for n, blank in seen if blank == is_blank] or [n for n, _ in seen]
            observed = np.array(of_type).clip(max=possible_lengths[-1])
            bandwidth = 0.35 + observed.std() * len(observed) ** -0.2
            familiar = scipy.stats.norm.pdf(possible_lengths, observed[:, None], bandwidth).mean(axis=0)
            surprising = scipy.stats.lognorm.pdf(possible_lengths, 1, scale=np.median(observed))
            lengths.append(
                ((1 - SURPRISE) * familiar / familiar.sum() + SURPRISE * surprising / surprising.sum()).tolist()
            )
        for shots in samples:
            for (_, before), (_, after) in itertools.pairwise(shots):
                following[int(before), int(after)] += 1
        return cls(lengths, (following / following.sum(axis=1, keepdims=True)).tolist())

    @property
    def longest(self) -> int:
        """Give the most scans that one shot or blank is taken to last."""
        return len(self.lengths[0])

    def spans(self, evidence: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the posterior probability that each span is one whole shot or blank, and the likeliest cuts.

        ``evidence`` is (n_scans, longest, 2) log likelihoods, by first scan, length - 1 and type, with minus infinity
        past the end. The first and last shots may have begun before the run, or go on after it.
        """
        n_scans, longest, _ = evidence.shape
        lengths, following = np.array(self.lengths).T, np.log(self.following)
        # The probability of each length or a longer one, for a span that the run's start or end may have cut short.
        outlasts = lengths[::-1].cumsum(axis=0)[::-1]
        # How often each type occurs in the long run.
        opening = np.exp([following[1, 0], following[0, 1]])
        prior = np.tile(np.log(lengths[:longest]), (n_scans, 1, 1))
        prior[0] = np.log(outlasts[:longest] * opening)
        for start in range(max(0, n_scans - longest), n_scans):
            last = n_scans - start - 1
            prior[start, last] = np.log(outlasts[last] if start else outlasts[last:].sum(axis=0) * opening)
        scores = evidence + prior

        # Log weights of all before a span of each type that starts at a scan; and of all after one that ends there.
        before, best, after = np.zeros((3, n_scans + 1, 2))
        came_from = np.zeros((n_scans + 1, 2, 2), int)
        # The forward pass sums over all divisions in `before`, and keeps the likeliest in `best` and `came_from`.
        for end in range(1, n_scans + 1):
            starts = np.arange(max(0, end - longest), end)
            span_scores = scores[starts, end - starts - 1]
            ended = np.logaddexp.reduce(before[starts] + span_scores)
            step = following if end < n_scans else np.zeros((2, 2))
            before[end] = np.logaddexp.reduce(ended[:, None] + step)
            paths = ((best[starts] + span_scores)[..., None] + step).reshape(-1, 2)
            best[end], chosen = paths.max(axis=0), paths.argmax(axis=0)
            came_from[end] = np.stack([starts[chosen // 2], chosen % 2], axis=1)
        # The backward pass.
        posterior = np.zeros_like(scores)
        for start in range(n_scans - 1, -1, -1):
            n_lengths = min(longest, n_scans - start)
            onwards = scores[start, :n_lengths] + after[start + 1 : start + 1 + n_lengths]
            posterior[start, :n_lengths] = np.exp(before[start] + onwards - before[-1, 0])
            after[start] = np.logaddexp.reduce(following + np.logaddexp.reduce(onwards), axis=1)
        # The likeliest division, traced back from the end.
        cuts = []
        start, kind = came_from[n_scans, 0]
        while start:
            cuts.append(start)
            start, kind = came_from[start, kind]
        return posterior, np.array(cuts[::-1], int)
