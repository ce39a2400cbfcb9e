"""Describe stimuli by short vectors, and make captions that training never showed."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import scipy
import torch
from torch import Tensor
from torch.nn.functional import normalize

from fmri_decode.io.text import words
from fmri_decode.models.gram import MAX_DOUBLE, row_products

MAX_LANDMARKS = 1024
MIN_CONTEXTS = 3
MAX_ROWS_FOR_AXES = 4096


@dataclass
class Basis:
    """This holds a target's ``mean`` and principal ``axes`` (k, n_values). ``scale`` is the root of their variance."""

    mean: Tensor
    axes: Tensor
    scale: float

    @classmethod
    def fit(cls, values: Tensor, max_axes: int, counts: Tensor | None = None) -> "Basis":
        """Fit it to the rows of (n, n_values) ``values`` that are not NaN. The mean weighs them by any ``counts``."""
        is_known = values[:, 0].isfinite()
        weights, values = (torch.ones(len(values)) if counts is None else counts.float())[is_known], values[is_known]
        mean = weights @ values / weights.sum()
        axes, variances = principal_axes(values[:: math.ceil(len(values) / MAX_ROWS_FOR_AXES)] - mean, max_axes)
        return cls(mean, axes, max(1e-6, float(variances.sum().sqrt())))

    def scores_of(self, values: Tensor) -> Tensor:
        """Reduce (n, n_values) to (n, k), with a total variance of 1. A row of NaN gives 0."""
        return (values - self.mean).nan_to_num() @ self.axes.T / self.scale

    def values_of(self, scores: Tensor) -> Tensor:
        """Undo `scores_of`, as far as the axes reach."""
        return self.mean + self.scale * scores @ self.axes


def principal_axes(rows: Tensor, max_axes: int, without_row_means: bool = False) -> tuple[Tensor, Tensor]:
    """Give up to ``max_axes`` orthonormal (k, width) axes of centred (n, width) ``rows``, and their (k,) variances.

    ``without_row_means`` gives those of the rows less each one's own mean, with no copy of wide rows.
    """
    n_rows, width = rows.shape
    means = rows.mean(dim=1) if without_row_means else rows.new_zeros(n_rows)
    if is_tall := n_rows > width:
        gram = row_products((rows - means[:, None]).T, None, rows.dtype)
    else:
        gram = row_products(rows, None, rows.dtype).addr_(means, means, alpha=-width)
    variances, vectors = _leading_eigenpairs(gram, max_axes)
    kept = variances > 1e-5 * variances[0].clamp(min=1e-12)
    variances, vectors = variances[kept], vectors[:, kept]
    if is_tall:
        return vectors.T.float(), variances.float() / n_rows
    weights = (vectors / variances.sqrt()).T.float()
    return (weights @ rows).sub_((weights @ means)[:, None]), variances.float() / n_rows


def _leading_eigenpairs(gram: Tensor, max_pairs: int) -> tuple[Tensor, Tensor]:
    """Give up to ``max_pairs`` eigenvalues, the largest first, and their vectors as columns."""
    if len(gram) <= MAX_DOUBLE:
        values, vectors = torch.linalg.eigh(gram.double())
    else:  # torch cannot leave out the vectors that are not wanted, which are most of the work
        wanted = max(0, len(gram) - max_pairs), len(gram) - 1
        values, vectors = map(torch.from_numpy, scipy.linalg.eigh(gram.numpy(), subset_by_index=wanted))
    return values.flip(0)[:max_pairs], vectors.flip(1)[:, :max_pairs]


def recombined(captions: Sequence[str], max_captions: int) -> list[tuple[str, int, list[tuple[int, int]]]]:
    """Make new captions, each a known one with one word exchanged, and list the best attested first.

    Two words are exchangeable if at least `MIN_CONTEXTS` pairs of known captions differ in them alone. Each result
    has its source's index, and those pairs as (source-like, result-like) indices.
    """
    # For each caption with one word left out: the words that fill that gap, each with the caption that has it.
    slots: dict[tuple, dict[str, int]] = defaultdict(dict)
    tokens = [caption.split() for caption in captions]
    for index, caption_words in enumerate(tokens):
        for place, word in enumerate(caption_words):
            slots[*caption_words[:place], None, *caption_words[place + 1 :]][word] = index
    exchanges: dict[str, dict[str, list[tuple[int, int]]]] = defaultdict(lambda: defaultdict(list))
    for fillers in slots.values():
        for (word_a, index_a), (word_b, index_b) in itertools.permutations(itertools.islice(fillers.items(), 50), 2):
            exchanges[word_a][word_b].append((index_a, index_b))
    known, support = set(map(words, captions)), Counter[str]()
    candidates: dict[str, tuple[str, int, list[tuple[int, int]]]] = {}
    for index, caption_words in enumerate(tokens):
        for place, word in enumerate(caption_words):
            for other, pairs in exchanges.get(word, {}).items():
                if len(pairs) < MIN_CONTEXTS:
                    continue
                new = " ".join([*caption_words[:place], other, *caption_words[place + 1 :]])
                if words(new) not in known:
                    support[new] += len(pairs)
                    candidates.setdefault(new, (new, index, pairs))
    return [candidates[new] for new, _ in support.most_common(max_captions)]


@dataclass
class CaptionSpace:
    """This gives captions features whose products approximate a kernel, by the Nystroem method.

        k(a, b) = (m + w + w^2) / 3

    Here m is the cosine of two captions' centred embeddings, and w that of their centred bags of words, so that w^2
    counts shared pairs of words. A caption's features are its kernel with the ``landmarks``, which are training
    captions, times the ``projection`` (n_landmarks, n_features).
    """

    vocabulary: list[str]
    centres: list[Tensor]
    landmarks: list[Tensor]
    projection: Tensor

    @classmethod
    def fit(cls, captions: Sequence[str], embeddings: Tensor, max_features: int) -> "CaptionSpace":
        """Fit it to captions and their (n_captions, n_meanings) ``embeddings``, which may have no columns."""
        step = math.ceil(len(captions) / MAX_LANDMARKS)
        captions, embeddings = captions[::step], embeddings[::step]
        space = cls(sorted({word for caption in captions for word in words(caption)}), [], [], torch.zeros(0))
        parts = [embeddings, space._bags(captions)]
        space.centres = [part.mean(dim=0) for part in parts]
        space.landmarks = [normalize(part - centre) for part, centre in zip(parts, space.centres, strict=True)]
        variances, vectors = torch.linalg.eigh(space._kernel(captions, embeddings).double())
        kept = (variances > 1e-4 * variances[-1].clamp(min=1e-6)).nonzero()[:, 0].flip(0)[:max_features]
        space.projection = (vectors[:, kept] / variances[kept].sqrt()).float()
        return space

    def __call__(self, captions: Sequence[str], embeddings: Tensor) -> Tensor:
        """Give the captions' (n_captions, n_features) features."""
        return self._kernel(captions, embeddings) @ self.projection

    def _kernel(self, captions: Sequence[str], embeddings: Tensor) -> Tensor:
        parts = zip([embeddings, self._bags(captions)], self.centres, self.landmarks, strict=True)
        meaning, word_overlap = (normalize(part - centre) @ landmarks.T for part, centre, landmarks in parts)
        return (meaning + word_overlap + word_overlap**2) / 3

    def _bags(self, captions: Sequence[str]) -> Tensor:
        column = {word: index for index, word in enumerate(self.vocabulary)}
        bags = torch.zeros(len(captions), len(column))
        for bag, caption in zip(bags, captions, strict=True):
            bag[[column[word] for word in words(caption) if word in column]] = 1
        return bags
