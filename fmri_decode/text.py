"""Comparing captions word by word."""

import re
from collections import Counter


def words(caption: str) -> tuple[str, ...]:
    """A caption without its letter case and punctuation. One made of symbols alone is kept as a word."""
    return tuple(re.findall(r"\w+", caption.casefold()) or caption.split())


def word_f1(decoded: str, true: str) -> float:
    """F1 of the two bags of words. Two blanks (empty captions) agree fully."""
    a, b = Counter(words(decoded)), Counter(words(true))
    return 2 * (a & b).total() / (a.total() + b.total()) if a or b else 1.0


def escape_markdown(text: str) -> str:
    """On one line, and as plain text there."""
    return re.sub(r"[\\`*|<>&$~!]|(?<![^\W_])_|_(?![^\W_])|\](?=[(\[:])", r"\\\g<0>", " ".join(text.split()))
