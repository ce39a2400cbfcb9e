"""Turn captions into rows of token numbers, and those back into sentences."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fmri_decode.io.text import MARKS, TOKEN, content_words

END = 0
"""This token starts and ends a caption, and pads its row."""
UNKNOWN = 1
"""This token stands for any word that the vocabulary lacks."""
SENTENCE_STARTERS = MARKS[:4]
MIN_COUNT = 2
MAX_SIZE = 8192
MAX_TOKENS = 100


def tokens_of(caption: str) -> list[str]:
    """Divide a caption into words and marks as they are spelt, without its last full stop."""
    tokens = TOKEN.findall(caption)
    return tokens[:-1] if tokens[-1:] == ["."] else tokens


@dataclass
class Vocabulary:
    """This numbers the tokens that some captions use more than once, and spells them as those captions mostly do."""

    spellings: list[str]
    starts_with_capital: bool
    ends_with_stop: bool

    @classmethod
    def fit(cls, captions: Sequence[str]) -> "Vocabulary":
        """Collect the captions' commonest tokens and spellings, and whether most have a capital and a full stop."""
        counts, spellings = Counter[str](), defaultdict[str, Counter[str]](Counter)
        for tokens in map(tokens_of, captions):
            for before, token in zip([".", *tokens], tokens[:MAX_TOKENS], strict=False):
                counts[token.lower()] += 1
                # A capital at the start of a sentence says little about the word.
                spellings[token.lower()][token] += 1e-6 if before in SENTENCE_STARTERS else 1  # type: ignore[assignment]
        kept = [token for token, count in counts.most_common(MAX_SIZE - 2) if count >= MIN_COUNT]
        return cls(
            spellings=["", "", *(spellings[token].most_common(1)[0][0] for token in kept)],
            starts_with_capital=2 * sum(caption[:1].isupper() for caption in captions) > len(captions),
            ends_with_stop=2 * sum(caption.endswith((".", '."')) for caption in captions) > len(captions),
        )

    def __len__(self) -> int:
        return len(self.spellings)

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {spelling.lower(): number for number, spelling in enumerate(self.spellings)}

    @cached_property
    def is_content(self) -> Tensor:
        """Mark the content words, as (n_words,) bools."""
        return torch.tensor([bool(content_words(spelling)) for spelling in self.spellings])

    def number_of(self, token: str) -> int:
        """Give a token's number, whatever its case, or `UNKNOWN`."""
        return self._numbers.get(token.lower(), UNKNOWN)

    def encode(self, captions: Sequence[str]) -> Tensor:
        """Give (n_captions, n_tokens) numbers. Each row ends in at least one `END`."""
        rows = [list(map(self.number_of, tokens_of(caption)[:MAX_TOKENS])) for caption in captions]
        return pad_sequence([torch.tensor([*row, END]) for row in rows], batch_first=True, padding_value=END)

    def decode(self, row: Tensor) -> str:
        """Spell out one caption's (n_tokens,) numbers."""
        text, before = "", "."
        for token in (self.spellings[number] for number in row[row != END].tolist()):
            if self.starts_with_capital and before in SENTENCE_STARTERS:
                token = token[:1].upper() + token[1:]
            before = token
            text += token if token in MARKS or not text else f" {token}"
        return text + "." if self.ends_with_stop and not text.endswith(MARKS) else text
