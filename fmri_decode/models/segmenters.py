"""Shot boundary predictors, and their use on runs of any length."""

from collections.abc import Sequence

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from fmri_decode.models.encoders import Probability
from fmri_decode.models.precision import full_precision

WINDOWS_PER_PASS = 256


class Segmenter(nn.Module):
    """Plug-in kind `segmenter`, constructed with the width of the vectors that it reads."""

    def forward(self, samples: Sequence[Tensor]) -> list[Tensor]:
        """Per (n_scans, width) sample, (n_scans - 1,) logits of a cut between each scan and the next."""
        raise NotImplementedError


class BiLstmSegmenter(Segmenter):
    """MindShot's predictor (section 3.2): a bidirectional LSTM and a linear layer.

    Args:
        hidden: Size of the state in each direction. The paper's d = 512 is both together.
        layers: Stacked LSTM layers.
        dropout: On the input and between layers.
    """

    def __init__(
        self, width: int, *, hidden: PositiveInt = 256, layers: PositiveInt = 2, dropout: Probability = 0.0
    ) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.lstm = nn.LSTM(width, hidden, layers, dropout=dropout if layers > 1 else 0, bidirectional=True)
        self.head = nn.Linear(2 * hidden, 1)

    def forward(self, samples: Sequence[Tensor]) -> list[Tensor]:
        # Samples of one length run together unpadded, which keeps the fused LSTM kernels in use.
        logits: dict[int, Tensor] = {}
        # The LSTM crashes under bf16 autocast on a CPU.
        with full_precision(samples[0]):
            for length in sorted({len(sample) for sample in samples}):
                indices = [index for index, sample in enumerate(samples) if len(sample) == length]
                states, _ = self.lstm(self.dropout(torch.stack([samples[i] for i in indices], dim=1).float()))
                logits.update(zip(indices, self.head(states[:-1])[..., 0].T, strict=True))
        return [logits[index] for index in range(len(samples))]


def cut_probabilities(segmenter: Segmenter, scans: Tensor, window: int) -> Tensor:
    """(n_scans - 1,) probabilities for (n_scans, width) of any length, averaged over overlapping windows."""
    window = min(window, len(scans))
    last = len(scans) - window
    starts = sorted({*range(0, last, max(1, window // 8)), last})
    total = scans.new_zeros(len(scans) - 1, dtype=torch.float32)
    count = torch.zeros_like(total)
    for offset in range(0, len(starts), WINDOWS_PER_PASS):
        some = starts[offset : offset + WINDOWS_PER_PASS]
        for start, logits in zip(some, segmenter([scans[s : s + window] for s in some]), strict=True):
            total[start : start + window - 1] += logits.float().sigmoid()
            count[start : start + window - 1] += 1
    return total / count


def choose_cuts(probabilities: Tensor, threshold: float, peaks_only: bool) -> Tensor:
    """The first scan of each new shot: where the probability passes ``threshold`` and, if asked, peaks."""
    chosen = probabilities > threshold
    if peaks_only:
        padded = nn.functional.pad(probabilities, (1, 1))
        chosen &= (probabilities > padded[:-2]) & (probabilities >= padded[2:])
    return chosen.nonzero()[:, 0] + 1


def cut_loss(logits: Sequence[Tensor], cuts: Sequence[Tensor]) -> Tensor:
    """Eq. 1, from (n_scans - 1,) of each per sample. Within a sample it is a mean, so all lengths count alike."""
    each = nn.functional.binary_cross_entropy_with_logits(
        torch.cat(list(logits)), torch.cat(list(cuts)).float(), reduction="none"
    )
    return torch.stack([part.mean() for part in each.split([len(own) for own in cuts])]).mean()


def jittered(cuts: Tensor, n_scans: int, shift: int, seed: int) -> Tensor:
    """Each cut moved ``shift`` scans earlier or later at random, but not out of the sample (MindShot's Table 8)."""
    signs = 2 * torch.randint(2, cuts.shape, generator=torch.Generator().manual_seed(seed)) - 1
    return (cuts + shift * signs.to(cuts.device)).clamp(1, n_scans - 1).unique()
