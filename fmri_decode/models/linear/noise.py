"""How a decoded code strays from what its stimulus should give."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fmri_decode.batch import shot_means


@dataclass
class Noise:
    """A shot's scans, or a stimulus's trials, share one error, and each adds its own, which averages out.

    After ``whitening`` (width, width), the own errors have variance 1 and the ``shared`` one (width,) is diagonal.
    """

    whitening: Tensor
    shared: Tensor

    @classmethod
    def fit(cls, errors: Tensor, lengths: Tensor) -> "Noise":
        """From (n_rows, width) held-out ``errors``, in consecutive groups of these ``lengths``."""
        means, width = shot_means(errors, lengths).double(), errors.shape[1]
        n_free = len(errors) - len(lengths)
        if n_free >= 2 * width:
            scatter = errors - means.repeat_interleave(lengths, 0)
            own = scatter.T @ scatter / n_free
        else:  # too few repeats to tell the two apart
            n_free, own = len(errors), errors.double().T @ errors.double() / len(errors) / 2
        share = width / (width + n_free)
        own = (1 - share) * own + torch.diag(share * own.diagonal() + 1e-6 * own.diagonal().mean() + 1e-12)
        whitening = torch.linalg.inv(torch.linalg.cholesky(own)).T
        means = means @ whitening
        variances, rotation = torch.linalg.eigh(means.T @ means / len(means))
        share = width / (width + len(means))
        variances = (1 - share) * variances + share * variances.mean()
        return cls((whitening @ rotation).float(), (variances - (1 / lengths).mean()).clamp(min=0.01).float())

    def log_ratios(self, means: Tensor, counts: Tensor, expected: Tensor) -> Tensor:
        """(n, n_choices): how much likelier each choice makes a group than a signal of 0 does.

        ``means`` (n, width) are of ``counts`` (n,) rows each. Both they and ``expected`` are whitened.
        """
        precision = 1 / (self.shared + 1 / counts[:, None])
        return (means * precision) @ expected.T - precision @ expected.square().T / 2

    def log_coherence(self, means: Tensor, counts: Tensor) -> Tensor:
        """(n,): how much likelier rows are as one group with a signal of 0 than as own errors alone."""
        spread = counts[:, None] * self.shared
        return (counts[:, None] * means.square() * spread / (1 + spread) - spread.log1p()).sum(dim=1) / 2


@dataclass
class Likelihood:
    """How likely a noisy code is under each choice. ``temperature`` mends what the Gaussian model leaves out."""

    centre: Tensor
    expected: Tensor
    noise: Noise
    temperature: float

    @classmethod
    def fit(
        cls, centre: Tensor, expected: Tensor, errors: Tensor, lengths: Tensor, least_signal: float
    ) -> "Likelihood":
        """From the (n_choices, width) codes ``expected``, and errors as for `Noise.fit`.

        Directions are dropped in which the choices' variance is below ``least_signal`` times a shot's error's.
        """
        noise, expected = Noise.fit(errors, lengths), expected - centre
        to_shot_noise = noise.whitening / (noise.shared + (1 / lengths).mean()).sqrt()
        _, spreads, directions = torch.linalg.svd(expected @ to_shot_noise, full_matrices=False)
        n_kept = max(1, int((spreads**2 / len(expected) > least_signal).sum()))
        projection = to_shot_noise @ directions[:n_kept].T
        noise = Noise.fit(errors @ projection, lengths)
        noise.whitening = projection @ noise.whitening
        return cls(centre, expected @ noise.whitening, noise, 1)

    def whitened(self, codes: Tensor) -> Tensor:
        return (codes - self.centre) @ self.noise.whitening

    def log_ratios(self, means: Tensor, counts: Tensor) -> Tensor:
        """`Noise.log_ratios` of (n, width) noisy codes, each the mean of ``counts`` rows."""
        return self.noise.log_ratios(self.whitened(means), counts, self.expected) / self.temperature
