"""Define the losses between brain embeddings and frozen targets, and MixCo's mixing of samples.

``brain`` and ``target`` are (n, ...), flattened and L2-normalised here. ``ids`` is (n,), equal for repeats of
a stimulus. ``mixing`` is (n, n): row i holds the share of each sample in brain embedding i.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fmri_decode.models.precision import full_precision

EQUAL_COSINE = 0.9999
"""Targets with a higher cosine differ by rounding alone."""


def similarities(a: Tensor, b: Tensor) -> Tensor:
    """Give the (len(a), len(b)) cosines in fp32, since bf16 would make false ties."""
    with full_precision(a):
        return functional.normalize(a.flatten(1).float()) @ functional.normalize(b.flatten(1).float()).T


def mixco(groups: Sequence[int], beta: float, share: float, seeds: Sequence[int]) -> Tensor:
    """Draw a mixing matrix in which a ``share`` of the rows blend with a partner, by Beta(beta, beta).

    A row's partner is another row with the same number in ``groups``, if there is one. Its draws depend on its own
    seed alone, so a group is mixed alike whatever else is in the batch.
    """
    mixing, labels = torch.eye(len(groups)), np.asarray(groups)
    for row, seed in enumerate(seeds):
        # The 1 keeps these draws apart from others that are made with the row's seed.
        rng = np.random.default_rng([seed, 1])
        partners = np.setdiff1d(np.flatnonzero(labels == labels[row]), row)
        if len(partners) and rng.random() < share:
            kept = rng.beta(beta, beta)
            mixing[row, row], mixing[row, rng.choice(partners)] = kept, 1 - kept
    return mixing


def mix(mixing: Tensor, values: Tensor) -> Tensor:
    """Blend (n, ...) ``values`` by the (n, n) ``mixing`` matrix, in fp32."""
    with full_precision(values):
        return (mixing @ values.flatten(1).float()).view(len(mixing), *values.shape[1:])


def info_nce(
    brain: Tensor, target: Tensor, ids: Tensor, temperature: float | Tensor, mixing: Tensor | None = None
) -> Tensor:
    """Give CLIP's contrastive loss: the cross-entropy of cosines / temperature, as a mean of both directions.

    Other repeats of a row's stimuli are left out of its softmax.
    """
    labels = torch.eye(len(ids), device=ids.device) if mixing is None else mixing
    repeats = ((labels > 0).float() @ (ids[:, None] == ids).float() > 0) & (labels == 0)
    logits = (similarities(brain, target) / temperature).masked_fill(repeats, -1e9)
    return _both_ways(logits, labels, labels.T)


def soft_clip(
    brain: Tensor,
    target: Tensor,
    temperature: float | Tensor,
    mixing: Tensor | None = None,
    both_ways: bool = True,
    ids: Tensor | None = None,
) -> Tensor:
    """Give the SoftCLIP loss, the cross-entropy of cosines / temperature against soft labels.

    The labels are softmax(the targets' cosines with each other / temperature). SynMind's eq. 3 is its one direction.

    Repeats have equal targets, so they share a label equally and are not pushed apart. With ``ids``, so do those that
    were given different captions of their stimulus.
    """
    alike = similarities(target, target)
    if ids is not None:
        alike = alike.masked_fill((ids[:, None] == ids) & (alike < EQUAL_COSINE), 1)
    labels = (alike / temperature).softmax(dim=1)
    logits = similarities(brain, target) / temperature
    forward, backward = (labels, labels) if mixing is None else (mix(mixing, labels), mix(mixing, labels.T).T)
    return _both_ways(logits, forward, backward) if both_ways else functional.cross_entropy(logits, forward)


def multi_label(logits: Tensor, present: Tensor) -> Tensor:
    """Give SynMind's eq. 2 for (n, n_classes): binary cross-entropy summed over classes, averaged over samples."""
    return functional.binary_cross_entropy_with_logits(logits.float(), present.float(), reduction="sum") / len(logits)


def _both_ways(logits: Tensor, forward: Tensor, backward: Tensor) -> Tensor:
    with full_precision(logits):
        return (functional.cross_entropy(logits, forward) + functional.cross_entropy(logits.T, backward)) / 2
