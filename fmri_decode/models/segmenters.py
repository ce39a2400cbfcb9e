"""Define the shot boundary predictors, and apply them to runs of any length."""

from collections.abc import Sequence

import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn

from fmri_decode.models.encoders import Probability
from fmri_decode.models.precision import full_precision

WINDOWS_PER_PASS = 256
# Cosines between noisy scans vary by much less than the 1 that an LSTM's initial weights are scaled for.
SIMILARITY_GAIN = 2.0


class Segmenter(nn.Module):
    """A segmenter finds the cuts between shots, from one vector for each scan.

    A subclass is a plug-in of the kind `segmenter`. It is constructed with the width of those vectors and then its
    options as keywords, and implements `forward`.
    """

    def forward(self, samples: Sequence[Tensor]) -> list[Tensor]:
        """Score a cut between each scan and the next.

        Args:
            samples: An (n_scans, width) tensor for each sample. Their lengths may differ.

        Returns:
            The (n_scans - 1,) logits of each sample.
        """
        raise NotImplementedError


class NeighbourSimilarities(nn.Module):
    """This describes each scan by its cosines with ``reach`` scans on either side, and ``n_content`` more values.

    The cosines say that something has changed without saying what was shown, so a network that reads them cannot
    learn the training film by heart. The other values are a learned projection of the scan's own direction: wide
    enough to tell a blank from a stimulus, and too narrow to tell one shot from all the others.
    """

    def __init__(self, width: int, reach: int, n_content: int) -> None:
        super().__init__()
        self.reach, self.out_width = reach, 2 * reach + n_content
        self.content = nn.Linear(width, n_content, bias=False) if n_content else None

    def forward(self, scans: Tensor) -> Tensor:
        """Map (n_scans, n_samples, width) to (n_scans, n_samples, out_width). A neighbour that is missing gives 0."""
        directions = nn.functional.normalize(scans, dim=-1)
        padded = nn.functional.pad(directions, (0, 0, 0, 0, self.reach, self.reach))
        shifts = [shift for shift in range(2 * self.reach + 1) if shift != self.reach]
        cosines = [(directions * padded[shift : shift + len(scans)]).sum(dim=-1) for shift in shifts]
        similarities = SIMILARITY_GAIN * torch.stack(cosines, dim=-1)
        return similarities if self.content is None else torch.cat([similarities, self.content(directions)], dim=-1)


class BiLstmSegmenter(Segmenter):
    """Find cuts with a bidirectional LSTM and a linear layer, as in MindShot (section 3.2).

    Args:
        hidden: Size of the state in each direction. The paper's d = 512 is both together.
        layers: Stacked LSTM layers.
        dropout: On the input and between layers.
        neighbours: With 0 the LSTM reads the scans' vectors, as in the paper. Otherwise it reads each scan's cosines
            with this many scans on either side, which carries over to new film from far less training data.
        content: With `neighbours`, the size of a learned projection of each scan that is read beside its cosines.
    """

    def __init__(
        self,
        width: int,
        *,
        hidden: PositiveInt = 256,
        layers: PositiveInt = 2,
        dropout: Probability = 0.0,
        neighbours: NonNegativeInt = 0,
        content: NonNegativeInt = 4,
    ) -> None:
        super().__init__()
        self.similarities = NeighbourSimilarities(width, neighbours, content) if neighbours else None
        in_width = width if self.similarities is None else self.similarities.out_width
        self.dropout = nn.Dropout(dropout)
        self.lstm = nn.LSTM(in_width, hidden, layers, dropout=dropout if layers > 1 else 0, bidirectional=True)
        self.head = nn.Linear(2 * hidden, 1)

    def forward(self, samples: Sequence[Tensor]) -> list[Tensor]:
        # Samples of one length run together unpadded, which keeps the fused LSTM kernels in use.
        logits: dict[int, Tensor] = {}
        # The LSTM crashes under bf16 autocast on a CPU.
        with full_precision(samples[0]):
            for length in sorted({len(sample) for sample in samples}):
                indices = [index for index, sample in enumerate(samples) if len(sample) == length]
                inputs = torch.stack([samples[i] for i in indices], dim=1).float()
                if self.similarities is not None:
                    inputs = self.similarities(inputs)
                states, _ = self.lstm(self.dropout(inputs))
                logits.update(zip(indices, self.head(states[:-1])[..., 0].T, strict=True))
        return [logits[index] for index in range(len(samples))]


def cut_probabilities(segmenter: Segmenter, scans: Tensor, window: int) -> Tensor:
    """Give (n_scans - 1,) probabilities of a cut in (n_scans, width), averaged over overlapping windows."""
    window = min(window, len(scans))
    last = len(scans) - window
    starts = sorted({*range(0, last, max(1, window // 8)), last})
    total = scans.new_zeros(len(scans) - 1, dtype=torch.float32)
    count = torch.zeros_like(total)
    for offset in range(0, len(starts), WINDOWS_PER_PASS):
        pass_starts = starts[offset : offset + WINDOWS_PER_PASS]
        windows = [scans[start : start + window] for start in pass_starts]
        for start, logits in zip(pass_starts, segmenter(windows), strict=True):
            total[start : start + window - 1] += logits.float().sigmoid()
            count[start : start + window - 1] += 1
    return total / count


def choose_cuts(probabilities: Tensor, threshold: float, peaks_only: bool) -> Tensor:
    """Give the first scan of each new shot, where the probability passes ``threshold`` and, if asked, peaks."""
    chosen = probabilities > threshold
    if peaks_only:
        padded = nn.functional.pad(probabilities, (1, 1))
        chosen &= (probabilities > padded[:-2]) & (probabilities >= padded[2:])
    return chosen.nonzero()[:, 0] + 1


def cut_loss(logits: Sequence[Tensor], cuts: Sequence[Tensor]) -> Tensor:
    """Give MindShot's eq. 1, the binary cross-entropy of each sample's (n_scans - 1,) logits and true cuts.

    It is averaged within each sample first, so that samples of all lengths count alike.
    """
    losses = nn.functional.binary_cross_entropy_with_logits(
        torch.cat(list(logits)), torch.cat(list(cuts)).float(), reduction="none"
    )
    return torch.stack([part.mean() for part in losses.split([len(sample) for sample in cuts])]).mean()


def jittered(cuts: Tensor, n_scans: int, shift: int, seed: int) -> Tensor:
    """Move each cut ``shift`` scans earlier or later at random (MindShot's Table 8).

    A cut that would leave the sample goes the other way, and one that would leave it either way is lost.
    """
    signs = 2 * torch.randint(2, cuts.shape, generator=torch.Generator().manual_seed(seed)) - 1
    steps = shift * signs.to(cuts.device)

    def is_inside(places: Tensor) -> Tensor:
        return (places > 0) & (places < n_scans)

    moved = torch.where(is_inside(cuts + steps), cuts + steps, cuts - steps)
    return moved[is_inside(moved)].unique()
