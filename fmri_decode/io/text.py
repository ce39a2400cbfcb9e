"""Comparing captions word by word."""

import re
import unicodedata
from collections import Counter

MARKS = (".", "?", "!", ":", ",", ";")
FUNCTION_WORDS = frozenset(
    """
    a an the this that these those some any each every another other others such no not all both few more most own same
    i me my you your he him his she her hers it its we us our they them their there here who whom whose which what
    himself herself itself themselves something someone
    am is are was were be been being do does did doing has have had having can could will would
    shall should may might must
    and or but nor so as if than then while when where how why because also just very too again now once only until
    of to in on at by for from with without into onto out off up down over under about around through across along
    near next beside behind between towards toward above below after before during against further
    """.split()  # noqa: SIM905 - a list would take a line for each word
)
"""English words that name nothing that can be seen."""
_ABBREVIATION = r"(?:Mrs?|Ms|Dr|St)\.|(?:[A-Za-z]\.){2,}"
_WORD = r"""(?:[^\s.?!:,;…"“”«»()\[\]]|(?<=\d)[.:,](?=\d))+"""
_FIRST_MARK = r"(?<![.?!:,;])[.?!:,;]"
TOKEN = re.compile(f"{_ABBREVIATION}|{_WORD}|{_FIRST_MARK}")
"""A word as it is spelt, in any script, or one of the `MARKS`. Quotation marks and brackets are no tokens."""


def composed(text: str) -> str:
    """Write each accented letter as one character, as macOS and some editors do not."""
    return unicodedata.normalize("NFC", text)


def words(caption: str) -> tuple[str, ...]:
    """A caption without its letter case and punctuation. One made of symbols alone is kept as a word."""
    return tuple(re.findall(r"\w+", composed(caption).casefold()) or caption.split())


def content_words(caption: str) -> list[str]:
    """List a caption's distinct words in lower case and in order, without English articles, pronouns and the like."""
    tokens = dict.fromkeys(token.lower() for token in TOKEN.findall(composed(caption)))
    return [token for token in tokens if any(map(str.isalnum, token)) and not _is_function_word(token)]


def _is_function_word(word: str) -> bool:
    stem, _, ending = word.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'").partition("'")
    return stem in FUNCTION_WORDS or ending == "t"


def word_f1(decoded: str, true: str) -> float:
    """F1 of the two bags of words. Two blanks (empty captions) agree fully."""
    a, b = Counter(words(decoded)), Counter(words(true))
    return 2 * (a & b).total() / (a.total() + b.total()) if a or b else 1.0


def escape_markdown(text: str) -> str:
    """On one line, and as plain text there."""
    return re.sub(r"[\\`*|<>&$~!]|(?<![^\W_])_|_(?![^\W_])|\](?=[(\[:])", r"\\\g<0>", " ".join(text.split()))
