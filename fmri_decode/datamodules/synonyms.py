"""Find English synonyms in the database files of WordNet 3."""

import re
from collections import defaultdict
from pathlib import Path

from fmri_decode.errors import UserError
from fmri_decode.io.table import read_text

ENDINGS = {
    "noun": "s> ses>s ves>f xes>x zes>z ches>ch shes>sh men>man ies>y",
    "verb": "s> ies>y es>e es> ed>e ed> ing>e ing>",
    "adj": "er> est> er>e est>e",
    "adv": "",
}
"""By part of speech, these are WordNet's rules from the ending of an inflected word to that of its base form."""


class WordNet:
    """This reads a ``folder`` with `data.noun`, `noun.exc` and their like for verbs, adjectives and adverbs."""

    def __init__(self, folder: Path) -> None:
        for name in (name for part in ENDINGS for name in (f"data.{part}", f"{part}.exc")):
            if not (folder / name).is_file():
                raise UserError(
                    f"{folder} has no {name}. As data.augmentation.wordnet, name the folder of WordNet's database, "
                    "such as /usr/share/wordnet or nltk_data/corpora/wordnet, unzipped."
                )
        self._synsets = {part: _read_synsets(folder / f"data.{part}") for part in ENDINGS}
        self._irregular = {part: _read_irregular(folder / f"{part}.exc") for part in ENDINGS}

    def synonyms(self, word: str) -> list[str]:
        """List, in order, the other words of every sense of a lower-case ``word`` and of its base forms."""
        related: set[str] = set()
        for part, synsets in self._synsets.items():
            for form in self._forms(word, part):
                related.update(*synsets.get(form, ()))
        return sorted(related - {word})

    def _forms(self, word: str, part: str) -> list[str]:
        if word in self._irregular[part]:
            return [word, *self._irregular[part][word]]
        rules = (rule.split(">") for rule in ENDINGS[part].split())
        return [word, *(word.removesuffix(ending) + base for ending, base in rules if word.endswith(ending))]


def _read_synsets(path: Path) -> dict[str, list[list[str]]]:
    """Give each word its senses, each as a list of words."""
    senses = defaultdict(list)
    # A synset's line has its offset, file number, part of speech, number of words in hexadecimal, and each with an id.
    for n_words, rest in re.findall(r"^\d{8} \d\d \w ([0-9a-f]{2}) (.*)", read_text(path), re.MULTILINE):
        lemmas = rest.lower().split()[: 2 * int(n_words, 16) : 2]
        synset = [re.sub(r"\(\w+\)$", "", lemma).replace("_", " ") for lemma in lemmas]
        for word in synset:
            senses[word].append(synset)
    if not senses:
        raise UserError(f"{path} is not a part of WordNet's database. Install it again.")
    return senses


def _read_irregular(path: Path) -> dict[str, list[str]]:
    """Give each irregular form its base forms."""
    return {words[0]: words[1:] for line in read_text(path).splitlines() if (words := line.split())}
