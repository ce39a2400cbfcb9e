"""Compute BLEU, ROUGE-L and CIDEr-D as the COCO caption benchmark defines them, with no Java.

Each score takes tokenised captions, and for each caption its tokenised references.
"""

import math
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

Tokens = tuple[str, ...]
MAX_N = 4
ROUGE_BETA = 1.2
CIDER_SIGMA = 6.0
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
    for n in range(1, MAX_N + 1):
        max_reference_counts: Counter[Tokens] = Counter()
        for reference in references:
            max_reference_counts |= _grams(reference, n)
        counts += [(_grams(caption, n) & max_reference_counts).total(), _grams(caption, n).total()]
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
    common = [_common_length(caption, reference) for reference in references]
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
    sizes = range(1, MAX_N + 1)
    frequency: Counter[Tokens] = Counter()  # of how many captions the references hold each n-gram
    for its_references in references:
        frequency.update({gram for reference in its_references for n in sizes for gram in _grams(reference, n)})

    def weighted(tokens: Tokens, n: int) -> dict[Tokens, float]:
        return {g: count * math.log(len(references) / max(1, frequency[g])) for g, count in _grams(tokens, n).items()}

    def similarity(caption: Tokens, reference: Tokens, n: int) -> float:
        a, b = weighted(caption, n), weighted(reference, n)
        overlap = sum(min(a[gram], b[gram]) * b[gram] for gram in a.keys() & b.keys())
        penalty = math.exp(-((len(caption) - len(reference)) ** 2) / (2 * CIDER_SIGMA**2))
        return penalty * overlap / (math.hypot(*a.values()) * math.hypot(*b.values()) or 1)

    return [
        10
        * sum(similarity(caption, reference, n) for reference in its_references for n in sizes)
        / (MAX_N * len(its_references))
        for caption, its_references in zip(captions, references, strict=True)
    ]


def _grams(tokens: Tokens, n: int) -> Counter[Tokens]:
    return Counter(tokens[start : start + n] for start in range(len(tokens) - n + 1))


def _common_length(a: Tokens, b: Tokens) -> int:
    row = [0] * (len(b) + 1)
    for word in a:
        above, row = row, [0]
        for index, other in enumerate(b):
            row.append(above[index] + 1 if word == other else max(above[index + 1], row[index]))
    return row[-1]
