"""Offer MindShot's shot boundary predictor, to attach to any encoder. It needs nothing else of this package."""

import torch
from torch import Tensor, nn

from fmri_decode.models.segmenters import BiLstmSegmenter, choose_cuts, cut_loss, cut_probabilities


class ShotBoundaryPredictor(nn.Module):
    """MindShot's boundary predictor divides a run into shots, from any encoder's vector for each scan.

    Args:
        width: The size of those vectors.
        hidden: The size of the LSTM's state in each direction.
        threshold: The probability above which `shots` makes a cut.
        window: The most scans that `shots` reads at once. A longer run is seen through overlapping windows.
    """

    def __init__(self, width: int, hidden: int = 256, threshold: float = 0.5, window: int = 16) -> None:
        super().__init__()
        self.segmenter = BiLstmSegmenter(width, hidden=hidden)
        self.threshold, self.window = threshold, window

    def loss(self, embeddings: Tensor, cuts: Tensor) -> Tensor:
        """Give the binary cross-entropy of the cuts (MindShot's eq. 1), as a scalar.

        Args:
            embeddings: The (batch, n_scans, width) vectors.
            cuts: The (batch, n_scans - 1) truth, which is true where the next scan starts a new shot.
        """
        return cut_loss(self.segmenter(embeddings.unbind()), cuts.unbind())

    @torch.no_grad()
    def shots(self, embeddings: Tensor) -> list[slice]:
        """Divide a run's (n_scans, width) ``embeddings`` into shots, and give each one's scans as a slice."""
        probabilities = cut_probabilities(self.segmenter, embeddings, self.window)
        edges = [0, *choose_cuts(probabilities, self.threshold, peaks_only=False).tolist(), len(embeddings)]
        return list(map(slice, edges, edges[1:]))
