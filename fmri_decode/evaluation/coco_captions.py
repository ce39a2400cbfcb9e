"""Compute BLEU, ROUGE-L and CIDEr-D as the COCO caption benchmark defines them, with no Java.

Each score takes tokenised captions, and for each caption its tokenised references.
"""

import functools
import math
import re
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

Tokens = tuple[str, ...]
MAX_N = 4
ROUGE_BETA = 1.2
CIDER_SIGMA = 6.0
SIZES = range(1, MAX_N + 1)
# A floor scores the same sentences in many pairings, so what is computed of each is kept for a while.
N_KEPT = 4096
# As the Penn Treebank tokeniser does: contractions come apart, while hyphenated words and numbers stay whole.
TOKEN = re.compile(r"\w+?(?=n't\b)|n't\b|'(?:s|re|ve|ll|d|m)\b|\d+(?:[.,:]\d+)+|\w+(?:[-/]\w+)*|[&%$#@+=*/]")


def tokenise(caption: str) -> Tokens:
    """Split a caption into lower-case tokens, without punctuation."""
    return tuple(TOKEN.findall(caption.lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")))


def bleu_counts(caption: Tokens, references: Sequence[Tokens]) -> list[int]:
    """Count what BLEU needs of one caption, in a form that can be summed over a corpus.

    The counts are the caption's length, the length of the reference closest to that, and then for each n-gram size the
    number of matched n-grams and of all n-grams. An n-gram matches at most as often as one reference holds it.
    """
    _, closest_length = min((abs(len(reference) - len(caption)), len(reference)) for reference in references)
    counts = [len(caption), closest_length]
    for own, most in zip(_most_grams((caption,)), _most_grams(tuple(references)), strict=True):
        counts += [(own & most).total(), own.total()]
    return counts


def bleu_of(sums: np.ndarray, n: int) -> np.ndarray:
    """Compute BLEU-``n`` times 100 from `bleu_counts` summed over a corpus, along the last axis.

    BLEU-n = exp(min(0, 1 - r / c)) * (p_1 * ... * p_n) ** (1 / n), where c and r are the lengths of the captions and of
    their closest references, and p_k is the share of k-grams that match. An empty corpus gives NaN.
    """
    brevity = np.exp(np.minimum(0, 1 - sums[..., 1] / np.maximum(sums[..., 0], 1)))
    precisions = sums[..., 2::2] / np.maximum(sums[..., 3::2], 1)
    return np.where(sums[..., 1] > 0, 100 * brevity * precisions[..., :n].prod(axis=-1) ** (1 / n), np.nan)


def rouge_l(caption: Tokens, references: Sequence[Tokens]) -> float:
    """Compute ROUGE-L, the F-score of the longest subsequence that a caption shares with a reference.

    F = (1 + beta^2) P R / (R + beta^2 P), where precision P and recall R are each the best over the references.
    """
    common = _common_lengths(caption, references)
    if not max(common):
        return 0.0
    precision = max(common) / len(caption)
    recall = max(length / len(reference) for length, reference in zip(common, references, strict=True) if length)
    return (1 + ROUGE_BETA**2) * precision * recall / (recall + ROUGE_BETA**2 * precision)


def cider(captions: Sequence[Tokens], references: Sequence[Sequence[Tokens]]) -> list[float]:
    """Compute each caption's CIDEr-D, a clipped cosine between its tf-idf vectors and those of its references.

    The cosine is multiplied by exp(-d^2 / (2 sigma^2)) for a difference of d tokens in length, averaged over references
    and n-gram sizes, and multiplied by 10. Word rarity comes from these references, so a subset scores differently.
    """
    weighted = _weighting(tuple(sorted(map(tuple, references))))

    def similarity(caption: Tokens, reference: Tokens) -> float:
        cosines = (
            sum(min(a[gram], b[gram]) * b[gram] for gram in shared) / (a_length * b_length or 1)
            for (a, a_length), (b, b_length) in zip(weighted(caption), weighted(reference), strict=True)
            if (shared := a.keys() & b.keys())
        )
        return sum(cosines) / MAX_N * math.exp(-((len(caption) - len(reference)) ** 2) / (2 * CIDER_SIGMA**2))

    return [
        10 * sum(similarity(caption, reference) for reference in its_references) / len(its_references)
        for caption, its_references in zip(captions, references, strict=True)
    ]


@functools.lru_cache(1)
def _weighting(corpus: tuple[tuple[Tokens, ...], ...]) -> Callable[[Tokens], list[tuple[dict[Tokens, float], float]]]:
    """Make the function that gives a sentence's tf-idf vector and that vector's length, for each n-gram size."""
    # Of how many captions the references hold each n-gram.
    frequency = Counter(gram for references in corpus for grams in _most_grams(references) for gram in grams)

    @functools.lru_cache(N_KEPT)
    def weighted(tokens: Tokens) -> list[tuple[dict[Tokens, float], float]]:
        vectors = [
            {gram: count * math.log(len(corpus) / max(1, frequency[gram])) for gram, count in _grams(tokens, n).items()}
            for n in SIZES
        ]
        return [(vector, math.hypot(*vector.values())) for vector in vectors]

    return weighted


@functools.lru_cache(N_KEPT)
def _most_grams(sentences: tuple[Tokens, ...]) -> list[Counter[Tokens]]:
    """Count, for each n-gram size, the most times that any one of the ``sentences`` holds each n-gram."""
    most = [Counter[Tokens]() for _ in SIZES]
    for n, counts in zip(SIZES, most, strict=True):
        for sentence in sentences:
            for gram, count in _grams(sentence, n).items():
                counts[gram] = max(count, counts.get(gram, 0))
    return most


def _grams(tokens: Tokens, n: int) -> Counter[Tokens]:
    return Counter(tokens[start : start + n] for start in range(len(tokens) - n + 1))


def _common_lengths(caption: Tokens, references: Sequence[Tokens]) -> list[int]:
    """Give the length of the longest subsequence that the caption shares with each reference.

    A row of the usual table is held in the bits of one integer, with a 0 wherever the row rises (Hyyrö, 2004).
    """
    places: dict[str, int] = {}
    for index, word in enumerate(caption):
        places[word] = places.get(word, 0) | 1 << index
    lengths, ones = [], (1 << len(caption)) - 1
    for reference in references:
        row = ones
        for word in reference:
            matches = row & places.get(word, 0)
            row = ((row + matches) | (row - matches)) & ones
        lengths.append(len(caption) - row.bit_count())
    return lengths
