"""Model how a decoded code strays from what its stimulus should give."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fmri_decode.batch import shot_means


@dataclass
class Noise:
    """This is a Gaussian model of the errors in decoded codes, with two levels.

    A shot's scans, or a stimulus's trials, share one error. Each adds an independent error, which averages out. After
    ``whitening`` (width, width), the independent errors have variance 1 and the shared one has the diagonal variances
    ``shared`` (width,). The mean m of n rows, whose stimulus should give e, is therefore distributed as

        m ~ Normal(e, diag(shared + 1 / n))
    """

    whitening: Tensor
    shared: Tensor

    @classmethod
    def fit(cls, errors: Tensor, lengths: Tensor) -> "Noise":
        """Estimate both covariances from (n_rows, width) held-out ``errors``, in groups of these ``lengths``.

        The fewer the rows, the more each estimate is shrunk: the independent errors' towards its diagonal, and the
        shared error's towards its mean variance.
        """
        means, width = shot_means(errors, lengths).double(), errors.shape[1]
        n_free = len(errors) - len(lengths)
        if n_free >= 2 * width:
            scatter = errors - means.repeat_interleave(lengths, 0)
            within = scatter.T @ scatter / n_free
        else:  # too few repeats to tell the two apart
            n_free = len(errors)
            within = errors.double().T @ errors.double() / len(errors) / 2
        shrinkage = width / (width + n_free)
        within = (1 - shrinkage) * within + torch.diag(
            shrinkage * within.diagonal() + 1e-6 * within.diagonal().mean() + 1e-12
        )
        whitening = torch.linalg.inv(torch.linalg.cholesky(within)).T
        means = means @ whitening
        variances, rotation = torch.linalg.eigh(means.T @ means / len(means))
        shrinkage = width / (width + len(means))
        variances = (1 - shrinkage) * variances + shrinkage * variances.mean()
        # The groups' means still hold 1 / n of the independent errors' variance.
        shared = (variances - (1 / lengths).mean()).clamp(min=0.01)
        return cls((whitening @ rotation).float(), shared.float())

    def log_ratios(self, means: Tensor, counts: Tensor, expected: Tensor) -> Tensor:
        """Give the (n, n_choices) log likelihood ratios of each choice against a signal of 0.

            log ratio = sum over the axes of (m e - e^2 / 2) / (shared + 1 / count)

        The ``means`` m (n, width) are of ``counts`` (n,) rows each, and e is a row of ``expected`` (n_choices, width).
        Both are whitened.
        """
        precision = 1 / (self.shared + 1 / counts[:, None])
        return (means * precision) @ expected.T - precision @ expected.square().T / 2

    def log_coherence(self, means: Tensor, counts: Tensor) -> Tensor:
        """Give the (n,) log likelihood ratios of rows as one group with a signal of 0, against independent errors.

        log ratio = sum over the axes of (count m^2 s / (1 + s) - log(1 + s)) / 2,  where s = count shared
        """
        spread = counts[:, None] * self.shared
        return (counts[:, None] * means.square() * spread / (1 + spread) - spread.log1p()).sum(dim=1) / 2


@dataclass
class Likelihood:
    """This says how likely a noisy code is under each choice.

    ``centre`` (width,) is the code that stands for no signal, and ``expected`` (n_choices, k) holds the choices'
    whitened codes. The log ratios are divided by the ``temperature``, which mends what the Gaussian model leaves out.
    """

    centre: Tensor
    expected: Tensor
    noise: Noise
    temperature: float

    @classmethod
    def fit(
        cls, centre: Tensor, expected: Tensor, errors: Tensor, lengths: Tensor, least_signal: float
    ) -> "Likelihood":
        """Fit it to the (n_choices, width) codes ``expected`` of the choices, and to errors as for `Noise.fit`.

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
        """Centre and whiten (n, width) codes, which leaves the k directions that were kept."""
        return (codes - self.centre) @ self.noise.whitening

    def log_ratios(self, means: Tensor, counts: Tensor) -> Tensor:
        """Give the tempered `Noise.log_ratios` of (n, width) noisy codes, each the mean of ``counts`` rows."""
        return self.noise.log_ratios(self.whitened(means), counts, self.expected) / self.temperature
