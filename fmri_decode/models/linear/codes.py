"""Stimuli as short vectors, and captions that training never showed."""

import itertools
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


def principal_axes(rows: Tensor, most: int, without_row_means: bool = False) -> tuple[Tensor, Tensor]:
    """Give up to ``most`` orthonormal (k, width) axes of centred (n, width) ``rows``, and the (k,) variances on them.

    ``without_row_means`` gives those of the rows less each one's own mean, with no copy of wide rows.
    """
    n_rows, width = rows.shape
    means = rows.mean(dim=1) if without_row_means else rows.new_zeros(n_rows)
    if is_tall := n_rows > width:
        gram = row_products((rows - means[:, None]).T, None, rows.dtype)
    else:
        gram = row_products(rows, None, rows.dtype).addr_(means, means, alpha=-width)
    variances, vectors = _leading_eigenpairs(gram, most)
    kept = variances > 1e-5 * variances[0].clamp(min=1e-12)
    variances, vectors = variances[kept], vectors[:, kept]
    if is_tall:
        return vectors.T.float(), variances.float() / n_rows
    weights = (vectors / variances.sqrt()).T.float()
    return (weights @ rows).sub_((weights @ means)[:, None]), variances.float() / n_rows


def _leading_eigenpairs(gram: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """Give up to ``most`` eigenvalues, the largest first, and their vectors as columns."""
    if len(gram) <= MAX_DOUBLE:
        values, vectors = torch.linalg.eigh(gram.double())
    else:  # torch cannot leave out the vectors that are not wanted, which are most of the work
        wanted = max(0, len(gram) - most), len(gram) - 1
        values, vectors = map(torch.from_numpy, scipy.linalg.eigh(gram.numpy(), subset_by_index=wanted))
    return values.flip(0)[:most], vectors.flip(1)[:, :most]


def recombined(captions: Sequence[str], most: int) -> list[tuple[str, int, list[tuple[int, int]]]]:
    """New captions, each a known one with one word exchanged, the best attested first.

    Two words are exchangeable if at least `MIN_CONTEXTS` pairs of known captions differ in them alone. Each result
    has its source's index, and those pairs as (source-like, result-like) indices.
    """
    slots: dict[tuple, dict[str, int]] = defaultdict(dict)
    tokens = [caption.split() for caption in captions]
    for index, own in enumerate(tokens):
        for place, word in enumerate(own):
            slots[*own[:place], None, *own[place + 1 :]][word] = index
    exchanges: dict[str, dict[str, list[tuple[int, int]]]] = defaultdict(lambda: defaultdict(list))
    for fillers in slots.values():
        for (a, i), (b, j) in itertools.permutations(itertools.islice(fillers.items(), 50), 2):
            exchanges[a][b].append((i, j))
    known, support = set(map(words, captions)), Counter[str]()
    found: dict[str, tuple[str, int, list[tuple[int, int]]]] = {}
    for index, own in enumerate(tokens):
        for place, word in enumerate(own):
            for other, pairs in exchanges.get(word, {}).items():
                if (
                    len(pairs) >= MIN_CONTEXTS
                    and words(new := " ".join([*own[:place], other, *own[place + 1 :]])) not in known
                ):
                    support[new] += len(pairs)
                    found.setdefault(new, (new, index, pairs))
    return [found[new] for new, _ in support.most_common(most)]


@dataclass
class CaptionSpace:
    """Codes whose products approximate a kernel of the captions' meaning, words and pairs of words (Nystroem)."""

    vocabulary: list[str]
    centres: list[Tensor]
    landmarks: list[Tensor]
    projection: Tensor

    @classmethod
    def fit(cls, captions: Sequence[str], embeddings: Tensor, most: int) -> "CaptionSpace":
        """``embeddings`` is (len(captions), width), where the width may be 0."""
        step = -(-len(captions) // MAX_LANDMARKS)
        captions, embeddings = captions[::step], embeddings[::step]
        space = cls(sorted({word for caption in captions for word in words(caption)}), [], [], torch.zeros(0))
        parts = [embeddings, space._bags(captions)]
        space.centres = [part.mean(dim=0) for part in parts]
        space.landmarks = [normalize(part - centre) for part, centre in zip(parts, space.centres, strict=True)]
        variances, vectors = torch.linalg.eigh(space._kernel(captions, embeddings).double())
        kept = (variances > 1e-4 * variances[-1].clamp(min=1e-6)).nonzero()[:, 0].flip(0)[:most]
        space.projection = (vectors[:, kept] / variances[kept].sqrt()).float()
        return space

    def __call__(self, captions: Sequence[str], embeddings: Tensor) -> Tensor:
        return self._kernel(captions, embeddings) @ self.projection

    def _kernel(self, captions: Sequence[str], embeddings: Tensor) -> Tensor:
        parts = zip([embeddings, self._bags(captions)], self.centres, self.landmarks, strict=True)
        meaning, shared = (normalize(part - centre) @ landmarks.T for part, centre, landmarks in parts)
        return (meaning + shared + shared**2) / 3

    def _bags(self, captions: Sequence[str]) -> Tensor:
        column = {word: index for index, word in enumerate(self.vocabulary)}
        bags = torch.zeros(len(captions), len(column))
        for bag, caption in zip(bags, captions, strict=True):
            bag[[column[word] for word in words(caption) if word in column]] = 1
        return bags
