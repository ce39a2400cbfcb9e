"""This module compares captions word by word."""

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
"""These English words name nothing that can be seen."""
_ABBREVIATION = r"(?:Mrs?|Ms|Dr|St)\.|(?:[A-Za-z]\.){2,}"
_WORD = r"""(?:[^\s.?!:,;…"“”«»()\[\]]|(?<=\d)[.:,](?=\d))+"""
_FIRST_MARK = r"(?<![.?!:,;])[.?!:,;]"
TOKEN = re.compile(f"{_ABBREVIATION}|{_WORD}|{_FIRST_MARK}")
"""A token is a word as it is spelt, in any script, or one of the `MARKS`. Quotation marks and brackets are none."""


def composed(text: str) -> str:
    """Write each accented letter as one character, as macOS and some editors do not."""
    return unicodedata.normalize("NFC", text)


def words(caption: str) -> tuple[str, ...]:
    """Split a caption into words, without letter case or punctuation. One of symbols alone is split at its spaces."""
    return tuple(re.findall(r"\w+", composed(caption).casefold()) or caption.split())


def content_words(caption: str) -> list[str]:
    """List a caption's distinct words in lower case and in order, without English articles, pronouns and the like."""
    tokens = dict.fromkeys(token.lower() for token in TOKEN.findall(composed(caption)))
    return [token for token in tokens if any(map(str.isalnum, token)) and not _is_function_word(token)]


def _is_function_word(word: str) -> bool:
    stem, _, ending = word.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'").partition("'")
    return stem in FUNCTION_WORDS or ending == "t"


def word_f1(decoded: str, true: str) -> float:
    """Score a decoded caption by the F1 of its bag of words D against the true caption's, T.

    F1 = 2 |D & T| / (|D| + |T|), where a repeated word counts each time. Two blanks (empty captions) score 1.
    """
    decoded_words, true_words = Counter(words(decoded)), Counter(words(true))
    if not (decoded_words or true_words):
        return 1.0
    n_shared = (decoded_words & true_words).total()
    return 2 * n_shared / (decoded_words.total() + true_words.total())


def natural_order(name: str) -> str:
    """Give the key that sorts s2 before s10, whatever the letter case."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name.casefold())


def escape_markdown(text: str) -> str:
    """Put text on one line, and escape what Markdown would take for formatting."""
    return re.sub(r"[\\`*|<>&$~!]|(?<![^\W_])_|_(?![^\W_])|\](?=[(\[:])", r"\\\g<0>", " ".join(text.split()))
