"""BLEU, ROUGE-L and CIDEr-D as the COCO caption benchmark defines them, with no Java.

Each takes tokenised captions, and for each of them its tokenised references.
"""

import math
import re
from collections import Counter
from collections.abc import Sequence

Tokens = tuple[str, ...]
MAX_N = 4
ROUGE_BETA = 1.2
CIDER_SIGMA = 6.0
# As the Penn Treebank tokeniser does: contractions come apart, while hyphenated words and numbers stay whole.
TOKEN = re.compile(r"\w+?(?=n't\b)|n't\b|'(?:s|re|ve|ll|d|m)\b|\d+(?:[.,:]\d+)+|\w+(?:[-/]\w+)*|[&%$#@+=*/]")


def tokenise(caption: str) -> Tokens:
    """Lower case, without punctuation."""
    return tuple(TOKEN.findall(caption.lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")))


def bleu(captions: Sequence[Tokens], references: Sequence[Sequence[Tokens]]) -> list[float]:
    """BLEU-1 to BLEU-4 over the corpus, with the brevity penalty from each caption's closest reference length."""
    matched, total, length, reference_length = [0] * MAX_N, [0] * MAX_N, 0, 0
    for caption, own in zip(captions, references, strict=True):
        length += len(caption)
        reference_length += min((abs(len(reference) - len(caption)), len(reference)) for reference in own)[1]
        for index in range(MAX_N):
            most: Counter[Tokens] = Counter()
            for reference in own:
                most |= _grams(reference, index + 1)
            grams = _grams(caption, index + 1)
            matched[index] += (grams & most).total()
            total[index] += grams.total()
    brevity = math.exp(min(0, 1 - reference_length / length)) if length else 0
    precisions = [hits / max(1, count) for hits, count in zip(matched, total, strict=True)]
    return [brevity * math.prod(precisions[:n]) ** (1 / n) for n in range(1, MAX_N + 1)]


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
