"""Offer MindShot's shot boundary predictor, to attach to any encoder. It needs nothing else of this package."""

import torch
from torch import Tensor, nn

from fmri_decode.models.segmenters import BiLstmSegmenter, choose_cuts, cut_loss, cut_probabilities


class ShotBoundaryPredictor(nn.Module):
    """This finds shots from one vector of ``width`` per scan.

    Inputs longer than ``window`` scans are seen through overlapping windows.
    """

    def __init__(self, width: int, hidden: int = 256, threshold: float = 0.5, window: int = 16) -> None:
        super().__init__()
        self.segmenter = BiLstmSegmenter(width, hidden=hidden)
        self.threshold, self.window = threshold, window

    def loss(self, embeddings: Tensor, cuts: Tensor) -> Tensor:
        """Give MindShot's eq. 1 for (batch, n_scans, width) ``embeddings``.

        ``cuts`` is (batch, n_scans - 1), and is true before each new shot.
        """
        return cut_loss(self.segmenter(embeddings.unbind()), cuts.unbind())

    @torch.no_grad()
    def shots(self, embeddings: Tensor) -> list[slice]:
        """Divide (n_scans, width) ``embeddings`` into shots, and give the scans of each."""
        probabilities = cut_probabilities(self.segmenter, embeddings, self.window)
        edges = [0, *choose_cuts(probabilities, self.threshold, peaks_only=False).tolist(), len(embeddings)]
        return list(map(slice, edges, edges[1:]))
