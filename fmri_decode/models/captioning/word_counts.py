"""Treat captions as bags of words, and map those linearly to their embeddings."""

import numpy as np
import scipy
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from fmri_decode.models.captioning.vocabulary import END
from fmri_decode.models.gram import solve_penalised

PENALTY = 0.1


def word_counts(captions: Tensor, n_words: int, owners: Tensor | None = None) -> "scipy.sparse.csr_array":
    """Count the tokens of (n, n_tokens) ``captions``, as (n, n_words) or, with their ``owners``, by owner."""
    rows, places = (captions != END).nonzero().T
    owners = torch.arange(len(captions)) if owners is None else owners
    entries = np.ones(len(rows), np.float32), (owners[rows].numpy(), captions[rows, places].numpy())
    return scipy.sparse.csr_array(entries, (int(owners.max()) + 1, n_words))


def distinct(keys: Tensor) -> Tensor:
    """Sort the last dimension of ``keys``, and put 0 in the place of each repeat."""
    keys = keys.sort(dim=-1).values
    return keys * (keys != pad(keys[..., :-1], (1, 0)))


def fit_word_vectors(captions: Tensor, features: Tensor, n_words: int) -> Tensor:
    """Find by ridge regression the (n_words, n_features) vectors with which `embedded` gives the ``features``.

    They stand in for the text embedder, which decoding then need not load.
    """
    bags = word_counts(distinct(captions), n_words)
    bags = bags * bags.sum(axis=1).clip(min=1)[:, None] ** -0.5
    gram = torch.from_numpy((bags.T @ bags).toarray()).float()
    return solve_penalised(gram.clone, PENALTY, torch.from_numpy(bags.T @ features.numpy()).float())


def embedded(captions: Tensor, word_vectors: Tensor) -> Tensor:
    """Estimate the (n, n_features) features of (n, n_tokens) ``captions`` from their words."""
    bags = distinct(captions)
    sizes = (bags != END).sum(dim=1, keepdim=True).clamp(min=1)
    return embedding_bag(bags, word_vectors, mode="sum", padding_idx=END) / sizes.sqrt()
