"""MindShot's shot boundary predictor, to attach to any encoder. It needs nothing else of this package."""

import torch
from torch import Tensor, nn

from fmri_decode.models.segmenters import BiLstmSegmenter, choose_cuts, cut_loss, cut_probabilities


class ShotBoundaryPredictor(nn.Module):
    """Reads one vector of ``width`` per scan. Longer inputs than ``window`` are seen through overlapping windows."""

    def __init__(self, width: int, hidden: int = 256, threshold: float = 0.5, window: int = 16) -> None:
        super().__init__()
        self.segmenter = BiLstmSegmenter(width, hidden=hidden)
        self.threshold, self.window = threshold, window

    def loss(self, embeddings: Tensor, cuts: Tensor) -> Tensor:
        """Eq. 1, for (batch, n_scans, width) and (batch, n_scans - 1) that is true before each new shot."""
        return cut_loss(self.segmenter(embeddings.unbind()), cuts.unbind())

    @torch.no_grad()
    def shots(self, embeddings: Tensor) -> list[slice]:
        """The scans of each shot in (n_scans, width)."""
        probabilities = cut_probabilities(self.segmenter, embeddings, self.window)
        edges = [0, *choose_cuts(probabilities, self.threshold, peaks_only=False).tolist(), len(embeddings)]
        return list(map(slice, edges, edges[1:]))
