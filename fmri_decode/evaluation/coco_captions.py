"""BLEU, ROUGE-L and CIDEr-D as the COCO caption benchmark defines them, with no Java.

Each takes tokenised captions, and for each of them its tokenised references.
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
    """Lower case, without punctuation."""
    return tuple(TOKEN.findall(caption.lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")))


def bleu_counts(caption: Tokens, references: Sequence[Tokens]) -> list[int]:
    """Its length, that of the closest reference, and for each n-gram size the matched and then all of its n-grams."""
    counts = [len(caption), min((abs(len(reference) - len(caption)), len(reference)) for reference in references)[1]]
    for n in range(1, MAX_N + 1):
        most: Counter[Tokens] = Counter()
        for reference in references:
            most |= _grams(reference, n)
        counts += [(_grams(caption, n) & most).total(), _grams(caption, n).total()]
    return counts


def bleu_of(sums: np.ndarray, n: int) -> np.ndarray:
    """BLEU-``n`` times 100, from `bleu_counts` summed over a corpus, along the last axis. NaN for no corpus."""
    brevity = np.exp(np.minimum(0, 1 - sums[..., 1] / np.maximum(sums[..., 0], 1)))
    precisions = sums[..., 2::2] / np.maximum(sums[..., 3::2], 1)
    return np.where(sums[..., 1] > 0, 100 * brevity * precisions[..., :n].prod(axis=-1) ** (1 / n), np.nan)


def rouge_l(caption: Tokens, references: Sequence[Tokens]) -> float:
    """The F-score of the best precision and the best recall of a longest common subsequence, over the references."""
    common = [_common_length(caption, reference) for reference in references]
    if not max(common):
        return 0.0
    precision = max(common) / len(caption)
    recall = max(length / len(reference) for length, reference in zip(common, references, strict=True) if length)
    return (1 + ROUGE_BETA**2) * precision * recall / (recall + ROUGE_BETA**2 * precision)


def cider(captions: Sequence[Tokens], references: Sequence[Sequence[Tokens]]) -> list[float]:
    """CIDEr-D of each caption. Word rarity comes from these references, so a subset scores differently."""
    sizes = range(1, MAX_N + 1)
    frequency = Counter(gram for own in references for gram in {g for r in own for n in sizes for g in _grams(r, n)})

    def weighted(tokens: Tokens, n: int) -> dict[Tokens, float]:
        return {g: count * math.log(len(references) / max(1, frequency[g])) for g, count in _grams(tokens, n).items()}

    def similarity(caption: Tokens, reference: Tokens, n: int) -> float:
        a, b = weighted(caption, n), weighted(reference, n)
        overlap = sum(min(a[gram], b[gram]) * b[gram] for gram in a.keys() & b.keys())
        penalty = math.exp(-((len(caption) - len(reference)) ** 2) / (2 * CIDER_SIGMA**2))
        return penalty * overlap / (math.hypot(*a.values()) * math.hypot(*b.values()) or 1)

    return [
        10 * sum(similarity(caption, reference, n) for reference in own for n in sizes) / (MAX_N * len(own))
        for caption, own in zip(captions, references, strict=True)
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
