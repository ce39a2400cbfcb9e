"""Make what the language model is told of a caption, which is a blend of the stimuli that lie near it."""

import torch
from torch import Tensor

from fmri_decode.models.onednn import linear

N_NEIGHBOURS = 32
# Simulated noise has from 1 to this many times the features' mean variance, so that one model serves every subject.
MAX_NOISE = 16
# How much of one stimulus is blended into its neighbours' mean. The mean alone invites sentences that mix two scenes.
MAX_SHARE_IN_TRAINING = 0.7
SHARE_IN_WRITING = 0.5


def training_blends(features: Tensor, stimuli: Tensor) -> Tensor:
    """Draw a blend for each of the ``stimuli``, which index the (n_stimuli, n_features) ``features``.

    Its neighbours are the other stimuli that noise would have it mistaken for. No brain data is needed.
    """
    true = features[stimuli]
    variances = true.square().mean() * MAX_NOISE ** torch.rand(len(true), 1)
    noisy = true + variances.sqrt() * torch.randn_like(true)
    log_likelihoods = linear(noisy, features, -features.square().sum(dim=1) / 2) / variances
    log_likelihoods[torch.arange(len(true)), stimuli] = -torch.inf
    nearest = log_likelihoods.topk(min(N_NEIGHBOURS, len(features) - 1))
    means = (nearest.values.softmax(dim=1)[..., None] * features[nearest.indices]).sum(dim=1)
    return torch.lerp(means, true, MAX_SHARE_IN_TRAINING * torch.rand(len(true), 1))


def writing_blends(features: Tensor, weights: Tensor, n_samples: int) -> Tensor:
    """Give (n, n_samples, n_features) blends, in which the likeliest stimuli take turns by their ``weights``."""
    nearest = weights.topk(min(N_NEIGHBOURS, len(features)))
    shares = nearest.values / nearest.values.sum(dim=1, keepdim=True)
    means = (shares[..., None] * features[nearest.indices]).sum(dim=1, keepdim=True)
    quantiles = ((torch.arange(n_samples) + 0.5) / n_samples).repeat(len(weights), 1)
    turns = nearest.indices.gather(1, torch.searchsorted(shares.cumsum(dim=1), quantiles))
    return torch.lerp(means, features[turns], SHARE_IN_WRITING)
