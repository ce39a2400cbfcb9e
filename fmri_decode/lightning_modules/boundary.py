"""Train the shot boundary predictor (MindShot section 3.2), and score its cuts."""

import itertools
from collections.abc import Sequence
from typing import Annotated

import torch
from pydantic import Field, NonNegativeInt
from torch import Tensor

from fmri_decode import registry
from fmri_decode.batch import Batch, DataInfo, Features, Labels
from fmri_decode.errors import UserError
from fmri_decode.lightning_modules.task import Columns, MissingData, Task
from fmri_decode.models.encoders import Encoder
from fmri_decode.models.segmenters import choose_cuts, cut_loss, cut_probabilities, jittered
from fmri_decode.store import content_key
from fmri_decode.store.timeline import matched_cuts


class BoundaryTask(Task):
    """Find the cuts between shots from the pooled vector of each scan (MindShot eq. 1).

    Args:
        segmenter: The network.
        threshold: The probability above which a cut is made; the paper's tau.
        peaks_only: Cut only where the probability is also a local maximum, so that one slow change of the
            BOLD signal gives one cut. Shots inside a run then last at least two scans.
        jitter: Moves each predicted cut this many scans earlier or later, to see what a wrong cut costs.
        trains_encoder: Whether the loss reaches the encoder, as in the paper. On little data the encoder then learns
            where the training cuts are from the noise. With false, another task has to train the encoder.
    """

    may_caption = False
    loss_names = ("bce",)
    anchored = scores_cuts = True

    def __init__(
        self,
        info: DataInfo,
        encoder: Encoder,
        *,
        segmenter: Annotated[registry.Spec, registry.PlugIn("segmenter")] = "bilstm",
        threshold: Annotated[float, Field(gt=0, lt=1)] = 0.5,
        peaks_only: bool = False,
        jitter: NonNegativeInt = 0,
        trains_encoder: bool = True,
    ) -> None:
        super().__init__()
        if info.kind != "runs":
            raise MissingData("trials have no cuts to find")
        self.segmenter = registry.build("segmenter", segmenter, encoder.width)
        self.window, self.threshold, self.peaks_only = info.window, threshold, peaks_only
        self.jitter, self.trains_encoder = jitter, trains_encoder

    def losses(self, features: Features, batch: Batch, labels: Labels) -> dict[str, Tensor]:
        cuts = [starts[1:] for starts in labels.starts.split(batch.lengths) if len(starts) > 1]
        if not cuts:
            return {}
        pooled = features.pooled if self.trains_encoder else features.pooled.detach()
        logits = self.segmenter([scans for scans in pooled.split(batch.lengths) if len(scans) > 1])
        if (shapes := [tuple(own.shape) for own in logits]) != [tuple(own.shape) for own in cuts]:
            raise UserError(f"the segmenter must give (n_scans - 1,) logits for each sample, and gave {shapes[:3]}.")
        return {"bce": cut_loss(logits, cuts)}

    def n_items(self, batch: Batch, labels: Labels) -> int:
        return sum(n_scans > 1 for n_scans in batch.lengths)

    def segment(self, features: Features, batch: Batch) -> list[tuple[Tensor, Tensor | None]]:
        samples = features.pooled.split(batch.lengths)
        probabilities = [cut_probabilities(self.segmenter, scans, self.window) for scans in samples]
        cuts = [choose_cuts(p, self.threshold, self.peaks_only) for p in probabilities]
        if self.jitter:
            seeds = (abs(content_key(name.encode())) for name in batch.names)
            cuts = list(map(jittered, cuts, batch.lengths, itertools.repeat(self.jitter), seeds))
        return list(zip(cuts, probabilities, strict=True))

    def observe(self, features: Features, batch: Batch, labels: Labels) -> Columns:
        segmented = self.segment(features, batch)
        return {
            "counts": cut_counts(segmented, batch, labels),
            "probabilities": torch.cat([p for _, p in segmented if p is not None]),
            "is_cut": torch.cat([starts[1:] for starts in labels.starts.split(batch.lengths)]),
        }

    def observe_splices(self, features: Features, batch: Batch, labels: Labels) -> Columns:
        probabilities = [logits.sigmoid() for logits in self.segmenter(features.pooled.split(batch.lengths))]
        return splice_columns(probabilities, batch, labels)

    def summarise(self, columns: Columns) -> dict[str, float]:
        metrics = cut_metrics(columns, self.threshold)
        # In a short clip, a cut anywhere is within one scan of the true one, so F1 would reward a constant answer.
        if "is_cut" in columns and (is_cut := columns["is_cut"]).any() and not is_cut.all():
            metrics["score"] = metrics["auc"] = _auc(
                columns["probabilities"][is_cut], columns["probabilities"][~is_cut]
            )
        return metrics


def cut_counts(segmented: Sequence[tuple[Tensor, Tensor | None]], batch: Batch, labels: Labels) -> Tensor:
    """Count each sample's matched, predicted and true cuts, as (n_samples, 3). A match may be one scan off."""
    counts = []
    for (cuts, _), starts in zip(segmented, labels.starts.split(batch.lengths), strict=True):
        true = starts.nonzero()[1:, 0].cpu().numpy()
        counts.append([matched_cuts(cuts.cpu().numpy(), true, tolerance=1), len(cuts), len(true)])
    return torch.tensor(counts)


def splice_columns(probabilities: Sequence[Tensor], batch: Batch, labels: Labels) -> Columns:
    """Give each probe's probability of a cut at its splice, and whether its content truly changes there.

    ``probabilities`` has (n_scans - 1,) for each probe.
    """
    starts = labels.starts.split(batch.lengths)
    return {
        "at_splice": torch.stack([x[i - 1] for x, i in zip(probabilities, labels.splices, strict=True)]),
        "is_change": torch.stack([x[i] for x, i in zip(starts, labels.splices, strict=True)]),
    }


def cut_metrics(columns: Columns, threshold: float) -> dict[str, float]:
    """Give the boundary F1 from `cut_counts`, and from `splice_columns` how well changes are told from decoys."""
    metrics = {}
    if "counts" in columns:
        matched, predicted, true = columns["counts"].sum(dim=0).tolist()
        metrics["score"] = metrics["f1"] = 2 * matched / (predicted + true) if predicted + true else 1.0
    at_splice, is_change = (columns.get("at_splice", torch.zeros(0)), columns.get("is_change", torch.zeros(0)))
    changes, decoys = at_splice[is_change == 1], at_splice[is_change == 0]
    metrics["n_decoys"] = len(decoys)
    if len(changes):
        metrics["cuts_on_changes"] = (changes > threshold).float().mean().item()
    if len(decoys):
        metrics["false_cuts_on_decoys"] = (decoys > threshold).float().mean().item()
    if len(changes) and len(decoys):
        metrics["change_decoy_auc"] = _auc(changes, decoys)
    return metrics


def _auc(positives: Tensor, negatives: Tensor) -> float:
    """Give how often a positive value is above a negative one. A tie counts half."""
    ordered = negatives.sort().values
    n_below = torch.searchsorted(ordered, positives) + torch.searchsorted(ordered, positives, right=True)
    return n_below.double().mean().item() / (2 * len(negatives))
